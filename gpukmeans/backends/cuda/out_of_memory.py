"""Running out of device memory makes a job slower, not fail."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])


def retry_on_out_of_memory(method: _Method) -> _Method:
    """On a MemoryError, shrink the largest of `self.blocks` that can, and call the method again."""

    @wraps(method)
    def retrying(self: Any, *args: Any, **kwargs: Any) -> Any:
        while True:
            try:
                return method(self, *args, **kwargs)
            except MemoryError:
                blocks = sorted(self.blocks, key=lambda block: -block.n_rows * block.n_features)
                if not any(block.shrink() for block in blocks):
                    raise

    return cast(_Method, retrying)
