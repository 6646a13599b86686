"""Flash attention: `softmax(scores(queries @ keys')) @ values`, storing only one block of scores at a time.

For many queries, a vector's lanes are queries. Keys and values are then read as scalars, in any layout, and the softmax
needs no sums across lanes. It is the running one: each block of keys rescales what the earlier ones gave. For a few
queries, as in a step of decoding, the lanes are features.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphopt.runtime.cpu.codegen import F32, Builder, Pointer, Val, Vals, functions, native
from graphopt.runtime.cpu.ops.copy import compacted
from graphopt.runtime.cpu.ops.formula import Formula, Source
from graphopt.runtime.cpu.ops.fusion import as_formula
from graphopt.runtime.cpu.ops.panels import panel_width
from graphopt.runtime.cpu.ops.softmax import row_peak, row_total
from graphopt.runtime.cpu.ops.strided_loops import count_of, load_all, strips
from graphopt.runtime.cpu.sizes import ceil_div
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Buffer, View, require
from graphopt.runtime.strides import Ints, coalesce, dense_strides

_FEW_QUERIES = 4
_MANY_QUERIES = 256
"""From here on it pays to gather each head's keys and values first."""

_TILE = 6
_BLOCK_KEYS = 16 * _TILE
_MAX_PANELS = 4
"""The panels of queries that pass over a block of keys while that is in the cache."""


