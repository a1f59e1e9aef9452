"""The CUDA backend: kernels in `.cu` files beside their launchers. docs/gpu.md has the map.

Importing this package does not import CuPy.
"""

GPU_SLAB_CELLS = 1 << 23
"""Elements in a temporary array of the generic code. With fewer, launches would take the time."""
