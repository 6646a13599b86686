"""Dynamic quantization, and exact products of 8-bit integers.

Both operands lose their zero points and become int16, whose products are summed in pairs. That is as fast as the 8-bit
instruction of AVX2, which saturates. With VNNI, unsigned bytes times weights that are centred in a signed byte stay
bytes, and the left operand's zero point becomes a bias.
"""

from __future__ import annotations

import math

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import F32, I8, I16, I32, U8, U32, Builder, ElementType, Pointer, Val, native
from graphopt.runtime.cpu.ops.copy import contiguous, copy, reshaped
from graphopt.runtime.cpu.ops.formula import Term, apply
from graphopt.runtime.cpu.ops.fusion import compute
from graphopt.runtime.cpu.ops.operations import cast
from graphopt.runtime.cpu.ops.panels import Panels, packed
from graphopt.runtime.cpu.ops.products import Rows, multiply
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import ceil_div
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.strides import dense_strides

planner = Planners()


@planner("MatMulInteger")
def matmul_integer(tape: Tape, a: View, b: View, a_zero: View | None = None, b_zero: View | None = None) -> View:
    require({a.dtype, b.dtype} <= {U8, I8} and a.rank and b.rank == 2 and b.is_known and b.size)
    depth, columns = map(int, b.shape)
    require(a.shape[-1] == depth and (a_zero is None or (a_zero.size, a_zero.dtype) == (1, a.dtype)))
    require(b_zero is None or (b_zero.is_known and b_zero.dtype == b.dtype and b_zero.shape in ((), (1,), (columns,))))
    zero = np.zeros((), b.dtype) if b_zero is None else b_zero.numpy()
    rows, shape = math.prod(a.shape[:-1]), (*a.shape[:-1], columns)
    in_bytes = a.dtype == U8 and tape.engine.target.has_byte_products and _is_centred(tape, b, zero)
    product = (_in_fours if in_bytes else _in_pairs)(tape, reshaped(tape, a, (rows, depth)), a_zero, b, zero)
    return product.restrided(shape, dense_strides(shape))


def _is_centred(tape: Tape, b: View, zero: Array) -> bool:
    def test() -> bool:
        low, high = (bound(axis=0).astype(I16) - zero for bound in (b.numpy().min, b.numpy().max))
        return bool(low.min() >= -128 and high.max() <= 127)

    return tape.once(b, ("centred", zero.tobytes()), test)


def _interleaved(tape: Tape, b: View, zero: Array, dtype: ElementType) -> Panels:
    """The weights less their zero point, with as many consecutive rows in each element as fill 32 bits."""

    def arrange() -> Panels:
        together = 4 // dtype.itemsize
        matrix = np.zeros((ceil_div(len(b.numpy()), together), b.shape[1], together), dtype)
        for place in range(together):
            part = b.numpy()[place::together]
            np.subtract(part, zero, out=matrix[: len(part), :, place], dtype=dtype, casting="unsafe")
        return packed(tape, View.of(matrix.view(I32)[..., 0], like=b))

    return tape.once(b, ("interleaved", dtype, zero.tobytes()), arrange)


