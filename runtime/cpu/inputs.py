"""The arrays that a segment is given: symbols for their sizes while it is recorded, and their values in each run."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from graphopt.ir import Array, Dim, TensorType, Value
from graphopt.runtime.cpu.sizes import SizeTable, Symbolic, plain, present
from graphopt.runtime.cpu.view import Buffer, View, is_addressable, is_native, require
from graphopt.runtime.strides import Ints, dense_strides

MAX_READ = 64
"""The most elements of an input whose contents a recording may depend on."""


class Inputs:
    """By their slots in the frame."""

    def __init__(self, table: SizeTable, frame: list[Any]) -> None:
        self.views: dict[int, View] = {}
        self._table, self._frame = table, frame
        self._layouts: dict[int, list[Symbolic]] = {}
        self._contents: dict[int, list[Symbolic]] = {}
        self._values: dict[int, Value | None] = {}
        self._by_dim: dict[Dim, int] = {}

    def view(self, slot: int, value: Value | None) -> View:
        """An axis is fixed where the model says so, or where it is 0 or 1. Any other has a symbol."""
        if slot in self.views:
            return self.views[slot]
        array = self._frame[slot]
        require(type(array) is np.ndarray)
        if slot not in self._layouts:
            self._layouts[slot] = [self._table.symbol(size, 0) for size in array.shape]
            self._layouts[slot] += map(self._table.symbol, array.strides)
        require(is_native(array.dtype))
        sizes, byte_strides = self._layouts[slot][: array.ndim], self._layouts[slot][array.ndim :]
        self._expect(sizes, _dims_of(value))
        shape = tuple([int(size) if size < 2 else plain(size) for size in sizes])
        require(is_addressable(shape, array.dtype))
        strides = _strides(array, shape, byte_strides)
        self._values[slot] = value
        view = self.views[slot] = View(Buffer(0, slot=slot), array.dtype, shape, strides)
        return view

    def contents(self, slot: int) -> list[int]:
        """The elements of a short input in row-major order. Those that are not signed integers, as their bits."""
        if slot not in self._contents:
            array, value = self._frame[slot], self._values[slot]
            int(self.views[slot].size)
            limits = (
                (0, 1) if array.dtype == bool else (-(1 << 8 * array.itemsize - 1), (1 << 8 * array.itemsize - 1) - 1)
            )
            self._contents[slot] = [self._table.symbol(number, *limits) for number in _numbers(array)]
            self._expect(self._contents[slot], None if value is None else value.contents)
        return list(map(plain, self._contents[slot]))

    def _expect(self, sizes: Sequence[int], dims: Sequence[Dim] | None) -> None:
        """Compare sizes with what the model says of them. That proves nothing, but where it holds it is a guard."""
        for size, dim in zip(sizes, dims, strict=True) if dims is not None and len(dims) == len(sizes) else ():
            expected = dim if isinstance(dim, int | None) else self._by_dim.setdefault(dim, size)
            if expected is not None and present(expected) == present(size):
                operator.eq(size, expected)

    def signature(self) -> Signature:
        return Signature(self._frame, list(self._layouts), list(self._contents))

    @property
    def symbols(self) -> list[Symbolic]:
        """In the order of `Signature.values`."""
        return [symbol for group in (*self._layouts.values(), *self._contents.values()) for symbol in group]


class Signature:
    """What a recording depends on in a frame."""

    def __init__(self, frame: list[Any], layouts: list[int], contents: list[int]) -> None:
        self._layouts, self._contents = layouts, contents
        self._kinds = self._kinds_in(frame)

    def key(self, frame: list[Any]) -> list[Hashable] | None:
        """Quick to make, and equal for two frames only if their values are."""
        try:
            key: list[Any] = [(type(x), x.shape, x.strides, x.dtype) for x in map(frame.__getitem__, self._layouts)]
            if self._contents:
                key += [frame[slot].tobytes() if frame[slot].size <= MAX_READ else None for slot in self._contents]
        except AttributeError:  # an optional that is empty this time
            return None
        return key

    def values(self, frame: list[Any]) -> list[int] | None:
        """Of the symbols. None if a type or a rank is not the recorded one."""
        if self._kinds_in(frame) != self._kinds:
            return None
        values: list[int] = []
        for array in map(frame.__getitem__, self._layouts):
            values += array.shape
            values += array.strides
        for slot in self._contents:
            values += _numbers(frame[slot])
        return values

    def _kinds_in(self, frame: list[Any]) -> list[Any]:
        kinds: list[Any] = [type(x) is np.ndarray and (x.dtype, x.ndim) for x in map(frame.__getitem__, self._layouts)]
        return kinds + [getattr(frame[slot], "size", None) for slot in self._contents]


def _numbers(array: Array) -> list[int]:
    bits = array.astype(np.int8) if array.dtype == bool else array.view(f"i{array.itemsize}")
    numbers: list[int] = bits.ravel().tolist()
    return numbers


def _dims_of(value: Value | None) -> Sequence[Dim] | None:
    if value is not None and value.is_input and isinstance(value.declared, TensorType) and value.declared.shape:
        return value.declared.shape
    return None if value is None else value.shape


def _strides(array: Array, shape: Ints, byte_strides: Sequence[int]) -> Ints:
    """In terms of the sizes, wherever an axis continues the next inner one. Those that nothing reads have no guard."""
    strides, width, continuing = list(dense_strides(shape)), array.itemsize, 1
    moving = [axis for axis, size in enumerate(array.shape) if size > 1 and array.size]
    for axis in sorted(moving, key=lambda axis: abs(array.strides[axis])):
        if byte_strides[axis] == continuing * width:
            strides[axis] = continuing
        elif byte_strides[axis] == 0:
            strides[axis] = 0
            continue
        else:
            require(byte_strides[axis] % width == 0)
            strides[axis] = byte_strides[axis] // width
        continuing = strides[axis] * shape[axis]
    return tuple(strides)
