"""Builders that the attention operators share. Those of one model's layers build equal nodes, which CSE merges."""

import numpy as np

from graphopt.ir import DType, Value
from graphopt.rewrite import Ops, known, require

_HEADS_FIRST = [0, 2, 1, 3]


def size_of(op: Ops, x: Value, axis: int) -> Value:
    """The size of an axis, as a scalar."""
    return op.Gather(op.Shape(x), np.int64(axis))


def count_to(op: Ops, count: Value) -> Value:
    return op.Range(np.int64(0), count, np.int64(1))


def as_list(op: Ops, scalar: Value) -> Value:
    return op.Unsqueeze(scalar, axes=[0])


def number(op: Ops, amount: float, like: Value) -> Value:
    """A scalar of another value's type. One that is too large for float16 or bfloat16 stays finite."""
    dtype = known(like.dtype or None, "the element type")
    limit = (dtype if dtype.is_float else DType.FLOAT).largest
    return op.constant(float(np.clip(amount, -limit, limit)) if np.isfinite(amount) else amount, dtype)


def static_size(x: Value, axis: int) -> int:
    size = known(x.shape, f"the shape of {x.name!r}")[axis]
    return known(size if isinstance(size, int) else None, f"the size of axis {axis} of {x.name!r}")


def split_heads(op: Ops, x: Value, heads: int) -> Value:
    """From (batch, length, heads * size) to (batch, heads, length, size)."""
    width = x.shape[-1] if x.shape else None
    require(heads > 0 and not (isinstance(width, int) and width % heads), f"{width} features are not {heads} heads")
    return op.Transpose(
        op.Reshape(x, [0, 0, heads, width // heads if isinstance(width, int) else -1]), perm=_HEADS_FIRST
    )


def merge_heads(op: Ops, x: Value, heads: int) -> Value:
    size = x.shape[-1] if x.shape else None
    return op.Reshape(op.Transpose(x, perm=_HEADS_FIRST), [0, 0, heads * size if isinstance(size, int) else -1])
