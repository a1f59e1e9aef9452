"""The CUDA backend around its kernels: dtypes, layouts, memory, waits, and the self-check."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukmeans
from gpukmeans import KMeans, arrays
from gpukmeans.backends.cuda import selfcheck, tensor
from gpukmeans.backends.cuda.store import RowStore
from gpukmeans.sources.memory import MemorySource
from tests import truth
from tests.backends.test_contract import assign, make_centres, make_rows, make_weights
from tests.cuda.rig import EmulatedGpu, unchecked_backend
from tests.cuda.test_searches import assert_steps_match_generic
from tests.estimators.test_hard_inputs import CONTAINERS


def two_steps(X, k):
    """Two runs each."""
    centres = [make_centres(X.astype(np.float64), k, seed) for seed in range(4)]
    return np.reshape(centres, (2, 2, k, -1))


def assert_block_is_right(backend, given, X, k=70):
    """Every operation on `given`, which holds the numbers X."""
    weights, path = make_weights(len(X), True), two_steps(X, k)
    table = truth.squared_distances(X, path[0, 0])
    source = MemorySource(backend, given, weights)
    centres, host = backend.asarray(path[0, 0]), backend.to_host
    labels = source.block.assign(centres)
    assert_array_equal(host(labels), table.argmin(axis=1))
    assert source.inertia(centres, labels) == pytest.approx(weights @ table.min(axis=1))
    assert_allclose(host(source.block.pairwise(centres, np.float32)), np.sqrt(table), rtol=1e-6)
    assert_array_equal(host(source.take(np.array([5, len(X) - 1]))), X[[5, -1]])
    assert host(source.moments(centres[0], np.inf))[-2] == pytest.approx(weights @ table[:, 0])
    drawn = source.block.plusplus(*map(backend.asarray, (np.array([0]), np.full((1, 1, 1), 0.4))))
    running = np.cumsum(weights * truth.squared_distances(X, X[:1])[:, 0])
    assert host(drawn).tolist() == [[0, running.searchsorted(0.4 * running[-1])]]
    nearest = source.block.nearest_centres(centres, 3).labels
    assert_array_equal(host(nearest), np.argsort(table, kind="stable")[:, :3])
    state = source.start_lloyd(backend.asarray(path[0]))
    for step_centres in path:
        step = state.step(backend.asarray(step_centres), backend.asarray(np.ones(2, bool)))
    members = np.eye(k)[truth.nearest(X, path[1, 1])].T
    expected = members @ (weights[:, None] * np.column_stack([X, np.ones(len(X))]))
    assert_allclose(host(step.sums)[1].sum(axis=0), expected, rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.int64, ">f4"])
def test_other_dtypes_are_converted_exactly(cuda, dtype):
    values = np.random.default_rng(0).integers(2**31, size=(200, 6)) ** 2
    X = (values % 2 if dtype is bool else values).astype(dtype)
    assert_block_is_right(cuda, X, X.astype(np.float64), k=5)
    source = MemorySource(cuda, X)
    assert source.subset(np.arange(9), np.ones(9)).is_float32 == (dtype == ">f4")


@pytest.mark.parametrize("piece_bytes", [RowStore.piece_bytes, 4000])
@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_reaches_the_device(cuda, monkeypatch, tmp_path, container, piece_bytes):
    monkeypatch.setattr(RowStore, "piece_bytes", piece_bytes)
    X = np.rint(truth.blobs(400, 11, 6) * 10)
    model = KMeans(6, init=X[:6], max_iter=2, backend=cuda).fit(CONTAINERS[container](X, tmp_path))
    assert_array_equal(model.labels_, truth.nearest(X, model.cluster_centers_))


class Foreign:
    """Another library's CUDA array, which shares its memory only through DLPack."""

    def __init__(self, array, dtype=None):
        self._array = array
        self.shape, self.dtype = array.shape, dtype or array.dtype
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
        self.memory = getattr(array, "memory", None)

    def view(self, dtype):
        return Foreign(self._array.view(dtype))


