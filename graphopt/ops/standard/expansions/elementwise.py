"""Arithmetic, comparisons, logic and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphopt.builder.ops import Ops
from graphopt.builder.skip import known, require
from graphopt.ir import DType, Value
from graphopt.ops.standard.expansions.support import cast, dtype_of, in_float, per_axis, rank_of, widened


def _require_signed(x: Value) -> None:
    require(not dtype_of(x).is_unsigned, "its operand is unsigned")


def neg(op: Ops, x: Value) -> Value:
    return op.Mul(x, -1)


def sub(op: Ops, a: Value, b: Value) -> Value:
    _require_signed(a)
    return op.Add(a, op.Neg(b))


def absolute(op: Ops, x: Value) -> Value:
    if dtype_of(x).is_float:  # Max may pick -0
        return op.Add(op.Relu(x), op.Relu(op.Neg(x)))
    return x if x.dtype.is_unsigned else op.Max(x, op.Neg(x))


def reciprocal(op: Ops, x: Value) -> Value:
    return op.Div(1.0, x)


def sum_of(op: Ops, *terms: Value) -> Value:
    return functools.reduce(op.Add, terms)


def mean_of(op: Ops, *terms: Value) -> Value:
    total = op.Sum(*(widened(op, term) for term in terms))
    return cast(op, op.Div(total, len(terms)), terms[0].dtype)


def power(op: Ops, x: Value, exponent: Value) -> Value:
    array = known(exponent.array, "the exponent")
    require(array.size == 1 and array.ndim <= rank_of(x) and array.item() in (1, 2, 3, 4), "its exponent is not 1 to 4")
    return cast(op, functools.reduce(op.Mul, [widened(op, x)] * int(array.item())), x.dtype)


def sign(op: Ops, x: Value) -> Value:
    """Zero and NaN stay."""
    negative = x if dtype_of(x).is_unsigned else op.Where(op.Less(x, 0), -1, x)
    return op.Where(op.Greater(x, 0), 1, negative)


def ceil(op: Ops, x: Value) -> Value:
    return op.Neg(op.Floor(op.Neg(x)))


def floor(op: Ops, x: Value) -> Value:
    return op.Neg(op.Ceil(op.Neg(x)))


@in_float
def round_to_even(op: Ops, x: Value) -> Value:
    """On the magnitude, whose fraction is exact."""
    magnitude = op.Abs(x)
    whole = op.Floor(magnitude)
    fraction, half = op.Sub(magnitude, whole), op.Mul(whole, 0.5)
    is_odd = op.Greater(half, op.Floor(half))
    goes_up = op.Or(op.Greater(fraction, 0.5), op.And(is_odd, op.Not(op.Less(fraction, 0.5))))
    rounded = op.Add(whole, op.Cast(goes_up, to=x.dtype))
    is_negative = op.Less(op.Add(x, op.Div(1.0, x)), 0.0)  # -0 too
    return op.Mul(rounded, op.Sub(1.0, op.Mul(op.Cast(is_negative, to=x.dtype), 2.0)))


def mod(op: Ops, a: Value, b: Value, *, fmod: int) -> Value:
    require(dtype_of(a).is_integer, "no formula gives the remainder of floats exactly")
    rest = op.Sub(a, op.Mul(op.Div(a, b), b))
    if fmod or a.dtype.is_unsigned:
        return rest
    signs_differ = op.Or(op.And(op.Less(rest, 0), op.Greater(b, 0)), op.And(op.Greater(rest, 0), op.Less(b, 0)))
    return op.Add(rest, op.Mul(b, op.Cast(signs_differ, to=a.dtype)))


@in_float
def log1p(op: Ops, x: Value) -> Value:
    """Kahan's formula, which cancels the rounding of 1 + x."""
    near = op.Add(x, 1.0)
    corrected = op.Where(op.Equal(near, 1.0), x, op.Mul(op.Log(near), op.Div(x, op.Sub(near, 1.0))))
    return op.Where(op.Greater(x, 1.0), op.Log(near), corrected)


@in_float
def expm1(op: Ops, x: Value) -> Value:
    """Kahan's formula, which cancels the rounding of exp(x)."""
    near = op.Exp(x)
    plain = op.Sub(near, 1.0)
    corrected = op.Where(op.Equal(near, 1.0), x, op.Mul(plain, op.Div(x, op.Log(near))))
    return op.Where(op.Greater(op.Abs(x), 1.0), plain, corrected)


@in_float
def tan(op: Ops, x: Value) -> Value:
    return op.Div(op.Sin(x), op.Cos(x))


