"""Matrix products: how one is cut into blocks, and the planners of MatMul and Gemm."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphopt.runtime.cpu.codegen import F32, I64, KernelCall
from graphopt.runtime.cpu.memory import round_up
from graphopt.runtime.cpu.ops.copy import contiguous, copy, duplicate
from graphopt.runtime.cpu.ops.epilogue import launch_product, offer_epilogue
from graphopt.runtime.cpu.ops.formula import apply
from graphopt.runtime.cpu.ops.fusion import compute
from graphopt.runtime.cpu.ops.panels import Panels, packed, panel_width
from graphopt.runtime.cpu.ops.tiles import MAX_BLOCK_ROWS, TILE_ROWS, Blocks, multiply_blocks
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import assumed, ceil_div, is_fixed, least, less, most, select
from graphopt.runtime.cpu.tape import CYCLES_PER_TASK, Tape
from graphopt.runtime.cpu.view import View, broadcast_shapes, require
from graphopt.runtime.strides import Ints, coalesce, dense_strides

planner = Planners()

_PASS_DEPTH = 768
"""The depth that is summed in one pass over a block."""

_MAX_PIECES = 8
"""Of a depth that is symbolic."""

_LEFT_ELEMENTS = 48 << 10
_RESULT_ELEMENTS = 32 << 10
"""What a block's pass reads of the left operand, and what it writes, stay in a second-level cache together."""

_LIGHT_ELEMENTS = 24 << 10
_STRIP_ELEMENTS = 4 << 10
"""With so few weights, the result is made in strips that stay in the first-level cache for their epilogue."""

_ZEROS = np.zeros(64, np.int32)


class Rows(NamedTuple):
    """The left operand of a product. Each row is the runs of `length` elements at `offsets` from its start."""

    starts: View
    """Of the shape (*batch, *rows)."""
    offsets: Ints
    length: int


def multiply(tape: Tape, left: Rows, right: Panels, bias: View | None = None) -> View:
    """The product, of the shape (*batch, *rows, columns), where the batch is that of `right`."""
    result = tape.empty((*left.starts.shape, right.columns), right.data.dtype)
    if result.size:
        offer_epilogue(tape, result, [launch_product(tape, *bind_product(tape, left, right, bias, result))])
    return result


def bind_product(
    tape: Tape,
    left: Rows,
    right: Panels,
    bias: View | None,
    result: View,
    *,
    side_by_side: bool = False,
    alone: bool = False,
) -> tuple[Callable[[KernelCall], KernelCall], int]:
    """The call given its epilogue, and the tasks. Those of one matrix of the batch are consecutive.

    The result is contiguous and not empty. With `side_by_side` it is (*rows, batch * columns), as for the groups of a
    convolution, and `bias` is as wide. `alone` cuts the product for one thread.
    """
    batch, columns, dtype = right.data.shape[:-3], right.columns, right.data.dtype
    rows, row_strides = left.starts.shape[len(batch) :], left.starts.strides[len(batch) :]
    entries, height, width = math.prod(batch), math.prod(rows), result.shape[-1]
    require(right.depth == len(left.offsets) * left.length > 0 and left.starts.shape[: len(batch)] == batch)
    require(bias is None or (bias.shape, bias.dtype) == ((width,), dtype))
    assert result.shape == ((*rows, entries * columns) if side_by_side else (*batch, *rows, columns))
    initial = View.of(_ZEROS).as_type(dtype) if bias is None else contiguous(tape, bias)

    numbers, nowhere = dense_strides(batch), (0,) * len(batch)
    places = [number * (columns if side_by_side else height) for number in numbers]
    batch, batch_strides = coalesce(
        batch,
        left.starts.strides[: len(batch)],
        right.data.strides[:-3],
        *((nowhere, places) if side_by_side else (places, nowhere)),
        rank=2,
    )
    if alone:  # the rows of a block, of which it is chance whether there are several
        rows, row_strides = (1, 1, *rows)[-3:], (0, 0, *row_strides)[-3:]
    else:
        rows, (row_strides,) = coalesce(rows, row_strides, rank=3)
    runs, run_count, runs_per_pass = _runs(left.offsets, left.length, assumed(height) > TILE_ROWS)
    threads = 1 if alone else tape.threads
    blocks = _blocks(threads, panel_width(tape.lanes), entries, height, columns, right.depth, runs_per_pass)
    sizes = height, columns, right.depth, run_count, width, int(bias is not None)

    def bind(epilogue: KernelCall) -> KernelCall:
        operands = left.starts, right.data, initial, result
        layout = batch, tuple(batch_strides), rows, row_strides, runs
        return multiply_blocks(operands, *layout, sizes, blocks, right.unpack, epilogue)

    return bind, entries * blocks.down * blocks.across


