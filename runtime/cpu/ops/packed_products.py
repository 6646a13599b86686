"""Products with a `PackedMatrix`, and lookups in one. Sums are in float32.

| Activations | Rows | How |
|---|---|---|
| float32 | A few | Weights are unpacked in registers. Memory is the limit. |
| float32 | Many | A panel is unpacked into the cache, for the kernel of all other products. |
| Rounded to int8 | Any | Codes are unpacked to bytes in registers, and each block's sum is scaled once. |
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import (
    F32,
    I8,
    I32,
    I64,
    Builder,
    Callee,
    CPUTarget,
    KernelCall,
    Pointer,
    Val,
    Vals,
    native,
)
from graphopt.runtime.cpu.codegen.dot_products import dot_bytes, dot_signed_bytes, dot_small_bytes
from graphopt.runtime.cpu.ops.copy import contiguous, copy
from graphopt.runtime.cpu.ops.epilogue import launch_product, offer_epilogue
from graphopt.runtime.cpu.ops.groups import DOMAIN
from graphopt.runtime.cpu.ops.panels import Panels, panel_width
from graphopt.runtime.cpu.ops.products import Rows, evened, multiply
from graphopt.runtime.cpu.ops.unpacking import Block, byte_order, byte_planes
from graphopt.runtime.cpu.packed_matrix import Format, PackedMatrix
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import ceil_div, least, most
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.registry import Kernels
from graphopt.runtime.strides import dense_strides

planner = Planners()

KERNELS = Kernels()

_FEW_ROWS = 4
_BLOCK_ROWS = 48
_RESULT_ELEMENTS = 32 << 10
_PREFETCH_BYTES = 2048


@KERNELS.add("PackedMatMul", domain=DOMAIN, since=0)
def multiply_with_numpy(x: Array, *, matrix: PackedMatrix) -> Array:
    if x.shape[-1:] != (matrix.depth,):
        raise ValueError(f"the shape {list(x.shape)} does not fit weights of [{matrix.depth}, {matrix.columns}]")
    return matrix.multiplied(x)


@KERNELS.add("PackedGather", domain=DOMAIN, since=0)
def gather_with_numpy(indices: Array, *, matrix: PackedMatrix, zero_fills: bool) -> Array:
    """The columns with these numbers. One that is out of range is an error, unless it `zero_fills`."""
    is_valid = (indices >= -matrix.columns) & (indices < matrix.columns)
    if not (zero_fills or is_valid.all()):
        raise IndexError(f"index {indices[~is_valid].flat[0]} is out of bounds for axis 0 with size {matrix.columns}")
    result = np.zeros((*indices.shape, matrix.depth), F32)
    if is_valid.any():
        result[is_valid] = matrix.decoded(indices[is_valid] % matrix.columns)
    return result


@planner(f"{DOMAIN}::PackedGather", since=0)
def packed_gather(tape: Tape, indices: View, *, matrix: PackedMatrix, zero_fills: bool) -> View:
    require(indices.dtype in (I32, I64))
    blocks, count = matrix.data.shape[1], indices.size
    result = tape.empty((*indices.shape, blocks * matrix.form.block), F32)
    operands = _view_of(matrix), contiguous(tape, indices), result
    call = _gather(*operands, (count, matrix.columns, blocks, int(zero_fills)), form=matrix.form)
    tape.launch(call, tape.tasks(count, 3 * result.size))
    return result.sliced(indices.rank, 0, matrix.depth)


@planner(f"{DOMAIN}::PackedMatMul", since=0)
def packed_matmul(tape: Tape, x: View, *, matrix: PackedMatrix, may_round: bool | None = None) -> View:
    """`may_round` is what the model says of rounding `x` to int8. Where it says nothing, the session decides."""
    form = matrix.form
    require(x.dtype == F32 and x.rank and x.shape[-1] == matrix.depth and form.width == panel_width(tape.lanes))
    rows, shape = math.prod(x.shape[:-1]), (*x.shape[:-1], matrix.columns)
    if not rows:
        return tape.empty(shape, F32)
    x = contiguous(tape, x).restrided((rows, matrix.depth), (matrix.depth, 1))
    may_round = tape.engine.rounds_activations if may_round is None else may_round
    if may_round and dot_for(tape.engine.target, form.bits):
        result = _in_registers(tape, _rounded(tape, _whole_blocks(tape, x, form), form), matrix)
    elif rows < _FEW_ROWS:
        result = _in_registers(tape, _Left(_whole_blocks(tape, x, form), None, None), matrix)
    else:
        result = _through_cache(tape, x, matrix)
    return result.restrided(shape, dense_strides(shape))


def _view_of(matrix: PackedMatrix) -> View:
    view = View.of(matrix.data)
    view.buffer.lasting = True
    return view


def _whole_blocks(tape: Tape, x: View, form: Format) -> View:
    rows, depth = x.shape
    if not (missing := -depth % form.block):
        return x
    padded = tape.empty((rows, depth + missing), F32)
    copy(tape, x, padded.sliced(1, 0, depth))
    copy(tape, View.of(np.zeros((), F32)).broadcast((rows, missing)), padded.sliced(1, depth, missing))
    return padded


class _Left(NamedTuple):
    """Floats alone; or bytes in the order of the codes, with a scale and an offset for each block."""

    elements: View
    scales: View | None
    offsets: View | None


def _rounded(tape: Tape, x: View, form: Format) -> _Left:
    count = x.size // form.block
    left = _Left(tape.empty(x.shape, I8), tape.empty((count,), F32), tape.empty((count,), I32))
    tape.launch(_round(x, *left, count, form=form), tape.tasks(count, x.size))
    return left


def _in_registers(tape: Tape, left: _Left, matrix: PackedMatrix) -> View:
    rows, (panels, blocks, _) = left.elements.shape[0], matrix.data.shape
    result, weights = tape.empty((rows, matrix.columns), F32), _view_of(matrix)
    down = ceil_div(rows, _BLOCK_ROWS)
    wanted = tape.tasks(down * panels, (rows + 3) * matrix.depth * matrix.columns // 48)
    cached = ceil_div(least(rows, _BLOCK_ROWS) * matrix.columns, _RESULT_ELEMENTS)
    across = evened(least(most(ceil_div(wanted, down), cached), panels), panels, down, tape.threads)
    tile = 1 if rows == 1 else 2 if tape.lanes < 16 else _FEW_ROWS - (left.scales is None)
    sizes = rows, matrix.columns, blocks, down, across

    def bind(epilogue: KernelCall) -> KernelCall:
        return _multiply(*left, weights, result, sizes, epilogue, form=matrix.form, tile=tile)

    offer_epilogue(tape, result, [launch_product(tape, bind, down * across)])
    return result


def _through_cache(tape: Tape, x: View, matrix: PackedMatrix) -> View:
    form, (panels, blocks, _), weights = matrix.form, matrix.data.shape, _view_of(matrix)
    scratch = tape.empty((tape.threads, blocks * form.block, form.width), F32)
    unpack = _unpack(weights, scratch, blocks, form=form), 8 * form.block_bytes // form.block
    right = Panels(View(weights.buffer, F32, (panels, matrix.depth, form.width), (0, 0, 0)), matrix.columns, unpack)
    return multiply(tape, Rows(x.restrided(x.shape[:1], x.strides[:1]), (0,), matrix.depth), right)


@native
def _unpack(k: Builder, weights: Pointer, scratch: Pointer, blocks: Val, *, form: Format) -> None:
    """The Callee that `tiles.multiply_blocks` asks for a part of a panel."""
    column, start, stop, thread = (k.context[index] for index in range(4))
    source, first = weights + column // form.width * blocks * form.block_bytes, start // form.block
    panel = scratch + (thread * blocks - first) * (form.block * form.width)
    for index in k.range(first, (stop + (form.block - 1)) // form.block):
        target = panel + index * (form.block * form.width)
        for place, row in Block(form, source + index * form.block_bytes, form.width).weights():
            (target + place * form.width).store(row)
    k.exit(panel.address)


@native
def _gather(k: Builder, weights: Pointer, indices: Pointer, result: Pointer, sizes: Vals, *, form: Format) -> None:
    count, columns, blocks, zero_fills = sizes
    for item in k.range(*k.share(count)):
        given = indices[item].to(I64)
        is_valid = (given >= -columns) & (given < columns)
        k.require(is_valid | zero_fills.ne(0))
        column = k.select(is_valid, k.select(given < 0, given + columns, given), 0)
        source = weights + column // form.width * blocks * form.block_bytes
        for index in k.range(0, blocks):
            target = result + (item * blocks + index) * form.block
            for place, weight in Block(form, source + index * form.block_bytes, 1, column % form.width).weights():
                target[place] = k.select(is_valid, weight, 0)


@native
def _round(
    k: Builder, x: Pointer, codes: Pointer, scales: Pointer, offsets: Pointer, count: Val, *, form: Format
) -> None:
    """A block's largest magnitude becomes 127. Its offset is minus its sum, times the zero point if that is fixed."""
    for index in k.range(*k.share(count)):
        block = (x + index * form.block).load(form.block)
        peak = k.reduce(block.bits_as(I32) & 0x7FFFFFFF, k.max).bits_as(F32)
        k.require(peak.eq(0) | ((peak > 2.0**-100) & (peak < math.inf)))
        steps = k.intrinsic("roundeven", block * k.select(peak.eq(0), 0, 127 / peak)).to(I32)
        narrow = steps.to(I8)
        (codes + index * form.block).store(k.shuffle(narrow, narrow, byte_order(form)))
        scales[index] = peak / 127
        offsets[index] = k.reduce(steps, Val.__add__) * (-1 if form.has_zeros else -(2 ** (form.bits - 1)))