def _in_pairs(tape: Tape, a: View, a_zero: View | None, b: View, zero: Array) -> View:
    (rows, depth), pairs = a.shape, ceil_div(int(b.shape[0]), 2)
    wide = tape.empty((rows, pairs), I32)
    call = _center(contiguous(tape, a), a_zero, wide.as_type(I16), rows, depth)
    tape.launch(call, tape.tasks(rows, rows * (10 + depth // 8)))
    return multiply(tape, Rows(wide.restrided((rows,), (pairs,)), (0,), pairs), _interleaved(tape, b, zero, I16))


def _in_fours(tape: Tape, a: View, a_zero: View | None, b: View, zero: Array) -> View:
    (rows, depth), fours = a.shape, ceil_div(int(b.shape[0]), 4)
    if depth % 4 or not a.is_contiguous:  # whatever fills up a row meets zeros
        copy(tape, a, a := tape.empty((rows, 4 * fours), U8).sliced(1, 0, depth))

    def negated_sums() -> View:
        return View.of((zero.astype(np.int64) * int(depth) - b.numpy().sum(axis=0, dtype=np.int64)).astype(I32), like=b)

    bias = None
    if a_zero is not None:
        sums = tape.once(b, ("sums", zero.tobytes()), negated_sums)
        bias = compute(tape, apply("Mul", sums, Term.of(cast(I32), a_zero.restrided((), ()))))
    starts = a.as_type(U32).restrided((rows,), (fours,))
    return multiply(tape, Rows(starts, (0,), fours), _interleaved(tape, b, zero, I8), bias)


@planner("DynamicQuantizeLinear")
def dynamic_quantize(tape: Tape, x: View) -> tuple[View, View, View]:
    require(x.dtype == F32 and x.size)
    x, y, scale, zero = contiguous(tape, x), tape.empty(x.shape, U8), tape.empty((), F32), tape.empty((), U8)
    tasks = tape.tasks(x.size, x.size * 2 // 5)
    bounds = tape.empty((tasks, 2), F32)
    tape.launch(_find_bounds(x, x.size, bounds), tasks)
    tape.launch(_quantize(x, x.size, bounds, y, scale, zero), tasks)
    return y, scale, zero


@native
def _center(k: Builder, source: Pointer, zero_point: Pointer | None, target: Pointer, rows: Val, depth: Val) -> None:
    zero, lanes = 0 if zero_point is None else zero_point[0].to(I16), 2 * k.lanes
    whole, padded = depth & -lanes, depth + (depth & 1)
    for row in k.range(*k.share(rows)):
        narrow, wide = source + row * depth, target + row * padded
        wide[padded - 1] = 0
        for column in k.range(0, whole, lanes):
            (wide + column).store((narrow + column).load(lanes).to(I16) - zero)
        for column in k.range(whole, depth):
            wide[column] = narrow[column].to(I16) - zero


@native
def _find_bounds(k: Builder, x: Pointer, size: Val, bounds: Pointer) -> None:
    """The least and the greatest of zero and a task's share. What is not finite is left to NumPy."""
    lanes = 2 * k.lanes
    low, high, check = (k.var(k.constant(0, F32, lanes)) for _ in range(3))
    for index, count in k.vectors(*k.share(size), lanes):
        value = (x + index).load(lanes, count)
        low.value, high.value = k.min(low.value, value), k.max(high.value, value)
        check.value += value - value
    k.require(k.reduce(check.value, Val.__add__).eq(0))
    bounds[2 * k.task], bounds[2 * k.task + 1] = k.reduce(low.value, k.min), k.reduce(high.value, k.max)


@native
def _quantize(k: Builder, x: Pointer, size: Val, bounds: Pointer, y: Pointer, scales: Pointer, zeros: Pointer) -> None:
    low, high = k.var(bounds[0]), k.var(bounds[1])
    for task in k.range(1, k.tasks):
        low.value, high.value = k.min(low.value, bounds[2 * task]), k.max(high.value, bounds[2 * task + 1])
    scale = k.select(high.value.eq(low.value), 1, (high.value - low.value) / 255)
    k.require((scale > 0) & (scale < math.inf))

    def level(value: Val, shift: Val | int) -> Val:
        return k.min(k.max(k.intrinsic("roundeven", value / scale) + shift, 0), 255)

    zero = level(-low.value, 0)
    with k.when(k.task.eq(0)):
        scales[0], zeros[0] = scale, zero.to(I32).to(U8)
    start, stop = k.share(size)
    lanes = 2 * k.lanes
    whole = stop - ((stop - start) & (lanes - 1))
    for index in k.range(start, whole, lanes):
        (y + index).store(level((x + index).load(lanes), zero).to(I32).to(U8))
    for index in k.range(whole, stop):
        y[index] = level(x[index], zero).to(I32).to(U8)
