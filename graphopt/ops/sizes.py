"""Builds arithmetic on sizes, with numbers wherever they are known and nodes elsewhere."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from graphopt.builder.ops import Ops
from graphopt.builder.skip import known
from graphopt.ir import DType, TensorType, Value, dims

__all__ = ["Size", "product", "reshape", "reshape_allowing_zero", "size", "sizes", "vector"]


Size: TypeAlias = int | Value
"""A number, or an int64 vector of one element."""


def size(op: Ops, x: Value, axis: int) -> Size:
    """The size of one axis. Declines if the rank is unknown."""
    found = known(x.shape, "the shape")[axis]
    return found if isinstance(found, int) else op.Gather(op.Shape(x), [axis % known(x.rank, "the rank")])


def sizes(op: Ops, x: Value) -> list[Size]:
    """The size of each axis."""
    return [size(op, x, axis) for axis in range(known(x.rank, "the rank"))]


def product(op: Ops, factors: Iterable[Size]) -> Size:
    """The product of sizes, with the numbers among them multiplied now."""
    factors = list(factors)
    number = math.prod(factor for factor in factors if isinstance(factor, int))
    values = [factor for factor in factors if isinstance(factor, Value)]
    if not values or not number:
        return number
    result = functools.reduce(op.Mul, values)
    return result if number == 1 else op.Mul(result, [number])


def vector(op: Ops, items: Sequence[Size]) -> Value:
    """The sizes as one int64 tensor, such as the target of a Reshape."""
    if all(isinstance(item, int) for item in items):
        return op.constant(items, DType.INT64)  # type: ignore[arg-type]
    parts = [op.constant([item], DType.INT64) if isinstance(item, int) else item for item in items]
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=0)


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