def clip(op: Ops, x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    """An omitted bound is the type's finite limit, so it clips an infinity."""
    if dtype_of(x).is_float and op.opset >= 11:
        largest = x.dtype.largest
        min, max = -largest if min is None else min, largest if max is None else max
    for bound, extreme, comparison in ((min, "Max", "Less"), (max, "Min", "Greater")):
        if bound is not None and x.dtype.is_float and _may_be_nan(bound):  # which clips nothing
            x = op.Where(op.node(comparison, x, bound).output, bound, x)
        elif bound is not None:
            x = op.node(extreme, x, bound).output
    return x


def _may_be_nan(bound: Value | float) -> bool:
    numbers = bound.array if isinstance(bound, Value) else bound
    return numbers is None or bool(np.isnan(numbers).any())


def _by_choice(comparison: str) -> Callable[..., Value]:
    def pick(op: Ops, a: Value, b: Value) -> Value:
        wins = op.node(comparison, a, b).output
        return op.Where(op.Or(wins, op.IsNaN(a)) if dtype_of(a).is_float else wins, a, b)

    return lambda op, *operands: functools.reduce(functools.partial(pick, op), operands)


def _by_clip(bound: str) -> Callable[..., Value]:
    def expansion(op: Ops, *operands: Value) -> Value:
        require(len(operands) == 2 and dtype_of(operands[0]) is DType.FLOAT, "it has other than two float operands")
        x, limit = operands if operands[0].constant is None else operands[::-1]
        array = known(limit.array, "the bound")
        require(array.size == 1 and array.ndim <= rank_of(x) and not math.isnan(array.item()), "it has no single bound")
        return op.node("Clip", x, **{"min": -math.inf, "max": math.inf, bound: array.item()}).output

    return expansion


max_by_choice, min_by_choice = _by_choice("Greater"), _by_choice("Less")
max_by_clip, min_by_clip = _by_clip("min"), _by_clip("max")


def less(op: Ops, a: Value, b: Value) -> Value:
    return op.Greater(b, a)


def greater(op: Ops, a: Value, b: Value) -> Value:
    return op.Less(b, a)


def greater_or_equal(op: Ops, a: Value, b: Value) -> Value:
    return op.Not(op.Less(a, b)) if dtype_of(a).is_integer else op.Or(op.Greater(a, b), op.Equal(a, b))


def less_or_equal(op: Ops, a: Value, b: Value) -> Value:
    return op.Not(op.Greater(a, b)) if dtype_of(a).is_integer else op.Or(op.Less(a, b), op.Equal(a, b))


def equal(op: Ops, a: Value, b: Value) -> Value:
    if dtype_of(a) is DType.BOOL:
        return op.Not(op.Xor(a, b))
    differs = op.Or(op.Less(a, b), op.Greater(a, b))
    return op.Not(op.Or(differs, op.Or(op.IsNaN(a), op.IsNaN(b))) if a.dtype.is_float else differs)


def is_nan(op: Ops, x: Value) -> Value:
    x = x if dtype_of(x) is DType.DOUBLE else cast(op, x, DType.FLOAT)
    return op.Not(op.Or(op.Less(x, 1.0), op.Greater(x, 0.0)))


def is_inf(op: Ops, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    x = x if dtype_of(x) is DType.DOUBLE else cast(op, x, DType.FLOAT)
    largest = math.nextafter(math.inf, 0) if x.dtype is DType.DOUBLE else 3.4028234663852886e38
    above = op.Greater(x, largest if detect_positive else math.inf)
    return op.Or(above, op.Less(x, -largest if detect_negative else -math.inf))


def xor(op: Ops, a: Value, b: Value) -> Value:
    return op.And(op.Or(a, b), op.Not(op.And(a, b)))


def logical_or(op: Ops, a: Value, b: Value) -> Value:
    return op.Not(op.And(op.Not(a), op.Not(b)))


def logical_and(op: Ops, a: Value, b: Value) -> Value:
    return op.Not(op.Or(op.Not(a), op.Not(b)))


def cast_like(op: Ops, x: Value, like: Value, **attributes: Any) -> Value:
    return x if x.dtype is dtype_of(like) else op.Cast(x, to=like.dtype, **attributes)


def dropout(op: Ops, x: Value, ratio: object = None, training: Value | None = None, **_: Any) -> Value:
    require(training is None or training.ints == (0,), "it may be in training mode")
    return x


def dequantize_linear(
    op: Ops,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    require(not block_size, "it has blocks")
    steps = op.Cast(x, to=DType.FLOAT)
    if zero is not None:
        steps = op.Sub(steps, per_axis(op, cast(op, zero, DType.FLOAT), x, axis))
    result = op.Mul(steps, per_axis(op, cast(op, scale, DType.FLOAT), x, axis))
    return cast(op, result, DType(output_dtype) or dtype_of(scale))
