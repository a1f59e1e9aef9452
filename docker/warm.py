"""Compile the CPU kernels of a batch job for this processor, by running small ones."""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gpukmeans import batch

# Few and many centres are seeded by different kernels.
for dtype, k in product((np.float32, np.float64), (8, 256)):
    with TemporaryDirectory() as name:
        rows, fitted, labels = (Path(name, it) for it in ("rows.npy", "fitted", "labels.npy"))
        np.save(rows, np.random.default_rng(0).random((50_000, 128)).astype(dtype))
        batch.cluster(rows, k, fitted, max_iter=3, backend="cpu")
        batch.predict(fitted, rows, labels, backend="cpu")
