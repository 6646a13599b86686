"""Matrix products and determinants. Floats go through the array library's BLAS."""

import math

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import widen
from graphopt.runtime.kernels.support.broadcasting import mixed_types
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


@KERNELS.add("MatMul")
def matmul(xp: Namespace, a: Array, b: Array) -> Array:
    if a.dtype != b.dtype:
        raise mixed_types(a, b)
    return xp.asarray(_product(xp, widen(a), widen(b)), a.dtype)


def _product(xp: Namespace, a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2:  # one large product, where NumPy would make one for each leading index
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return xp.matmul(rows, b).reshape(*a.shape[:-1], b.shape[1])
    return xp.matmul(a, b)


@KERNELS.add("Gemm")
def gemm(
    xp: Namespace,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    opset: int,
) -> Array:
    if a.dtype != b.dtype:
        raise mixed_types(a, b)
    if b.ndim != 2:
        raise ValueError("B is not a matrix")
    if a.ndim == 1 and opset < 29:  # the standard asks for a matrix, but onnxruntime takes a vector as one row
        a = a[None]
    left, right = widen(a), widen(b)
    y = _product(xp, left.swapaxes(-1, -2) if transA and a.ndim > 1 else left, right.T if transB else right)
    if y.dtype.kind != "f" and (alpha, beta) != (1, 1):
        if alpha.is_integer() and beta.is_integer():  # stay exact
            alpha, beta = np.array([alpha, beta], np.int64).astype(y.dtype)
        else:
            y = y.astype(np.float64)
    if alpha != 1:
        y *= alpha
    if c is not None and beta != 0:
        y += widen(c) if beta == 1 else widen(c) * beta
    return xp.asarray(y, a.dtype)


@KERNELS.add("Einsum", since=12)
def einsum(xp: Namespace, *operands: Array, equation: str) -> Array:
    y = xp.einsum(equation.replace(" ", ""), *map(widen, operands), optimize=len(operands) > 1)
    return xp.asarray(y, operands[0].dtype)


@KERNELS.add("Det", since=11)
def determinant(x: Array) -> Array:
    return np.asarray(np.linalg.det(widen(x)), x.dtype)
