"""The model's constants, each held in memory once: as it is, or packed."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from graphopt.ir import Array, Tensor
from graphopt.runtime.cpu.memory import aligned

_TRANSIENT_LOANS = 8


class ResidentWeight:
    """A constant's elements, copied out of the model's file, which may be overwritten while a session lives."""

    __slots__ = ("_array", "_dtype", "_loans", "_refill", "_shape", "_spilled", "pinned")

    def __init__(self, tensor: Tensor) -> None:
        self._dtype, self._shape = tensor.dtype.numpy, tensor.shape
        self._array: Array | None = None
        self._refill: Callable[[Array], None] = lambda array: _read(tensor, array)
        self._loans = 0
        self.pinned = False
        """Whether something holds on to the plain elements."""
        self._spilled = tensor if tensor.is_spilled else None
        """What a rule has computed can be packed from where it lies, without a copy."""
        if self._spilled is None:
            self.array()

    def array(self) -> Array:
        """Contiguous and read-only."""
        if self._spilled is not None and not self.pinned and self._loans <= _TRANSIENT_LOANS:
            return self._spilled.numpy()
        if (array := self._array) is None:
            rebuilt = self._rebuilt()
            # Meanwhile a recording in another thread may have made its own, and taken the address.
            array = self._array = rebuilt if self._array is None else self._array
        return array

    def borrow(self) -> Array:
        """For a NumPy kernel. The copy is kept only after repeated use, so one odd input does not double the memory."""
        self._loans += 1
        array = self.array() if self._spilled is not None or self._loans > _TRANSIENT_LOANS else self._array
        return self._rebuilt() if array is None else array

    def _rebuilt(self) -> Array:
        array = aligned(math.prod(self._shape) * self._dtype.itemsize).view(self._dtype).reshape(self._shape)
        self._refill(array)
        array.flags.writeable = False
        return array

    def supersede(self, refill: Callable[[Array], None]) -> None:
        """Drop the plain elements, now that `refill` can get them back from a packed form should they be needed."""
        if not self.pinned and self._spilled is None:
            self._refill, self._array = refill, None


def _read(tensor: Tensor, array: Array) -> None:
    if type(tensor) is not Tensor or tensor.nbytes != array.nbytes:
        array[...] = tensor.numpy()
        return
    target, start = array.reshape(-1).view(np.uint8), 0
    for chunk in tensor.chunks():  # in pieces, so that the file's pages and the copy are never both resident
        target[start : start + len(chunk)] = np.frombuffer(chunk, np.uint8)
        start += len(chunk)
