"""Attention masks: which are causal, and what the Attention operator needs done to the others."""

import itertools
import math
import operator

import numpy as np

from graphopt.ir import DType, Node, Value
from graphopt.ops import Trait, operators_with
from graphopt.passes.common.constants import filling
from graphopt.passes.common.neighbours import counts_from_zero, made_by
from graphopt.passes.common.views import before_views
from graphopt.rewrite import Ops, require

HIDING = -1e30
"""At or below this, a mask term hides any score that it is added to."""

_DEPTH = 10
_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}
_ANYTHING = -math.inf, math.inf


def preserving_fully_masked_rows(op: Ops, mask: Value, *, nan_becomes_zero: bool) -> Value:
    """The mask, changed so that Attention treats a fully masked row as a plain Softmax does.

    Attention gives such a row zeros if it is all minus infinity, and in onnxruntime also if it is all the lowest
    number. Softmax gives NaN for the first, and weighs all keys alike for the second.
    """
    limits = np.finfo(mask.dtype.numpy)
    if (array := mask.array) is not None:
        tops = np.atleast_1d(array).max(axis=-1, initial=-np.inf)
        lowest, infinite = (tops == limits.min).any(), (tops == -np.inf).any()
        require(nan_becomes_zero or not infinite, "a row of the mask hides every key")
    else:
        low, _ = _bounds(mask, _DEPTH)
        lowest, infinite = low <= float(limits.min) and not _is_zero_or_infinite(mask), low == -math.inf
    if lowest:  # one step up, which for other entries is a matter of rounding
        mask = op.Mul(mask, 1 - float(limits.epsneg))
    if infinite and not nan_becomes_zero:  # zero, but NaN for such a row
        mask = op.Add(mask, op.Mul(op.ReduceMax(mask, axes=[-1]), 0))
    return mask


def _is_zero_or_infinite(mask: Value) -> bool:
    node = made_by(before_views(mask), "Where")
    return node is not None and all(filling(value) in (0, -math.inf) for value in node.operands[1:])


def _bounds(value: Value, depth: int) -> tuple[float, float]:
    """The least and the greatest element that the value may have."""
    bounds = _unrounded_bounds(value, depth)
    if not value.dtype.is_float:
        return bounds
    return _hull(np.array(bounds).astype(value.dtype.numpy).astype(np.float64).tolist())


def _unrounded_bounds(value: Value, depth: int) -> tuple[float, float]:
    if value.dtype is DType.BOOL:
        return 0, 1
    if (array := value.array) is not None and array.size:
        return _hull([float(array.min()), float(array.max())])
    if (number := filling(value)) is not None:
        return _hull([number])
    node = value.producer
    if node is None or not depth or not value.dtype.is_float:
        return _ANYTHING
    if Trait.MOVING in node.traits:
        return _bounds(node.operands[0], depth - 1)
    if node.op == "Cast":
        source = node.operands[0]
        return (-(2.0**64), 2.0**64) if source.dtype.is_integer else _bounds(source, depth - 1)
    if node.op == "Where":
        return _hull([bound for source in node.operands[1:] for bound in _bounds(source, depth - 1)])
    if node.op in _ARITHMETIC:
        left, right = (_bounds(source, depth - 1) for source in node.operands)
        return _hull(list(itertools.starmap(_ARITHMETIC[node.op], itertools.product(left, right))))
    return _ANYTHING


def _hull(numbers: list[float]) -> tuple[float, float]:
    return _ANYTHING if any(map(math.isnan, numbers)) else (min(numbers), max(numbers))


def is_causal(mask: Value) -> bool:
    """Whether it hides the keys after each query's own position, and adds nothing to the others."""
    found = _triangle(mask, _DEPTH)
    return found is not None and found[0] == 0 and found[1] <= HIDING


def _triangle(value: Value, depth: int) -> tuple[float, float] | None:
    """The number on and below the diagonal of the last two axes, and the number above it, if there are just those."""
    shape, node = value.shape, value.producer
    if shape is None or len(shape) < 2 or not depth:
        return None
    if (array := value.array) is not None:
        below = np.tri(*array.shape[-2:], dtype=np.bool_)
        lower, upper = array[..., below], array[..., ~below]
        plain = lower.size and upper.size and (lower == lower.flat[0]).all() and (upper == upper.flat[0]).all()
        return (float(lower.flat[0]), float(upper.flat[0])) if plain else None
    if node is None or not node.operands:
        return None
    if node.op == "Trilu":
        return _trilu(node)
    if node.op in ("LessOrEqual", "GreaterOrEqual", "Less", "Greater"):
        return _compared_positions(node)
    source = node.operands[0]
    keeps_matrix = source.shape is not None and source.shape[-2:] == shape[-2:]
    if not (_takes_corner(node) if node.op == "Slice" else keeps_matrix):
        return None
    if (found := _triangle(source, depth - 1)) is None or node.op in (
        *operators_with(Trait.RESHAPING),
        "Expand",
        "Slice",
    ):
        return found
    near, far = (_applied(node, number) for number in found)
    return None if near is None or far is None else (near, far)


def _applied(node: Node, number: float) -> float | None:
    """What an element-wise node makes of a number in its first input, if its other inputs are uniform."""
    others = [filling(value) for value in node.operands[1:]]
    if node.op == "Where":
        return others[0 if number else 1]
    if node.op == "Equal" and others[0] is not None:
        return number == others[0]
    if node.op == "Not":
        return not number
    return number if node.op == "Cast" and number in (0, 1) else None


def _trilu(node: Node) -> tuple[float, float] | None:
    number, shift = filling(node.operands[0]), node.input(1)
    diagonal = (0,) if shift is None else shift.ints
    if number is None or diagonal != (node.get("upper"),):
        return None
    return (0, number) if node.get("upper") else (number, 0)


def _compared_positions(node: Node) -> tuple[float, float] | None:
    first, second = map(_counts_along, node.operands)
    if node.op.startswith("Greater"):
        first, second = second, first
    if node.op.endswith("OrEqual"):
        return (1, 0) if (first, second) == (-1, -2) else None
    return (0, 1) if (first, second) == (-2, -1) else None


def _counts_along(value: Value) -> int | None:
    """The axis, from the end, along which the value is 0, 1, 2 and so on."""
    if not counts_from_zero(before_views(value)) or value.shape is None:
        return None
    long = [axis - len(value.shape) for axis, size in enumerate(value.shape) if size != 1]
    return long[0] if len(long) == 1 else None


def _takes_corner(node: Node) -> bool:
    starts, steps = node.operands[1].ints, node.input(4)
    return starts is not None and not any(starts) and (steps is None or set(steps.ints or ()) == {1})
