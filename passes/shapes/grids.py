"""GatherND and ScatterND over a grid of indices, as exporters write `x[rows, columns]` and `x[..., 0] = y`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphopt.ir import Dim, DType, Shape, Value, dims
from graphopt.ops import Trait
from graphopt.passes.common.constants import fill_of
from graphopt.passes.common.neighbours import counts_from_zero
from graphopt.passes.common.views import reshape, without_ones
from graphopt.rewrite import Match, Ops, P, Skip, known, require, rule

_MAX_CHAIN = 8
_LONGEST_MASK = 32
"""A Where reads the whole axis, and ScatterND only its part of it."""

x, indices, updates = P.var("x"), P.var("indices"), P.var("updates")


class _Line(NamedTuple):
    """One coordinate of a grid: the elements of `source`, laid along one axis and repeated on the others."""

    source: Value
    axis: int | None
    """None if it is the same everywhere."""
    length: Dim

    def covers(self, size: Dim) -> bool:
        """Whether it counts from 0 through a whole axis."""
        return self.length == size and self._counts()

    def stays_within(self, size: Dim) -> bool:
        if (array := self.source.array) is not None and array.size:
            return dims.at_most(max(int(array.max()) + 1, -int(array.min())), size)
        return self._counts() and dims.at_most(self.length, size)

    def _counts(self) -> bool:
        if (array := self.source.array) is not None:
            return bool(np.array_equal(array.ravel(), np.arange(array.size)))
        return counts_from_zero(self.source)


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _line(value: Value, depth: int = _MAX_CHAIN) -> _Line:
    shape, node = known(value.shape, "the shape of the indices"), value.producer
    axes = _long_axes(shape)
    if depth and node is not None and (before := node.operands[0].shape if node.operands else None) is not None:
        if Trait.RESHAPING in node.traits and without_ones(before) == without_ones(shape):
            line = _line(node.operands[0], depth - 1)
            axis = None if line.axis is None else axes[_long_axes(before).index(line.axis)]
            return _Line(line.source, axis, line.length)
        if node.op == "Expand":
            line = _line(node.operands[0], depth - 1)
            axis = None if line.axis is None else line.axis + len(shape) - len(before)
            require(axis is None or shape[axis] == line.length, "a coordinate may be stretched")
            return _Line(line.source, axis, line.length)
        if node.op == "ConstantOfShape":
            return _Line(known(fill_of(value)), None, 1)
    require(len(axes) <= 1, "a coordinate varies along several axes")
    return _Line(value, axes[0], shape[axes[0]]) if axes else _Line(value, None, 1)


def _grid(value: Value) -> list[_Line]:
    """The coordinates in a tensor of indices, if each axis of the grid belongs to one of them, in order."""
    shape, node = known(value.shape, "the shape of the indices"), value.producer
    require(shape, "the indices are a scalar")
    stacked = node is not None and node.op == "Concat" and node.get("axis") in (-1, len(shape) - 1)
    parts = node.operands if node and stacked else (value,)
    require(len(parts) == shape[-1] and all(part.shape == (*shape[:-1], 1) for part in parts), "they are not stacked")
    lines = [_line(part) for part in parts]
    require([line.axis for line in lines if line.axis is not None] == _long_axes(shape[:-1]), "they are no grid")
    return lines


@rule(P.GatherND(x, indices))
def gather_grid(m: Match, op: Ops) -> Value:
    """GatherND over a grid is a Gather along each axis that it does not take whole."""
    require(not m.root.attributes.get("batch_dims"), "it has batch axes")
    shape, lines = known(m[x].shape, "the shape"), _grid(m[indices])
    require(len(lines) <= len(shape), "it is ill-formed")
    result = m[x]
    for axis, line in reversed(list(enumerate(lines))):
        if not line.covers(shape[axis]):
            checked = all(dims.lower_bound(other.length) > 0 for other in lines if other is not line)
            require(checked or line.stays_within(shape[axis]), "an empty grid may hide an index that is out of range")
            picks = line.source if line.source.rank == 0 else reshape(op, line.source, (line.length,))
            result = op.Gather(result, picks, axis=axis)
    return reshape(op, result, known(m.root.output.shape, "the shape"))


@rule(P.ScatterND(x, indices, updates))
def scatter_grid(m: Match, op: Ops) -> Value:
    """ScatterND that overwrites whole slices of one axis is a Concat with the rest, or a Where for a constant."""
    require(m.root.get("reduction", "none") == "none", "it accumulates")
    shape, lines = known(m[x].shape, "the shape"), _grid(m[indices])
    require(len(lines) <= len(shape), "it is ill-formed")
    partial = [axis for axis, line in enumerate(lines) if not line.covers(shape[axis])]
    if not partial:
        return reshape(op, m[updates], shape)
    require(len(partial) == 1, "it writes part of several axes")
    axis, size = partial[0], shape[partial[0]]
    places = known(lines[axis].source.array, "the position that it writes").ravel().tolist()
    if not isinstance(size, int) or not places or not all(-size <= place < size for place in places):
        raise Skip("the positions are not known to be within the axis")
    places = [place % size for place in places]
    if size <= _LONGEST_MASK and (fill := _plain_fill(m[updates])) is not None:
        mask = np.isin(np.arange(size), places).reshape(size, *[1] * (len(shape) - axis - 1))
        return op.Where(mask, fill, m[x])
    start, end = places[0], places[-1] + 1
    require(places == list(range(start, end)), "it does not write one run")
    before = [op.Slice(m[x], starts=[0], ends=[start], axes=[axis])] if start else []
    after = [op.Slice(m[x], starts=[end], ends=[size], axes=[axis])] if end < size else []
    written = reshape(op, m[updates], (*shape[:axis], len(places), *shape[axis + 1 :]))
    return op.Concat(*before, written, *after, axis=axis)


def _plain_fill(value: Value) -> Value | None:
    """The constant that fills a value, unless it is -0, which onnxruntime's Where turns into 0."""
    fill = fill_of(value)
    if fill is None or (array := fill.array) is None or fill.dtype is DType.STRING:
        return None
    return None if fill.dtype.is_float and array == 0 and np.signbit(array) else fill


earlier = P.ScatterND(x, indices, P.var("overwritten"))


@rule(P.ScatterND(earlier, indices, updates), shared=True)
def skip_overwritten_scatter(m: Match, op: Ops) -> Value:
    """Of two ScatterNDs to the same places, the second alone decides."""
    require(m.root.get("reduction", "none") == "none", "it accumulates")
    return op.like(m.root, m[x], m[indices], m[updates])


first, second, a, b = P.const("first"), P.const("second"), P.const("a"), P.const("b")


@rule(P.Where(first, a, P.Where(second, b, x)))
def merge_masked_constants(m: Match, op: Ops) -> Value:
    """Two Wheres that each put constants at constant places are one."""
    arrays = [m.array(part) for part in (first, second, a, b)]
    require(np.prod(np.broadcast_shapes(*(array.shape for array in arrays))) <= _LONGEST_MASK, "the masks are large")
    outer, inner, chosen, other = arrays
    return op.Where(np.asarray(outer | inner), np.where(outer, chosen, other), m[x])


RULES = [gather_grid, skip_overwritten_scatter, scatter_grid, merge_masked_constants]
