"""Numba kernels for pixels and palettes. Callers allocate every array."""
