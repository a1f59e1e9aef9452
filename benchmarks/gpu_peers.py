"""Other GPU k-means code behind one call.

Each takes host rows and first centres, moves them to the GPU, and returns a job: a function of the
number of iterations that waits for the device and returns the centres. The move is not timed.
"""

from importlib import import_module
from importlib.util import find_spec

import numpy as np


def _floats(X: np.ndarray) -> np.ndarray:
    """No peer reads uint8."""
    return X if X.dtype.kind == "f" else X.astype(np.float32)


def _on_torch(fit, X: np.ndarray, init: np.ndarray, device: str = "cuda"):
    import torch

    rows = torch.from_numpy(_floats(X)).to(device)
    start = torch.from_numpy(init).to(device, rows.dtype)
    return lambda n_iter: fit(rows, start.clone(), n_iter).float().cpu().numpy().reshape(init.shape)


def plain_torch(X: np.ndarray, init: np.ndarray, device: str = "cuda"):
    import torch

    def fit(rows, centres, n_iter):
        k = len(centres)
        for _ in range(n_iter):
            sums = torch.zeros_like(centres, dtype=torch.float32)
            counts = torch.zeros_like(sums[:, :1])
            norms = centres.square().sum(dim=1)
            for some in rows.split(max(1, 2**28 // k)):
                labels = torch.addmm(norms, some, centres.T, alpha=-2).argmin(dim=1)
                sums.index_add_(0, labels, some.float())
                counts[:, 0] += torch.bincount(labels, minlength=k)
            centres = torch.where(counts > 0, (sums / counts).to(rows.dtype), centres)
        return centres

    return _on_torch(fit, X, init, device)


def _flash(module: str, function: str):
    """flash-kmeans and flashlib take the same arguments, with a batch axis."""

    def fit(rows, centres, n_iter):
        settings = {"max_iters": n_iter, "tol": 0.0, "init_centroids": centres[None]}
        return getattr(import_module(module), function)(rows[None], len(centres), **settings)[1]

    return lambda X, init: _on_torch(fit, X, init)


def cuml(X: np.ndarray, init: np.ndarray):
    import cupy
    from cuml.cluster import KMeans

    rows, start = cupy.asarray(X).astype(np.float32), cupy.asarray(init, np.float32)

    def job(n_iter):
        # It refuses a tolerance of zero.
        model = KMeans(n_clusters=len(init), init=start, n_init=1, max_iter=n_iter, tol=1e-30)
        return cupy.asnumpy(model.fit(rows).cluster_centers_)

    return job


_PEERS = {
    "flashlib": ("flashlib", _flash("flashlib", "flash_kmeans")),
    "flash-kmeans": ("flash_kmeans", _flash("flash_kmeans", "batch_kmeans_Euclid")),
    "cuML": ("cuml", cuml),
    "PyTorch": ("torch", plain_torch),
}


def installed() -> dict:
    return {name: peer for name, (module, peer) in _PEERS.items() if find_spec(module)}
