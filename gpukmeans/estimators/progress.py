"""The progress bar of a verbose fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpukmeans.algorithms.fit import Iteration, Settings


@contextmanager
def progress_bar(
    settings: Settings, callback: Callable[[Iteration], object] | None
) -> Iterator[Callable[[Iteration], None]]:
    """A callback that draws on standard error, and then calls the user's."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True)) as bar:
        total = settings.n_init * settings.max_iter
        task = bar.add_task("Seeding", total=total)

        def report(iteration: Iteration) -> None:
            bar.update(
                task,
                completed=iteration.restart * settings.max_iter + iteration.number,
                description=f"Restart {iteration.restart + 1}/{settings.n_init}, "
                f"iteration {iteration.number}, shift {iteration.shift:.3g}",
            )
            if callback:
                callback(iteration)

        yield report
        bar.update(task, completed=total)
