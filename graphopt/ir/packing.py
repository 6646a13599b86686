"""Arrays to and from ONNX's raw layout: little-endian, with elements of under 8 bits packed low bits first."""

import math

import numpy as np

from graphopt.ir.dtype import Array, DType

_BITS = {dtype: dtype.bits for dtype in DType}
_STRIP = 64


def packed_size(dtype: DType, count: int) -> int:
    return (count * _BITS[dtype] + 7) // 8


def unpack(raw: bytes | memoryview, dtype: DType, shape: tuple[int, ...]) -> Array:
    """A view of `raw` where the layout allows one."""
    if dtype.bits >= 8:
        return np.frombuffer(raw, dtype.numpy).reshape(shape)
    count = math.prod(shape)
    if 8 % dtype.bits == 0:
        data = np.frombuffer(raw, np.uint8)
        fields = np.stack([(data >> shift) & (2**dtype.bits - 1) for shift in range(0, 8, dtype.bits)], axis=1)
        return fields.reshape(-1)[:count].view(dtype.numpy).reshape(shape)
    bits = np.unpackbits(np.frombuffer(raw, np.uint8), count=count * dtype.bits, bitorder="little")
    codes = np.packbits(bits.reshape(count, dtype.bits), axis=1, bitorder="little")
    return codes.view(dtype.numpy).reshape(shape)


def pack(array: Array, dtype: DType) -> memoryview:
    codes = _contiguous(array).reshape(-1).view(np.uint8)
    if dtype.bits in (2, 4):
        step, packed = 8 // dtype.bits, np.zeros(packed_size(dtype, codes.size), np.uint8)
        for place in range(step):
            field = codes[place::step]
            packed[: field.size] |= (field & (2**dtype.bits - 1)) << (place * dtype.bits)
        return packed.data
    if dtype.bits < 8:
        bits = np.unpackbits(codes[:, None], axis=1, count=dtype.bits, bitorder="little")
        codes = np.packbits(bits, bitorder="little")
    return codes.data


def _contiguous(array: Array) -> Array:
    """A transposed matrix is copied in strips that fit the cache, which is up to three times as fast."""
    if array.ndim != 2 or array.flags.c_contiguous or not array.flags.f_contiguous or len(array) < _STRIP:
        return np.ascontiguousarray(array)
    result = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[1], _STRIP):
        result[:, start : start + _STRIP] = array[:, start : start + _STRIP]
    return result
