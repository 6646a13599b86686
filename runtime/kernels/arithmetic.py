"""Element-wise arithmetic on two or more operands. Integers wrap around."""

import functools

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.kernels.support.broadcasting import binary, mixed_types, ufunc_kernel
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

add = binary(KERNELS, "Add")(ufunc_kernel("add"))
binary(KERNELS, "Sub")(ufunc_kernel("subtract"))
multiply = binary(KERNELS, "Mul")(ufunc_kernel("multiply"))
_maximum = ufunc_kernel("maximum")
_minimum = ufunc_kernel("minimum")


@binary(KERNELS, "Div")
def divide(xp: Namespace, a: Array, b: Array) -> Array:
    if a.dtype != b.dtype:
        raise mixed_types(a, b)
    if a.dtype.kind not in "iu":
        return xp.asarray(xp.true_divide(a, b))
    _check_divisor(xp, a, b)
    return xp.asarray(xp.floor_divide(a - xp.fmod(a, b), b))  # exact, so it truncates toward zero


@KERNELS.add("Mod", since=10)
def modulo(xp: Namespace, a: Array, b: Array, *, fmod: int = 0) -> Array:
    if a.dtype != b.dtype:
        raise mixed_types(a, b)
    if a.dtype.kind in "iu":
        _check_divisor(xp, a, b)
    return xp.asarray((xp.fmod if fmod else xp.remainder)(widen(a), widen(b)), a.dtype)


def _check_divisor(xp: Namespace, a: Array, b: Array) -> None:
    if xp is np and a.size and np.count_nonzero(b) < b.size:
        raise ValueError("integer division by zero")


@binary(KERNELS, "Pow")
def power(xp: Namespace, x: Array, y: Array) -> Array:
    """The result has the type of the base, whatever that of the exponent."""
    if x.dtype.kind in "iu" and y.dtype.kind in "iu":
        return xp.asarray(_integer_power(xp, x.astype(np.int64), y.astype(np.int64)), x.dtype)
    base, exponent = widen(x), widen(y)
    if base.dtype != exponent.dtype:
        base, exponent = base.astype(np.float64), exponent.astype(np.float64)
    return xp.asarray(_host_power(base, exponent) if xp is np else xp.power(base, exponent), x.dtype)


def _integer_power(xp: Namespace, x: Array, y: Array) -> Array:
    # A negative power is a fraction that truncates to 0, unless the base is 1 or -1.
    return xp.where((y < 0) & (xp.abs(x) != 1), 0, xp.power(x, xp.where(y < 0, y & 1, y)))


def _host_power(x: Array, y: Array) -> Array:
    exponent = y.flat[0] if y.size else None
    if exponent in (2, 3) and (y.size == 1 or (y == exponent).all()):  # NumPy's power rounds by the base's sign
        x = x if y.size == 1 and y.ndim <= x.ndim else np.broadcast_arrays(x, y)[0]
        return x * x if exponent == 2 else x * x * x
    result: Array = np.power(x, y)
    halves = y == 0.5
    if halves.any():  # NumPy may take a square root instead, which differs at -0 and -inf
        return np.where(halves & ((x == 0) | (x == -np.inf)), np.abs(x), result)
    return result


@KERNELS.add("Max")
def maximum(xp: Namespace, *operands: Array) -> Array:
    return functools.reduce(functools.partial(_maximum, xp), reversed(operands))  # so that of 0 and -0, the first wins


@KERNELS.add("Min")
def minimum(xp: Namespace, *operands: Array) -> Array:
    return functools.reduce(functools.partial(_minimum, xp), reversed(operands))


@KERNELS.add("Sum")
def total(xp: Namespace, *operands: Array) -> Array:
    return xp.asarray(_wide_total(xp, operands), operands[0].dtype)


@KERNELS.add("Mean")
def mean(xp: Namespace, *operands: Array) -> Array:
    return xp.asarray(_wide_total(xp, operands) / len(operands), operands[0].dtype)


def _wide_total(xp: Namespace, operands: tuple[Array, ...]) -> Array:
    return functools.reduce(functools.partial(add, xp), map(widen, operands))
