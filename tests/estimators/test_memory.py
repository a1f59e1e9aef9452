"""Inputs that are not plain arrays: read where they lie, with the answer of a plain copy."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from gpukmeans import KMeans, KMedians, SphericalKMeans
from gpukmeans.arrays import ColumnRows, to_host
from gpukmeans.backends.select import select_backend
from tests import truth


@pytest.fixture(autouse=True)
def all_inputs_are_large(monkeypatch):
    monkeypatch.setattr("gpukmeans.backends.cpu.block.CONVERT_CELLS", 50_000)
    monkeypatch.setattr("gpukmeans.estimators.inputs._COPY_CELLS", 50_000)
    monkeypatch.setattr("gpukmeans.sources.memory.SLAB_ROWS", 1 << 16)
    monkeypatch.setattr("gpukmeans.backends.cpu.manhattan.state._SORT_CELLS", 1 << 16)


def mixed_frame(X):
    return pd.DataFrame(X).astype({3: np.int64})


def bfloat16(X):
    torch = pytest.importorskip("torch")
    return torch.tensor(X).bfloat16()


@pytest.mark.parametrize(
    ("cls", "make"),
    [(KMeans, mixed_frame), (KMeans, bfloat16), (KMeans, csr_array), (KMedians, np.asarray)],
)
def test_a_fit_takes_at_most_32_bytes_a_row(cls, make):
    peaks = []
    for n in (20_000, 300_000, 600_000):  # the first compiles
        X = make(truth.blobs(n, 12, 4, dtype=np.float32))
        tracemalloc.start()
        cls(4, max_iter=3, random_state=0, backend="cpu").fit(X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] <= 32 * 300_000


@pytest.mark.parametrize(
    ("cls", "make"), [(KMeans, mixed_frame), (KMeans, bfloat16), (SphericalKMeans, mixed_frame)]
)
def test_the_answer_is_that_of_a_copy(cls, make):
    X = make(truth.blobs(20_000, 12, 4, dtype=np.float32))
    found, expected = (cls(4, random_state=0).fit(rows) for rows in (X, to_host(X)))
    assert_array_equal(to_host(found.cluster_centers_), expected.cluster_centers_, strict=True)
    assert_array_equal(to_host(found.labels_), expected.labels_)


def test_columns_of_every_dtype_and_stride_are_read_exactly():
    values = np.random.default_rng(0).normal(size=41) * 40
    kinds = ["?", "i1", "i2", "i4", "i8", "f2", "f4", "f8", ">f4"]
    columns = [values.astype(kind)[::-2] for kind in kinds]
    columns += [np.iinfo(kind).max - np.arange(21, dtype=kind) for kind in ["u1", "u2", "u4", "u8"]]
    rows = ColumnRows(columns)
    block = select_backend("cpu", rows, 0).open(rows, None)
    assert_array_equal(block.take(np.arange(21)), np.column_stack(columns), strict=True)


def test_a_bad_cell_of_a_large_frame_is_named():
    frame = mixed_frame(truth.blobs(20_000, 12, 4, dtype=np.float32))
    frame.iloc[17_000, 9] = np.nan
    with pytest.raises(ValueError, match="NaN at row 17000, column 9"):
        KMeans(2).fit(frame)
