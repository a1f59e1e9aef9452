"""Sharing error diffusion among threads, with the result of going row by row."""

from collections.abc import Callable
from queue import SimpleQueue

from gpukmeans.arrays import slabs
from gpukmeans.parallel import share, thread_count

_STRIP_ROWS = 64
_TILES_A_WORKER = 4
_LONE_PIXELS = 1 << 20

Tile = Callable[[tuple[int, int], tuple[int, int]], object]


def in_wavefront(tile: Tile, height: int, width: int) -> None:
    """Call `tile(rows, steps)` over an image in which each row lags two steps behind the last.

    A thread takes a strip of rows from left to right, and keeps two tiles behind the strip above.
    Strips are taken in order, so the one that it waits for is always running.
    """
    lag = 2 * _STRIP_ROWS
    n_steps = width + lag
    workers = max(min(thread_count(), n_steps // (3 * lag)), 1)
    if workers == 1:  # few calls leave the GIL to other threads, and still let Ctrl-C in
        for rows in slabs(height, _LONE_PIXELS // width):
            tile((rows.start, rows.stop), (0, width + 2 * height))
        return
    size = max(n_steps // (_TILES_A_WORKER * workers), lag)
    strips, tiles = list(slabs(height, _STRIP_ROWS)), list(slabs(n_steps, size))
    # Ctrl-C can leave a Semaphore locked for good, but cannot split a SimpleQueue's calls.
    may_go: list[SimpleQueue[bool]] = [SimpleQueue() for _ in range(len(strips) + 1)]
    for _ in tiles:
        may_go[0].put(True)
    pending = iter(list(zip(strips, may_go, may_go[1:], strict=False)))

    def work(*_: int) -> None:
        try:
            for rows, own, below in pending:
                for steps in tiles:
                    if not own.get():
                        return
                    tile((rows.start, rows.stop), (steps.start, steps.stop))
                    if steps.start:
                        below.put(True)
                below.put(True)
        except BaseException:  # or the strips below would wait for ever
            for queue in may_go:
                queue.put(False)
            raise

    share(work, min(workers, len(strips)), workers)
