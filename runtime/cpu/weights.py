"""The model's constants, each held in memory once: as it is, or packed."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphopt.ir import Array, Tensor
from graphopt.runtime.cpu.memory import aligned


class Weight:
    """A constant's elements, copied out of the model's file, which may be overwritten while a session lives."""

    __slots__ = ("_array", "_dtype", "_refill", "_shape", "pinned")

    def __init__(self, tensor: Tensor) -> None:
        self._dtype, self._shape = tensor.dtype.numpy, tensor.shape
        self._array: Array | None = None
        self._refill: Callable[[Array], None] = lambda array: _read(tensor, array)
        self.pinned = False
        """Whether something holds on to the plain elements."""
        self.array()

    def array(self) -> Array:
        """Contiguous and read-only."""
        if (array := self._array) is None:
            nbytes = int(np.prod(self._shape, dtype=np.int64)) * self._dtype.itemsize
            array = aligned(nbytes).view(self._dtype).reshape(self._shape)
            self._refill(array)
            array.flags.writeable = False
            self._array = array
        return array

    def supersede(self, refill: Callable[[Array], None]) -> None:
        """Drop the plain elements, now that `refill` can get them back from a packed form should they be needed."""
        if not self.pinned:
            self._refill, self._array = refill, None


def _read(tensor: Tensor, array: Array) -> None:
    if type(tensor) is not Tensor or tensor.nbytes != array.nbytes:
        array[...] = tensor.numpy()
        return
    target, start = array.reshape(-1).view(np.uint8), 0
    for chunk in tensor.chunks():  # in pieces, so that the file's pages and the copy are never both resident
        target[start : start + len(chunk)] = np.frombuffer(chunk, np.uint8)
        start += len(chunk)
