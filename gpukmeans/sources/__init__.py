"""Where rows live. A source turns a backend's operations on blocks into ones on all rows."""
