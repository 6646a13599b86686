"""The masks of Attention, MultiHeadAttention and QAttention, as numbers that are added to the scores."""

import numpy as np

from graphopt.ir import Array, DType, Value
from graphopt.ops.microsoft.float_types import one_of
from graphopt.ops.microsoft.heads import as_list, count_to, number, size_of
from graphopt.rewrite import Ops, known, require

DEFAULT_FILTER = -10000.0


def padding_bias(op: Ops, mask: Value, q: Value, keys: Value, filter_value: float) -> Value:
    """Of shape (batch, 1, 1 or queries, keys). A hidden key gets `filter_value`, which may be far from infinite."""
    rank = known(mask.rank, "the rank of the mask")
    require(1 <= rank <= 3, "a mask of rank 0 or above 3 is not implemented")
    if rank == 1:
        visible = op.Unsqueeze(_within_bounds(op, op.Cast(mask, to=DType.INT64), size_of(op, q, 0), keys), axes=[1, 2])
    else:
        visible = op.Unsqueeze(op.Greater(mask, 0), axes=[1] if rank == 3 else [1, 2])
    return op.Where(visible, number(op, 0, q), number(op, filter_value, q))


def _within_bounds(op: Ops, bounds: Value, batch: Value, keys: Value) -> Value:
    """A list starts with the end of each row. If it has exactly two items for each row, the starts follow."""
    key, rows = count_to(op, keys), as_list(op, batch)
    if bounds.shape and batch.contents == bounds.shape:
        return op.Less(key, op.Unsqueeze(bounds, axes=[1]))
    ends, starts = op.Slice(bounds, [0], rows), op.Gather(bounds, op.Sub(count_to(op, batch), batch))
    has_starts = op.Cast(op.Equal(op.Shape(bounds), op.Add(rows, rows)), to=DType.INT64)
    ends, starts = (op.Unsqueeze(bound, axes=[1]) for bound in (ends, op.Mul(starts, has_starts)))
    return op.And(op.Less(key, ends), op.GreaterOrEqual(key, starts))


def apply_causal_mask(op: Ops, bias: Value, queries: Value, keys: Value, cached: Value) -> Value:
    """Later keys get the lowest finite number. A single query sees all keys."""
    last = op.Unsqueeze(op.Add(count_to(op, queries), cached), axes=[1])
    visible = op.Or(op.LessOrEqual(count_to(op, keys), last), op.Equal(queries, 1))
    return op.Where(visible, bias, number(op, float(np.finfo(np.float32).min), bias))


def sample_mask(rng: np.random.Generator, batch: int, queries: int, keys: int, *, starts: bool) -> Array | None:
    """No form of it hides the first key, since the result for a row with no key is mostly rounding."""
    flags = rng.integers(0, 2, (batch, queries, keys), np.int32)
    flags[..., 0] = 1
    ends = rng.integers(1, keys + 1, batch, np.int32)
    bounds = np.concatenate([ends, rng.integers(0, ends, dtype=np.int32)])
    return one_of(rng, None, ends, bounds if starts else ends, flags[:, 0], flags)
