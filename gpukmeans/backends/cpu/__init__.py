"""The tuned CPU backend: Numba kernels on a thread pool.

`simd*` makes vectors into Numba values, so that kernels are Python and LLVM picks the instructions.
`encoding` turns a tile of rows into int8, int16 or float32, and `filters` chooses among those.
`scoring` is the filter, `deciding` the float64 formula, and `sweep` adds Hamerly's bounds. Kernels
prefetch their rows, and workers' sums lie far apart so that prefetching does not share them.
`jit` compiles and caches them, and `ahead` gives a first fit a second process for that.
"""
