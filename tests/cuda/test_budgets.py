"""What a job may ask of the host: launches, waits that leave the device idle, and modules."""

from typing import NamedTuple

import numpy as np
import pytest

from gpukmeans import BisectingKMeans, KMeans, KMedians, MiniBatchKMeans, SphericalKMeans
from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.sources.memory import MemorySource
from tests import truth
from tests.cuda.rig import EmulatedGpu, unchecked_backend

pytestmark = pytest.mark.emulated


class Cost(NamedTuple):
    launches: int
    """Ours and CuPy's."""
    waits: int
    packed: int
    """Launches whose arguments had to be packed."""
    n_iter: int
    modules: set
    """Our files, and each kind of CuPy operation."""


def cost(X, estimator=KMeans, tensor_work=1 << 30, **options):
    gpu = EmulatedGpu()
    rows, backend = gpu.adopt(X), unchecked_backend(gpu, tensor_work)
    model = estimator(random_state=0, backend=backend, **options).fit(rows)
    card = gpu.cupy.card
    return Cost(
        card.operations, card.waits, gpu.packed, model.n_iter_, {*gpu._modules, *card.kinds}
    )


@pytest.mark.parametrize(("d", "launches_each"), [(2, 4), (70, 8)])
def test_an_iteration_packs_nothing_and_leaves_the_device_busy(d, launches_each):
    X = np.tile(np.random.default_rng(0).random((1500, 2)), d // 2)
    options = {"n_clusters": 20, "init": X[:20], "tol": 0, "tensor_work": 1 << 22}
    short, long = (cost(X, max_iter=max_iter, **options) for max_iter in (2, 13))
    assert tuple(np.subtract(long[:4], short[:4])) == (11 * launches_each, 0, 0, 11)


def test_no_step_is_queued_after_the_last():
    X = truth.blobs(600, 3, 4)
    free = cost(X, n_clusters=4, init=X[:4], tol=0)
    assert free == cost(X, n_clusters=4, init=X[:4], tol=0, max_iter=free.n_iter)


def test_relocating_does_not_wait_for_each_empty_cluster():
    X = truth.blobs(600, 3, 4)
    starts = (np.concatenate([X[:2], np.full((empty, 3), 1e3)]) for empty in (1, 30))
    few, many = (cost(X, n_clusters=len(init), init=init, max_iter=1) for init in starts)
    assert few.waits == many.waits


def test_restarts_share_their_launches():
    X, launches = np.random.default_rng(0).random((600, 3)), []
    for runs in 1, 10:
        backend = unchecked_backend(gpu := EmulatedGpu())
        centres = backend.asarray(X[: 8 * runs].reshape(runs, 8, 3))
        lloyd(MemorySource(backend, X), centres, 3, 0.0, Relocation())
        launches.append(gpu.cupy.card.operations)
    assert launches[0] == launches[1]


def overlapping(n, d, k):
    rng = np.random.default_rng(0)
    middles = rng.standard_normal((k, d), np.float32) * np.float32(min(1, 4 / d**0.5))
    return middles[rng.integers(k, size=n)] + rng.standard_normal((n, d), np.float32)


@pytest.mark.parametrize(
    ("estimator", "shape", "launches", "waits"),
    [
        (KMeans, (20_000, 32, 16), 200, 120),
        (KMeans, (1500, 2, 256), 600, 400),
        (KMedians, (3000, 32, 16), 600, 200),
        (SphericalKMeans, (2000, 8, 16), 300, 200),
        (BisectingKMeans, (1500, 8, 128), 200, 120),
        (MiniBatchKMeans, (3000, 8, 16), 800, 300),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_default_fit(estimator, shape, launches, waits):
    found = cost(overlapping(*shape), estimator, n_clusters=shape[2])
    assert found.launches <= launches and found.waits <= waits
    assert len(found.modules) <= (17 if estimator is SphericalKMeans else 15), found.modules
