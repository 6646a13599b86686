"""Resize, one axis after the other, in the layout that the input has. The NumPy kernel supplies the taps."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from graphopt.ir.axes import normalize_axes
from graphopt.runtime.cpu.codegen import F32, I64, Builder, Pointer, Vals, native
from graphopt.runtime.cpu.ops.copy import contiguous, duplicate, reshaped
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import float_of, is_fixed, present, scaled
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, require
from graphopt.runtime.kernels.resize import Resize, ResizedAxis
from graphopt.runtime.strides import Ints

planner = Planners()


_ONE, _INFINITY = 0x3F800000, 0x7F800000  # the bits of positive floats are in their order
_MAX_REPEATED = 1 << 21
"""Up to this size, positions in float32 are exact enough to tell that the nearest element is repeated evenly."""


class _Change(NamedTuple):
    size: int
    resized: int
    scale: int
    """The bits of the float32, or 0 for the ratio of the sizes."""


@planner("Resize", since=11)
def resize(
    tape: Tape,
    x: View,
    roi: View | None = None,
    scales: View | None = None,
    sizes: View | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    antialias: int = 0,
    axes: Ints = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> View:
    reference = tape.step
    assert isinstance(reference, Resize)
    require(x.dtype == F32 and x.size and coordinate_transformation_mode != "tf_crop_and_resize")
    if keep_aspect_ratio_policy == "stretch" or sizes is None or not sizes.size:
        changes = _changes(tape, x, normalize_axes(axes or range(x.rank), x.rank), scales, sizes)
    else:
        require(scales is None or not scales.size)
        found = reference.changes(x.fixed().shape, None, None, tape.read(sizes))
        changes = {axis: _Change(*one[:2], int(np.float32(one.scale).view(np.int32))) for axis, one in found.items()}
    repeats_evenly = mode == "nearest" and (
        nearest_mode == "floor"
        if coordinate_transformation_mode == "asymmetric"
        else coordinate_transformation_mode in ("half_pixel", "pytorch_half_pixel") and nearest_mode.startswith("round")
    )
    order = x.order
    y, repeats = x.transposed(order), [1] * x.rank
    for axis in sorted(changes, key=lambda axis: (_grows(changes[axis]), -axis)):
        change = changes[axis]
        require(change.resized)
        if repeats_evenly and (times := _whole_factor(change)):
            repeats[order.index(axis)] = times
        else:
            y = _resample(tape, y, order.index(axis), reference, change, fixed=bool(antialias))
    if max(repeats, default=1) > 1:  # all such axes in one copy
        shape = [number for pair in zip(y.shape, repeats, strict=True) for number in pair]
        repeated = duplicate(tape, y.restrided(shape, [number for stride in y.strides for number in (stride, 0)]))
        y = reshaped(tape, repeated, [size * times for size, times in zip(y.shape, repeats, strict=True)])
    return y.transposed([order.index(axis) for axis in range(x.rank)])


def _changes(tape: Tape, x: View, axes: Ints, scales: View | None, sizes: View | None) -> dict[int, _Change]:
    """What the NumPy kernel's `changes` gives, for symbolic sizes."""
    require(scales is None or scales.dtype == F32)
    factors, new = [] if scales is None else tape.elements(scales), tape.sizes(sizes)
    require(sorted([len(factors), len(new)]) == [0, len(axes)] and all(0 < bits < _INFINITY for bits in factors))
    old = [x.shape[axis] for axis in axes]
    new = new or list(map(_scaled_size, old, factors))
    require(all(size >= 0 for size in new))
    changes = dict(zip(axes, map(_Change, old, new, factors or [0] * len(axes)), strict=True))
    if old == new:
        return {}
    return {axis: one for axis, one in changes.items() if one.scale not in (0, _ONE) or one.resized != one.size}


def _scaled_size(size: int, bits: int) -> int:
    if is_fixed(bits) and (factor := float(float_of(int(bits)))).is_integer() and size * int(factor) <= 1 << 24:
        return size * int(factor)
    require(bits < _ONE + (20 << 23))
    return scaled(size, bits)


def _grows(change: _Change) -> bool:
    return change.scale > _ONE if change.scale else change.resized > change.size


def _whole_factor(change: _Change) -> int:
    """0 if there is none."""
    if not change.scale:
        times = present(change.resized) // present(change.size)
    elif is_fixed(change.scale) and (factor := float(float_of(int(change.scale)))).is_integer():
        times = int(factor)
    else:
        return 0
    return times if times > 1 and change.resized == change.size * times and change.resized < _MAX_REPEATED else 0


def _resample(tape: Tape, x: View, axis: int, reference: Resize, change: _Change, *, fixed: bool) -> View:
    """With `fixed`, the number of taps depends on the sizes."""
    change = _Change(*map(int, change)) if fixed else change
    size, resized, _ = change
    y = tape.empty((*x.shape[:axis], resized, *x.shape[axis + 1 :]), F32)

    def part(index: int, size: int, resized: int, bits: int) -> Any:
        scale = float_of(bits) if bits else np.float32(resized) / np.float32(size)
        return reference.taps(ResizedAxis(size, resized, float(scale)), F32)[index]

    taps, has_weights = len(part(0, *map(present, change))), part(1, *map(present, change)) is not None
    indices = tape.table(functools.partial(part, 0), change, (taps, resized), I64)
    weights = tape.table(functools.partial(part, 1), change, (taps, resized), F32) if has_weights else None
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    call = _blend(contiguous(tape, x), y, indices, weights, (outer, size, resized, inner, taps))
    tape.launch(call, tape.tasks(outer * resized, taps * (3 * outer * resized + y.size // 4)))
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
