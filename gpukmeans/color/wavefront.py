"""Sharing error diffusion among threads, with the result of going row by row."""

from collections.abc import Callable
from threading import Semaphore

from gpukmeans.arrays import slabs
from gpukmeans.backends.cpu.threads import share, thread_count

_STRIP_ROWS = 64
_TILES_A_WORKER = 4

Tile = Callable[[tuple[int, int], tuple[int, int]], object]


def in_wavefront(tile: Tile, height: int, width: int) -> None:
    """Call `tile(rows, steps)` over an image in which each row lags two steps behind the last.

    A thread takes a strip of rows from left to right, and keeps two tiles behind the strip above.
    Strips are taken in order, so the one that it waits for is always running.
    """
    lag = 2 * _STRIP_ROWS
    n_steps = width + lag
    workers = max(min(thread_count(), n_steps // (3 * lag)), 1)
    size = max(n_steps // (_TILES_A_WORKER * workers), lag) if workers > 1 else n_steps
    strips, tiles = list(slabs(height, _STRIP_ROWS)), list(slabs(n_steps, size))
    done = [Semaphore(len(tiles) + 1), *(Semaphore(0) for _ in strips)]

    def run(_: int, strip: int) -> None:
        rows, above, own = strips[strip], done[strip], done[strip + 1]
        try:
            above.acquire()
            for steps in tiles:
                above.acquire()
                tile((rows.start, rows.stop), (steps.start, steps.stop))
                own.release()
        finally:  # after Ctrl-C too, or the strip below would wait for ever
            own.release(len(tiles) + 1)

    share(run, len(strips), workers)
