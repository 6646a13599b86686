"""Immutable tensor data, wherever it is stored."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from graphopt.errors import ModelError
from graphopt.ir import packing
from graphopt.ir.dtype import Array, DType, DTypeLike
from graphopt.ir.notes import NO_NOTES, Notes
from graphopt.ir.storage import MappedRange, spill

MAX_DENSE_BYTES = 1 << 30
"""A sparse tensor is never expanded beyond this size: a tiny file can declare any shape."""

_SPILL_BYTES = 256 << 10
_CHUNK_BYTES = 2 << 20
_STRING, _UNDEFINED = DType.STRING, DType.UNDEFINED  # before Python 3.12, looking up a member is slow


class Tensor:
    """A constant array, loaded lazily: reading its type and shape does not read its data."""

    __slots__ = ("__weakref__", "_array", "_raw", "dtype", "notes", "shape")
    dtype: DType
    shape: tuple[int, ...]
    notes: Notes
    _array: Array | None
    _raw: bytes | MappedRange | None

    def __init__(self, data: npt.ArrayLike, dtype: DTypeLike | None = None, *, notes: Notes = NO_NOTES) -> None:
        """Copy an array. A large one goes to a temporary file, so that rewritten weights do not pile up in memory."""
        given = None if dtype is None or dtype is _UNDEFINED else DType.of(dtype).numpy
        array = np.asarray(data, given)
        self.dtype = DType.of(array.dtype)
        self.shape = array.shape
        self.notes = notes
        self._array = self._raw = None
        if array.nbytes >= _SPILL_BYTES and self.dtype is not _STRING:
            self._raw = spill(packing.pack(array.astype(self.dtype.numpy, copy=False), self.dtype))
        if self._raw is None:
            self._array = array.astype(self.dtype.numpy, order="C")
            self._array.setflags(write=False)

    @classmethod
    def from_raw(cls, raw: bytes | MappedRange, dtype: DType, shape: tuple[int, ...], notes: Notes = NO_NOTES) -> Self:
        """Wrap bytes in ONNX's raw layout, without reading them."""
        tensor = cls.__new__(cls)
        tensor.dtype, tensor.shape, tensor.notes, tensor._raw, tensor._array = dtype, shape, notes, raw, None
        return tensor

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the data takes in a file."""
        if self.dtype is _STRING:
            return sum(len(encode_text(text)) + 2 for text in self.numpy().flat)
        return packing.packed_size(self.dtype, math.prod(self.shape))

    def numpy(self) -> Array:
        """The data, read-only. It may be an unaligned view of the model's file."""
        if self._array is None:
            if isinstance(self._raw, MappedRange):
                return packing.unpack(self._raw.view(), self.dtype, self.shape)
            assert self._raw is not None
            self._array = packing.unpack(self._raw, self.dtype, self.shape)
            self._array.setflags(write=False)
        return self._array

    @property
    def is_spilled(self) -> bool:
        """Whether it lies in a temporary file, aligned, and not in the model's, which may be overwritten."""
        return isinstance(self._raw, MappedRange) and self._raw.is_spilled

    def chunks(self) -> Iterator[bytes | memoryview]:
        """The raw layout in pieces, so that a large tensor is never resident all at once. Not for strings."""
        if isinstance(self._raw, MappedRange):
            for start in range(0, self._raw.length, _CHUNK_BYTES):
                yield self._raw.view(start, _CHUNK_BYTES)
        else:
            raw = memoryview(self._raw) if self._raw is not None else packing.pack(self.numpy(), self.dtype)
            for start in range(0, len(raw), _CHUNK_BYTES):
                yield raw[start : start + _CHUNK_BYTES]

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        """The same data under another shape, neither read nor copied."""
        if self._raw is None:
            return Tensor(self.numpy().reshape(shape))
        return Tensor.from_raw(self._raw, self.dtype, shape)

    def fingerprint(self) -> tuple[object, ...]:
        """A cheap key that equal tensors share: type, shape, and the bytes at the start and in the middle."""
        if self.dtype is DType.STRING:
            return self.dtype, self.shape, tuple(self.numpy().flat[:8])
        if isinstance(self._raw, MappedRange):
            middle = self._raw.view(self._raw.length // 2, 64)
            return self.dtype, self.shape, bytes(self._raw.view(0, 64)), bytes(middle)
        raw = self._raw if self._raw is not None else packing.pack(self.numpy(), self.dtype)
        return self.dtype, self.shape, bytes(raw[:64]), bytes(raw[len(raw) // 2 : len(raw) // 2 + 64])

    def equals(self, other: Tensor) -> bool:
        """Equality bit for bit: 0.0 differs from -0.0, and a NaN equals itself."""
        if self is other:
            return True
        if (self.dtype, self.shape) != (other.dtype, other.shape):
            return False
        if self.dtype is DType.STRING:
            return bool(np.array_equal(self.numpy(), other.numpy()))
        return all(bytes(a) == bytes(b) for a, b in zip(self.chunks(), other.chunks(), strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.dtype is DType.STRING:
            return Tensor, (self.numpy(),), (None, {"notes": self.notes})
        return Tensor.from_raw, (b"".join(self.chunks()), self.dtype, self.shape, self.notes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}{list(self.shape)})"


class SparseTensor(Tensor):
    """A tensor stored as its non-zero `values` at ascending flat `indices`. Reading it gives the dense array."""

    __slots__ = ("indices", "values")

    def __init__(self, values: Tensor, indices: Tensor, shape: tuple[int, ...], *, notes: Notes = NO_NOTES) -> None:
        self.dtype, self.shape, self.notes, self._raw, self._array = values.dtype, shape, notes, None, None
        self.values = values
        self.indices = indices

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.indices.nbytes

    @property
    def dense_nbytes(self) -> int:
        """The bytes that the dense form would take in a file."""
        if self.dtype is DType.STRING:
            return self.values.nbytes + 2 * (self.size - self.values.size)
        return packing.packed_size(self.dtype, self.size)

    def numpy(self) -> Array:
        if self.size * self.dtype.numpy.itemsize > MAX_DENSE_BYTES:
            limit = MAX_DENSE_BYTES >> 20
            raise ModelError(f"a sparse tensor of shape {list(self.shape)} is past the limit of {limit} MiB when dense")
        dense = np.full(self.size, "", object) if self.dtype is DType.STRING else np.zeros(self.size, self.dtype.numpy)
        dense[self.indices.numpy()] = self.values.numpy()
        dense.flags.writeable = False
        return dense.reshape(self.shape)

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return SparseTensor(self.values, self.indices, shape)

    def fingerprint(self) -> tuple[object, ...]:
        return self.shape, self.values.fingerprint(), self.indices.fingerprint()

    def equals(self, other: Tensor) -> bool:
        if not isinstance(other, SparseTensor):
            return super().equals(other)
        return self.shape == other.shape and self.indices.equals(other.indices) and self.values.equals(other.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseTensor, (self.values, self.indices, self.shape), (None, {"notes": self.notes})


def decode_text(raw: bytes) -> str:
    """ONNX strings are bytes. Those that are not UTF-8 survive as lone surrogates."""
    return raw.decode("utf-8", "surrogateescape")


def encode_text(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")
