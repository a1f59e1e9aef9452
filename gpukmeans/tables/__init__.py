"""From a table as people export it to named segments."""
