"""DequantizePacked: the block formats of GGUF files. A decoder takes many blocks at once, one a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphopt.ir.dtype import Array, DType
from graphopt.runtime.kernels.packed import lattices
from graphopt.runtime.kernels.packed.fields import fields, half, numbers, scaled
from graphopt.runtime.registry import Kernels

KERNELS = Kernels()

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32)
_TWICE_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.float32)
_BATCH_ELEMENTS = 1 << 18  # bounds the temporaries, however large the tensor


def _nibbles(data: Array) -> Array:
    return fields(data, 4, run=16)


def _five_bits(data: Array) -> Array:
    return _nibbles(data[:, 4:]) | fields(data[:, :4], 1) << 4


def _with_minimums(scale: Array, factors: Array, codes: Array, minimum_scale: Array, minimums: Array) -> Array:
    offsets = np.repeat(minimum_scale * minimums, codes.shape[1] // minimums.shape[1], axis=1)
    result: Array = scaled(scale, factors, codes) - offsets
    return result


def _q2_k(b: Array) -> Array:
    return _with_minimums(half(b, 80), b[:, :16] & 15, fields(b[:, 16:80], 2, run=32), half(b, 82), b[:, :16] >> 4)


def _q3_k(b: Array) -> Array:
    factors = fields(b[:, 96:104], 4, run=8) | fields(b[:, 104:108], 2, run=4) << 4
    codes = fields(b[:, 32:96], 2, run=32) | fields(b[:, :32], 1, run=32) << 2
    return scaled(half(b, 108), factors - 32, codes - 4)


def _with_six_bit_factors(b: Array, codes: Array) -> Array:
    """Q4_K and Q5_K. The last four factors and minimums keep their top two bits above the first four."""
    first, second, third = b[:, 4:8], b[:, 8:12], b[:, 12:16]
    factors = np.hstack([first & 63, third & 15 | first >> 6 << 4])
    minimums = np.hstack([second & 63, third >> 4 | second >> 6 << 4])
    return _with_minimums(half(b), factors, codes, half(b, 2), minimums)


def _q5_k(b: Array) -> Array:
    return _with_six_bit_factors(b, fields(b[:, 48:], 4, run=32) | fields(b[:, 16:48], 1, run=32) << 4)


def _q6_k(b: Array) -> Array:
    codes = fields(b[:, :128], 4, run=64) | fields(b[:, 128:192], 2, run=32) << 4
    return scaled(half(b, 208), numbers(b[:, 192:208], "i1"), codes - 32)


def _iq4_xs(b: Array) -> Array:
    factors = fields(b[:, 4:8], 4) | fields(b[:, 2:4], 2) << 4
    return scaled(half(b), factors - 32, _NONLINEAR[_nibbles(b[:, 8:])])


def _trits(data: Array, count: int) -> Array:
    """A byte is a fraction of 256 whose leading digits in base 3 are the codes."""
    shifted = data[:, None, :] * (3 ** np.arange(count, dtype=np.uint8))[:, None]
    digits: Array = shifted.astype(np.int16) * 3 >> 8
    return digits.reshape(len(data), -1)


def _tq1_0(b: Array) -> Array:
    result: Array = half(b, 52) * (
        np.hstack([_trits(b[:, :32], 5), _trits(b[:, 32:48], 5), _trits(b[:, 48:52], 4)]) - 1
    )
    return result


def _mxfp4(b: Array) -> Array:
    result: Array = np.ldexp(np.float32(1), b[:, :1].astype(np.int32) - 128) * _TWICE_FLOAT4[_nibbles(b[:, 1:])]
    return result


def _nvfp4(b: Array) -> Array:
    """The four factors are float8 numbers without a sign, whose NaN stands for zero."""
    stored = b[:, :4].astype(np.int32)
    exponent, mantissa = stored >> 3 & 15, stored & 7
    factors = np.ldexp(np.where(exponent, mantissa + 8, 2 * mantissa).astype(np.float32), exponent - 11)
    return scaled(
        np.ones(1, np.float32), np.where(stored == 127, 0, factors), _TWICE_FLOAT4[fields(b[:, 4:], 4, run=8)]
    )


# Each format's elements and bytes in a block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Array], Any]]] = {
    "gguf:q1_0": (128, 18, lambda b: half(b) * (2 * fields(b[:, 2:], 1) - 1)),
    "gguf:q2_0": (64, 18, lambda b: half(b) * (fields(b[:, 2:], 2) - 1)),
    "gguf:q4_0": (32, 18, lambda b: half(b) * (_nibbles(b[:, 2:]) - 8)),
    "gguf:q4_1": (32, 20, lambda b: half(b) * _nibbles(b[:, 4:]) + half(b, 2)),
    "gguf:q5_0": (32, 22, lambda b: half(b) * (_five_bits(b[:, 2:]) - 16)),
    "gguf:q5_1": (32, 24, lambda b: half(b) * _five_bits(b[:, 4:]) + half(b, 2)),
    "gguf:q8_0": (32, 34, lambda b: half(b) * b[:, 2:].astype(np.int8)),
    "gguf:q8_1": (32, 36, lambda b: half(b) * b[:, 4:].astype(np.int8)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_factors(b, fields(b[:, 16:], 4, run=32))),
    "gguf:q5_k": (256, 176, _q5_k),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: numbers(b[:, :4], "f4") * b[:, 4:260].astype(np.int8)),
    "gguf:iq1_s": (256, 50, lattices.iq1_s),
    "gguf:iq1_m": (256, 56, lattices.iq1_m),
    "gguf:iq2_xxs": (256, 66, lattices.iq2_xxs),
    "gguf:iq2_xs": (256, 74, lattices.iq2_xs),
    "gguf:iq2_s": (256, 82, lattices.iq2_s),
    "gguf:iq3_xxs": (256, 98, lattices.iq3_xxs),
    "gguf:iq3_s": (256, 110, lattices.iq3_s),
    "gguf:iq4_nl": (32, 18, lambda b: half(b) * _NONLINEAR[_nibbles(b[:, 2:])]),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: half(b, 64) * (fields(b[:, :64], 2, run=32) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@KERNELS.add("DequantizePacked", since=29)
def dequantize_packed(x: Array, *, format: str, shape: Sequence[int], output_dtype: int) -> Array:
    if format not in _FORMATS:
        raise ValueError(f"unknown format {format!r}")
    elements, size, decode = _FORMATS[format]
    if min(shape, default=-1) < 0 or shape[-1] % elements:
        raise ValueError(f"the shape {list(shape)} does not end in a multiple of {elements}")
    count = math.prod(shape) // elements
    if x.shape != (count * size,):
        raise ValueError(f"the shape {list(shape)} takes a vector of {count * size} bytes, not {list(x.shape)}")
    blocks = x.reshape(count, size)
    y = np.empty((count, elements), DType(output_dtype).numpy)
    step = _BATCH_ELEMENTS // elements
    for start in range(0, count, step):
        y[start : start + step] = decode(blocks[start : start + step])
    return y.reshape(shape)
