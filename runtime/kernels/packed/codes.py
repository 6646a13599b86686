"""Pack and Unpack: small codes, alone or in groups of digits, as a stream of bits with the lowest first."""

from __future__ import annotations

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.ir.dtype import Array, DType
from graphopt.runtime.registry import Kernels

KERNELS = Kernels()


class _Grouping:
    """`size` codes make the digits of one number in base `radix`, which takes `width` bits."""

    def __init__(self, bits: int | None, radix: int | None, group_size: int | None) -> None:
        if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
            radix, group_size = 1 << bits, 1
        elif bits is not None or radix is None or group_size is None:
            raise ValueError("either bits, from 1 to 8, or both radix and group_size must be given")
        if not (2 <= radix <= 256 and 0 < group_size < 64 and radix**group_size < 1 << 63):
            raise ValueError(f"groups of {group_size} digits in base {radix} are out of range")
        self.radix = radix
        self.size = group_size
        self.width = (radix**group_size - 1).bit_length()
        self.dtype = np.dtype(np.min_scalar_type(radix**group_size)).newbyteorder("<")
        self.powers = np.array([radix**digit for digit in range(group_size)], self.dtype)

    def groups(self, codes: int) -> int:
        return -(-codes // self.size)

    def words(self, codes: int, word: np.dtype[np.generic]) -> int:
        return -(-self.groups(codes) * self.width // (8 * word.itemsize))


def _zero_padded(x: Array, length: int) -> Array:
    padded = np.zeros((*x.shape[:-1], length), x.dtype)
    padded[..., : x.shape[-1]] = x
    return padded


def _to_bits(numbers: Array, count: int) -> Array:
    data = np.ascontiguousarray(numbers, numbers.dtype.newbyteorder("<")).view(np.uint8)
    return np.unpackbits(_zero_padded(data, data.shape[-1] or 1), axis=-1, count=count, bitorder="little")


def _from_bits(bits: Array, count: int, dtype: np.dtype[np.generic]) -> Array:
    data = _zero_padded(np.packbits(bits, axis=-1, bitorder="little"), count * dtype.itemsize)
    return data.view(dtype.newbyteorder("<")).astype(dtype, copy=False)


@KERNELS.add("Pack", since=29)
def pack(
    x: Array,
    *,
    axis: int,
    output_type: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Array:
    grouping, word = _Grouping(bits, radix, group_size), DType(output_type).numpy
    if int(x.max(initial=0)) >= grouping.radix:
        raise ValueError(f"the code {x.max()} is not below {grouping.radix}")
    codes = np.moveaxis(x, normalize_axis(axis, x.ndim), -1)
    *rows, count = codes.shape
    groups = grouping.groups(count)
    digits = _zero_padded(codes, groups * grouping.size).reshape(*rows, groups, grouping.size)
    numbers = (digits * grouping.powers).sum(axis=-1, keepdims=True, dtype=grouping.dtype)
    stream = _to_bits(numbers, grouping.width).reshape(*rows, groups * grouping.width)
    return np.moveaxis(_from_bits(stream, grouping.words(count, word), word), -1, axis)


@KERNELS.add("Unpack", since=29)
def unpack(
    x: Array,
    code_count: Array,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Array:
    grouping, count = _Grouping(bits, radix, group_size), code_count.item()
    words = np.moveaxis(x, normalize_axis(axis, x.ndim), -1)
    *rows, length = words.shape
    if count < 0 or length != grouping.words(count, x.dtype):
        raise ValueError(f"{length} words do not hold exactly {count} codes")
    groups = grouping.groups(count)
    stream = _to_bits(words, groups * grouping.width).reshape(*rows, groups, grouping.width)
    digits = _from_bits(stream, 1, grouping.dtype) // grouping.powers % grouping.radix
    codes: Array = digits.reshape(*rows, groups * grouping.size)[..., :count].astype(np.uint8)
    return np.moveaxis(codes, -1, axis)
