"""Numba kernels for pixels and palettes. `kernels.py` allocates their arrays and calls them."""
