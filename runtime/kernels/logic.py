"""Comparisons, boolean logic and operations on bits."""

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.kernels.support.broadcasting import binary, mixed_types, ufunc_kernel
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()

binary(KERNELS, "Equal")(ufunc_kernel("equal"))
binary(KERNELS, "Greater")(ufunc_kernel("greater"))
binary(KERNELS, "Less")(ufunc_kernel("less"))
KERNELS.add("GreaterOrEqual", since=12)(ufunc_kernel("greater_equal"))
KERNELS.add("LessOrEqual", since=12)(ufunc_kernel("less_equal"))

binary(KERNELS, "And")(ufunc_kernel("logical_and"))
binary(KERNELS, "Or")(ufunc_kernel("logical_or"))
binary(KERNELS, "Xor")(ufunc_kernel("logical_xor"))

KERNELS.add("BitwiseAnd", since=18)(ufunc_kernel("bitwise_and"))
KERNELS.add("BitwiseOr", since=18)(ufunc_kernel("bitwise_or"))
KERNELS.add("BitwiseXor", since=18)(ufunc_kernel("bitwise_xor"))


@KERNELS.add("Not")
def logical_not(xp: Namespace, x: Array) -> Array:
    return xp.asarray(xp.logical_not(x))


@KERNELS.add("BitwiseNot", since=18)
def bitwise_not(xp: Namespace, x: Array) -> Array:
    return xp.asarray(xp.invert(x))


@KERNELS.add("BitShift", since=11)
def bit_shift(xp: Namespace, x: Array, y: Array, *, direction: str) -> Array:
    """A count that is negative or past the width shifts every bit out."""
    if direction not in ("LEFT", "RIGHT"):
        raise ValueError(f"unknown direction {direction!r}")
    if x.dtype != y.dtype:
        raise mixed_types(x, y)
    shifted = xp.left_shift(x, y) if direction == "LEFT" else xp.right_shift(x, y)
    emptied = -(x < 0).astype(x.dtype) if direction == "RIGHT" and x.dtype.kind == "i" else xp.zeros((), x.dtype)
    return xp.where((y < 0) | (y >= 8 * x.dtype.itemsize), emptied, shifted)


@KERNELS.add("IsNaN", since=9)
def is_nan(xp: Namespace, x: Array) -> Array:
    return xp.asarray(xp.isnan(widen(x)))


@KERNELS.add("IsInf", since=10)
def is_inf(xp: Namespace, x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    if detect_negative and detect_positive:
        return xp.asarray(xp.isinf(widen(x)))
    if detect_negative or detect_positive:
        return xp.asarray(widen(x) == (np.inf if detect_positive else -np.inf))
    return xp.zeros(x.shape, np.bool_)
