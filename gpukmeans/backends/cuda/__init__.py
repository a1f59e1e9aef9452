"""The CUDA backend: kernels in `.cu` files beside their launchers.

narrow.cu
    Labels and sums for up to 16 features, with rows in registers.
tensor.cu, halves.cu
    The same on tensor cores (sm_80 on), from 2^30 multiply-adds an iteration.
tiled.cu
    The same in float32, for other shapes, older cards, and rows that float16 cannot decide.
update.cu
    New centres. An iteration is 4 launches, or 8 on tensor cores, whose arguments are packed once.
descent.cu, neighbours.cu, seeding.cu, ward.cu, sampling.cu
    The start of a fit.
pairs.cu, medians.cu
    `transform`, silhouettes, Manhattan labels, and medians by radix selection.
measure.cu, color.cu
    Other passes over the rows; counting and painting pixels.

Each search computes a floor under every centre's score and a ceiling over the best one. Where more
than one centre is left, float64 decides, as on every backend. search.cuh derives the float32 bound
and halves.cuh the float16 one. Sums use atomics on limbs that never round, so every output has the
same bits on every run. A descent, a seeding or a selection is one launch, whose blocks take their
tasks from a counter (phases.cuh).

Importing this package does not import CuPy.
"""

GPU_SLAB_CELLS = 1 << 23
"""Elements in a temporary array of the generic code. With fewer, launches would take the time."""
