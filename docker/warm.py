"""Compile the CPU kernels of a batch job for this processor, by running small ones."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gpukmeans import batch

for dtype in (np.float32, np.float64):
    with TemporaryDirectory() as name:
        rows, fitted, labels = (Path(name, it) for it in ("rows.npy", "fitted", "labels.npy"))
        np.save(rows, np.random.default_rng(0).random((50_000, 32)).astype(dtype))
        batch.cluster(rows, 32, fitted, max_iter=3, backend="cpu")
        batch.predict(fitted, rows, labels, backend="cpu")
