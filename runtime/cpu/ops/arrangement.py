"""Operators that are a few copies between views: padding, tiling, filling, and moving blocks into channels."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Array
from graphopt.ir.axes import normalize_axes
from graphopt.runtime.cpu.codegen import F32
from graphopt.runtime.cpu.ops.copy import copy, reshaped
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import least, most
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Decline, View, is_native, require
from graphopt.runtime.strides import Ints

planner = Planners()


@planner("Pad", since=11)
def pad(
    tape: Tape, x: View, pads: View, value: View | None = None, axes: View | None = None, *, mode: str = "constant"
) -> View:
    chosen = tuple(range(x.rank)) if axes is None else normalize_axes(tape.integers(axes), x.rank)
    fill = value.restrided((), ()) if value is not None and value.size else View.of(np.zeros((), x.dtype))
    return _padded(tape, x, tape.sizes(pads), chosen, mode, fill)


@planner("Pad", since=2)
def pad_by_attributes(tape: Tape, x: View, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> View:
    require(x.dtype.kind == "f")
    return _padded(tape, x, list(pads), tuple(range(x.rank)), mode, View.of(np.array(value, x.dtype)))


def _padded(tape: Tape, x: View, pads: list[int], axes: Ints, mode: str, fill: View) -> View:
    require(len(pads) == 2 * len(axes) == 2 * len(set(axes)) and fill.dtype == x.dtype)
    borders = {}
    for axis, begin, end in zip(axes, pads, pads[len(axes) :], strict=False):
        length = x.shape[axis] + least(begin, 0) + least(end, 0)
        require(length >= 0)
        x = x.sliced(axis, most(-begin, 0), length)
        if most(begin, end) > 0:
            borders[axis] = most(begin, 0), most(end, 0)
    if not borders:
        return x
    result = tape.empty([size + sum(borders.get(axis, ())) for axis, size in enumerate(x.shape)], x.dtype, x.order)
    # From the outside in. The borders are then filled from the inside out, each from what is already there.
    frames = [result]
    for axis, (begin, _) in borders.items():
        frames.append(frames[-1].sliced(axis, begin, x.shape[axis]))
    copy(tape, x, inner := frames.pop())
    for (axis, (begin, end)), frame in zip(reversed(borders.items()), reversed(frames), strict=True):
        for start, count in (-begin, begin), (x.shape[axis], end):
            if count:
                border = frame.sliced(axis, begin + start, count)
                source = fill if mode == "constant" else _continued(inner, axis, start, count, mode)
                copy(tape, source.broadcast(border.shape), border)
        inner = frame
    return result


def _continued(x: View, axis: int, start: int, count: int, mode: str) -> View:
    """What lies just before an axis, for a negative `start`, or just after it."""
    size, is_before = x.shape[axis], start < 0
    if mode == "edge" and size:
        return x.sliced(axis, 0 if is_before else size - 1, 1)
    if mode == "reflect" and count < size:
        return x.sliced(axis, count if is_before else size - 2, count, -1)
    if mode == "wrap" and count <= size:
        return x.sliced(axis, size - count if is_before else 0, count)
    raise Decline


@planner("Tile", since=6)
def tile(tape: Tape, x: View, repeats: View) -> View:
    counts = tape.sizes(repeats)
    require(repeats.shape == (x.rank,) and all(count >= 0 for count in counts))
    pairs = list(zip(counts, x.shape, strict=True))
    copies = x.restrided([size for pair in pairs for size in pair], [step for own in x.strides for step in (0, own)])
    return reshaped(tape, copies, [count * size for count, size in pairs])


@planner("ConstantOfShape", since=9)
def constant_of_shape(tape: Tape, shape: View, *, value: Array | None = None) -> View:
    number, sizes = np.zeros((), F32) if value is None else value.reshape(()), tape.sizes(shape)
    require(shape.rank == 1 and is_native(number.dtype) and all(size >= 0 for size in sizes))
    return View.of(number).broadcast(sizes)


@planner("DepthToSpace")
def depth_to_space(tape: Tape, x: View, *, blocksize: int, mode: str = "DCR") -> View:
    batch, depth, height, width = x.shape
    require(blocksize > 0 and depth % blocksize**2 == 0 and mode in ("DCR", "CRD"))
    channels = depth // blocksize**2
    split = (blocksize, blocksize, channels) if mode == "DCR" else (channels, blocksize, blocksize)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = reshaped(tape, x, (batch, *split, height, width)).transposed(order)
    return _merged(tape, blocks, (batch, channels, height * blocksize, width * blocksize), x.order)


@planner("SpaceToDepth")
def space_to_depth(tape: Tape, x: View, *, blocksize: int, mode: str = "DCR") -> View:
    batch, channels, height, width = x.shape
    require(blocksize > 0 and height % blocksize == width % blocksize == 0 and mode in ("DCR", "CRD"))
    height, width = height // blocksize, width // blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = reshaped(tape, x, (batch, channels, height, blocksize, width, blocksize)).transposed(order)
    return _merged(tape, blocks, (batch, channels * blocksize**2, height, width), x.order)


def _merged(tape: Tape, blocks: View, shape: Ints, order: Ints) -> View:
    """A copy in which neighbouring axes are one, in a given layout."""
    result = tape.empty(shape, blocks.dtype, order)
    copy(tape, blocks, reshaped(tape, result, blocks.shape))  # splitting axes is always a view
    return result
