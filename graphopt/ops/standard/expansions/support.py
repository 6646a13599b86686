"""What expansions share: casts, and sizes that are numbers where they can be."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from graphopt.builder.ops import Ops
from graphopt.builder.skip import known
from graphopt.ir import DType, TensorType, Value, dims

Size: TypeAlias = int | Value
"""A number, or an int64 vector of one element."""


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


def size(op: Ops, x: Value, axis: int) -> Size:
    found = known(x.shape, "the shape")[axis]
    return found if isinstance(found, int) else op.Gather(op.Shape(x), [axis % rank_of(x)])


def sizes(op: Ops, x: Value) -> list[Size]:
    return [size(op, x, axis) for axis in range(rank_of(x))]


def product(op: Ops, factors: Iterable[Size]) -> Size:
    factors = list(factors)
    number = math.prod(factor for factor in factors if isinstance(factor, int))
    values = [factor for factor in factors if isinstance(factor, Value)]
    if not values or not number:
        return number
    result = functools.reduce(op.Mul, values)
    return result if number == 1 else op.Mul(result, [number])


def quotient(op: Ops, dividend: Size, divisor: int) -> Size:
    return dividend // divisor if isinstance(dividend, int) else op.Div(dividend, [divisor])


def vector(op: Ops, items: Sequence[Size]) -> Value:
    if all(isinstance(item, int) for item in items):
        return op.constant(items, DType.INT64)  # type: ignore[arg-type]
    parts = [op.constant([item], DType.INT64) if isinstance(item, int) else item for item in items]
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=0)


def positions(op: Ops, count: Size) -> Value:
    """0, 1, 2 and so on, as int64."""
    if isinstance(count, int):
        return op.constant(range(count), DType.INT64)
    return op.Range(0, op.Squeeze(count, axes=[0]), 1)


def reshape(op: Ops, x: Value, target: Sequence[Size]) -> Value:
    """Right for empty tensors too. The target is a constant, with 0 and -1, where that can say it."""
    wanted = [item if isinstance(item, int) else (item.contents or (dims.unknown(),))[0] for item in target]
    given = x.shape or ()
    if x.shape == tuple(wanted):
        return x
    is_copied = [axis < len(given) and given[axis] == item for axis, item in enumerate(wanted)]
    may_be_zero = [dims.lower_bound(item) <= 0 for item in wanted]
    written: list[Size] = [
        item if isinstance(item, int) else 0 if copied else source
        for item, copied, source in zip(wanted, is_copied, target, strict=True)
    ]
    computed = [axis for axis, item in enumerate(written) if isinstance(item, Value)]
    if len(computed) == 1 and not any(may_be_zero[: computed[0]] + may_be_zero[computed[0] + 1 :]):
        written[computed[0]] = -1
    elif any(zero and not copied for zero, copied in zip(may_be_zero, is_copied, strict=True)):
        result = reshape_allowing_zero(op, x, vector(op, target))
        result.type = TensorType(x.dtype, tuple(wanted))
        return result
    return op.Reshape(x, vector(op, written))


def reshape_allowing_zero(op: Ops, x: Value, shape: Value) -> Value:
    """Before opset 14, a 0 in the target always copies a size. So an empty tensor first gets 0 for all of them."""
    if op.opset >= 14:
        return op.Reshape(x, shape, allowzero=1)
    is_filled = op.Cast(op.Cast(op.Size(x), to=DType.BOOL), to=DType.INT64)
    return op.Reshape(op.Expand(op.Reshape(x, [-1]), op.Expand(is_filled, op.Shape(shape))), shape)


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