@native
def _multiply(
    k: Builder,
    left: Pointer,
    scales: Pointer | None,
    offsets: Pointer | None,
    weights: Pointer,
    result: Pointer,
    sizes: Vals,
    epilogue: Callee,
    *,
    form: Format,
    tile: int,
) -> None:
    """One task is one block of the result. A tile that its rows do not fill repeats the last of them."""
    height, columns, blocks, down, across = sizes
    panels, tiles = (columns + (form.width - 1)) // form.width, (height + (tile - 1)) // tile
    first, last = (panels * (k.task // down + step) // across for step in (0, 1))
    top, bottom = (k.min(tiles * (k.task % down + step) // down * tile, height) for step in (0, 1))
    for panel in k.range(first, last):
        source, column = weights + panel * blocks * form.block_bytes, panel * form.width
        for row in k.range(top, bottom, tile):
            rows = [k.min(row + extra, bottom - 1) for extra in range(tile)]
            totals = [k.var(k.constant(0, F32, form.width)) for _ in rows]
            for index in k.range(0, blocks):
                block, numbers = (
                    Block(form, source + index * form.block_bytes, form.width),
                    [at * blocks + index for at in rows],
                )
                block.prefetch(_PREFETCH_BYTES)
                starts = [left + number * form.block for number in numbers]
                if scales is None or offsets is None:
                    sums = _float_sums(k, form, block, starts)
                else:
                    exact = _byte_sums(k, form, block, starts, [offsets[number] for number in numbers])
                    sums = [part.to(F32) * scales[number] for part, number in zip(exact, numbers, strict=True)]
                for total, part in zip(totals, sums, strict=True):
                    total.value = total.value + part if form.is_half else k.fma(part, block.scales(), total.value)
            for is_whole in k.branches(column + form.width <= columns):
                for at, total in zip(rows, totals, strict=True):
                    (result + (at * columns + column)).store(total.value, None if is_whole else columns - column)
    begin, end = first * form.width, k.min(last * form.width, columns)
    with k.when(epilogue.is_given):
        k.require(epilogue(top, bottom - top, begin, end - begin).eq(0))


def _float_sums(k: Builder, form: Format, block: Block, starts: Sequence[Pointer]) -> list[Val]:
    """A single row keeps two sums, or every step would wait for the one before."""
    copies = 2 if len(starts) == 1 and not form.is_half else 1
    sums = [[k.var(k.constant(0, F32, form.width)) for _ in range(copies)] for _ in starts]
    for step, (place, weights) in enumerate(block.rows()):
        for start, totals in zip(starts, sums, strict=True):
            totals[step % copies].value = k.fma(start[place], weights, totals[step % copies].value)
    return [sum((total.value for total in others), first.value) for first, *others in sums]


def _byte_sums(k: Builder, form: Format, block: Block, starts: Sequence[Pointer], offsets: Sequence[Val]) -> list[Val]:
    dot = dot_for(k.target, form.bits) or dot_bytes
    sums = [k.var(block.zeros() * offset if form.has_zeros else offset.splat(form.width)) for offset in offsets]
    for index in k.range(0, form.block * form.bits // 32):
        planes = byte_planes(block.word(index), form.bits)
        for number, codes in enumerate(planes):
            for start, total in zip(starts, sums, strict=True):
                four = start.as_type(I32)[index * len(planes) + number].splat(form.width)
                total.value = _by_vectors(k, dot, total.value, codes.bits_as(I32), four)
    return [total.value for total in sums]


def dot_for(target: CPUTarget, bits: int) -> Callable[..., Val] | None:
    """What multiplies codes by int8 quickly, if anything does. Narrow codes neither saturate nor look negative."""
    if target.has_byte_products and bits <= 8:
        return dot_bytes
    if bits < 8 and (target.has_pair_products or target.has_signed_byte_products):
        return dot_small_bytes if target.has_pair_products else dot_signed_bytes
    return None


def _by_vectors(k: Builder, function: Callable[..., Val], *operands: Val) -> Val:
    """Apply an instruction to operands that are wider than a register."""
    if (lanes := operands[0].lanes) == k.lanes:
        return function(*operands)
    halves = (range(start, start + lanes // 2) for start in (0, lanes // 2))
    low, high = (_by_vectors(k, function, *(k.shuffle(x, x, half) for x in operands)) for half in halves)
    return k.shuffle(low, high, range(lanes))
