"""The loops that reduce an element-wise formula: along rows, or down columns, whichever lie dense in memory.

Long sums are cut into pieces, whatever the number of threads. That gives them work, and keeps the rounding error small.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from graphopt.runtime.cpu.codegen import F32, Builder, Pointer, Val, Vals, functions, native
from graphopt.runtime.cpu.ops.formula import Formula, Reduction
from graphopt.runtime.cpu.ops.maps import lined_up
from graphopt.runtime.cpu.ops.strided_loops import count_of, load_all, positions, strips
from graphopt.runtime.cpu.sizes import ceil_div, is_fixed, most
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View
from graphopt.runtime.strides import Ints, coalesce

_PIECE = 1 << 14
_MAX_PIECES = 32
_BLOCK_ROWS, _BLOCK_COLUMNS = 16, 1024

_KINDS: dict[str, tuple[float, Callable[[Val, Val], Val]]] = {
    "sum": (-0.0, Val.__add__),
    "max": (-math.inf, functions.maximum),
    "min": (math.inf, functions.minimum),
}
"""The neutral element, and how two are combined."""


def fold(tape: Tape, reduction: Reduction, formula: Formula, operands: Sequence[View], shape: Ints) -> View:
    """The reduction of a formula whose operands broadcast to `shape`, which is not empty."""
    kind, axes = reduction
    order, sources, strides = lined_up(tape, operands, shape, axes)
    result = tape.empty([1 if axis in axes else size for axis, size in enumerate(shape)], F32, order)
    views = [
        view.restrided([shape[axis] for axis in order], steps) for view, steps in zip(sources, strides, strict=True)
    ]
    divisor = math.prod(shape) // result.size if kind == "mean" else 1
    is_folded = [axis in axes for axis in order]
    _fold_into(tape, result, "sum" if kind == "mean" else kind, formula, views, is_folded, divisor)
    return result


def _fold_into(
    tape: Tape, result: View, kind: str, formula: Formula, sources: list[View], is_folded: list[bool], divisor: int
) -> None:
    shape = sources[0].shape
    (kept, kept_strides), (folded, folded_strides) = (
        coalesce(
            [size if flag == wanted else 1 for size, flag in zip(shape, is_folded, strict=True)],
            *[view.strides for view in sources],
            rank=2,
        )
        for wanted in (False, True)
    )
    along_rows = [True, *(flag for size, flag in zip(shape, is_folded, strict=True) if size > 1)][-1]
    width = 1 if along_rows else kept[-1]
    lines = result.size // width

    def launch(target: View, sources: list[View], kept: _Nest, folded: _Nest, cut: Ints, formula: Formula) -> None:
        """`cut` is the number of pieces, their length, and the divisor."""
        are_dense = tuple([steps[-1] == 1 for steps in (folded if along_rows else kept)[1]])
        kernel = _fold_rows if along_rows else _fold_columns
        call = kernel(target, tuple(sources), kept, folded, cut, formula=formula, are_dense=are_dense, kind=kind)
        items = lines * ceil_div(width, _BLOCK_COLUMNS) * cut[0]
        tape.launch(call, tape.tasks(items, 20 * items + sources[0].size * (2 + len(formula.lines)) // 8))

    nests = (kept, tuple(kept_strides)), (folded, tuple(folded_strides))
    piece = _PIECE if along_rows else most(_PIECE // width, 2 * _MAX_PIECES, ceil_div(folded[-1], _MAX_PIECES))
    pieces = ceil_div(folded[-1], piece)
    if is_fixed(pieces) and pieces == 1:
        launch(result, sources, *nests, (1, piece, divisor), formula)
        return
    partial = tape.empty((lines, pieces, width), F32)
    launch(partial, sources, *nests, (pieces, piece, 1), formula)
    outer = ((1, lines), ((0, pieces),)) if along_rows else ((lines, width), ((pieces * width, 1),))
    launch(result, [partial], outer, ((1, pieces), ((0, width),)), (1, pieces, divisor), Formula(()))


_Nest = tuple[Ints, tuple[Ints, ...]]
_Loops = tuple[Vals, tuple[Vals, ...]]
"""Sizes, and the strides of each source."""


def _vectors_at_once(formula: Formula) -> int:
    return 4 if len(formula.lines) <= 3 else 1


@native
def _fold_rows(
    k: Builder,
    target: Pointer,
    sources: tuple[Pointer, ...],
    kept: _Loops,
    folded: _Loops,
    sizes: Vals,
    *,
    formula: Formula,
    are_dense: tuple[bool, ...],
    kind: str,
) -> None:
    (neutral, combine), (pieces, piece, divisor) = _KINDS[kind], sizes
    *around, width = folded[0]
    vectors = _vectors_at_once(formula)
    for item in k.range(*k.share(count_of(k, kept[0]) * pieces)):
        *at, part = k.unravel(item, (*kept[0], pieces))
        corners = [source + k.dot(at, steps) for source, steps in zip(sources, kept[1], strict=True)]
        totals = {lanes: k.var(k.constant(neutral, F32, lanes)) for lanes in (k.lanes, vectors * k.lanes)}
        for row in k.range(0, count_of(k, around)):
            at = k.unravel(row, around)
            rows = [corner + k.dot(at, steps[:-1]) for corner, steps in zip(corners, folded[1], strict=True)]
            for column, lanes, count in strips(k, part * piece, k.min((part + 1) * piece, width), vectors):
                value = formula.emit(k, load_all(rows, are_dense, column, lanes, count))
                if count is not None:
                    value = k.select(k.mask(count, lanes), value, neutral)
                totals[lanes].value = combine(totals[lanes].value, value)
        first, *others = (k.reduce(total.value, combine) for total in totals.values())
        target[item] = (combine(first, *others) if others else first) / divisor.to(F32)


@native
def _fold_columns(
    k: Builder,
    target: Pointer,
    sources: tuple[Pointer, ...],
    kept: _Loops,
    folded: _Loops,
    sizes: Vals,
    *,
    formula: Formula,
    are_dense: tuple[bool, ...],
    kind: str,
) -> None:
    """A few rows at a time are combined in registers, and then with what the target holds."""
    (neutral, combine), (pieces, piece, divisor) = _KINDS[kind], sizes
    (*outer, width), (*around, height) = kept[0], folded[0]
    grid = (*outer, pieces, (width + (_BLOCK_COLUMNS - 1)) // _BLOCK_COLUMNS)
    for item in k.range(*k.share(count_of(k, grid))):
        *at, part, across = k.unravel(item, grid)
        corners = [source + k.dot(at, steps[:-1]) for source, steps in zip(sources, kept[1], strict=True)]
        totals, left, bottom = target + item // grid[-1] * width, across * _BLOCK_COLUMNS, (part + 1) * piece
        right, bottom = k.min(left + _BLOCK_COLUMNS, width), k.min(bottom, height)
        for column, count in k.vectors(left, right):
            (totals + column).store(k.constant(neutral, F32, k.lanes), count)
        for _, offsets in positions(k, k.index(0), count_of(k, around), around, [steps[:-1] for steps in folded[1]]):
            planes = [corner + offset for corner, offset in zip(corners, offsets, strict=True)]
            for top in k.range(part * piece, bottom, _BLOCK_ROWS):
                for column, lanes, count in strips(k, left, right, _vectors_at_once(formula)):
                    total = k.var(k.constant(neutral, F32, lanes))
                    for row in k.range(top, k.min(top + _BLOCK_ROWS, bottom)):
                        rows = [plane + row * steps[-1] for plane, steps in zip(planes, folded[1], strict=True)]
                        value = formula.emit(k, load_all(rows, are_dense, column, lanes, count))
                        total.value = combine(total.value, value)
                    (totals + column).store(combine((totals + column).load(lanes, count), total.value), count)
        for column, count in k.vectors(left, right):
            (totals + column).store((totals + column).load(k.lanes, count) / divisor.to(F32), count)
