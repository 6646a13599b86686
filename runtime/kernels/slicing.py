"""Cutting tensors along their axes, and joining them."""

import itertools

import numpy as np

from graphopt.ir.axes import normalize_axes, normalize_axis
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import along, integers
from graphopt.runtime.kernels.support.broadcasting import mixed_types
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

_OPEN_ENDS = (2**31 - 1, 2**63 - 1)
"""onnxruntime reads these ends as "all the way", whichever the direction."""


@KERNELS.add("Concat")
def concat(xp: Namespace, *parts: Array, axis: int = 1) -> Array:
    first = parts[0]
    for part in parts:
        if part.dtype != first.dtype:
            raise mixed_types(first, part)
    return xp.concatenate(parts, axis)


@KERNELS.add("Split", host_inputs=[1])
def split(
    xp: Namespace,
    x: Array,
    split_input: Array | None = None,
    *,
    axis: int = 0,
    split: tuple[int, ...] = (),
    num_outputs: int | None = None,
    wanted: tuple[bool, ...],
) -> tuple[Array, ...]:
    axis = normalize_axis(axis, x.ndim)
    size, count = x.shape[axis], len(wanted)
    lengths = integers(split if split_input is None else split_input)
    if not lengths and num_outputs:
        chunk = -(-size // num_outputs)
        lengths = [chunk] * (num_outputs - 1) + [size - chunk * (num_outputs - 1)]
    elif not lengths:
        lengths = [size // count] * count
    if sum(lengths) != size or min(lengths) < 0 or len(lengths) != count:
        raise ValueError(f"cannot split {size} elements into {count} parts of {lengths}")
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return tuple([x[along(axis, slice(start, stop))] for start, stop in bounds])


@KERNELS.add("Slice", since=10, host_inputs=[1, 2, 3, 4])
def strided_slice(
    xp: Namespace, x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    return _sliced(x, integers(starts), integers(ends), integers(axes), integers(steps))


@KERNELS.add("Slice")
def slice_by_attributes(
    xp: Namespace, x: Array, *, starts: tuple[int, ...], ends: tuple[int, ...], axes: tuple[int, ...] = ()
) -> Array:
    return _sliced(x, list(starts), list(ends), list(axes), [])


def _sliced(x: Array, starts: list[int], ends: list[int], axes: list[int], steps: list[int]) -> Array:
    count = len(starts)
    if len(ends) != count or len(axes) not in (0, count) or len(steps) not in (0, count):
        raise ValueError("starts, ends, axes and steps differ in length")
    subscript = [slice(None)] * x.ndim
    for index, axis in enumerate(normalize_axes(axes or range(count), x.ndim)):
        start, end, step = starts[index], ends[index], steps[index] if steps else 1
        if step >= 0:
            subscript[axis] = slice(start, end, step)
        else:  # a start before the first element is clamped to it, where Python would give nothing
            subscript[axis] = slice(max(start, -x.shape[axis]), None if end in _OPEN_ENDS else end, step)
    return x[tuple(subscript)] if subscript else x


@KERNELS.add("ReverseSequence", since=10)
def reverse_sequence(xp: Namespace, x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError("the batch and time axes must be 0 and 1")
    by_time = x.swapaxes(0, time_axis)
    duration, batch = by_time.shape[:2]
    if lengths.shape != (batch,) or (xp is np and ((lengths < 0) | (lengths > duration)).any()):
        raise ValueError(f"the lengths do not fit {batch} sequences of {duration} steps")
    times = xp.arange(duration)[:, None]
    sources = xp.where(times < lengths, lengths - 1 - times, times)
    return by_time[sources, xp.arange(batch)].swapaxes(0, time_axis)
