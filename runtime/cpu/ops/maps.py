"""The loop that stores an element-wise formula."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from graphopt.runtime.cpu.codegen import F32, Builder, ElementType, Pointer, Vals, native
from graphopt.runtime.cpu.ops.copy import compacted
from graphopt.runtime.cpu.ops.formula import Formula
from graphopt.runtime.cpu.sizes import assumed, ceil_div
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Buffer, View
from graphopt.runtime.strides import Ints, coalesce, dense_strides

_SHORT_ROW, _LONG_ROW = 4, 256
_NOWHERE = Buffer(0)


def map_over(tape: Tape, formula: Formula, operands: Sequence[View], shape: Ints, dtype: ElementType) -> View:
    order, sources, strides = lined_up(tape, operands, shape)
    result = tape.empty(shape, dtype, order)
    sizes, steps = coalesce([shape[axis] for axis in order], *strides, rank=3)
    are_dense = tuple([step[-1] == 1 for step in steps])
    call = _map(result, sources, sizes, tuple(steps), formula=formula, are_dense=are_dense)
    tape.launch(call, tape.tasks(ceil_div(result.size, 16), result.size * (2 + len(formula.lines)) // 8))
    return result


def lined_up(
    tape: Tape, operands: Sequence[View], shape: Ints, folded: Ints = ()
) -> tuple[Ints, tuple[View, ...], Sequence[Ints]]:
    """The order of a loop's axes, and its sources with their strides in that order: the innermost is 0 or 1."""
    order, strides, strays = _line_up(tuple([(view.shape, view.strides) for view in operands]), shape, folded)
    if not strays:
        return order, tuple(operands), strides
    views = [view.broadcast(shape).transposed(order) for view in operands]
    views = [compacted(tape, view) if index in strays else view for index, view in enumerate(views)]
    return order, tuple(views), [view.strides for view in views]


@functools.lru_cache(maxsize=256)
def _line_up(layouts: tuple[tuple[Ints, Ints], ...], shape: Ints, folded: Ints) -> tuple[Ints, list[Ints], Ints]:
    """The order, the strides, and which operands have to be copied first."""
    operands = [View(_NOWHERE, F32, *layout) for layout in layouts]
    order = _common_order(operands, shape, folded)
    strides = [view.broadcast(shape).transposed(order).strides for view in operands]
    innermost = [position for position, axis in enumerate(order) if shape[axis] > 1][-1:]
    strays = [index for index, steps in enumerate(strides) for position in innermost if steps[position] not in (0, 1)]
    return order, strides, tuple(strays)


def _common_order(operands: Sequence[View], shape: Ints, folded: Ints) -> Ints:
    """The layout of the largest operand. Of equals, one that is not row-major is so for a reason.

    Rows that would leave most of a vector empty cost more than transposing does: the longest axis then goes last.
    """
    order = max(operands, key=lambda view: (_stored(view), not view.is_contiguous)).broadcast(shape).order
    moving = [axis for axis in order if shape[axis] > 1]
    typical = list(map(assumed, shape))
    if not moving or typical[moving[-1]] >= _SHORT_ROW or max(typical) < _LONG_ROW:
        return order
    kept = [0 if axis in folded else stride for axis, stride in enumerate(dense_strides(shape, order))]
    strides = [*(view.broadcast(shape).strides for view in operands), kept]
    sizes, _ = coalesce(*([numbers[axis] for axis in order] for numbers in (shape, *strides)))
    longest = typical.index(max(typical))
    return order if assumed(sizes[-1]) >= _SHORT_ROW else (*(axis for axis in order if axis != longest), longest)


def _stored(view: View) -> int:
    return math.prod([assumed(size) for size, stride in zip(view.shape, view.strides, strict=True) if stride])


@native
def _map(
    k: Builder,
    target: Pointer,
    sources: tuple[Pointer, ...],
    shape: Vals,
    strides: tuple[Vals, ...],
    *,
    formula: Formula,
    are_dense: tuple[bool, ...],
) -> None:
    """A task takes a range of the result's elements, which may begin and end within a row."""
    *outer, height, width = shape
    area = height * width
    size = math.prod(outer, start=area)
    start, stop = (k.min(bound * 16, size) for bound in k.share((size + 15) // 16))
    for plane in k.range(start // area, (stop + area - 1) // area):
        at, skipped = k.unravel(plane, outer), plane * area
        corners = [source + k.dot(at, steps[:-2]) for source, steps in zip(sources, strides, strict=True)]
        for row in k.range(k.max(start - skipped, 0) // width, k.min((stop - skipped + width - 1) // width, height)):
            first = skipped + row * width
            rows = [corner + row * steps[-2] for corner, steps in zip(corners, strides, strict=True)]
            fixed = [None if dense else source[0].splat(k.lanes) for source, dense in zip(rows, are_dense, strict=True)]
            for column, count in k.vectors(k.max(start - first, 0), k.min(stop - first, width)):
                values = [
                    (source + column).load(k.lanes, count) if value is None else value
                    for source, value in zip(rows, fixed, strict=True)
                ]
                (target + first + column).store(formula.emit(k, values), count)
