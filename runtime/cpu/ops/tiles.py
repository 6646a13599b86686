"""The kernel behind every matrix product and convolution.

A row of the left operand is a list of runs at fixed offsets from the row's start: one for a plain matrix, one for each
tap of a convolution. So windows are never unfolded. The innermost loop keeps a tile of the result in registers, six
rows by one panel, and adds one row of the panel times six broadcast scalars in each step.

With int32 in place of float32, each element of the operands is a pair of int16, and a step adds both products.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphopt.runtime.cpu.codegen import F32, I16, I32, I64, Builder, Callee, Pointer, Val, Var, native
from graphopt.runtime.cpu.ops.panels import panel_width

TILE_ROWS = 6
MAX_BLOCK_ROWS = 40 * TILE_ROWS

_UNROLL = 4
_LINE = 16  # elements in a cache line

Vals = tuple[Val, ...]


class _Tile(NamedTuple):
    left: Pointer
    row_starts: Pointer
    runs: Pointer
    run_count: Val
    panel: Pointer
    ahead: Pointer
    """What to prefetch, a line for every few steps."""
    initial: Pointer
    initial_stride: Val
    target: Pointer
    target_stride: Val


@native
def multiply_blocks(
    k: Builder,
    operands: tuple[Pointer, Pointer, Pointer, Pointer],
    batch: Vals,
    batch_strides: tuple[Vals, ...],
    rows: Vals,
    row_strides: Vals,
    runs: Pointer,
    sizes: Vals,
    blocks: Vals,
    epilogue: Callee,
) -> None:
    """One task is one block of one matrix of the batch. `products.multiply` says what the arguments are."""
    left, right, bias, result = operands
    height, columns, depth, run_count, width, bias_step = sizes
    row_blocks, column_blocks, runs_per_pass, columns_first = blocks
    panel = panel_width(k.lanes)

    *entry, block = k.unravel(k.task, (*batch, row_blocks * column_blocks))
    left_start, right_start, first_row, first_column = (k.dot(entry, strides) for strides in batch_strides)
    down = k.select(columns_first.ne(0), block % row_blocks, block // column_blocks)
    across = k.select(columns_first.ne(0), block // row_blocks, block % column_blocks)
    top, bottom = (_boundary(k, height, TILE_ROWS, down + step, row_blocks) for step in (0, 1))
    begin, end = (_boundary(k, columns, panel, across + step, column_blocks) for step in (0, 1))
    left, right, bias = left + left_start, right + right_start, bias + first_column * bias_step
    result += (first_row + top) * width + first_column

    row_starts = _row_starts(k, top, bottom - top, rows, row_strides)
    spare = k.stack(result.dtype, TILE_ROWS * panel)
    for first_run in k.range(0, run_count, runs_per_pass):
        pass_runs, is_first = runs + 3 * first_run, first_run.eq(0)
        pass_count = k.min(run_count - first_run, runs_per_pass)
        pass_start = pass_runs[2]
        pass_end = pass_runs[3 * pass_count - 1] + pass_runs[3 * pass_count - 2]
        for column in k.range(begin, end, panel):
            filled = k.min(end - column, panel)
            is_ragged = (filled & (panel // 2 - 1)).ne(0)
            following = k.select(
                column + panel < end, (column + panel) * depth + pass_start * panel, begin * depth + pass_end * panel
            )
            ahead = k.var(right + following)
            for row in k.range(0, bottom - top, TILE_ROWS):
                tile_rows = k.min(bottom - top - row, TILE_ROWS)
                target = result + (row * width + column)
                initial = choose(k, is_first, bias + column * bias_step, target)
                initial_stride = k.select(is_first, 0, width)
                with k.when(is_ragged):
                    _copy_tile(k, initial, initial_stride, spare, k.index(panel), tile_rows, filled)
                tile = _Tile(
                    left,
                    row_starts + row,
                    pass_runs,
                    pass_count,
                    right + column * depth,
                    ahead.value,
                    choose(k, is_ragged, spare, initial),
                    k.select(is_ragged, panel, initial_stride),
                    choose(k, is_ragged, spare, target),
                    k.select(is_ragged, panel, width),
                )
                halves = k.select(filled > panel // 2, k.index(2), 1)
                for form in k.cases(
                    tile_rows * 4 + halves, [r * 4 + h for r in range(1, TILE_ROWS + 1) for h in (1, 2)]
                ):
                    _multiply_tile(k, tile, form // 4, form % 4 * panel // 2 // k.lanes)
                with k.when(is_ragged):
                    _copy_tile(k, spare, k.index(panel), target, width, tile_rows, filled)
                with k.when(row < (panel * _UNROLL // _LINE - 1) * TILE_ROWS):
                    ahead.value += (pass_end - pass_start) // _UNROLL * _LINE
    with k.when(epilogue.is_given):
        k.exit(epilogue(first_row + top, bottom - top, first_column + begin, end - begin))


def _multiply_tile(k: Builder, tile: _Tile, rows: int, vectors: int) -> None:
    lanes, panel = k.lanes, panel_width(k.lanes)
    cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
    # A small tile keeps several sums for each cell, or every step would wait for the one before.
    copies = 4 if len(cells) <= 2 else 2 if len(cells) <= 6 else 1
    zero = k.constant(0, tile.target.dtype, lanes)
    sums = [{(r, v): k.var((tile.initial + (tile.initial_stride * r + v * lanes)).load(lanes)) for r, v in cells}]
    sums += [{cell: k.var(zero) for cell in cells} for _ in range(copies - 1)]
    ahead = k.var(tile.ahead)

    def step(totals: dict[tuple[int, int], Var[Val]], lefts: Sequence[Pointer], right: Pointer) -> None:
        weights = [(right + vector * lanes).load(lanes) for vector in range(vectors)]
        for row, left in enumerate(lefts):
            scalar = left[0].splat(lanes)
            for vector, weight in enumerate(weights):
                totals[row, vector].value = _multiply_add(k, scalar, weight, totals[row, vector].value)

    for run in k.range(0, 3 * tile.run_count, 3):
        offset, length, start = (tile.runs[run + field] for field in range(3))
        lefts = [tile.left + (tile.row_starts[row] + offset) for row in range(rows)]
        right, whole = tile.panel + start * panel, length & -_UNROLL
        for index in k.range(0, whole, _UNROLL):
            ahead.value.prefetch(2)
            ahead.value += _LINE
            for extra in range(_UNROLL):
                step(
                    sums[extra % copies],
                    [left + index + extra for left in lefts],
                    right + index * panel + extra * panel,
                )
        for index in k.range(whole, length):
            step(sums[0], [left + index for left in lefts], right + index * panel)
    for row, vector in cells:
        first, *others = (totals[row, vector].value for totals in sums)
        (tile.target + (tile.target_stride * row + vector * lanes)).store(sum(others, first))


def _multiply_add(k: Builder, a: Val, b: Val, total: Val) -> Val:
    if total.dtype == F32:
        return k.fma(a, b, total)
    a, b = a.bits_as(I16), b.bits_as(I16)
    if k.target.is_x86 and (k.lanes == 4 or "avx2" in k.target.features):
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[k.lanes]
        return total + k.call(f"llvm.x86.{name}", total, a, b)
    products = a.to(I32) * b.to(I32)
    even, odd = (k.shuffle(products, products, range(start, products.lanes, 2)) for start in (0, 1))
    return total + (even + odd)


def _boundary(k: Builder, size: Val, unit: int, part: Val, parts: Val) -> Val:
    """Where one of `parts` nearly equal parts starts, each of them whole units."""
    return k.min((size + (unit - 1)) // unit * part // parts * unit, size)


def _row_starts(k: Builder, first: Val, count: Val, shape: Vals, strides: Vals) -> Pointer:
    starts, done = k.stack(I64, MAX_BLOCK_ROWS), k.var(k.index(0))
    for _ in k.repeat(lambda: done.value < count):
        at = k.unravel(first + done.value, shape)
        start, stretch = k.dot(at, strides), k.min(shape[-1] - at[-1], count - done.value)
        for row in k.range(0, stretch):
            starts[done.value + row] = start + row * strides[-1]
        done.value += stretch
    return starts


def _copy_tile(
    k: Builder, source: Pointer, source_stride: Val, target: Pointer, target_stride: Val, rows: Val, columns: Val
) -> None:
    for row in k.range(0, rows):
        for column in k.range(0, columns):
            target[row * target_stride + column] = source[row * source_stride + column]


def choose(k: Builder, condition: Val, yes: Pointer, no: Pointer) -> Pointer:
    return Pointer(k, k.emit(f"select {condition}, {yes}, {no}"), yes.dtype)
