import pytest

from tests.batch import tables
from tests.batch.jobs import K, in_memory, write_shards
from tests.truth import blobs


@pytest.fixture(scope="session")
def X():
    """Enough rows for every sample to be drawn, not taken whole."""
    return blobs(40_000, 12, 2 * K, dtype="float32")


@pytest.fixture(scope="session")
def expected(X):
    return in_memory(X)


@pytest.fixture(autouse=True)
def some_shards_are_small(monkeypatch):
    """Of `shards`, the first two are then joined, and the largest is mapped."""
    monkeypatch.setattr("gpukmeans.batch.dataset._SMALL_BYTES", 450_000)


@pytest.fixture
def shards(X, tmp_path):
    return write_shards(X, tmp_path / "shards")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def table():
    return tables.customers()


@pytest.fixture
def small_samples(monkeypatch):
    """The plan of `table` is then made from a sixth of its rows, and its labels are in parts."""
    monkeypatch.setattr("gpukmeans.batch.dataset._CHUNK_ROWS", 3000)
    monkeypatch.setattr("gpukmeans.batch.plan._SAMPLE_CELLS", 0)
    for module in "batch.plan", "batch.request", "tables.features":
        monkeypatch.setattr(f"gpukmeans.{module}.FEWEST_ROWS", 2000)
