"""Where GroupQueryAttention's cache holds each token: at its position, or in a window that slides."""

from typing import NamedTuple

import numpy as np

from graphopt.ir import Value
from graphopt.ops.microsoft.heads import as_list, count_to, number, size_of
from graphopt.rewrite import Ops


class Tokens(NamedTuple):
    """How many each row of the batch has before and after a step, as columns, and the most that any has after it."""

    before: Value
    after: Value
    total: Value


class Updated(NamedTuple):
    present: Value
    attended: Value
    """The rows that the queries may see."""


def appended(op: Ops, past: Value, new: Value, tokens: Tokens, capacity: Value) -> Updated:
    """The cache grows to `capacity` rows, if it has fewer. It has zeros after the new ones."""
    size = op.Max(capacity, tokens.total)
    grown = op.Pad(past, op.Concat([0] * 6, as_list(op, op.Sub(size, capacity)), [0], axis=0))
    kept = op.Unsqueeze(op.Less(count_to(op, size), tokens.before), axes=[1, 3])
    present = op.TensorScatter(op.Where(kept, grown, number(op, 0, past)), new, op.Reshape(tokens.before, [-1]), axis=2)
    return Updated(present, op.Slice(present, [0], as_list(op, tokens.total), [2]))


def _evicted(op: Ops, count: Value, capacity: Value, window: int) -> Value:
    """How many of `count` tokens have left. A full cache drops all that the window allows at once."""
    slack = op.Sub(capacity, window)
    stride = op.Add(slack, 1)
    return op.Mul(op.Div(op.Add(op.Max(op.Sub(count, capacity), 0), slack), stride), stride)


def slid(op: Ops, past: Value, new: Value, tokens: Tokens, window: int) -> Updated:
    """The cache keeps its size, and starts with the oldest token left. Queries see the past and the new rows."""
    capacity, both = size_of(op, past, 2), op.Concat(past, new, axis=2)
    positions = op.Add(_evicted(op, tokens.after, capacity, window), count_to(op, capacity))
    rows = op.Where(
        op.Less(positions, tokens.before),
        op.Sub(positions, _evicted(op, tokens.before, capacity, window)),
        op.Add(op.Sub(positions, tokens.before), capacity),
    )
    is_held = op.Less(positions, tokens.after)
    rows = op.Expand(op.Unsqueeze(op.Where(is_held, rows, np.int64(0)), axes=[1, 3]), op.Shape(past))
    present = op.Where(op.Unsqueeze(is_held, axes=[1, 3]), op.GatherElements(both, rows, axis=2), number(op, 0, past))
    return Updated(present, both)


def positions_in_window(op: Ops, past: Value, new_positions: Value, tokens: Tokens, window: int) -> Value:
    """Those of the rows that `slid` attends to, by row of the batch. An unused row has one past the end."""
    capacity = size_of(op, past, 2)
    positions = op.Add(_evicted(op, tokens.before, capacity, window), count_to(op, capacity))
    return op.Concat(op.Where(op.Less(positions, tokens.before), positions, tokens.after), new_positions, axis=1)
