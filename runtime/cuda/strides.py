"""Arithmetic on the layout of strided arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

Ints: TypeAlias = tuple[int, ...]


def broadcast_strides(shape: Ints, strides: Ints, itemsize: int, target: Ints) -> Ints:
    """An array's strides in elements, for walking it as if it had the shape `target`."""
    own = [0 if size == 1 else stride // itemsize for size, stride in zip(shape, strides, strict=True)]
    return (0,) * (len(target) - len(shape)) + tuple(own)


def collapse(shape: Ints, operands: Sequence[Ints]) -> tuple[Ints, list[Ints]]:
    """The same walk over the fewest axes: neighbors merge where every operand's strides allow it."""
    sizes: list[int] = []
    columns: list[list[int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        column = [strides[axis] for strides in operands]
        if sizes and columns[-1] == [stride * size for stride in column]:
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    return tuple(sizes), [tuple(column[index] for column in columns) for index in range(len(operands))]
