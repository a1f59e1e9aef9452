"""What a job may ask of the host: launches, waits that leave the device idle, and modules."""

from typing import NamedTuple

import numpy as np
import pytest

from gpukmeans import KMeans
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


def cost(X, estimator=KMeans, tensor_work=1 << 30, **options):
    gpu = EmulatedGpu()
    rows, backend = gpu.adopt(X), unchecked_backend(gpu, tensor_work)
    model = estimator(random_state=0, backend=backend, **options).fit(rows)
    return Cost(gpu.cupy.card.operations, gpu.cupy.card.waits, gpu.packed, model.n_iter_)


@pytest.mark.parametrize(("d", "launches_each"), [(2, 4), (70, 8)])
def test_an_iteration_packs_nothing_and_leaves_the_device_busy(d, launches_each):
    X = np.tile(np.random.default_rng(0).random((1500, 2)), d // 2)
    options = {"n_clusters": 20, "init": X[:20], "tol": 0, "tensor_work": 1 << 22}
    short, long = (cost(X, max_iter=max_iter, **options) for max_iter in (2, 13))
    assert tuple(np.subtract(long, short)) == (11 * launches_each, 0, 0, 11)


def test_no_step_is_queued_after_the_last():
    X = truth.blobs(600, 3, 4)
    free = cost(X, n_clusters=4, init=X[:4], tol=0)
    assert free == cost(X, n_clusters=4, init=X[:4], tol=0, max_iter=free.n_iter)


def test_relocating_does_not_wait_for_each_empty_cluster():
    X = truth.blobs(600, 3, 4)
    starts = (np.concatenate([X[:2], np.full((empty, 3), 1e3)]) for empty in (1, 30))
    few, many = (cost(X, n_clusters=len(init), init=init, max_iter=1) for init in starts)
    assert few.waits == many.waits


def test_restarts_share_their_steps():
    X = np.random.default_rng(0).random((600, 3))
    options = {"n_clusters": 8, "init": "random", "refine": False, "tol": 0}
    one, ten = (
        cost(X, n_init=n, max_iter=5, **options).launches
        - cost(X, n_init=n, max_iter=2, **options).launches
        for n in (1, 10)
    )
    assert one == ten
