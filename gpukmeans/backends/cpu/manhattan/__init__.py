"""Manhattan distances and medians on the CPU."""
