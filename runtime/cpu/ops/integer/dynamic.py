"""Quantizing by the range of the tensor itself."""

from __future__ import annotations

import math

from graphopt.runtime.cpu.codegen import F32, U8, Builder, Pointer, Val, native
from graphopt.runtime.cpu.ops.copy import contiguous
from graphopt.runtime.cpu.ops.quantization import encode, saturate
from graphopt.runtime.cpu.ops.strided_loops import strips
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require

planner = Planners()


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

    def code(value: Val, zero: Val) -> Val:
        return encode(k, saturate(k, value / scale, zero), zero)

    zero = code(-low.value, k.constant(0, U8))
    with k.when(k.task.eq(0)):
        scales[0], zeros[0] = scale, zero
    for index, lanes, count in strips(k, *k.share(size), 4):
        (y + index).store(code((x + index).load(lanes, count), zero), count)
