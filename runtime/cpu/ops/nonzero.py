"""NonZero, which lowering cuts in two: a count, which ends a segment, and the positions, whose number is then known."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import I64, Builder, Pointer, Val, Vals, native
from graphopt.runtime.cpu.ops.copy import contiguous
from graphopt.runtime.cpu.ops.groups import DOMAIN
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.kernels.selection import nonzero
from graphopt.runtime.registry import Kernels

KERNELS = Kernels()
planner = Planners()


@KERNELS.add("CountNonZero", domain=DOMAIN, since=0)
def count_with_numpy(x: Array) -> Array:
    return np.array(np.count_nonzero(x), np.int64)


@KERNELS.add("FindNonZero", domain=DOMAIN, since=0, host_inputs=[1])
def find_with_numpy(x: Array, count: Array) -> Array:
    return nonzero(x)


@planner(f"{DOMAIN}::CountNonZero", since=0)
def count_nonzero(tape: Tape, x: View) -> View:
    count = tape.empty((), I64)
    tape.launch(_count(contiguous(tape, x), x.size, count))
    return count


@planner(f"{DOMAIN}::FindNonZero", since=0)
def find_nonzero(tape: Tape, x: View, count: View) -> View:
    shape, (found,) = x.shape or (1,), tape.sizes(count)
    require(0 <= found <= x.size)
    result = tape.empty((len(shape), found), I64)
    if found:
        tape.launch(_find(contiguous(tape, x), x.size, shape, result, found))
    return result


@native
def _count(k: Builder, x: Pointer, size: Val, count: Pointer) -> None:
    totals = k.var(k.constant(0, I64, k.lanes))
    for index, left in k.vectors(0, size):
        totals.value += (x + index).load(k.lanes, left).ne(0).to(I64)
    count[0] = k.reduce(totals.value, Val.__add__)


@native
def _find(k: Builder, x: Pointer, size: Val, shape: Vals, target: Pointer, count: Val) -> None:
    found = k.var(k.index(0))
    for start, left in k.vectors(0, size):
        with k.when(k.any((x + start).load(k.lanes, left).ne(0))):
            for index in k.range(start, k.min(start + k.lanes, size)):
                with k.when(x[index].ne(0)):
                    k.require(found.value < count)
                    for axis, coordinate in enumerate(k.unravel(index, shape)):
                        target[count * axis + found.value] = coordinate
                    found.value += 1
    k.require(found.value.eq(count))
