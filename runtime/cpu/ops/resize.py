"""Resize, one axis after the other, in the layout that the input has. The NumPy kernel supplies the taps."""

from __future__ import annotations

import math

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cpu.codegen import F32, Builder, Pointer, Vals, native
from graphopt.runtime.cpu.ops.copy import contiguous, duplicate, reshaped
from graphopt.runtime.cpu.planners import planner
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.kernels.resize import Resize


@planner("Resize", since=11)
def resize(tape: Tape, x: View, roi: View | None = None, scales: View | None = None, sizes: View | None = None) -> View:
    reference = tape.step
    assert isinstance(reference, Resize)
    require(x.dtype == F32 and x.size)
    changes = reference.changes(x.shape, *[None if view is None else tape.read(view) for view in (roi, scales, sizes)])
    order = x.order
    y, repeats = x.transposed(order), [1] * x.rank
    for axis in sorted(changes, key=lambda axis: (changes[axis].scale > 1, -axis)):
        indices, weights, outside = reference.taps(changes[axis], F32)
        require(outside is None and indices.size)
        place, times = order.index(axis), indices.size // x.shape[axis]
        if weights is None and np.array_equal(indices[0], np.repeat(np.arange(x.shape[axis]), times)):
            repeats[place] = times
        else:
            y = _resample(tape, y, place, indices, weights)
    if max(repeats, default=1) > 1:  # all such axes in one copy
        shape = [number for pair in zip(y.shape, repeats, strict=True) for number in pair]
        repeated = duplicate(tape, y.restrided(shape, [number for stride in y.strides for number in (stride, 0)]))
        y = reshaped(tape, repeated, [size * times for size, times in zip(y.shape, repeats, strict=True)])
    return y.transposed([order.index(axis) for axis in range(x.rank)])


def _resample(tape: Tape, x: View, axis: int, indices: Array, weights: Array | None) -> View:
    size, (taps, resized) = x.shape[axis], indices.shape
    require(indices.min() >= 0 and indices.max() < size)
    y = tape.empty((*x.shape[:axis], resized, *x.shape[axis + 1 :]), F32)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    tables = View.of(indices), None if weights is None else View.of(weights)
    call = _blend(contiguous(tape, x), y, *tables, (outer, size, resized, inner, taps))
    tape.launch(call, tape.tasks(outer * resized, taps * (3 + inner / 4)))
    return y


@native
def _blend(k: Builder, x: Pointer, y: Pointer, indices: Pointer, weights: Pointer | None, sizes: Vals) -> None:
    outer, size, resized, inner, taps = sizes
    start, stop = k.share(outer * resized)
    whole = inner & -k.lanes
    for plane in k.range(start // resized, (stop + resized - 1) // resized):
        source, first = x + plane * size * inner, plane * resized
        for at in k.range(k.max(start - first, 0), k.min(stop - first, resized)):
            for lanes, begin, end in (k.lanes, k.index(0), whole), (1, whole, inner):
                for column in k.range(begin, end, lanes):
                    total = k.var((source + (indices[at] * inner + column)).load(lanes))
                    if weights is not None:
                        total.value *= weights[at]
                        for entry in k.range(at + resized, taps * resized, resized):
                            total.value += (source + (indices[entry] * inner + column)).load(lanes) * weights[entry]
                    (y + ((first + at) * inner + column)).store(total.value)
