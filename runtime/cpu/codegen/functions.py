"""Elementary functions of float32 vectors, good to a few units in the last place, with NaN and infinity as in C."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphopt.runtime.cpu.codegen.values import F32, F64, I32, I64, Val

_SIGN = -(1 << 31)
ROUNDER = 1.5 * 2**23
"""Adding this rounds to a whole number, and leaves that in the low bits."""

_LN2_HIGH = 0.693359375  # of so few bits that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_LOW = 1.2246467991473532e-16  # what a double lacks of pi

# Minimax fits of f(x) / x by a ratio of polynomials in x * x, up to where f rounds to 1. Both are within 3e-8.
_TANH = (
    9.0,
    (1.0, 0.133839803, 0.00349899606, 2.06612616e-05, 1.34198192e-08),
    (1.0, 0.467173018, 0.0258902064, 0.000329103832, 7.80472856e-07),
)
_ERF = (
    3.92,
    (1.12837917, 0.189879513, 0.0526793061, 0.00374283787, 0.000284339068, 2.05388365e-06),
    (1.0, 0.50160928, 0.113891376, 0.0149240039, 0.00115693126, 3.81022681e-05),
)

# The same for exp itself, between the logarithms of the square roots of a half and of two.
_DECAY = (1.0, 0.999999707, 0.499991495, 0.166676362, 0.0418979303, 0.00829031464)


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.k.fma(total, x, coefficient)
    return total


def maximum(a: Val, b: Val) -> Val:
    """NaN if either is."""
    return a.k.select(b.ne(b), b, a.k.max(a, b))


def minimum(a: Val, b: Val) -> Val:
    """NaN if either is."""
    return a.k.select(b.ne(b), b, a.k.min(a, b))


def exp(x: Val) -> Val:
    k = x.k
    x = k.min(k.max(x, -104), 89)
    shifted = k.fma(x, 1 / math.log(2), ROUNDER)
    doublings = shifted - ROUNDER
    rest = k.fma(doublings, -_LN2_LOW, k.fma(doublings, -_LN2_HIGH, x))
    series = polynomial(rest, [1 / math.factorial(power) for power in range(8)])
    # In two factors, so that the result can underflow gradually and overflow.
    count = shifted.bits_as(I32) - x.like(ROUNDER).bits_as(I32)
    half = count >> 1
    return series * ((half + 127) << 23).bits_as(F32) * ((count - half + 127) << 23).bits_as(F32)


def expm1(x: Val) -> Val:
    series = x * polynomial(x, [1 / math.factorial(power) for power in range(1, 10)])
    return x.k.select(x.k.intrinsic("fabs", x) < 0.5, series, exp(x) - 1)


def decay(x: Val) -> Val:
    """A quicker `exp` for x <= 0, within 3e-7 where that is not tiny. Below the normal numbers it is zero."""
    k = x.k
    x = k.max(x, -88)
    shifted = k.fma(x, 1 / math.log(2), ROUNDER + 127)
    rest = k.fma(shifted - (ROUNDER + 127), -math.log(2), x)
    return polynomial(rest, _DECAY) * (shifted.bits_as(I32) << 23).bits_as(F32)


def sigmoid(x: Val) -> Val:
    return 1 / (1 + exp(-x))


def tanh(x: Val) -> Val:
    return _saturating(x, *_TANH)


def erf(x: Val) -> Val:
    return _saturating(x, *_ERF)


def _saturating(x: Val, limit: float, numerator: Sequence[float], denominator: Sequence[float]) -> Val:
    k, size = x.k, x.k.intrinsic("fabs", x)
    square = size * size
    ratio = k.min(size * polynomial(square, numerator) / polynomial(square, denominator), 1)
    return k.intrinsic("copysign", k.select(size >= limit, 1, ratio), x)


def log(x: Val) -> Val:
    k, is_tiny = x.k, x < 2.0**-126
    bits = k.select(is_tiny, x * 2.0**24, x).bits_as(I32)
    exponent = (bits - x.like(math.sqrt(0.5)).bits_as(I32)) >> 23
    mantissa = (bits - (exponent << 23)).bits_as(F32)  # between the square roots of a half and of two
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * polynomial(ratio * ratio, [2 / (2 * power + 1) for power in range(5)])
    doublings = exponent.to(F32) - k.select(is_tiny, x.like(24), 0)
    result = k.fma(doublings, _LN2_HIGH, k.fma(doublings, _LN2_LOW, series))
    special = k.select(x.eq(0), -math.inf, k.select(x < 0, math.nan, x))
    return k.select((x > 0) & (x < math.inf), result, special)


def log1p(x: Val) -> Val:
    """The rounding error of `1 + x` is made up for."""
    k, total = x.k, x + 1
    return k.select(total.eq(1) | x.eq(math.inf), x, log(total) * (x / (total - 1)))


def power(x: Val, y: Val) -> Val:
    """The logarithm is taken in float64, since the exponential would magnify its error."""
    k, size = x.k, x.k.intrinsic("fabs", x)
    bits = size.to(F64).bits_as(I64)
    exponent = (bits - k.constant(math.sqrt(0.5), F64, x.lanes).bits_as(I64)) >> 52
    mantissa = (bits - (exponent << 52)).bits_as(F64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * polynomial(ratio * ratio, [2 / (2 * power + 1) for power in range(7)])
    logarithm = k.fma(exponent.to(I32).to(F64), math.log(2), series)
    logarithm = k.select(size.eq(0), -math.inf, k.select(size < math.inf, logarithm, size.to(F64)))
    product = k.min(k.max(logarithm * y.to(F64), -200), 200)
    high = product.to(F32)
    magnitude = exp(high) * (1 + (product - high.to(F64)).to(F32))
    is_whole, half = k.intrinsic("floor", y).eq(y), y * 0.5
    signed = k.select(is_whole & k.intrinsic("floor", half).ne(half), k.intrinsic("copysign", magnitude, x), magnitude)
    result = k.select((x < 0) & (size < math.inf) & ~is_whole, math.nan, signed)
    return k.select(y.eq(0) | x.eq(1) | (x.eq(-1) & k.intrinsic("fabs", y).eq(math.inf)), 1, result)


def atan(x: Val) -> Val:
    """The angle is measured from the nearest multiple of an eighth of a turn, where the series converges quickly."""
    k, size = x.k, x.k.intrinsic("fabs", x)
    is_steep, is_flat = size > 1 + math.sqrt(2), size < math.sqrt(2) - 1
    rise = k.select(is_steep, -1, k.select(is_flat, size, size - 1))
    rest = rise / k.select(is_steep, size, k.select(is_flat, 1, size + 1))
    base = k.select(is_steep, math.pi / 2, k.select(is_flat, x.like(0), math.pi / 4))
    series = polynomial(rest * rest, [(-1) ** power / (2 * power + 1) for power in range(9)])
    return k.intrinsic("copysign", k.fma(rest, series, base), x)


def sin(x: Val) -> Val:
    return (_wave(x, 0).bits_as(I32) ^ (x.bits_as(I32) & _SIGN)).bits_as(F32)


def cos(x: Val) -> Val:
    return _wave(x, 0.5)


def _wave(x: Val, lead: float) -> Val:
    """sin(|x| + lead * pi). The reduction is in float64; an argument too large even for that is left to NumPy."""
    k, size = x.k, x.k.intrinsic("fabs", x)
    k.require(~k.any((size > 2.0**24) & (size < math.inf)))
    wide = size.to(F64)
    turns = k.intrinsic("roundeven", k.fma(wide, 1 / math.pi, lead))
    angle = turns - lead
    rest = k.fma(angle, -_PI_LOW, k.fma(angle, -math.pi, wide)).to(F32)
    series = rest * polynomial(rest * rest, [(-1) ** power / math.factorial(2 * power + 1) for power in range(7)])
    return (series.bits_as(I32) ^ (turns.to(I32) << 31)).bits_as(F32)
