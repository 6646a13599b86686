"""What expansions share: casts, positions and axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphopt.builder.ops import Ops
from graphopt.builder.skip import known
from graphopt.ir import DType, Value
from graphopt.ops.sizes import Size


def dtype_of(x: Value) -> DType:
    return known(x.dtype or None, "the element type")


def rank_of(x: Value) -> int:
    return known(x.rank, "the rank")


def cast(op: Ops, x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else op.Cast(x, to=dtype)


def widened(op: Ops, x: Value) -> Value:
    """Half precision as float."""
    return op.Cast(x, to=DType.FLOAT) if dtype_of(x) in (DType.FLOAT16, DType.BFLOAT16) else x


def in_float(formula: Callable[..., Value]) -> Callable[..., Value]:
    """Compute a formula of one tensor in float at least, where half precision would overflow or cancel."""

    @functools.wraps(formula)
    def expansion(op: Ops, x: Value, *others: Any, **attributes: Any) -> Value:
        return cast(op, formula(op, widened(op, x), *others, **attributes), x.dtype)

    return expansion


def quotient(op: Ops, dividend: Size, divisor: int) -> Size:
    return dividend // divisor if isinstance(dividend, int) else op.Div(dividend, [divisor])


def positions(op: Ops, count: Size) -> Value:
    """0, 1, 2 and so on, as int64."""
    if isinstance(count, int):
        return op.constant(range(count), DType.INT64)
    return op.Range(0, op.Squeeze(count, axes=[0]), 1)


def transpose(op: Ops, x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else op.Transpose(x, perm=list(order))


def along(op: Ops, values: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis."""
    trailing = rank - 1 - axis % rank
    if not trailing:
        return values
    if (tensor := values.constant) is not None and values.array is not None:
        return op.constant(tensor.reshaped((*tensor.shape, *[1] * trailing)))
    return op.Unsqueeze(values, axes=list(range(1, trailing + 1)))


def per_axis(op: Ops, parameter: Value, x: Value, axis: int) -> Value:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if known(parameter.shape, "the shape of a parameter") in ((), (1,)):
        return parameter if parameter.shape == () else op.Squeeze(parameter, axes=[0])
    return along(op, parameter, axis, rank_of(x))