def attend(
    tape: Tape, q: View, k: View, v: View, heads: Ints, scores: Callable[[View], Source], *, blind_is_zero: bool
) -> View:
    """The operands are (*batch, positions, features), with one batch. `scores` is element-wise in the raw products.

    `heads` is the same batch as `scores` and the result see it: with the groups of heads merged, if there are any.
    With `blind_is_zero`, a query whose scores are all minus infinity weighs each key by zero and not by NaN, and a run
    in which a weight is NaN for another reason is left to NumPy.
    """
    *batch, queries, depth = q.shape
    keys, features = v.shape[-2:]
    require(q.dtype == k.dtype == v.dtype == F32 and (k.shape, v.shape[:-2]) == ((*batch, keys, depth), q.shape[:-2]))
    require(q.size and v.size and math.prod(heads) == math.prod(batch))
    shape = (*heads, queries, keys)
    products = View(Buffer(0), F32, shape, dense_strides(shape))
    term = scores(products)
    require((term.shape, term.dtype) == (shape, F32))
    formula, operands = as_formula(tape, term)
    place = operands.index(products)
    others = [_split(view.broadcast(shape), batch) for view in operands if view is not products]

    # Heads are usually merged next, for which they had better lie side by side.
    result = tape.empty((*heads, queries, features), F32, (0, 2, 1, 3) if len(heads) == 2 else None)
    is_few = queries < _FEW_QUERIES and k.strides[-1] == v.strides[-1] == 1
    if queries >= _MANY_QUERIES:
        k, v = (x if x.strides[-2:] == (x.shape[-1], 1) else compacted(tape, x) for x in (k, v))
    lanes_axis = len(batch) + is_few
    q = _dense_along(tape, q, q.rank - 1, may_repeat=False)
    others = [_dense_along(tape, view, lanes_axis, may_repeat=True) for view in others]
    views = (q, k, v, _split(result, batch), *others)
    sizes, strides = coalesce(batch, *[view.strides[:-2] for view in views], rank=3)
    tensors = tuple([(view, outer, *view.strides[-2:]) for view, outer in zip(views, strides, strict=True)])
    are_dense = tuple([view.strides[lanes_axis] == 1 for view in others])
    options = _Scoring(formula, place, are_dense, blind_is_zero)

    entries, panel = math.prod(batch), panel_width(tape.lanes)
    if is_few:
        scratch = tape.empty((tape.threads, keys + 4 * panel), F32)
        call = _attend_rows(tensors, sizes, (queries, keys, depth, features), scratch, scratch.shape[1], how=options)
        tape.launch(call, tape.tasks(entries * queries, entries * queries * keys * (8 + (depth + features) // 4)))
    else:
        scratch = tape.empty((tape.threads, _MAX_PANELS * panel * (depth + features + 2 * panel)), F32)
        call = _attend_panels(tensors, sizes, (queries, keys, depth, features), scratch, scratch.shape[1], how=options)
        panels = entries * ceil_div(queries, panel)
        tape.launch(call, tape.tasks(panels, panels * keys * (16 + depth + features)))
    return result


def _split(view: View, batch: Sequence[int]) -> View:
    split = view.reshaped((*batch, *view.shape[-2:]))
    assert split is not None
    return split


def _dense_along(tape: Tape, view: View, axis: int, *, may_repeat: bool) -> View:
    if view.shape[axis] == 1 or view.strides[axis] == 1 or (may_repeat and not view.strides[axis]):
        return view
    require(view.strides[axis])
    return compacted(tape, view, [*(other for other in range(view.rank) if other != axis), axis])


class _Scoring(NamedTuple):
    formula: Formula
    place: int
    """Where the products stand among the formula's operands."""
    are_dense: tuple[bool, ...]
    blind_is_zero: bool

    def emit(self, products: Val, sources: Sequence[Pointer], position: Val, count: Val | None) -> Val:
        operands = load_all(sources, self.are_dense, position, products.lanes, count)
        operands.insert(self.place, products)
        return self.formula.emit(products.k, operands)

    def divisor(self, total: Val) -> Val:
        if not self.blind_is_zero:
            return total
        total.k.require(~total.k.any(total.ne(total)))
        return total.k.select(total.eq(0), 1, total)


class _Matrix(NamedTuple):
    start: Pointer
    down: Val
    across: Val

    def row(self, index: Val) -> Pointer:
        return self.start + index * self.down


_Tensors = tuple[tuple[Pointer, Vals, Val, Val], ...]


def _matrices(k: Builder, tensors: _Tensors, batch: Vals, entry: Val) -> list[_Matrix]:
    at = k.unravel(entry, batch)
    return [_Matrix(start + k.dot(at, outer), down, across) for start, outer, down, across in tensors]


def _finite(peak: Val) -> Val:
    """What to subtract from scores: while all are minus infinity, their powers have to be zero and not NaN."""
    return peak.k.select(peak.eq(-math.inf), 0, peak)


@native
def _attend_rows(
    k: Builder, tensors: _Tensors, batch: Vals, sizes: Vals, scratch: Pointer, room: Val, *, how: _Scoring
) -> None:
    queries, keys, depth, features = sizes
    weights = scratch + k.thread * room
    for item in k.range(*k.share(count_of(k, batch) * queries)):
        q, key_rows, values, result, *others = _matrices(k, tensors, batch, item // queries)
        query = item % queries
        _score_row(k, q.row(query), key_rows, keys, depth, weights)
        for key, count in k.vectors(0, keys):
            products = (weights + key).load(k.lanes, count)
            (weights + key).store(how.emit(products, [other.row(query) for other in others], key, count))
        divisor = how.divisor(_exponentiate(k, weights, keys).splat(k.lanes)).lane(0)
        for column, lanes, count in strips(k, k.index(0), features, 4):
            total = k.var(k.constant(0, F32, lanes))
            for key in k.range(0, keys):
                total.value = k.fma(weights[key], (values.row(key) + column).load(lanes, count), total.value)
            (result.row(query) + column).store(total.value / divisor, count)


def _score_row(k: Builder, query: Pointer, key_rows: _Matrix, keys: Val, depth: Val, target: Pointer) -> None:
    """Several keys at a time, which share the work of summing across lanes. The last key fills up the last group."""
    together = min(k.lanes, 8)
    for first in k.range(0, keys, together):
        rows = [key_rows.row(k.min(first + extra, keys - 1)) for extra in range(together)]
        totals = [k.var(k.constant(0, F32, k.lanes)) for _ in rows]
        for column, count in k.vectors(0, depth):
            features = (query + column).load(k.lanes, count)
            for row, total in zip(rows, totals, strict=True):
                total.value = k.fma(features, (row + column).load(k.lanes, count), total.value)
        (target + first).store(k.sums([total.value for total in totals]))


def _exponentiate(k: Builder, row: Pointer, width: Val) -> Val:
    peak = _finite(row_peak(k, row, width))

    def power(column: Val, count: Val | None) -> Val:
        value = functions.decay((row + column).load(k.lanes, count) - peak)
        (row + column).store(value)
        return value

    return row_total(k, width, power)


class _Panel(NamedTuple):
    """What is kept for a panel of queries. Each row of it has one element for each query."""

    peaks: Pointer
    totals: Pointer
    queries: Pointer
    sums: Pointer


@native
def _attend_panels(
    k: Builder, tensors: _Tensors, batch: Vals, sizes: Vals, scratch: Pointer, room: Val, *, how: _Scoring
) -> None:
    queries, keys, depth, features = sizes
    width = panel_width(k.lanes)
    panels = (queries + (width - 1)) // width
    weights, zero = k.stack(F32, _BLOCK_KEYS * width), k.constant(0, F32, width)

    def panel_at(number: Val) -> _Panel:
        start = scratch + (k.thread * room + number * (room // _MAX_PANELS))
        return _Panel(start, start + width, start + 2 * width, start + (2 + depth + k.lanes) * width)

    begin, end = k.share(count_of(k, batch) * panels)
    done = k.var(begin)
    for _ in k.repeat(lambda: done.value < end):
        q, key_rows, values, result, *others = _matrices(k, tensors, batch, done.value // panels)
        first = done.value % panels
        together = k.min(k.min(end - done.value, panels - first), _MAX_PANELS)
        for number in k.range(0, together):
            panel = panel_at(number)
            _load_queries(k, q, (first + number) * width, queries, depth, panel.queries)
            panel.peaks.store(zero.like(-math.inf))
            panel.totals.store(zero)
            for feature in k.range(0, features + _TILE):
                (panel.sums + feature * width).store(zero)
        for top in k.range(0, keys, _BLOCK_KEYS):
            height = k.min(keys - top, _BLOCK_KEYS)
            for number in k.range(0, together):
                panel, query = panel_at(number), (first + number) * width
                block = _Matrix(key_rows.row(top), key_rows.down, key_rows.across)
                _multiply(k, block, height, depth, panel.queries, weights, None)
                masks = [_Matrix(x.row(query) + top * x.across, x.across, x.down) for x in others]
                rescale = _weigh(k, weights, height, panel, how, masks, queries - query)
                block = _Matrix(values.row(top), values.across, values.down)
                _multiply(k, block, features, height, weights, panel.sums, rescale)
        for number in k.range(0, together):
            _store_results(k, panel_at(number), how, result, (first + number) * width, queries, features)
        done.value += together


def _multiply(
    k: Builder, left: _Matrix, rows: Val, depth: Val, right: Pointer, target: Pointer, rescale: Val | None
) -> None:
    """`target = target * rescale + left @ right` for panels. The last tile is filled by repeating the last row."""
    width = panel_width(k.lanes)
    for top in k.range(0, rows, _TILE):
        starts = [left.row(k.min(top + row, rows - 1)) for row in range(_TILE)]
        sums = [k.var(k.constant(0, F32, width)) for _ in starts]
        for index in k.range(0, depth):
            vector = (right + index * width).load(width)
            for start, total in zip(starts, sums, strict=True):
                total.value = k.fma(start[index * left.across], vector, total.value)
        for row, total in enumerate(sums):
            place = target + (top + row) * width
            place.store(total.value if rescale is None else k.fma(place.load(width), rescale, total.value))


def _weigh(
    k: Builder, block: Pointer, height: Val, panel: _Panel, how: _Scoring, masks: Sequence[_Matrix], queries: Val
) -> Val:
    """Turn a block's products into weights, and return the factor for what the earlier blocks gave."""
    width = panel_width(k.lanes)
    earlier = panel.peaks.load(width)
    peak = k.var(earlier)
    for is_whole in k.branches(queries >= width) if any(how.are_dense) else [True]:
        for key in k.range(0, height):
            row, sources = block + key * width, [mask.row(key) for mask in masks]
            score = how.emit(row.load(width), sources, k.index(0), None if is_whole else queries)
            row.store(score)
            peak.value = k.max(peak.value, score)
    shift, total = _finite(peak.value), k.var(earlier.like(0))
    for key in k.range(0, height):
        weight = functions.decay((block + key * width).load(width) - shift)
        (block + key * width).store(weight)
        total.value += weight
    rescale = functions.decay(earlier - shift)
    panel.peaks.store(peak.value)
    panel.totals.store(k.fma(panel.totals.load(width), rescale, total.value))
    return rescale


def _load_queries(k: Builder, q: _Matrix, first: Val, queries: Val, depth: Val, target: Pointer) -> None:
    """Transposed. A panel that the queries do not fill repeats the last of them."""
    width = panel_width(k.lanes)
    for lane in k.range(0, width, k.lanes):
        rows = [q.row(k.min(first + lane + row, queries - 1)) for row in range(k.lanes)]
        for column in k.range(0, depth, k.lanes):
            square = [(row + column).load(k.lanes, depth - column) for row in rows]
            for step, vector in enumerate(k.transpose(square)):
                (target + ((column + step) * width + lane)).store(vector)


def _store_results(
    k: Builder, panel: _Panel, how: _Scoring, result: _Matrix, first: Val, queries: Val, features: Val
) -> None:
    width, square = panel_width(k.lanes), k.stack(F32, k.lanes * k.lanes)
    for lane in k.range(0, k.min(queries - first, width), k.lanes):
        divisor, rows = how.divisor((panel.totals + lane).load(k.lanes)), k.min(queries - first - lane, k.lanes)
        for column in k.range(0, features, k.lanes):
            sums = [(panel.sums + ((column + step) * width + lane)).load(k.lanes) for step in range(k.lanes)]
            for row, vector in enumerate(k.transpose([total / divisor for total in sums])):
                (square + row * k.lanes).store(vector)
            for is_whole in k.branches(features - column >= k.lanes):
                for index in k.range(0, rows):
                    place, vector = result.row(first + lane + index) + column, (square + index * k.lanes).load(k.lanes)
                    place.store(vector, None if is_whole else features - column)
