"""One awkward table, stored in several ways."""

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from gpukmeans import cluster_table
from gpukmeans.tables.sampling import sample_rows

N_ROWS = 12_000
OPTIONS = {"one_hot": "plan", "weights": "weight", "max_iter": 8}


def customers():
    """Sorted by group. A category, a flag and a code for missing values each show in one row."""
    rng = np.random.default_rng(0)
    group = np.sort(rng.integers(0, 4, N_ROWS))
    spend, age = rng.lognormal(group, 0.7), rng.normal(40 + 5 * group, 4).round(1)
    plan, flag = rng.choice(["basic", "plus "], N_ROWS).astype(object), np.zeros(N_ROWS, int)
    rare = np.setdiff1d(np.arange(N_ROWS), sample_rows(N_ROWS, 2000))[[9, 4000, 9000]]
    plan[rare[0]], flag[rare[1]], age[rare[2]] = "gold", 1, -999
    columns = {"id": rng.permutation(N_ROWS), "note": [f'a "{at}",\nb' for at in group]}
    columns |= {"spend": pa.array(spend, mask=rng.random(N_ROWS) < 0.03), "age": age}
    return pa.table(columns | {"plan": plan, "flag": flag, "weight": rng.integers(0, 4, N_ROWS)})


def write(table, path):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        parquet.write_table(table, path, row_group_size=700)
    else:
        with pa.output_stream(path) as stream:
            csv.write_csv(table, stream)
    return path


def write_shards(table, folder, suffix=".parquet"):
    """Twelve, of which one is empty and one has a single row."""
    edges = [0, 1, 1, *np.linspace(50, len(table), 10, dtype=int)]
    for number in range(12):
        write(table[edges[number] : edges[number + 1]], folder / f"part-{number}{suffix}")
    return folder


def assert_same_by_id(out, table, k, **options):
    """As the table in memory, to the last bit."""
    expected = cluster_table(table, k, **options)
    found = parquet.read_table(out / "labels")
    assert found["id"] == table["id"]
    for name in "cluster", "distance":
        np.testing.assert_array_equal(found[name], expected.to_arrow()[name])
    np.testing.assert_array_equal(np.load(out / "labels.npy"), expected.labels)
    return expected
