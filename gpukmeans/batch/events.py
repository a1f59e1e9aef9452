"""How a job tells its caller what is happening. docs/batch.md lists the events."""

import warnings
from typing import Any, Protocol


class Report(Protocol):
    def __call__(self, event: str, **facts: Any) -> object: ...


def warnings_only(event: str, **facts: Any) -> None:
    if event == "warning":
        warnings.warn(facts["message"], stacklevel=2)
