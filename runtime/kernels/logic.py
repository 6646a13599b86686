"""Comparisons, boolean logic and operations on bits."""

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.kernels.support.broadcasting import binary, mixed_types, ufunc_kernel
from graphopt.runtime.registry import Namespace, kernel

binary("Equal")(ufunc_kernel("equal"))
binary("Greater")(ufunc_kernel("greater"))
binary("Less")(ufunc_kernel("less"))
kernel("GreaterOrEqual", since=12)(ufunc_kernel("greater_equal"))
kernel("LessOrEqual", since=12)(ufunc_kernel("less_equal"))

binary("And")(ufunc_kernel("logical_and"))
binary("Or")(ufunc_kernel("logical_or"))
binary("Xor")(ufunc_kernel("logical_xor"))

kernel("BitwiseAnd", since=18)(ufunc_kernel("bitwise_and"))
kernel("BitwiseOr", since=18)(ufunc_kernel("bitwise_or"))
kernel("BitwiseXor", since=18)(ufunc_kernel("bitwise_xor"))


@kernel("Not")
def logical_not(xp: Namespace, x: Array) -> Array:
    return xp.asarray(xp.logical_not(x))


@kernel("BitwiseNot", since=18)
def bitwise_not(xp: Namespace, x: Array) -> Array:
    return xp.asarray(xp.invert(x))


@kernel("BitShift", since=11)
def bit_shift(xp: Namespace, x: Array, y: Array, *, direction: str) -> Array:
    """A count that is negative or past the width shifts every bit out."""
    if direction not in ("LEFT", "RIGHT"):
        raise ValueError(f"unknown direction {direction!r}")
    if x.dtype != y.dtype:
        raise mixed_types(x, y)
    shifted = xp.left_shift(x, y) if direction == "LEFT" else xp.right_shift(x, y)
    emptied = -(x < 0).astype(x.dtype) if direction == "RIGHT" and x.dtype.kind == "i" else xp.zeros((), x.dtype)
    return xp.where((y < 0) | (y >= 8 * x.dtype.itemsize), emptied, shifted)


@kernel("IsNaN", since=9)
def is_nan(xp: Namespace, x: Array) -> Array:
    return xp.asarray(xp.isnan(widen(x)))


@kernel("IsInf", since=10)
def is_inf(xp: Namespace, x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    if detect_negative and detect_positive:
        return xp.asarray(xp.isinf(widen(x)))
    if detect_negative or detect_positive:
        return xp.asarray(widen(x) == (np.inf if detect_positive else -np.inf))
    return xp.zeros(x.shape, np.bool_)
