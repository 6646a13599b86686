"""Relu, Clip, and Min and Max with a scalar, which all clamp."""

import math

import numpy as np

from graphopt.ir import Node, Value
from graphopt.rewrite import Match, Ops, P, Pattern, require, rule, setting

x, first, second = P.var("x"), P.scalar("first"), P.scalar("second")


def _clamp(operand: Pattern, bound: Pattern) -> Pattern:
    extremes = {"Min", "Max"}
    return P.Relu(operand) | P.Clip(operand) | P.op(extremes, operand, bound) | P.op(extremes, bound, operand)


def _bounds(node: Node, number: float | None) -> tuple[float, float]:
    if node.op == "Relu":
        return 0, math.inf
    if node.op == "Clip":
        low, high = setting(node, "min"), setting(node, "max")
        # An absent bound is the type's largest finite number, so infinity does not pass.
        dtype = node.output.dtype
        limit = dtype.largest if dtype.is_float else math.inf
        return -limit if low is None else low, limit if high is None else high
    assert number is not None
    return (number, math.inf) if node.op == "Max" else (-math.inf, number)


@rule(_clamp(_clamp(x, first), second), exact=False)
def merge_clamps(m: Match, op: Ops) -> Value:
    """Merge two clamps (Relu, Clip, or Min or Max with a scalar) into one Clip."""
    require(m[x].dtype and m[x].dtype.numpy.kind in "iuf", "the type is not a plain number")
    outer, inner = m.nodes
    low, high = _bounds(inner, m.number(first) if first in m else None)
    floor, ceiling = _bounds(outer, m.number(second) if second in m else None)
    require(low <= high and floor <= ceiling, "a bound is NaN, or the bounds cross")
    # Where the ranges are disjoint the result is one bound. A Clip to a zero would pass the other zero as well.
    to_zero = high < floor == 0 or low > ceiling == 0
    require(not to_zero or m[x].dtype.is_integer, "every result is the same zero")
    # The second clamp applies to the first one's bounds too, which is right also where the ranges are disjoint.
    low, high = (min(max(bound, floor), ceiling) for bound in (low, high))
    if m[x].dtype.is_integer:
        info = np.iinfo(m[x].dtype.numpy)
        low, high = max(low, info.min), min(high, info.max)
    return op.Clip(m[x], min=low, max=high)


RULES = [merge_clamps]
