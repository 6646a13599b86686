"""Arithmetic on the layout of strided arrays, for the kernels of the CPU and of the GPU. Strides count elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

Ints: TypeAlias = tuple[int, ...]

# The layers of a model ask the same questions over and over.
_remembered = functools.lru_cache(maxsize=512)


def broadcast_strides(shape: Ints, byte_strides: Ints, itemsize: int, target: Ints) -> Ints:
    """An array's strides for walking it as if it had the shape `target`."""
    own = [0 if size == 1 else stride // itemsize for size, stride in zip(shape, byte_strides, strict=True)]
    return (0,) * (len(target) - len(shape)) + tuple(own)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Ints:
    """The strides of a tensor without gaps whose axes lie in memory in `order`, by default row-major."""
    return _dense_strides(tuple(shape), None if order is None else tuple(order))


@_remembered
def _dense_strides(shape: Ints, order: Ints | None) -> Ints:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)


def coalesce(shape: Sequence[int], *strides: Sequence[int], rank: int = 0) -> tuple[Ints, list[Ints]]:
    """The fewest loops that walk several tensors of one shape in step, padded in front to at least `rank` loops."""
    sizes, steps = _coalesce(tuple(shape), tuple(map(tuple, strides)), rank)
    return sizes, list(steps)


@_remembered
def _coalesce(shape: Ints, strides: tuple[Ints, ...], rank: int) -> tuple[Ints, list[Ints]]:
    sizes: list[int] = []
    steps: list[Ints] = []
    for size, step in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if sizes and steps[-1] == tuple([size * inner for inner in step]):
            sizes[-1] *= size
            steps[-1] = step
        else:
            sizes.append(size)
            steps.append(step)
    missing = max(0, rank - len(sizes))
    steps = [(0,) * len(strides)] * missing + steps
    return (1,) * missing + tuple(sizes), list(zip(*steps, strict=True)) if steps else [()] * len(strides)
