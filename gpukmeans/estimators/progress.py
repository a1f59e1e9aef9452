"""The progress bar of a verbose fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpukmeans.algorithms.fit import Iteration
from gpukmeans.algorithms.progress import listener


@contextmanager
def progress_bar(
    n_init: int, max_iter: int, callback: Callable[[Iteration], object] | None
) -> Iterator[Callable[[Iteration], None]]:
    """A callback that draws on standard error, and then calls the user's."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True)) as bar:
        total = n_init * max_iter
        task = bar.add_task("Seeding", total=total)

        def report(iteration: Iteration) -> None:
            bar.update(
                task,
                completed=iteration.restart * max_iter + iteration.number,
                description=f"Restart {iteration.restart + 1}/{n_init}, "
                f"iteration {iteration.number}, shift {iteration.shift:.3g}",
            )
            if callback:
                callback(iteration)

        token = listener.set(lambda stage: bar.update(task, description=stage, refresh=True))
        try:
            yield report
        finally:
            listener.reset(token)
        bar.update(task, completed=total)
