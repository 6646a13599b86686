"""Matches arithmetic with scalars, for formulas that have too many variants to list in a pattern."""

import math

from graphopt.ir import DType, Node, Value
from graphopt.passes.common.neighbours import made_by
from graphopt.rewrite import Ops, Skip, acts_as_scalar, known, require, uniform_number

_TOLERANCES = {DType.FLOAT: 1e-5, DType.FLOAT16: 2e-3}
"""How far a constant such as the root of 2 may be off. Exporters write as few as five digits."""

_POLYNOMIAL_DEPTH = 6


def scalar_in(node: Node, slot: int) -> float | None:
    """The number in an input, if it is a constant that acts as a scalar there."""
    value = node.operands[slot]
    return uniform_number(value) if value.constant is not None and acts_as_scalar(value, node) else None


def with_scalar(value: Value, op: str) -> tuple[Value, float] | None:
    """The two operands of a symmetric operator, if one is a scalar."""
    node = made_by(value, op)
    for slot in (1, 0) if node and len(node.inputs) == 2 else ():
        if node and (number := scalar_in(node, slot)) is not None:
            return node.operands[1 - slot], number
    return None


def scaled(value: Value) -> tuple[Value, float] | None:
    """What is multiplied or divided by a scalar to give the value, and the factor."""
    if (node := made_by(value, "Div")) and (divisor := scalar_in(node, 1)):
        return node.operands[0], 1 / divisor
    return with_scalar(value, "Mul")


def squared(value: Value) -> Value | None:
    """What the value is the square of."""
    node = made_by(value, "Mul", "Pow")
    if node is None:
        return None
    base, other = node.operands
    return base if (other is base if node.op == "Mul" else scalar_in(node, 1) == 2) else None


def size_of(op: Ops, value: Value, axis: int) -> Value:
    """The size of one axis, as a vector of one element."""
    size = known(value.shape, "the shape")[axis]
    if isinstance(size, int):
        return op.constant([size])
    return op.Gather(op.Shape(value), [axis]) if op.opset < 15 else op.Shape(value, start=axis, end=axis + 1)


def require_fusable_type(value: Value) -> None:
    """The fused operators keep their constants, and often their sums, in single precision."""
    require(value.dtype in _TOLERANCES, "the type is not float or float16")


def is_near(number: float, wanted: float, dtype: DType) -> bool:
    return math.isclose(number, wanted, rel_tol=_TOLERANCES[dtype])


def polynomial(value: Value, variable: Value, depth: int = _POLYNOMIAL_DEPTH) -> dict[int, float]:
    """The coefficients, by power, of a value that is computed from one variable and scalars alone."""
    if value is variable:
        return {1: 1.0}
    node = made_by(value, "Add", "Mul", "Div", "Pow")
    if node is None or not depth:
        raise Skip(f"{value.name!r} is not a polynomial in {variable.name!r}")
    left, right = (
        polynomial(operand, variable, depth - 1) if (number := scalar_in(node, slot)) is None else {0: number}
        for slot, operand in enumerate(node.operands)
    )
    if node.op == "Add":
        return {power: left.get(power, 0) + right.get(power, 0) for power in left | right}
    if node.op == "Mul":
        return _product(left, right)
    require(right.keys() == {0} and right[0], "it divides by the variable, or raises to it")
    if node.op == "Div":
        return _product(left, {0: 1 / right[0]})
    require(right[0] in (2, 3), "the power is not 2 or 3")
    square = _product(left, left)
    return square if right[0] == 2 else _product(square, left)


def _product(left: dict[int, float], right: dict[int, float]) -> dict[int, float]:
    result: dict[int, float] = {}
    for first, a in left.items():
        for second, b in right.items():
            result[first + second] = result.get(first + second, 0) + a * b
    return result
