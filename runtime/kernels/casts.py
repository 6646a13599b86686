"""Conversions between element types."""

import math
import re

import numpy as np

from graphopt.ir.dtype import Array, DType
from graphopt.runtime.kernels.support import convert, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

_PLAIN_NUMBERS = {int(t): t.numpy for t in DType if DType.UNDEFINED < t < DType.BFLOAT16 and t is not DType.STRING}
_LEADING_INTEGER = re.compile(r"\s*[+-]?\d+")


@KERNELS.add("Cast", since=6)
def cast(xp: Namespace, x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    if to in _PLAIN_NUMBERS and x.dtype.kind in "fiub":  # most casts, and often of a few elements
        return x.astype(_PLAIN_NUMBERS[to], copy=False)
    target = DType(to)
    if x.dtype.kind == "O":
        if target is DType.STRING:
            return x
        x = _parsed(x, target)
    elif target is DType.STRING:
        return _formatted(widen(x))
    return convert(xp, x, target, saturate=bool(saturate), round_mode=round_mode)


@KERNELS.add("Cast")
def cast_by_name(xp: Namespace, x: Array, *, to: str) -> Array:
    return cast(xp, x, to=DType[to])


@KERNELS.add("CastLike", since=15)
def cast_like(xp: Namespace, x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return cast(xp, x, to=DType.of(like.dtype), saturate=saturate, round_mode=round_mode)


@KERNELS.add("BitCast", since=26)
def bit_cast(xp: Namespace, x: Array, *, to: int) -> Array:
    source, target = DType.of(x.dtype), DType(to)
    if source.bits != target.bits or not source.bits:
        raise ValueError(f"{source} and {target} differ in width")
    return x.view(target.numpy)


def _parsed(texts: Array, target: DType) -> Array:
    """The numbers that strings spell, in a type that is wide enough for `target`."""
    if target.is_integer or target is DType.BOOL:
        return np.asarray(np.frompyfunc(_parse_integer, 1, 1)(texts), np.uint64).view(np.int64)
    return texts.astype(np.float64)


def _parse_integer(text: str) -> int:
    """Exact even past 2**53. A fraction is dropped, and the result is in two's complement."""
    digits = _LEADING_INTEGER.match(text)
    if digits is None:
        raise ValueError(f"{text!r} is not an integer")
    return int(digits[0]) % 2**64


def _formatted(x: Array) -> Array:
    if x.dtype.kind == "f":
        return np.asarray(np.frompyfunc(_format_float, 1, 1)(x), object)
    return (x.astype(np.uint8) if x.dtype.kind == "b" else x).astype(str).astype(object)


def _format_float(number: float) -> str:
    return "NaN" if math.isnan(number) else f"{number:.8g}".replace("inf", "INF")
