"""Positions, and the masks that are made of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphopt.runtime.cpu.codegen import F32, I32, I64, Builder, ElementType, Pointer, Val, native
from graphopt.runtime.cpu.ops.formula import apply
from graphopt.runtime.cpu.ops.fusion import compute
from graphopt.runtime.cpu.ops.size_arithmetic import fits, whole_numbers
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import is_fixed, least, most
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require

planner = Planners()

_MAX_CONSTANT = 1 << 14


def counted(tape: Tape, start: Any, count: int, dtype: ElementType, step: int = 1) -> View:
    """`count` whole numbers from `start`, which may be a loop's Trip, by `step`."""
    if type(start) is int and is_fixed(count, step) and count <= _MAX_CONSTANT:
        return View.of((np.arange(int(count)) * int(step) + start).astype(dtype))
    result = tape.empty((count,), dtype)
    tape.launch(_count(result, start, step, count), tape.tasks(count, count // 4))
    return result


@planner("Range", since=11)
def arange(tape: Tape, start: View, limit: View, delta: View) -> View:
    dtype = start.dtype
    require(dtype == limit.dtype == delta.dtype and start.size == limit.size == delta.size == 1)
    (first,), (stop,), (step,) = (whole_numbers(tape, view) for view in (start, limit, delta))
    # NumPy's floats could round on the way, or keep the sign of a zero.
    require(step and (dtype != F32 or (step > 0 and fits(stop - first, F32))))
    return counted(tape, first, most(-((first - stop) // step), 0), dtype, step)


@planner("Trilu", since=14)
def triangle(tape: Tape, x: View, k: View | None = None, *, upper: int = 1) -> View:
    require(x.rank >= 2 and (k is None or k.size == 1))
    rows, columns = x.shape[-2:]
    require(rows + columns < 1 << 31)
    offset = 0 if k is None else most(least(tape.sizes(k)[0], columns), -rows)
    diagonal = counted(tape, offset, rows, I32).restrided((rows, 1), (1, 0))
    is_kept = apply("GreaterOrEqual" if upper else "LessOrEqual", counted(tape, 0, columns, I32), diagonal)
    return compute(tape, apply("Where", is_kept, x, View.of(np.zeros((), x.dtype))))


@native
def _count(k: Builder, target: Pointer, start: Val, step: Val, count: Val) -> None:
    for index, left in k.vectors(*k.share(count)):
        (target + index).store(((k.vector(range(k.lanes), I64) + index) * step + start).to(target.dtype), left)
