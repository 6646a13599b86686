"""The GEMM microkernel, behind every matrix product and convolution.

A row of the left operand is a list of runs at fixed offsets from the row's start: one for a plain matrix, one for each
tap of a convolution. So windows are never unfolded. The innermost loop keeps a tile of the result in registers, six
rows by one panel, and adds one row of the panel times six broadcast scalars in each step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from graphopt.runtime.cpu.codegen import I64, U8, Builder, Callee, Pointer, Val, Vals, Variable, native
from graphopt.runtime.cpu.ops.panels import panel_width

TILE_ROWS = 6
MAX_BLOCK_ROWS = 40 * TILE_ROWS

_UNROLL = 4
_LINE = 64  # bytes in a cache line
_ELEMENTS_PER_PREFETCH = 32
"""Of the panel that a tile reads."""

_N = TypeVar("_N", int, Val)


class Blocks(NamedTuple, Generic[_N]):
    """How a product is cut up."""

    down: _N
    across: _N
    by_columns: _N
    """Whether consecutive tasks, which go to one thread, share their columns rather than their rows."""
    strip: _N
    """The rows of a block that are finished before the next are begun."""
    runs_per_pass: _N


class _Pass(NamedTuple):
    """Some rows, and a part of the depth."""

    left: Pointer
    row_starts: Pointer
    rows: Val
    runs: Pointer
    run_count: Val
    is_first: Val
    target: Pointer
    width: Val


class _Tile(NamedTuple):
    left: Pointer
    row_starts: Pointer
    runs: Pointer
    run_count: Val
    panel: Pointer
    ahead: Variable[Pointer]
    pace: Val
    """What to prefetch, and by how many bytes that moves on each time."""
    initial: Pointer
    initial_stride: Val
    target: Pointer
    target_stride: Val
    columns: Val | None
    """How many there are, if the last vector is masked."""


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
    blocks: Blocks[Val],
    unpack: tuple[Callee, Val] | None,
    epilogue: Callee,
) -> None:
    """One task is one block of one matrix of the batch. `products.bind_product` makes the arguments.

    `unpack(column, start, stop, thread)` provides those rows of a panel, and returns where its first row would be.
    """
    left, right, bias, result = operands
    height, columns, depth, run_count, width, bias_step = sizes
    panel = panel_width(k.lanes)
    row_bits = k.index(32 * panel) if unpack is None else unpack[1]

    *entry, number = k.unravel(k.task, (*batch, blocks.down * blocks.across))
    left_start, right_start, first_row, first_column = (k.dot(entry, strides) for strides in batch_strides)
    by_columns = blocks.by_columns.ne(0)
    major, minor = k.unravel(number, (number, k.select(by_columns, blocks.down, blocks.across)))
    down, across = k.select(by_columns, minor, major), k.select(by_columns, major, minor)
    top, bottom = (boundary(k, height, TILE_ROWS, down + step, blocks.down) for step in (0, 1))
    begin, end = (boundary(k, columns, panel, across + step, blocks.across) for step in (0, 1))
    starts = row_starts(k, top, bottom - top, rows, row_strides)

    for strip in k.range(top, bottom, blocks.strip):
        strip_rows = k.min(bottom - strip, blocks.strip)
        tiles = (strip_rows + (TILE_ROWS - 1)) // TILE_ROWS
        pace = k.min((row_bits * _ELEMENTS_PER_PREFETCH - 1) // (tiles * (8 * panel)) + 1, _LINE)
        if unpack is None:  # a single tile reads the panels as one stream, which the processor prefetches
            pace = k.select(tiles.eq(1), 0, pace)
        for first_run in k.range(0, run_count, blocks.runs_per_pass):
            stretch = _Pass(
                left + left_start,
                starts + (strip - top),
                strip_rows,
                runs + 3 * first_run,
                k.min(run_count - first_run, blocks.runs_per_pass),
                first_run.eq(0),
                result + ((first_row + strip) * width + first_column),
                width,
            )
            last_run = stretch.runs + 3 * (stretch.run_count - 1)
            start, stop = stretch.runs[2], last_run[2] + last_run[1]
            for column in k.range(begin, end, panel):
                following = k.select(
                    column + panel < end, (column + panel) * depth + start * panel, begin * depth + stop * panel
                )
                weights = right + (right_start + column * depth)
                if unpack is not None:
                    weights = k.pointer(unpack[0](column, start, stop, k.thread), right.dtype)
                    following = following * row_bits // (32 * panel)
                _multiply_panel(
                    k,
                    stretch._replace(target=stretch.target + column),
                    weights,
                    k.min(end - column, panel),
                    bias + (first_column + column) * bias_step,
                    ((right + (right_start + following)).as_type(U8), pace),
                )
        with k.when(epilogue.is_given):
            k.require(epilogue(first_row + strip, strip_rows, first_column + begin, end - begin).eq(0))


def _multiply_panel(
    k: Builder, stretch: _Pass, right: Pointer, filled: Val, bias: Pointer, prefetch: tuple[Pointer, Val]
) -> None:
    """A column of tiles. Together they fetch the next panel: `prefetch` is its start, and the bytes at a time.

    A tile is a whole panel wide, or half of one. Where the last columns fill neither, it masks them, or else works in
    spare memory.
    """
    panel, width, is_first = panel_width(k.lanes), stretch.width, stretch.is_first
    masks = k.lanes == 16  # only AVX-512's masked stores are quick
    is_ragged, halves = (filled & (panel // 2 - 1)).ne(0) & (not masks), k.select(filled > panel // 2, k.index(2), 1)
    spare, spare_bias = k.stack(bias.dtype, TILE_ROWS * panel), k.stack(bias.dtype, panel)
    with k.when(is_ragged):
        _copy_tile(k, bias, 0, spare_bias, 0, k.index(1), filled)
    bias, stride = k.choose(is_ragged, spare_bias, bias), k.select(is_ragged, panel, width)
    ahead = k.var(prefetch[0])
    for row in k.range(0, stretch.rows, TILE_ROWS):
        rows, place = k.min(stretch.rows - row, TILE_ROWS), stretch.target + row * width
        with k.when(is_ragged & ~is_first):
            _copy_tile(k, place, width, spare, panel, rows, filled)
        target = k.choose(is_ragged, spare, place)
        initial = k.choose(is_first, bias, target), k.select(is_first, 0, stride)
        tile = _Tile(
            stretch.left,
            stretch.row_starts + row,
            stretch.runs,
            stretch.run_count,
            right,
            ahead,
            prefetch[1],
            *initial,
            target,
            stride,
            filled if masks else None,
        )
        for form in k.cases(rows * 2 + halves - 1, range(2, 2 * TILE_ROWS + 2)):
            _multiply_tile(k, tile, form // 2, (form % 2 + 1) * panel // 2 // k.lanes)
        with k.when(is_ragged):
            _copy_tile(k, spare, panel, place, width, rows, filled)


def _multiply_tile(k: Builder, tile: _Tile, rows: int, vectors: int) -> None:
    lanes, panel = k.lanes, panel_width(k.lanes)
    cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
    # A small tile keeps several sums for each cell, or every step would wait for the one before.
    copies = 4 if len(cells) <= 2 else 2 if len(cells) <= 6 else 1
    zero = k.constant(0, tile.target.dtype, lanes)
    counts = [None] * (vectors - 1) + [None if tile.columns is None else tile.columns - (vectors - 1) * lanes]
    starts = {(row, vector): tile.initial + (tile.initial_stride * row + vector * lanes) for row, vector in cells}
    sums = [{cell: k.var(start.load(lanes, counts[cell[1]])) for cell, start in starts.items()}]
    sums += [{cell: k.var(zero) for cell in cells} for _ in range(copies - 1)]

    def step(totals: dict[tuple[int, int], Variable[Val]], lefts: Sequence[Pointer], right: Pointer) -> None:
        weights = [(right + vector * lanes).load(lanes) for vector in range(vectors)]
        for row, left in enumerate(lefts):
            scalar = left[0].splat(lanes)
            for vector, weight in enumerate(weights):
                totals[row, vector].value = k.fma(scalar, weight, totals[row, vector].value)

    for run in k.range(0, 3 * tile.run_count, 3):
        offset, length, start = (tile.runs[run + field] for field in range(3))
        lefts = [tile.left + (tile.row_starts[row] + offset) for row in range(rows)]
        right, whole = tile.panel + start * panel, length & -_UNROLL
        for index in k.range(0, whole, _UNROLL):
            for extra in range(_UNROLL):
                if extra * panel % _ELEMENTS_PER_PREFETCH == 0:
                    tile.ahead.value.prefetch(2)
                    tile.ahead.value += tile.pace
                step(
                    sums[extra % copies],
                    [left + index + extra for left in lefts],
                    right + index * panel + extra * panel,
                )
        for index in k.range(whole, length):
            step(sums[0], [left + index for left in lefts], right + index * panel)
    for row, vector in cells:
        first, *others = (totals[row, vector].value for totals in sums)
        (tile.target + (tile.target_stride * row + vector * lanes)).store(sum(others, first), counts[vector])


def boundary(k: Builder, size: Val, unit: int, part: Val, parts: Val) -> Val:
    """Where one of `parts` nearly equal parts starts, each of them whole units."""
    return k.min((size + (unit - 1)) // unit * part // parts * unit, size)


def row_starts(k: Builder, first: Val, count: Val, shape: Vals, strides: Vals) -> Pointer:
    starts, done = k.stack(I64, MAX_BLOCK_ROWS), k.var(k.index(0))
    for _ in k.repeat(lambda: done.value < count):
        at = k.unravel(first + done.value, shape)
        start, stretch = k.dot(at, strides), k.min(shape[-1] - at[-1], count - done.value)
        for row in k.range(0, stretch):
            starts[done.value + row] = start + row * strides[-1]
        done.value += stretch
    return starts


def _copy_tile(
    k: Builder,
    source: Pointer,
    source_stride: Val | int,
    target: Pointer,
    target_stride: Val | int,
    rows: Val,
    columns: Val,
) -> None:
    for column in k.range(0, columns):
        for row in k.range(0, rows):
            target[row * target_stride + column] = source[row * source_stride + column]
