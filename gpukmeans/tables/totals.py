"""Refusing a row of totals, which would pass for the largest customer."""

import re

import numpy as np
import pyarrow as pa

from gpukmeans.tables.numbers import Numbers
from gpukmeans.tables.table import Table

_LABEL = re.compile(
    r"\s*((grand |sub)?totals?|sum|summe|gesamt|totaal|totale|average|mean|合计|总计|合計|итого)"
    r"\s*:?\s*",
    re.IGNORECASE,
)


def refuse_totals(table: Table, numbers: dict[int, Numbers | None]) -> None:
    """Raise if the last row has a label such as Total, or adds up the rows above it."""
    last = len(table) - 1
    if table.suffix not in (".csv", ".tsv") or last < 3:
        return
    columns = [found.values for found in numbers.values() if found][:100]
    given = [values for values in columns if np.isfinite(values[last]) and values[last]]
    sums = sum(np.isclose(np.nansum(values[:last]), values[last], 1e-4, 0) for values in given)
    # In a few short columns, a sum can be chance.
    if (2 * sums > len(given) and sums * last >= 10) or _is_labelled(table, last):
        raise table.error(
            "the last row looks like totals. Pass --skip-footer 1 to leave it out, or "
            "--skip-footer 0 if it is data.",
            last,
        )


def _is_labelled(table: Table, row: int) -> bool:
    assert isinstance(table.data, pa.Table)
    for column in range(min(len(table.names), 100)):
        label = table.cell(row, column)
        if _LABEL.fullmatch(label) and label not in table.cells(column)[:row][-1000:].to_pylist():
            return True
    return False
