"""Weights of 2 to 16 bits, in the layout that the kernels of `ops.packed_products` read from front to back.

The columns are cut into panels, and each panel's depth into blocks. A vector's lanes are columns. A block of integers
holds rows of 32-bit words, each with consecutive codes of one column, then a row of scales, then perhaps one of zero
points. A block of halves holds just their rows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphopt.ir import Array, DType
from graphopt.runtime.compact import Blocked, split_bytes
from graphopt.runtime.cpu.memory import Slabs
from graphopt.runtime.cpu.sizes import ceil_div

SHORTEST_BLOCK, LONGEST_BLOCK = 16, 128
"""Of integers. A longer one is stored as several with the same scale."""

_BLOCK_OF_HALVES = 4
_CHUNK = 1 << 19
"""The elements that NumPy handles at once, which bounds its temporaries."""


class Format(NamedTuple):
    """What a kernel is compiled for."""

    bits: int
    block: int
    width: int
    """The columns of a panel."""
    real: DType
    """The type of the scales, or with 16 bits, of the weights."""
    has_zeros: bool = False

    @property
    def is_half(self) -> bool:
        return self.bits == 16

    @property
    def scales_at(self) -> int:
        return self.width * self.block * self.bits // 8

    @property
    def zeros_at(self) -> int:
        return self.scales_at + (0 if self.is_half else self.width * self.real.bits // 8)

    @property
    def block_bytes(self) -> int:
        return self.zeros_at + self.width * self.has_zeros


class PackedMatrix:
    """Immutable once it is filled. `data` has the shape (panel, block, byte)."""

    def __init__(self, form: Format, depth: int, columns: int, slabs: Slabs) -> None:
        self.form, self.depth, self.columns = form, depth, columns
        shape = ceil_div(columns, form.width), ceil_div(depth, form.block), form.block_bytes
        self.data = slabs.take(math.prod(shape)).reshape(shape)

    @classmethod
    def of_integers(cls, source: Blocked, width: int, slabs: Slabs) -> PackedMatrix:
        """Its blocks are a multiple of the shortest, or as deep as the matrix."""
        is_whole = source.block >= source.depth and source.block % SHORTEST_BLOCK
        block = LONGEST_BLOCK if is_whole else math.gcd(source.block, LONGEST_BLOCK)
        form = Format(source.bits, block, width, narrowest_type(source.scales), source.zeros is not None)
        matrix = cls(form, source.depth, len(source.codes), slabs)
        blocks = matrix.data.shape[1]
        own = np.arange(blocks) * block // source.block
        for rows, part in matrix._chunks():
            words = _padded(source.codes[rows], width, blocks * block * form.bits // 8).view(np.uint32)
            _fill(part[..., : form.scales_at], words)
            scales = _padded(source.scales[rows][:, own], width, blocks)
            _fill(part[..., form.scales_at : form.zeros_at], _bits_of(scales, form.real))
            if source.zeros is not None:
                _fill(part[..., form.zeros_at :], _padded(source.zeros[rows][:, own], width, blocks))
        return matrix

    @classmethod
    def of_halves(cls, source: Array, real: DType, width: int, slabs: Slabs) -> PackedMatrix:
        """`source` has a row for each column, of numbers that the type holds exactly."""
        matrix = cls(Format(16, _BLOCK_OF_HALVES, width, real), source.shape[1], len(source), slabs)
        for rows, part in matrix._chunks():
            bits, depth = _bits_of(source[rows], real), part.shape[1] * _BLOCK_OF_HALVES
            if bits.shape != (len(part) * width, depth):
                bits = _padded(bits, width, depth)
            part.view(np.uint16).reshape(-1, depth, width)[...] = bits.reshape(-1, width, depth).transpose(0, 2, 1)
        return matrix

    def _chunks(self) -> list[tuple[slice, Array]]:
        """Some columns, and their panels."""
        width = self.form.width
        step = max(_CHUNK // (width * self.depth), 1)
        return [
            (slice(at * width, (at + step) * width), self.data[at : at + step]) for at in range(0, len(self.data), step)
        ]

    def decoded(self, columns: Array) -> Array:
        """Those columns as rows of float32."""
        form, (panels, places) = self.form, np.divmod(columns, self.form.width)

        def field(start: int, stop: int, dtype: str) -> Array:
            elements = self.data[..., start:stop].view(dtype)
            return np.ascontiguousarray(elements.reshape(*elements.shape[:2], -1, form.width)[panels, :, :, places])

        if form.is_half:
            weights = _floats_of(field(0, form.block_bytes, "u2"), form.real)
        else:
            codes = split_bytes(field(0, form.scales_at, "u4").view(np.uint8), form.bits).astype(np.float32)
            codes -= field(form.zeros_at, form.block_bytes, "u1") if form.has_zeros else 2 ** (form.bits - 1)
            weights = codes * _floats_of(field(form.scales_at, form.zeros_at, f"u{form.real.bits // 8}"), form.real)
        return weights.reshape(len(columns), -1)[:, : self.depth]

    def multiplied(self, x: Array) -> Array:
        """`x @ self` with NumPy, a few columns at a time."""
        parts = np.array_split(np.arange(self.columns), min(ceil_div(self.columns * self.depth, _CHUNK), self.columns))
        return np.concatenate([x @ self.decoded(columns).T for columns in parts], axis=-1)

    def __repr__(self) -> str:
        return f"PackedMatrix({self.form.bits} bits, [{self.depth}, {self.columns}])"


def narrowest_type(matrix: Array) -> DType:
    """The float type that holds each element exactly. Many models were trained in 16 bits and exported in 32."""
    if matrix.itemsize == 2:
        return DType.of(matrix.dtype)
    rows = matrix.T if matrix.flags.f_contiguous else matrix
    parts = [rows[0, :64], *np.array_split(rows, ceil_div(rows.size, _CHUNK))]
    if not any(np.bitwise_or.reduce(part.view(np.uint32), axis=None) & 0xFFFF for part in parts):
        return DType.BFLOAT16
    with np.errstate(all="ignore"):
        return DType.FLOAT16 if all((part.astype(np.float16) == part).all() for part in parts) else DType.FLOAT


def _bits_of(floats: Array, real: DType) -> Array:
    if floats.itemsize * 8 == real.bits:
        return floats.view(f"u{floats.itemsize}")
    if real is DType.BFLOAT16:
        return np.right_shift(floats.view(np.uint32), 16, out=np.empty_like(floats, np.uint16), casting="unsafe")
    return floats.astype(np.float16).view(np.uint16)


def _floats_of(bits: Array, real: DType) -> Array:
    if real is DType.BFLOAT16:
        return (bits.astype(np.uint32) << 16).view(np.float32)
    return bits.view(real.numpy).astype(np.float32)


def _padded(rows: Array, multiple: int, length: int) -> Array:
    """Contiguous, with a multiple of rows of this length."""
    if len(rows) % multiple == 0 and rows.shape[1] == length:
        return np.ascontiguousarray(rows)
    padded = np.zeros((ceil_div(len(rows), multiple) * multiple, length), rows.dtype)
    padded[: len(rows), : rows.shape[1]] = rows[:, :length]
    return padded


def _fill(field: Array, rows: Array) -> None:
    """A field of each block of some panels, given a row for each of their columns."""
    panels, blocks, _ = field.shape
    source = rows.reshape(panels, len(rows) // panels, blocks, -1).transpose(0, 2, 3, 1)
    field.view(rows.dtype).reshape(source.shape)[...] = source