@pytest.mark.parametrize("d", [3, 8, 36, 201])
def test_bfloat16_is_read_as_it_is(cuda, d):
    bits = (make_rows(200, d, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    on_device = cuda.asarray(bits)
    given = Foreign(on_device, "library.bfloat16")
    assert_block_is_right(cuda, given, (bits.astype(np.uint32) << 16).view(np.float32))
    [(_, data)] = cuda.open(given, None).store.chunks()
    assert data.data.ptr == on_device.data.ptr


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_device_arrays_are_not_copied(cuda, dtype):
    X = cuda.asarray(make_rows(50, 4, dtype))
    for given in (X, Foreign(X)):
        [(_, data)] = cuda.open(given, None).store.chunks()
        assert data.data.ptr == X.data.ptr


def test_results_stay_on_the_device(cuda):
    X = truth.blobs(300, 3, 4, dtype=np.float32)
    model = KMeans(4, init=X[:4], backend=cuda).fit(cuda.asarray(X))
    assert arrays.on_gpu(model.labels_) and arrays.on_gpu(model.cluster_centers_)
    expected = truth.nearest(X, cuda.to_host(model.cluster_centers_))
    assert_array_equal(cuda.to_host(model.labels_), expected)
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("layout", ["fortran", "strided", "misaligned"])
def test_awkward_device_arrays(cuda, layout):
    X = make_rows(200, 8, np.float32)
    given = {
        "fortran": lambda: cuda.asarray(X.T.copy()).T,
        "strided": lambda: cuda.asarray(np.repeat(X, 2, axis=0))[::2],
        "misaligned": lambda: cuda.asarray(np.append(X[0, 0], X))[1:].reshape(X.shape),
    }[layout]()
    assert_block_is_right(cuda, given, X, k=5)


def test_casts_keep_subnormal_floats(cuda):
    tiny = np.array([1e-45, -3e-41, 1.0], np.float32)
    wide = cuda.asarray(tiny, np.float64)
    assert_array_equal(cuda.to_host(wide), tiny.astype(np.float64))
    assert_array_equal(cuda.to_host(cuda.asarray(wide, np.float32)), tiny)


@pytest.mark.parametrize("name", ["KMeans", "KMedians", "BisectingKMeans", "SphericalKMeans"])
def test_subnormal_rows_give_the_same_fit_as_on_the_host(cuda, name):
    X = (truth.blobs(240, 3, 6) * 1e-40).astype(np.float32)
    expected = getattr(gpukmeans, name)(6, random_state=0, backend="array-api").fit(X)
    found = getattr(gpukmeans, name)(6, random_state=0, backend=cuda).fit(X)
    assert len(set(expected.labels_)) == 6
    assert_array_equal(found.labels_, expected.labels_)
    assert_array_equal(found.cluster_centers_, expected.cluster_centers_)


def test_cupy_itself_flushes_subnormal_floats(gpu):
    """The emulator must too, or the test above could not fail there."""
    tiny = gpu.adopt(np.array([3e-41], np.float32))
    assert tiny.astype(np.float64).get() == 0 and tiny.copy().get() > 0


@pytest.mark.emulated
def test_a_job_ends_only_when_another_library_s_rows_have_been_read():
    """JAX may reuse an array's memory as soon as the caller drops it."""
    gpu = EmulatedGpu()
    backend, X = unchecked_backend(gpu), gpu.adopt(make_rows(50, 4, np.float32))
    for given, last_waits in (X, 0), (Foreign(X), 1):
        with backend.activate():
            backend.open(given, None).assign(backend.asarray(X[:2], np.float64))
            before = gpu.cupy.card.waits
        assert gpu.cupy.card.waits - before == last_waits


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("kept", [0, 250, 700])
@pytest.mark.parametrize("d", [3, 40])
def test_rows_that_do_not_fit_are_streamed(cuda, monkeypatch, d, kept, on_device):
    monkeypatch.setattr(RowStore, "piece_bytes", 130 * d * 4)
    monkeypatch.setattr(RowStore, "_rows_that_fit", lambda _: kept)
    X = np.asfortranarray(make_rows(700, d, np.float32))
    assert_block_is_right(cuda, cuda.asarray(X) if on_device else X, X)


def test_the_tensor_search_takes_rows_in_slabs(gpu, monkeypatch):
    monkeypatch.setattr(tensor, "MOST_SLAB_ROWS", 150)
    X = make_rows(400, 20, np.float32)
    backend = unchecked_backend(gpu, 0)
    assert_steps_match_generic(backend, X, make_weights(400, True), two_steps(X, 9))


@pytest.mark.emulated
@pytest.mark.parametrize("honest", [True, False])
@pytest.mark.parametrize("share", [0.5, 1.3])
def test_a_fit_gets_by_on_little_memory(monkeypatch, share, honest):
    """Also when the free memory that the driver reported is gone, as on a shared card."""
    monkeypatch.setattr(RowStore, "piece_bytes", 1 << 16)
    X = truth.blobs(12000, 64, 5, dtype=np.float32)
    gpu = EmulatedGpu(memory=int(share * X.nbytes))
    if not honest:
        gpu.free_bytes = lambda: 1 << 40
    model = KMeans(5, init=X[:5], max_iter=2, backend=unchecked_backend(gpu)).fit(X)
    assert_array_equal(model.labels_, truth.nearest(X, model.cluster_centers_))
    roomy = KMeans(5, init=X[:5], max_iter=2, backend=unchecked_backend(EmulatedGpu())).fit(X)
    assert_array_equal(model.cluster_centers_, roomy.cluster_centers_)


@pytest.mark.emulated
def test_memory_that_cannot_be_found_is_an_error():
    X = make_rows(4000, 3, np.float32)
    with pytest.raises(MemoryError):
        assign(unchecked_backend(EmulatedGpu(memory=8000)), X, X[:2])


@pytest.mark.emulated
def test_a_job_runs_on_the_stream_it_is_given():
    gpu = EmulatedGpu()
    stream = SimpleNamespace(__cuda_stream__=lambda: (0, 77))
    with selfcheck.checked_backend(gpu, stream).activate():
        assert gpu.cupy.cuda.get_current_stream().ptr == 77
    assert gpu.cupy.cuda.get_current_stream().ptr == 0


@pytest.mark.parametrize("family", selfcheck.FAMILIES)
def test_kernels_pass_their_self_check(gpu, family):
    if family == "tensor" and gpu.capability < tensor.OLDEST_CAPABILITY:
        pytest.skip("the card has no usable tensor cores")
    with warnings.catch_warnings(action="error"):
        assert selfcheck.passes(gpu, family)


@pytest.mark.emulated
@pytest.mark.parametrize("fault", ["fails", "does nothing"])
@pytest.mark.parametrize(
    ("kernel", "family", "d"),
    [
        ("narrow", "narrow3", 3),
        ("propose", "tensor", 20),
        ("tiled", "tiled", 20),
        ("advance", "update", 3),
        ("value_range", "measure", 3),
        ("plusplus", "seeding", 3),
    ],
)
def test_a_broken_kernel_is_set_aside(kernel, family, d, fault):
    class Broken(EmulatedGpu):
        def bind(self, bound, *args, **options):
            if bound.name != kernel:
                return super().bind(bound, *args, **options)
            if fault == "fails":
                raise RuntimeError("CUDA_ERROR_NO_BINARY_FOR_GPU")
            return lambda: None

    backend = selfcheck.checked_backend(Broken())
    backend.tensor_work = 0
    X = truth.blobs(200, d, 4)
    with pytest.warns(selfcheck.KernelWarning) as caught:
        model = KMeans(4, random_state=0, refine=False, backend=backend).fit(X)
    assert [f"'{family}'" in str(warning.message) for warning in caught] == [True]
    assert_array_equal(model.labels_, truth.nearest(X, model.cluster_centers_))
    assert model.inertia_ == pytest.approx(truth.inertia(X, model.cluster_centers_))


@pytest.mark.huge
@pytest.mark.parametrize("d", [16, 1024])
def test_more_than_two_to_the_31_elements(gpu, d):
    if d > 16 and isinstance(gpu, EmulatedGpu):
        pytest.skip("the emulated tensor cores would take many minutes")
    X = gpu.zeros((2**31 // d + 1000, d), np.uint8)
    X[-500:] = 200
    source = MemorySource(backend := unchecked_backend(gpu), X)
    centres = backend.asarray(np.stack([np.zeros(d), np.full(d, 190.0)])[None])
    step = source.start_lloyd(centres).step(centres, backend.asarray(np.array([True])))
    assert_array_equal(backend.to_host(step.sums).sum(axis=1)[0, 1], [*[1e5] * d, 500])
