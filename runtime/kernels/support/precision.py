"""Element types: computing in a wider one, and converting as Cast does.

The idiom for a kernel on floats is `xp.asarray(compute(widen(x)), x.dtype)`. It rounds a narrow type once, and turns
the scalar that NumPy gives for rank 0 back into an array.
"""

import functools
from typing import Any

import numpy as np

from graphopt.ir.dtype import Array, DType
from graphopt.runtime.registry import Namespace

_FLOAT8_MAX = {
    DType.FLOAT8E4M3FN: 448.0,
    DType.FLOAT8E4M3FNUZ: 240.0,
    DType.FLOAT8E5M2: 57344.0,
    DType.FLOAT8E5M2FNUZ: 57344.0,
}
_FINITE_ONLY_MAX = {DType.FLOAT4E2M1: 6.0, DType.FLOAT6E2M3: 7.5, DType.FLOAT6E3M2: 28.0}
_E8M0_BIAS = 127
_E8M0_NAN = 255


@functools.cache
def compute_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float32 for a narrower float, a byte for a narrower integer, and otherwise the type itself."""
    element = DType.of(dtype)
    if element.is_float and element.bits < 32:
        return np.dtype(np.float32)
    if element.is_integer and element.bits < 8:
        return np.dtype(np.uint8 if element.is_unsigned else np.int8)
    return dtype


def widen(x: Array) -> Array:
    """The array in its `compute_type`, copied only if that is another."""
    dtype = x.dtype
    return x if dtype.itemsize > 2 else x.astype(compute_type(dtype), copy=False)


def lowest(dtype: np.dtype[Any]) -> Any:
    """The neutral element of a maximum, as a Python number."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min
    return False if dtype.kind == "b" else -np.inf


def convert(xp: Namespace, x: Array, to: DType, *, saturate: bool = True, round_mode: str = "up") -> Array:
    """Cast numbers to a numeric type. Integers wrap and floats overflow, but float8 may `saturate` instead."""
    dtype = to.numpy
    if x.dtype == dtype and not (saturate and to is DType.FLOAT8E5M2):
        return x
    if to <= DType.COMPLEX128 and x.dtype.isbuiltin == 1:
        return x.astype(dtype)
    x = widen(x)
    if to is DType.FLOAT8E8M0:
        return _to_power_of_two(xp, x, saturate, round_mode).view(dtype)
    limit = _FINITE_ONLY_MAX.get(to) or (_FLOAT8_MAX.get(to) if saturate else None)
    if limit is not None:
        x = xp.asarray(xp.clip(x if x.dtype.kind == "f" else x.astype(np.float32), -limit, limit))
    elif to.is_integer and to.bits < 8:  # unlike the wider integers, these round to nearest
        x = xp.asarray(xp.rint(x)) if x.dtype.kind == "f" else x.astype(np.int64)
    return x.astype(dtype)


def _to_power_of_two(xp: Namespace, x: Array, saturate: bool, round_mode: str) -> Array:
    """The float8e8m0 codes: a biased exponent, with neither sign nor mantissa."""
    if round_mode not in ("up", "down", "nearest"):
        raise ValueError(f"unknown round_mode {round_mode!r}")
    size = xp.abs(x.astype(np.float64))
    smallest, largest = 2.0**-_E8M0_BIAS, 2.0**_E8M0_BIAS
    fraction, exponent = xp.frexp(xp.clip(size, smallest, largest))
    codes = exponent + (_E8M0_BIAS - 1)
    if round_mode != "down":
        codes = codes + (fraction > 0.5 if round_mode == "up" else fraction >= 0.75)
    valid = ~xp.isnan(size) if saturate else (size >= smallest) & (size <= largest)
    result: Array = xp.where(valid, codes, _E8M0_NAN).astype(np.uint8)
    return result
