"""Numba kernels for the metrics. A folder of their own keeps other edits out of their cache key."""
