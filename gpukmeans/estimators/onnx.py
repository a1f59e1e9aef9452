"""The hooks by which skl2onnx converts an estimator, alone or in a pipeline."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukmeans.algorithms.spherical import directions
from gpukmeans.arrays import to_host

_DOUBLE = 11
"""ONNX's number for float64."""


class OnnxExport:
    def onnx_shape_calculator(self) -> Callable[[Any], None]:
        """For skl2onnx, which calls it."""
        return _set_shapes

    def onnx_converter(self) -> Callable[[Any, Any, Any], None]:
        """For skl2onnx, which calls it. The graph gives `predict` and `transform`."""
        return _convert


def _set_shapes(operator: Any) -> None:
    n, k = operator.inputs[0].get_first_dimension(), len(operator.raw_operator.cluster_centers_)
    operator.outputs[0].type.shape, operator.outputs[1].type.shape = [n], [n, k]


def _convert(scope: Any, operator: Any, container: Any) -> None:
    """A matrix product in float64, measured from among the centres so that little cancels."""
    from skl2onnx.common.data_types import guess_proto_type

    model = operator.raw_operator._model()
    if model.algorithm in ("kmedians", "kernel"):
        raise NotImplementedError(f"{type(operator.raw_operator).__name__} has no ONNX form.")

    def node(kind: str, *inputs: Any, output: Any = None, **attributes: Any) -> str:
        name = output.full_name if output else scope.get_unique_variable_name(kind)
        names = [it if isinstance(it, str) else constant(np.asarray(it)) for it in inputs]
        container.add_node(
            kind, names, name, name=scope.get_unique_operator_name(kind), **attributes
        )
        return name

    def constant(values: np.ndarray) -> str:
        name = scope.get_unique_variable_name("constant")
        container.add_initializer(name, _DOUBLE, values.shape, values.ravel())
        return name

    centres = to_host(model.centres).astype(np.float64)
    ones, x = np.ones((centres.shape[1], 1)), node("Cast", operator.inputs[0].full_name, to=_DOUBLE)
    if model.algorithm == "spherical":
        lengths = node("Sqrt", node("Max", node("MatMul", node("Mul", x, x), ones), 1e-300))
        costs = node("Sub", 1.0, node("Div", node("MatMul", x, directions(centres).T), lengths))
        distances = node("Max", costs, 0.0)
    else:
        weights = ones if model.feature_weights is None else model.feature_weights[:, None]
        origin = np.median(centres, axis=0)
        x, centres = node("Sub", x, origin), (centres - origin).T
        costs = node("Add", node("MatMul", x, -2 * weights * centres), weights.T @ centres**2)
        squares = node("Add", costs, node("MatMul", node("Mul", x, x), weights))
        distances = node("Sqrt", node("Max", squares, 0.0))
    labels, scores = operator.outputs
    node("ArgMin", costs, output=labels, axis=1, keepdims=0)
    node("Cast", distances, output=scores, to=guess_proto_type(scores.type))
