"""How far the stages before Lloyd's iterations have come, for whoever listens."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str], object] | None] = ContextVar("listener", default=None)


def report(stage: str) -> None:
    if tell := listener.get():
        tell(stage)
