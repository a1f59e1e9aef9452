import numpy as np
import pytest

from gpukmeans.batch.statistics import StreamedColumns
from gpukmeans.tables.scaling import Scaler


@pytest.mark.parametrize("method", ["z-score", "robust", "log", "min-max"])
@pytest.mark.parametrize("sample", [slice(0, 900), slice(0, None, 40), slice(0, 0)], ids=str)
def test_any_split_and_any_sample_give_the_bits_of_all_rows(method, sample, monkeypatch):
    monkeypatch.setattr("gpukmeans.batch.statistics._COUNTED_VALUES", 0)
    rng, n = np.random.default_rng(0), 20_000
    normal, clumps = rng.normal(size=n), np.arange(n) // (n // 2) * 1e9 + rng.random(n)
    columns = np.array([normal, np.sort(rng.pareto(0.5, n)), normal.round(), clumps, 1e12 - normal])
    columns[:2, rng.integers(0, n, 3000)] = np.nan
    chunks = np.split(columns, [0, 1, 700, 9000], axis=1)
    found = Scaler.of(StreamedColumns(lambda it: map(it, chunks), columns[:, sample]), method)
    np.testing.assert_array_equal(found, Scaler.fit(columns.T, method))
    np.testing.assert_array_equal(found.fill, np.nanmedian(columns, axis=1))
    if method == "robust":
        filled = np.where(np.isnan(columns), found.fill[:, None], columns)
        first, third = np.quantile(filled[:4], [0.25, 0.75], axis=1)
        np.testing.assert_allclose(found.scale[:4], third - first, rtol=1e-12)
