"""Many small problems against faiss and PyTorch, and one feature against ckwrap.

With `--data`, the folder's `tokens.npy` (from `benchmarks.embed`) replaces generated vectors, and
its `weights.npy`, a matrix of a model's weights, replaces generated values.
"""

from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks import datasets
from benchmarks.figures import Comparison, Speeds, inertia_quality
from benchmarks.harness import Table, best_time, milliseconds, warm_time
from gpukmeans import k_means


def run(options) -> list:
    speeds = Speeds("batched", "Against each job's peer", [])
    table = Table("Batched fits, ms", "job", "gpukmeans", "peer", "its time", "ratio", "our error")
    for peer, jobs in ("faiss", _codebooks), ("torch", _attention), ("ckwrap", _weights):
        for name, X, k, theirs in jobs(options) if find_spec(peer) and options.only in peer else ():
            job = partial(k_means, X, k, random_state=0, backend="cpu")
            ours, found = warm_time(job, budget=2)
            seconds, error = best_time(theirs, budget=2)
            inertias = found[2].sum(), error()
            quality = inertia_quality(*inertias)
            speeds.comparisons.append(Comparison(name, ours, peer, seconds, *quality))
            times = milliseconds(ours), peer, milliseconds(seconds)
            table.add(
                name, *times, f"{seconds / ours:.1f}x", f"{inertias[0] / inertias[1] - 1:+.2%}"
            )
    return [speeds]


def _loaded(options, name: str, generated) -> np.ndarray:
    path = options.data and options.data / f"{name}.npy"
    return np.load(path, mmap_mode="r") if path and path.exists() else generated()


def _codebooks(options):
    import faiss

    n = 400 if options.quick else 30_000
    rows = np.array(_loaded(options, "tokens", partial(datasets.overlapping, n, 384, 500))[:n])

    def train(books: int, bits: int):
        quantizer = faiss.ProductQuantizer(384, books, bits)
        quantizer.cp.min_points_per_centroid = 1
        quantizer.train(rows)
        codes = quantizer.compute_codes(rows)
        return lambda: np.sum((quantizer.decode(codes) - rows) ** 2, dtype=np.float64)

    for books, bits in [(48, 2)] if options.quick else [(48, 8), (192, 4)]:
        X = rows.reshape(n, books, -1).transpose(1, 0, 2)
        yield f"{books} codebooks of {2**bits}, {n:,} rows", X, 2**bits, partial(train, books, bits)


def _attention(options):
    import torch

    batch, n, d, k = (2, 100, 8, 4) if options.quick else (64, 1024, 64, 32)
    rows = _loaded(options, "tokens", partial(datasets.overlapping, batch * n, d, k))
    X = np.array(rows[: batch * n, :d]).reshape(batch, n, d)

    def lloyd(x=torch.from_numpy(X)):  # noqa: B008
        """25 iterations from random rows, as in faiss."""
        centres = x[:, :k].clone()
        for _ in range(26):
            scores = torch.baddbmm((centres**2).sum(2)[:, None], x, centres.mT, alpha=-2)
            labels, last = scores.argmin(2)[..., None].expand(-1, -1, d), centres
            centres = last.scatter_reduce(1, labels, x, "mean", include_self=False)
        return lambda: float(((x - last.gather(1, labels)) ** 2).sum(dtype=torch.float64))

    yield f"{batch} problems of {n:,} x {d}, k={k}", X, k, lloyd


def _weights(options):
    import ckwrap

    shape = (4, 100) if options.quick else (384, 1536)
    generated = partial(np.random.default_rng(0).standard_t, 5, shape)
    weights = np.array(_loaded(options, "weights", generated), np.float64)

    def optimum(X: np.ndarray, k: int):
        found = [ckwrap.ckmeans(values, k) for values in X]
        return lambda: sum(it.withinss.sum() for it in found)

    for X, k in (weights, 16), (weights.reshape(1, -1), 16), (weights.reshape(1, -1), 256):
        yield f"{len(X)} x {X.shape[1]:,} weights, k={k}", X[..., None], k, partial(optimum, X, k)
