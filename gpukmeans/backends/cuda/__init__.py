"""The CUDA backend: kernels in `.cu` files beside their launchers. docs/gpu.md has the map.

Importing this package does not import CuPy.
"""
