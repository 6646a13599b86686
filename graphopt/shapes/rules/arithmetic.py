"""Data propagation through integer arithmetic, comparisons and logic. A boolean is the number 0 or 1."""

import functools
import itertools
import operator
from collections.abc import Callable

import numpy as np

from graphopt.ir import Dim, DType, Node, Value
from graphopt.ir.dims import divide_truncating, is_zero, lower_bound, maximum, minimum, product, total, upper_bound
from graphopt.shapes.context import Sizes, Unknown
from graphopt.shapes.integers import limits
from graphopt.shapes.operands import contents, floats, numbers
from graphopt.shapes.rules.movement import elements, flat, grid
from graphopt.shapes.rules.reductions import reduced_axes

_MAX_EXPONENT = 8
_EXACT_IN_FLOAT = 1 << 24


def _is_positive(dim: Dim) -> Dim:
    if lower_bound(dim) > 0 or upper_bound(dim) <= 0:
        return int(lower_bound(dim) > 0)
    return minimum(maximum(dim, 0), 1)


def _truncating_remainder(a: Dim, b: Dim) -> Dim | None:
    if lower_bound(a) >= 0 and lower_bound(b) >= 0:
        return a % b
    quotient = divide_truncating(a, b)
    return None if quotient is None else a - b * quotient


def _power(base: Dim, exponent: Dim) -> Dim | None:
    """Runtimes compute it in floating point, which is exact only for small results."""
    if not isinstance(exponent, int) or not 0 <= exponent <= _MAX_EXPONENT:
        return None
    result = product([base] * exponent)
    return result if exponent <= 1 or _within(result, _EXACT_IN_FLOAT) else None


_FUNCTIONS: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda a: maximum(a, -a),
    "Add": operator.add,
    "And": minimum,
    "Div": divide_truncating,
    "Equal": lambda a, b: is_zero(a - b),
    "Greater": lambda a, b: _is_positive(a - b),
    "GreaterOrEqual": lambda a, b: _is_positive(a - b + 1),
    "Less": lambda a, b: _is_positive(b - a),
    "LessOrEqual": lambda a, b: _is_positive(b - a + 1),
    "Max": maximum,
    "Min": minimum,
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": lambda a: 1 - a,
    "Or": maximum,
    "Pow": _power,
    "Relu": lambda a: maximum(a, 0),
    "Sign": lambda a: minimum(maximum(a, -1), 1),
    "Sub": operator.sub,
    "Sum": lambda *terms: total(terms),
    "Xor": lambda a, b: 1 - is_zero(a - b),
}


def _aligned(node: Node) -> list[Sizes]:
    """The contents of each input, broadcast to the shape of the output."""
    if node.opset < 7:
        raise Unknown
    target = node.output.shape or ()

    def stretched(value: Value) -> Sizes:
        return elements(value) if value.shape == target else flat(np.broadcast_to(grid(value), numbers(target)))

    return [stretched(value) for value in node.operands]


def elementwise(node: Node) -> Sizes | None:
    if any(value.contents is None for value in node.operands):
        return _compared_as_floats(node) if node.output.dtype is DType.BOOL else None
    function = _truncating_remainder if node.attributes.get("fmod") else _FUNCTIONS[node.op]
    return list(map(function, *_aligned(node)))


def _compared_as_floats(node: Node) -> Sizes | None:
    """Rounding a size to a float does not change how it compares with a small whole number."""
    sides: list[Dim] = []
    for slot, value in enumerate(node.operands):
        source = value.producer
        if value.dtype not in (DType.FLOAT, DType.DOUBLE):
            return None
        if source is not None and source.op == "Cast":
            (side,) = contents(source)
        else:
            (number,) = floats(node, slot)
            if not number.is_integer():
                return None
            side = int(number)
        sides.append(side)
    if not any(isinstance(side, int) and abs(side) < _EXACT_IN_FLOAT for side in sides):
        return None
    return [_FUNCTIONS[node.op](*sides)]


def where(node: Node) -> Sizes:
    def choose(condition: Dim | None, a: Dim | None, b: Dim | None) -> Dim | None:
        if isinstance(condition, int) or a == b:
            return b if condition == 0 else a
        return None if condition is None or a is None or b is None else b + condition * (a - b)

    return list(map(choose, *_aligned(node)))


def clip(node: Node) -> Sizes | None:
    if node.opset < 11:
        return None
    low, high = (contents(node, slot) if node.input(slot) else () for slot in (1, 2))
    return [minimum(maximum(item, *low), *high) for item in contents(node)]


def cast(node: Node) -> Sizes | None:
    source = node.operands[0]
    if source.dtype.is_float and source.producer and source.producer.op == "Cast" and node.output.dtype.is_integer:
        exact = {DType.FLOAT: _EXACT_IN_FLOAT, DType.DOUBLE: 1 << 53}[source.dtype]
        return [item if _within(item, exact) else None for item in contents(source.producer)]
    if source.dtype.is_float:
        values, (low, high) = floats(node, 0), limits(node.output.dtype)
        return [int(value) if value.is_integer() and low <= value <= high else None for value in values]
    if source.contents is not None and node.output.dtype is DType.BOOL and source.dtype is not DType.BOOL:
        return [1 - is_zero(item) for item in source.contents]
    return source.contents if node.output.dtype.bits >= 8 else None


def _within(dim: Dim, limit: int) -> bool:
    return -limit <= lower_bound(dim) and upper_bound(dim) <= limit


_REDUCERS: dict[str, Callable[[list[Dim]], Dim]] = {
    "ReduceMax": lambda items: maximum(*items),
    "ReduceMin": lambda items: minimum(*items),
    "ReduceProd": product,
    "ReduceSum": total,
}


def reduce(node: Node) -> Sizes | None:
    if node.operands[0].contents is None:
        return None
    data = grid(node.operands[0])
    axes = sorted(set(reduced_axes(node, data.ndim)))
    length = functools.reduce(operator.mul, [data.shape[axis] for axis in axes], 1)
    rows = np.moveaxis(data, axes, range(len(axes))).reshape(length, -1 if length else 1).T.tolist()
    return [_REDUCERS[node.op](row) for row in rows]


def cumulative_sum(node: Node) -> Sizes | None:
    if node.output.rank != 1 or node.attributes.get("exclusive") or node.attributes.get("reverse"):
        return None
    return list(itertools.accumulate(contents(node)))
