"""Working on columns or row blocks side by side. Arrow and NumPy release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from gpukmeans.arrays import slabs

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_CELLS_WORTH_A_THREAD = 20_000
_BLOCK_CELLS = 1 << 18


def each(task: Callable[[_Item], _Result], items: Sequence[_Item], cells: int) -> Iterator[_Result]:
    """The results in order, with few waiting at a time. `cells` is the size of one task."""
    workers = pa.cpu_count()
    if workers == 1 or len(items) < 2 or cells < _CELLS_WORTH_A_THREAD:
        yield from map(task, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        ahead = [pool.submit(task, item) for item in items[: 2 * workers]]
        for item in items[2 * workers :]:
            yield ahead.pop(0).result()
            ahead.append(pool.submit(task, item))
        while ahead:
            yield ahead.pop(0).result()


def each_block(task: Callable[[slice], _Result], n_rows: int, width: int) -> Iterator[_Result]:
    """`each` over blocks of rows that fit the cache, unless that makes them too short to pay."""
    return each(task, list(slabs(n_rows, max(_BLOCK_CELLS // width, 1024))), _BLOCK_CELLS)
