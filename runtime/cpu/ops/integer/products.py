"""How a product of 8-bit integers is cut into blocks, and the planner of MatMulInteger."""

from __future__ import annotations

import functools
import math

import numpy as np

from graphopt.runtime.cpu.codegen import I8, I32, I64, U8, ElementType, KernelCall
from graphopt.runtime.cpu.ops.copy import copy
from graphopt.runtime.cpu.ops.epilogue import launch_with_epilogue
from graphopt.runtime.cpu.ops.integer.formats import converted
from graphopt.runtime.cpu.ops.integer.panels import IntegerPanels, packed, panel_width
from graphopt.runtime.cpu.ops.integer.tiles import multiply_bytes
from graphopt.runtime.cpu.ops.products import evened
from graphopt.runtime.cpu.ops.tiles import MAX_BLOCK_ROWS, TILE_ROWS
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import ceil_div, is_fixed, least, less, most, select
from graphopt.runtime.cpu.tape import CYCLES_PER_TASK, Tape
from graphopt.runtime.cpu.view import View, broadcast_shapes, require
from graphopt.runtime.strides import Ints, coalesce, dense_strides

planner = Planners()

_LIGHT_BYTES, _LIGHT_ROWS = 96 << 10, 8 * TILE_ROWS
"""So few weights are read again for every few rows, so that the activations go by in the order of memory."""

_LEFT_BYTES = 384 << 10
"""What a block reads of the left operand stays in a second-level cache."""


@planner("MatMulInteger")
def matmul_integer(tape: Tape, a: View, b: View, a_zero: View | None = None, b_zero: View | None = None) -> View:
    require(a.rank and b.rank > 1 and b.size and a.shape[-1] == b.shape[-2])
    b = b.fixed() if b.is_known else b
    left = a if a.rank > 1 else a.restrided((1, *a.shape), (0, *a.strides))
    batch, (depth, columns) = broadcast_shapes(left.shape[:-2], b.shape[:-2]), b.shape[-2:]
    a_zero, b_zero = zero_points(a, a_zero, 1), zero_points(b, b_zero, columns)
    shape = (*batch, *a.shape[-2:-1], columns)
    if not a.size:
        return tape.empty(shape, I32)
    as_one_run = b.restrided((*b.shape[:-2], 1, depth, columns), (*b.strides[:-2], 0, *b.strides[-2:]))
    right = packed(tape, as_one_run, b_zero.broadcast((*b.shape[:-2], columns)))
    left = converted(tape, left, right.format.left)
    if not is_fixed(depth) or depth % right.format.together or left.strides[-1] != 1:
        copy(tape, left, left := with_slack(tape, left.shape, left.dtype))
    left = left.broadcast((*batch, left.shape[-2], depth))
    if b.rank > 2:
        right = right._replace(data=right.data.broadcast((*batch, *right.data.shape[-3:])))
    product = multiply(tape, left.restrided(left.shape[:-1], left.strides[:-1]), (0,), a_zero, right)
    return product.restrided(shape, dense_strides(shape))


def zero_points(codes: View, given: View | None, count: int) -> View:
    """As a vector of `count`. Declines unless the codes are bytes, and there is one for all of them or one for each."""
    require(codes.dtype in (U8, I8))
    if given is None:
        given = View.of(np.zeros((), codes.dtype))
    require(given.dtype == codes.dtype and given.rank <= 1)
    return given.broadcast((count,))


def with_slack(tape: Tape, shape: Ints, dtype: ElementType) -> View:
    """A temporary that may be read up to a vector past its end. What is read there is multiplied by zero."""
    return tape.empty((math.prod(shape) + tape.lanes,), dtype).restrided(shape, dense_strides(shape))


def multiply(
    tape: Tape,
    starts: View,
    offsets: Ints,
    zero: View,
    right: IntegerPanels,
    *,
    side_by_side: bool = False,
    is_depthwise: bool = False,
) -> View:
    """The sums, of the shape (*batch, *rows, columns), or (*rows, batch * columns) for groups `side_by_side`.

    `starts` has the shape (*batch, *rows), and is not empty. Each row is the runs at `offsets` from its start.
    """
    batch, columns = right.data.shape[:-3], right.columns
    rows, row_strides = starts.shape[len(batch) :], starts.strides[len(batch) :]
    entries, height = math.prod(batch), math.prod(rows)
    result = tape.empty((*rows, entries * columns) if side_by_side else (*batch, *rows, columns), I32)
    places, nowhere = [n * (columns if side_by_side else height) for n in dense_strides(batch)], (0,) * len(batch)
    batch, batch_strides = coalesce(
        batch,
        starts.strides[: len(batch)],
        right.data.strides[:-3],
        *((nowhere, places) if side_by_side else (places, nowhere)),
        rank=1,
    )
    rows, (row_strides,) = coalesce(rows, row_strides, rank=3)
    blocks = _blocks(
        tape.threads, panel_width(tape.lanes), entries, height, columns, right.data.shape[-2], len(offsets)
    )
    operands = starts, converted(tape, zero, starts.dtype), right.data, View.of_numbers(offsets, (len(offsets),), I64)
    sizes = height, columns, len(offsets), right.length, right.data.shape[-2], int(right.has_rest)
    arguments = operands, batch, tuple(batch_strides), rows, row_strides, sizes, blocks

    def bind(epilogue: KernelCall) -> KernelCall:
        return multiply_bytes(*arguments, epilogue, format=right.format, is_depthwise=is_depthwise)

    launch_with_epilogue(tape, result, bind, entries * math.prod(blocks))
    return result


@functools.lru_cache(maxsize=256)
def _blocks(threads: int, panel: int, entries: int, height: int, columns: int, steps: int, runs: int) -> Ints:
    """Into how many parts to cut the rows and the columns: small enough for the cache, and enough for the threads."""
    tiles, panels = ceil_div(height, TILE_ROWS), ceil_div(columns, panel)
    is_light = less(4 * steps * columns, _LIGHT_BYTES)
    rows = select(is_light, _LIGHT_ROWS, least(most(_LEFT_BYTES * runs // (4 * steps), _LIGHT_ROWS), MAX_BLOCK_ROWS))
    down = ceil_div(tiles, rows // TILE_ROWS)
    if threads == 1:
        return down, 1
    cycles = entries * most(height, 3) * panels * 4 * (steps + 8)
    wanted = ceil_div(least(cycles // CYCLES_PER_TASK + 1, 4 * threads), entries)
    # Threads that share the rows each read all activations, and those that share the columns all weights.
    is_wide = less(height, columns * runs) * most(1 - is_light, less(tiles, threads)) * less(threads - 1, panels)
    across = select(is_wide, evened(least(ceil_div(wanted, down), panels), panels, entries * down, threads), 1)
    down = select(is_wide, down, least(most(down, wanted), tiles))
    return evened(down, tiles, entries * across, threads), across