@functools.lru_cache(maxsize=256)
def _runs(offsets: Ints, length: int, in_passes: bool) -> tuple[View, int, int]:
    """The table of (offset, length, place in the depth), with long runs cut; their number, and that in one pass."""
    if len(offsets) > 1:
        length = int(length)
    pieces = ceil_div(length, _PASS_DEPTH) if in_passes else 1
    room = int(pieces) if is_fixed(pieces) else _MAX_PIECES
    piece = round_up(ceil_div(length, least(pieces, room)), 4)
    starts = range(0, length, piece) if is_fixed(length) else [index * piece for index in range(room)]
    table = [
        word
        for index, offset in enumerate(offsets)
        for start in starts
        for word in (offset + start, least(piece, length - start), index * length + start)
    ]
    count = len(offsets) * ceil_div(length, piece)
    passes = ceil_div(count, most(_PASS_DEPTH // least(piece, length), 1)) if in_passes else 1
    return View.of_numbers(table, (len(table),), I64), count, ceil_div(count, passes)


@functools.lru_cache(maxsize=256)
def _blocks(
    threads: int, panel: int, entries: int, height: int, columns: int, depth: int, runs_per_pass: int
) -> Blocks[int]:
    """Into how many parts to cut the rows and the columns: small enough for the cache, and enough for the threads."""
    tiles, panels = ceil_div(height, TILE_ROWS), ceil_div(columns, panel)
    down = ceil_div(tiles, least(_LEFT_ELEMENTS // least(depth, _PASS_DEPTH), MAX_BLOCK_ROWS) // TILE_ROWS)
    # Few weights are better read by every thread. Each then keeps to its rows from one layer to the next, and no two
    # write to one cache line.
    is_light = less(depth * columns, _LIGHT_ELEMENTS + 1) * less(threads - 1, entries * tiles)
    across = select(is_light, 1, ceil_div(panels, most(_RESULT_ELEMENTS // (ceil_div(height, down) * panel), 1)))
    if threads > 1:
        cycles = entries * most(height, 3) * panels * (depth + 8)
        wanted = ceil_div(least(cycles // CYCLES_PER_TASK, 4 * threads), entries)
        sides = [(down, tiles), (across, select(is_light, 1, panels))]
        # Otherwise, cutting the longer side reads the least data twice.
        is_wide = less(height * across, columns * down)
        (first, first_limit), (second, second_limit) = _swapped_if(is_wide, *sides)
        first = least(most(first, ceil_div(wanted, second)), first_limit)
        second = least(most(second, ceil_div(wanted, first)), second_limit)
        first = evened(first, first_limit, entries * second, threads)
        second = evened(second, second_limit, entries * first, threads)
        (down,), (across,) = _swapped_if(is_wide, (first,), (second,))
    strip = select(is_light, most(_STRIP_ELEMENTS // (TILE_ROWS * (depth + columns)), 2) * TILE_ROWS, height)
    return Blocks(down, across, less(height, columns) * (1 - is_light), strip, runs_per_pass)


def _swapped_if(flag: int, a: Ints, b: Ints) -> tuple[Ints, Ints]:
    flags = [flag] * len(a)
    return tuple(map(select, flags, b, a)), tuple(map(select, flags, a, b))


def evened(parts: int, limit: int, others: int, threads: int) -> int:
    """More parts, up to the limit, where a few tasks would not be the same number for each thread."""
    tasks = parts * others
    is_uneven = tasks % threads * less(1, tasks) * less(tasks, 8 * threads)
    return select(is_uneven, least(round_up(parts, threads), limit), parts)


def matrix_product(tape: Tape, a: View, b: View, bias: View | None = None) -> View:
    """`a @ b` for operands of two or more axes."""
    require(a.shape[-1] == b.shape[-2] and a.dtype == b.dtype)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if 0 in shape or not a.shape[-1]:
        result = tape.empty(shape, a.dtype)
        copy(tape, (bias or View.of(np.zeros((), a.dtype))).broadcast(shape), result)
        return result
    if a.strides[-1] != 1 and a.shape[-1] > 1:
        a = duplicate(tape, a)
    # A matrix that is repeated is packed once, and the last axes of the batch that repeat it count as more rows.
    b = b.broadcast((*batch, *b.shape[-2:]))
    distinct = [size if stride else 1 for size, stride in zip(batch, b.strides, strict=False)]
    while distinct and distinct[-1] == 1:
        distinct.pop()
    rank = len(distinct)
    right = packed(tape, b.restrided((*distinct, *b.shape[-2:]), (*b.strides[:rank], *b.strides[-2:])), rank)
    right = right._replace(data=right.data.broadcast((*batch[:rank], *right.data.shape[-3:])))
    a = a.broadcast((*batch, *a.shape[-2:]))
    return multiply(tape, Rows(a.restrided(a.shape[:-1], a.strides[:-1]), (0,), a.shape[-1]), right, bias)


@planner("MatMul")
def matmul(tape: Tape, a: View, b: View) -> View:
    require(a.dtype == F32 and a.rank and b.rank)
    left = a if a.rank > 1 else a.restrided((1, *a.shape), (0, *a.strides))
    right = b if b.rank > 1 else b.restrided((*b.shape, 1), (*b.strides, 0))
    product = matrix_product(tape, left, right)
    shape = (*product.shape[:-2], *a.shape[-2:-1], *b.shape[1:][-1:])
    return product.restrided(shape, dense_strides(shape))


@planner("Gemm")
def gemm(
    tape: Tape,
    a: View,
    b: View,
    c: View | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> View:
    require(a.dtype == F32 and a.rank == b.rank == 2 and (c is None or c.dtype == F32))
    a, b = a.transposed((1, 0)) if transA else a, b.transposed((1, 0)) if transB else b
    shape = a.shape[0], b.shape[1]
    c = None if c is None or beta == 0 else c.broadcast(shape)
    if alpha == 1 and (c is None or (beta == 1 and (shape[0] == 1 or not c.strides[0]))):
        return matrix_product(tape, a, b, c and c.restrided(shape[1:], c.strides[1:]))
    product = apply("Mul", matrix_product(tape, a, b), alpha)
    return compute(tape, product if c is None else apply("Add", product, apply("Mul", c, beta)))
