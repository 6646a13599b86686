"""The kernel behind every product and convolution of 8-bit integers.

As in the float kernel, a row of the left operand is a list of runs at fixed offsets from the row's start. A tile of six
rows by one panel stays in registers for the whole depth. A few tiles make a strip, which the epilogue then takes from
the stack, and stores in whatever type it ends in.
"""

from __future__ import annotations

from typing import NamedTuple

from graphopt.runtime.cpu.codegen import I8, I32, Builder, Callee, Pointer, Val, Vals, Variable, dot_products, native
from graphopt.runtime.cpu.ops.integer.formats import OperandFormat
from graphopt.runtime.cpu.ops.integer.panels import TERM_ROWS, panel_width
from graphopt.runtime.cpu.ops.tiles import MAX_BLOCK_ROWS, TILE_ROWS, boundary, row_starts

_STRIP_ROWS = 4 * TILE_ROWS
_LINE = 64  # bytes in a cache line


class _Tile(NamedTuple):
    left: Pointer
    starts: Pointer
    rows: Val
    runs: Pointer
    run_count: Val
    length: Val
    panel: Pointer
    initial: Pointer
    target: Pointer


@native
def multiply_bytes(
    k: Builder,
    operands: tuple[Pointer, Pointer, Pointer, Pointer],
    batch: Vals,
    batch_strides: tuple[Vals, ...],
    rows: Vals,
    row_strides: Vals,
    sizes: Vals,
    blocks: Vals,
    epilogue: Callee,
    *,
    format: OperandFormat,
    is_depthwise: bool,
) -> None:
    """One task is one block of one matrix of the batch. `products.multiply` makes the arguments.

    In a depthwise layer each column has its own left operand: the runs are taps, and hold one element for each column.
    """
    left, zero, right, runs = operands
    height, columns, run_count, length, panel_rows, has_rest = sizes
    width, vectors = panel_width(k.lanes), panel_width(k.lanes) // k.lanes

    *entry, down, across = k.unravel(k.task, (*batch, *blocks))
    left_start, right_start, first_row, first_column = (k.dot(entry, strides) for strides in batch_strides)
    top, bottom = (boundary(k, height, TILE_ROWS, down + step, blocks[0]) for step in (0, 1))
    begin, end = (boundary(k, columns, width, across + step, blocks[1]) for step in (0, 1))
    left, count = left + left_start, bottom - top
    starts, row_sums = row_starts(k, top, count, rows, row_strides), k.stack(I32, MAX_BLOCK_ROWS)
    has_rest = has_rest.ne(0) & (format is not OperandFormat.PAIRS)
    if format is not OperandFormat.PAIRS:
        for row in k.range(0, k.select(has_rest, count, 0)):
            row_sums[row] = _sum_of_row(k, left + starts[row], runs, run_count, length, format)

    # The tiles of a panel share the work of prefetching the next one, at most a line in each step.
    pace = k.min(k.index(4 * width * TILE_ROWS) // count + 1, _LINE)
    initial, strip = k.stack(I32, width), k.stack(I32, _STRIP_ROWS * width)
    for column in k.range(begin, end, width):
        panel, filled = right + (right_start + column * panel_rows), k.min(end - column, width)
        initial.store(panel.load(width) * -zero[0].to(I32))
        ahead, done, stored = k.var((panel + width * panel_rows).as_type(I8)), k.var(k.index(0)), k.var(k.index(0))
        for _ in k.repeat(lambda: done.value < count):  # noqa: B023
            left_over, waiting = count - done.value, done.value - stored.value
            is_last_but_one = (left_over > TILE_ROWS) & (left_over < 2 * TILE_ROWS)
            tile = _Tile(
                left + column if is_depthwise else left,
                starts + done.value,
                k.select(is_last_but_one, left_over >> 1, k.min(left_over, TILE_ROWS)),
                runs,
                run_count,
                length,
                panel + TERM_ROWS * width,
                initial,
                strip + waiting * width,
            )
            # Only whole panels have code for each number of rows. Any other tile repeats its last row.
            used = (filled + (k.lanes - 1)) // k.lanes
            coded = k.select(tile.rows.eq(1) | (used.eq(vectors) & (not is_depthwise)), tile.rows, TILE_ROWS)
            forms = [(r, v) for r in range(1, TILE_ROWS + 1) for v in range(1, vectors + 1)]
            forms = [(r, v) for r, v in forms if r in (1, TILE_ROWS) or (v == vectors and not is_depthwise)]
            for form in k.cases(coded * 8 + used, [r * 8 + v for r, v in forms]):
                if is_depthwise:
                    _weigh_tile(k, tile, *divmod(form, 8))
                else:
                    _multiply_tile(k, tile, *divmod(form, 8), format, ahead, pace)
            done.value += tile.rows
            waiting += tile.rows
            with k.when((waiting > _STRIP_ROWS - TILE_ROWS) | done.value.eq(count)):
                with k.when(has_rest):
                    for row in k.range(0, waiting):
                        sums = strip + row * width
                        sums.store(sums.load(width) - (panel + width).load(width) * row_sums[stored.value + row])
                place = first_row + top + stored.value, waiting, first_column + column, filled
                k.require(epilogue(*place, strip.address, width).eq(0))
                stored.value = done.value


def _sum_of_row(k: Builder, start: Pointer, runs: Pointer, run_count: Val, length: Val, format: OperandFormat) -> Val:
    total, lanes = k.var(k.constant(0, I32, k.lanes)), k.lanes * format.together
    ones = k.constant(1, format.right, lanes).bits_as(I32)
    for run in k.range(0, run_count):
        for index, count in k.vectors(0, length, lanes):
            total.value = format.dot(total.value, (start + (runs[run] + index)).load(lanes, count).bits_as(I32), ones)
    return k.reduce(total.value, Val.__add__)


def _begin(k: Builder, tile: _Tile, rows: int, vectors: int) -> tuple[list[Pointer], list[list[Variable[Val]]]]:
    """The start of each row, and its sums."""
    starts = [tile.left + tile.starts[k.min(tile.rows - 1, row)] for row in range(rows)]
    initial = [(tile.initial + vector * k.lanes).load(k.lanes) for vector in range(vectors)]
    return starts, [[k.var(value) for value in initial] for _ in range(rows)]


def _end(k: Builder, tile: _Tile, sums: list[list[Variable[Val]]]) -> None:
    for row, totals in enumerate(sums):
        for vector, total in enumerate(totals):
            (tile.target + (row * panel_width(k.lanes) + vector * k.lanes)).store(total.value)


def _multiply_tile(
    k: Builder, tile: _Tile, rows: int, vectors: int, format: OperandFormat, ahead: Variable[Pointer], pace: Val
) -> None:
    starts, sums = _begin(k, tile, rows, vectors)
    right = k.var(tile.panel)
    for run in k.range(0, tile.run_count):
        offset = tile.runs[run]
        for index in k.range(offset, offset + tile.length, format.together):
            ahead.value.prefetch(2)
            ahead.value += pace
            weights = [(right.value + vector * k.lanes).load(k.lanes) for vector in range(vectors)]
            right.value += panel_width(k.lanes)
            for start, totals in zip(starts, sums, strict=True):
                group = (start + index).as_type(I32)[0].splat(k.lanes)
                for total, weight in zip(totals, weights, strict=True):
                    total.value = format.dot(total.value, group, weight)
    _end(k, tile, sums)


def _weigh_tile(k: Builder, tile: _Tile, rows: int, vectors: int) -> None:
    """Each weight is the first of a pair of int16, whose second is zero."""
    starts, sums = _begin(k, tile, rows, vectors)
    for tap in k.range(0, tile.run_count):
        offset, right = tile.runs[tap], tile.panel + tap * panel_width(k.lanes)
        weights = [(right + vector * k.lanes).load(k.lanes) for vector in range(vectors)]
        for start, totals in zip(starts, sums, strict=True):
            for vector, (total, weight) in enumerate(zip(totals, weights, strict=True)):
                value = (start + offset + vector * k.lanes).load(k.lanes).to(I32)
                if k.target.has_pair_products:
                    total.value = dot_products.dot_pairs(total.value, value, weight)
                else:
                    total.value += value * (weight << 16 >> 16)
    _end(k, tile, sums)
