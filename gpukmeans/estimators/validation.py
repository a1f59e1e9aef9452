"""Checking parameters, in scikit-learn's words.

Every use of its private interfaces is in this file. If they change, parameters go unchecked.
"""

from numbers import Integral, Real
from typing import Any

import numpy as np

try:
    from sklearn.utils import _param_validation as _private

    _private.validate_parameter_constraints(
        {"it": [_private.Interval(Real, 0, None, closed="left"), _private.StrOptions({""})]},
        {"it": 0},
        "",
    )
except (ImportError, AttributeError, TypeError, ValueError):
    _private = None

Constraints = dict[str, list[Any]]


def at_least(kind: type, lowest: float, closed: str = "left") -> Any:
    return _private and _private.Interval(kind, lowest, None, closed=closed)


def one_of(*names: str) -> Any:
    return _private and _private.StrOptions(set(names))


def check_parameters(constraints: Constraints, values: dict[str, Any], caller: str) -> None:
    if _private:
        _private.validate_parameter_constraints(constraints, values, caller)


COUNT, NOT_NEGATIVE = at_least(Integral, 1), at_least(Real, 0)
AUTO, SEEDING = one_of("auto"), one_of("k-means++", "k-means||", "random")
RANDOM_STATE = ["random_state", np.random.Generator]
