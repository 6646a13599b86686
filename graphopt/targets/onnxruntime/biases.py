"""The constant that is added along the last axis, which many fused operators take as an input."""

from graphopt.ir import Value
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.fusions.parameters import lies_along


def without_bias(value: Value) -> tuple[Value, Value | None]:
    """The value before such a bias, and the bias; or the value itself and None."""
    if node := made_by(value, "Add"):
        for source, bias in (node.operands, node.operands[::-1]):
            shape = source.shape
            if shape and bias.constant is not None and bias.rank and lies_along(bias, shape, [len(shape) - 1]):
                return source, bias
    return value, None
