"""The shortlist kernels' float32 filter on inputs built to break it, and their launches."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.cuda import seeding
from gpukmeans.backends.protocol import Shortlists
from tests import truth
from tests.backends.test_shortlists import descend
from tests.cuda import adversary
from tests.cuda.rig import unchecked_backend

GENERIC = ArrayApiBackend(np, "cpu")


def everything(n, k):
    return Shortlists(np.arange(n), np.zeros(n, np.int32), np.arange(k, dtype=np.int32)[None])


@pytest.mark.parametrize("case", adversary.ALL)
@pytest.mark.parametrize(("d", "k"), [(3, 70), (130, 40)])
def test_adversarial_rows(cuda, case, d, k):
    X, centres = case(d, k)
    X = X[:: 1 + len(X) // 50]
    expected = np.argsort(truth.squared_distances(X, centres), kind="stable")[:, :3]
    found = cuda.open(X, None).nearest_centres(cuda.asarray(centres), 3)
    assert_array_equal(cuda.to_host(found.labels), expected)
    for steps in 1, 3:
        problem = X, None, centres, everything(len(X), k), steps, True
        assert_array_equal(descend(cuda, *problem).labels, descend(GENERIC, *problem).labels)


@pytest.mark.parametrize("count", [33, 64, 65, 150])
def test_more_neighbours_than_lanes(cuda, count):
    X, centres = np.split(np.rint(3 * truth.blobs(170, 2, 5)), [20])
    found = cuda.open(X, None).nearest_centres(cuda.asarray(centres), count)
    expected = np.argsort(truth.squared_distances(X, centres), kind="stable")[:, :count]
    assert_array_equal(cuda.to_host(found.labels), expected)


def test_a_first_step_among_all_centres_uses_the_fastest_search(gpu):
    X = truth.blobs(300, 20, 5, dtype=np.float32)
    lists = everything(150, 9)._replace(rows=np.arange(300)[::-2].copy())
    problem = X, None, X[:9].astype(np.float64), lists, 2, True
    found = descend(unchecked_backend(gpu, 0), *problem)
    assert_array_equal(found.centres, descend(GENERIC, *problem).centres)
    assert gpu.capability < 80 or "propose" in getattr(gpu, "launched", ["propose"])


def test_a_long_seeding_goes_on_over_several_launches(cuda, monkeypatch):
    X, uniforms = truth.blobs(700, 5, 6), np.random.default_rng(0).random((7, 2, 3))
    monkeypatch.setattr(seeding, "LAUNCH_WORK", 2 * 6 * X.size)
    found = cuda.open(X, None).plusplus(cuda.asarray(np.arange(2)), cuda.asarray(uniforms))
    assert_array_equal(cuda.to_host(found), GENERIC.open(X, None).plusplus(np.arange(2), uniforms))
