"""Every search kernel, forced, against float64 brute force and the generic backend's sums."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.cuda.tensor import WarpGrid
from gpukmeans.sources.memory import MemorySource
from tests import truth
from tests.backends.test_contract import assign, make_centres, make_rows, make_weights
from tests.cuda import adversary
from tests.cuda.rig import EmulatedGpu, forced, unchecked_backend
from tests.estimators.test_hard_inputs import AWKWARD

# (search, n, d, k). No size is a multiple of a tile unless that is the point.
SHAPES = [
    ("narrow3", 8300, 3, 11),  # blocks take several spans
    ("narrow3", 300, 2, 1600),  # centres come in several tiles, and share bins in the sort
    ("narrow4", 1700, 4, 9),
    ("narrow8", 1100, 5, 3),
    ("narrow8", 300, 8, 530),
    ("narrow16", 1700, 16, 7),
    ("narrow16", 200, 11, 1),
    ("tiled", 1300, 17, 5),
    ("tiled", 150, 64, 64),
    ("tiled", 140, 101, 131),
    ("tensor", 900, 32, 64),  # four warps down
    ("tensor", 130, 133, 1),
    ("tensor", 400, 17, 300),  # rows held
    ("tensor", 129, 100, 129),
    ("tensor", 130, 356, 65),  # rows streamed
    ("tensor", 70, 353, 260),  # eight warps
]


def steps(backend, X, weights, path):
    """The labels, sums and gain after each of a series of (runs, k, d) centres."""
    state = MemorySource(backend, X, weights).start_lloyd(backend.asarray(path[0]))
    runs = range(path.shape[1])
    for centres in path:
        step = state.step(backend.asarray(centres), backend.asarray(np.ones(len(runs), bool)))
        labels = [backend.to_host(state.labels(run)).copy() for run in runs]
        yield labels, backend.to_host(step.sums).copy(), backend.to_host(step.gain)


def assert_steps_match_generic(backend, X, weights, path, noise=0.0):
    generic = steps(ArrayApiBackend(np, "cpu"), X, weights, path)
    for found, expected in zip(steps(backend, X, weights, path), generic, strict=True):
        assert_array_equal(found[0], expected[0])
        assert_array_equal(found[1], expected[1])
        assert found[2] == pytest.approx(expected[2], rel=1e-9, abs=noise)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("search", "n", "d", "k"), SHAPES)
def test_labels_and_sums_match_the_generic_backend(gpu, search, n, d, k, dtype):
    X, backend = make_rows(n, d, dtype), forced(gpu, search)
    weights = make_weights(n, dtype in (np.uint8, np.float64))
    path = np.stack([make_centres(X, k, seed)[None] for seed in (0, 1)]).astype(np.float64)
    assert backend.open(X, None).method(1, k) == search
    assert_steps_match_generic(backend, X, weights, path)


def test_the_shapes_reach_every_layout_of_warps():
    gpu = EmulatedGpu()
    layouts = {WarpGrid.choose(gpu, k, d) for search, _, d, k in SHAPES if search == "tensor"}
    assert layouts == {(4, 1, False), (2, 2, True), (2, 2, False), (2, 4, False)}


@pytest.mark.parametrize("case", adversary.ALL)
@pytest.mark.parametrize("search", adversary.SIZES)
def test_adversarial_rows(gpu, search, case):
    X, centres = case(*adversary.SIZES[search])
    assert_array_equal(assign(forced(gpu, search), X, centres), truth.nearest(X, centres))


@pytest.mark.parametrize("search", ["narrow3", "tiled", "tensor"])
@pytest.mark.parametrize("case", AWKWARD)
def test_hard_inputs(gpu, case, search):
    X, centres = AWKWARD[case]
    X = X[::8, : 3 if search == "narrow3" else None]
    path = np.stack([centres[:, : X.shape[1]], X[: len(centres)]])[:, None]
    # A far row's gain is a difference of distances that float64 barely tells apart.
    noise = 1e-15 * truth.inertia(X, path[1, 0])
    assert_steps_match_generic(forced(gpu, search), X, None, path, noise)


@pytest.mark.parametrize("search", ["tiled", "tensor"])
@pytest.mark.parametrize("case", [adversary.near_ties, adversary.crowds])
def test_blocks_share_the_centres_of_few_rows(gpu, search, case):
    X, centres = case(20, 800, 60)
    assert_array_equal(assign(forced(gpu, search), X, centres), truth.nearest(X, centres))


def test_truncation_over_many_features(gpu):
    """Only here does it outweigh the rounding to float16."""
    X, centres = adversary.truncated_products(8192, 2)
    assert_array_equal(assign(forced(gpu, "tensor"), X, centres), truth.nearest(X, centres))


@pytest.mark.emulated
@pytest.mark.parametrize("case", adversary.ALL[:4])
def test_tensor_cores_that_round_to_nearest(case):
    """The other tests' tensor cores truncate."""
    X, centres = case(*adversary.SIZES["tensor"])
    backend = forced(EmulatedGpu(truncating=False), "tensor")
    assert_array_equal(assign(backend, X, centres), truth.nearest(X, centres))


@pytest.mark.parametrize(("d", "most"), [(32, 0.02), (128, 0.05), (768, 0.12)])
def test_the_tensor_filter_decides_most_rows(gpu, d, most):
    """A filter that doubted every row would pass all the other tests."""
    rng = np.random.default_rng(0)
    X = (100 + rng.normal(size=(384, d))).astype(np.float32)
    X[7] = 1e4
    centres = 100 + 0.3 * rng.normal(size=(1, 64, d))
    backend = forced(gpu, "tensor")
    block = backend.open(X, None)
    block.assign(backend.asarray(centres[0]))
    doubts = block.search(centres.shape).doubts
    assert backend.to_host(doubts.counts)[0] <= most * len(X)
    assert backend.to_host(doubts.leftover_counts)[0] == 0


def test_gain_survives_a_large_offset(cuda):
    X = truth.blobs(500, 3, 5) + 1.7e9
    path = np.stack([X[None, :5], X[None, :5] + 0.25])
    assert_steps_match_generic(cuda, X, None, path)


@pytest.mark.parametrize(("search", "d"), [("narrow3", 3), ("tiled", 20), ("tensor", 20)])
def test_every_output_has_the_same_bits_on_every_run(gpu, search, d):
    """The emulator shuffles blocks, warps and lanes anew for each launch."""
    X, weights = make_rows(900, d, np.float64), make_weights(900, True)
    path = np.stack([make_centres(X, 60, seed) for seed in range(4)]).reshape(2, 2, 60, d)
    first, second = (list(steps(forced(gpu, search), X, weights, path)) for _ in range(2))
    np.testing.assert_equal(first, second)


@pytest.mark.emulated
@pytest.mark.parametrize(("capability", "search"), [(75, "tiled"), (86, "tensor")])
@pytest.mark.parametrize("d", [96, 400])
def test_cards_with_less_shared_memory(capability, search, d):
    X, backend = make_rows(130, d, np.float32), unchecked_backend(EmulatedGpu(capability), 0)
    centres = make_centres(X, 130)
    assert backend.open(X, None).method(1, 130) == search
    assert_array_equal(assign(backend, X, centres), truth.nearest(X, centres))
