"""Dask tasks that a scheduler can pass on without having gpukmeans."""

import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle


def sealed(function: Callable[..., Any]) -> Callable[..., Any]:
    """The scheduler unpickles every task. A closure is pickled by value, and imports nothing."""
    payload = cloudpickle.dumps(function)

    def gpukmeans(*arguments: Any) -> Any:
        return pickle.loads(payload)(*arguments)

    return gpukmeans
