"""Arrays to and from ONNX's raw layout: little-endian, with elements of under 8 bits packed low bits first."""

import math

import numpy as np

from graphopt.ir.dtype import Array, DType


def packed_size(dtype: DType, count: int) -> int:
    return (count * dtype.bits + 7) // 8


def unpack(raw: bytes | memoryview, dtype: DType, shape: tuple[int, ...]) -> Array:
    """A view of `raw` where the layout allows one."""
    if dtype.bits >= 8:
        return np.frombuffer(raw, dtype.numpy).reshape(shape)
    count = math.prod(shape)
    bits = np.unpackbits(np.frombuffer(raw, np.uint8), count=count * dtype.bits, bitorder="little")
    codes = np.packbits(bits.reshape(count, dtype.bits), axis=1, bitorder="little")
    return codes.view(dtype.numpy).reshape(shape)


def pack(array: Array, dtype: DType) -> memoryview:
    codes = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if dtype.bits < 8:
        bits = np.unpackbits(codes[:, None], axis=1, count=dtype.bits, bitorder="little")
        codes = np.packbits(bits, bitorder="little")
    return codes.data
