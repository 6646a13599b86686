"""Gathers with constant indices."""

import math

import numpy as np

from graphopt.ir import Value
from graphopt.passes.common.axes import axis_of, normalized_axes, static_size
from graphopt.passes.common.slicing import MAX_PIECES
from graphopt.passes.common.views import is_view, reshape
from graphopt.rewrite import Match, Ops, P, Skip, known, require, rule

x, first, second = P.var("x"), P.const("first"), P.const("second")
gather = P.Gather(x, first)
regather = P.Gather(gather, second)


@rule(regather, shared=True)
def merge_gathers(m: Match, op: Ops) -> Value:
    """Gathering from what was gathered along the same axis is one Gather."""
    axis, again = normalized_axes([m[gather].axis, m[regather].axis], m[x].rank)
    earlier, later = m.array(first), m.array(second)
    require(axis == again and earlier.ndim == 1, "it gathers along another axis")
    require(np.all((-len(earlier) <= later) & (later < len(earlier))), "an index is out of range")
    return op.Gather(m[x], np.asarray(earlier[later]), axis=axis)


@rule(P.op({"Unsqueeze", "Squeeze", "Reshape"}, gather))
def reshape_gather_indices(m: Match, op: Ops) -> Value:
    """Give a Gather's indices the shape that the next node gives to their part of the result."""
    source, shape = known(m[x].shape, "the shape"), known(m.root.output.shape, "the shape")
    axis = axis_of(m[gather].node)
    end = len(shape) - (len(source) - axis - 1)
    require(end >= axis and shape[:axis] + shape[end:] == source[:axis] + source[axis + 1 :], "other axes change")
    sizes = [static_size(m.root.output, position) for position in range(axis, end)]
    require(math.prod(sizes) == m.array(first).size, "other axes change")
    return op.Gather(m[x], m.array(first).reshape(sizes), axis=axis)


concat = P.Concat()
picked = P.Gather(concat, first)


@rule(picked, shared=True)
def gather_from_concat(m: Match, op: Ops) -> Value:
    """Gathering one position of a Concat reads the operand that holds it."""
    require(len(m[concat].node.inputs) <= MAX_PIECES, "the Concat has very many operands")
    axis, joined = normalized_axes([m[picked].axis, m[concat].axis], m[concat].output.rank)
    require(axis == joined and m.array(first).size == 1, "it does not take one position of the joined axis")
    position = int(m.number(first))
    if position < 0:
        position += static_size(m[concat].output, axis)
    for part in m[concat].inputs:
        size = static_size(part, axis)
        if size == 1 and position == 0:
            source = part.producer.operands[0] if part.producer and is_view(part.producer) else part
            return reshape(op, source, known(m.root.output.shape, "the shape"))
        if 0 <= position < size:
            return op.Gather(part, np.full_like(m.array(first), position), axis=axis)
        position -= size
    raise Skip("the index is out of range")


RULES = [merge_gathers, reshape_gather_indices, gather_from_concat]
