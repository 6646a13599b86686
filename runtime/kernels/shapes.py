"""Operators that read a shape, or lay the same elements out under another."""

import math
import sys

import numpy as np

from graphopt.ir.axes import normalize_axes, normalize_axis
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import integers
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


@KERNELS.add("Shape", host_outputs=[0])
def shape_of(xp: Namespace, x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@KERNELS.add("Size", host_outputs=[0])
def size_of(xp: Namespace, x: Array) -> Array:
    return np.array(x.size, np.int64)


@KERNELS.add("Reshape", host_inputs=[1])
def reshape(
    xp: Namespace, x: Array, shape_input: Array | None = None, *, shape: tuple[int, ...] = (), allowzero: int = 0
) -> Array:
    sizes = integers(shape if shape_input is None else shape_input)
    if sizes and min(sizes) < -1:
        raise ValueError(f"the shape {sizes} has a negative size")
    if not allowzero and 0 in sizes:
        if 0 in sizes[x.ndim :]:
            raise ValueError(f"the shape {sizes} copies an axis that the input lacks")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


@KERNELS.add("Flatten")
def flatten(xp: Namespace, x: Array, *, axis: int = 1) -> Array:
    if axis != x.ndim:
        axis = normalize_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@KERNELS.add("Squeeze", host_inputs=[1])
def squeeze(xp: Namespace, x: Array, axes_input: Array | None = None, *, axes: tuple[int, ...] = ()) -> Array:
    listed = integers(axes if axes_input is None else axes_input)
    if not listed:
        return x.squeeze()
    return x.squeeze(tuple({normalize_axis(axis, x.ndim) for axis in listed}))


@KERNELS.add("Unsqueeze", host_inputs=[1])
def unsqueeze(xp: Namespace, x: Array, axes_input: Array | None = None, *, axes: tuple[int, ...] = ()) -> Array:
    listed = integers(axes if axes_input is None else axes_input)
    sizes = list(x.shape)
    for axis in sorted(normalize_axes(listed, x.ndim + len(listed))):
        sizes.insert(axis, 1)
    return x.reshape(sizes)


@KERNELS.add("Transpose")
def transpose(xp: Namespace, x: Array, *, perm: tuple[int, ...] | None = None) -> Array:
    return x.transpose(perm) if perm else x.T


@KERNELS.add("Expand", since=8, host_inputs=[1])
def expand(xp: Namespace, x: Array, shape: Array) -> Array:
    sizes = tuple(integers(shape))
    return x if sizes == x.shape else xp.broadcast_to(x, np.broadcast_shapes(x.shape, sizes))


@KERNELS.add("Tile", since=6, host_inputs=[1])
def tile(xp: Namespace, x: Array, repeats: Array) -> Array:
    counts = integers(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"cannot repeat {x.ndim} axes {counts} times")
    if x.size * math.prod(counts) > sys.maxsize:  # NumPy's count would wrap around, and it would write out of bounds
        raise ValueError(f"repeating it {counts} times gives too many elements")
    return xp.tile(x, tuple(counts)) if counts else x


@KERNELS.add("DepthToSpace")
def depth_to_space(xp: Namespace, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, depth, height, width = _image_shape(x)
    if blocksize < 1 or depth % blocksize**2:
        raise ValueError(f"{depth} channels do not make blocks of {blocksize} by {blocksize}")
    channels = depth // blocksize**2
    if _blocks_first(mode):
        blocks = x.reshape(batch, blocksize, blocksize, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * blocksize, width * blocksize)


@KERNELS.add("SpaceToDepth")
def space_to_depth(xp: Namespace, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = _image_shape(x)
    if blocksize < 1 or height % blocksize or width % blocksize:
        raise ValueError(f"{height} by {width} does not divide into blocks of {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if _blocks_first(mode) else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, rows, columns)


def _image_shape(x: Array) -> tuple[int, ...]:
    if x.ndim != 4:
        raise ValueError("the input must have rank 4")
    return x.shape


def _blocks_first(mode: str) -> bool:
    if mode not in ("DCR", "CRD"):
        raise ValueError(f"unknown mode {mode!r}")
    return mode == "DCR"
