"""The few cuBLAS calls that we make. CuPy's own bindings refuse to take part in a CUDA graph."""

from __future__ import annotations

import ctypes
import functools
import weakref
from typing import Any

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cuda.gpu import Gemm
from graphopt.runtime.devices.transfer import DeviceError

WORKSPACE_BYTES = 32 << 20
"""What NVIDIA recommends for its largest GPUs."""

# By NumPy's type character: cuBLAS's codes for the operands, the result and the arithmetic, and the type of alpha.
_GEMM_TYPES = {
    "e": (2, 2, 68, "f"),
    "E": (14, 14, 68, "f"),
    "f": (0, 0, 68, "f"),
    "d": (1, 1, 70, "d"),
    "b": (3, 10, 72, "i"),
}
_FAST_TF32 = 77
_DEFAULT_ALGORITHM = -1
_NO_REDUCED_PRECISION_SUMS = 16
_MAX_SIZE = 2**31 - 1

_SIGNATURES = {  # pointers, ints and long longs
    "cublasCreate_v2": "p",
    "cublasDestroy_v2": "p",
    "cublasSetMathMode": "p i",
    "cublasSetStream_v2": "p p",
    "cublasSetWorkspace_v2": "p p l",
    "cublasGemmEx": "p ii iii p pii pii p pii ii",
    "cublasGemmStridedBatchedEx": "p ii iii p piil piil p piil i ii",
}


@functools.cache
def library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    loaded = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    types = {"p": ctypes.c_void_p, "i": ctypes.c_int, "l": ctypes.c_longlong}
    for name, letters in _SIGNATURES.items():
        getattr(loaded, name).argtypes = [types[letter] for letter in letters.replace(" ", "")]
    return loaded


class Blas:
    """A handle of our own, so that no setting of CuPy's or of the application's changes our arithmetic."""

    def __init__(self, workspace: Any, *, use_tf32: bool) -> None:
        self._library = library()
        self._workspace = workspace
        self._use_tf32 = use_tf32
        self._stream: int | None = None
        self._handle = ctypes.c_void_p()
        _check(self._library.cublasCreate_v2(ctypes.byref(self._handle)))
        weakref.finalize(self, self._library.cublasDestroy_v2, self._handle).atexit = False
        _check(self._library.cublasSetMathMode(self._handle, _NO_REDUCED_PRECISION_SUMS))

    def gemm(self, stream: int, product: Gemm, dtype: np.dtype[Any], a: int, b: int, c: int, alpha: float) -> None:
        if stream != self._stream:  # a new stream resets the workspace
            _check(self._library.cublasSetStream_v2(self._handle, stream))
            _check(self._library.cublasSetWorkspace_v2(self._handle, self._workspace.ptr, WORKSPACE_BYTES))
            self._stream = stream
        if max(product[:-2]) > _MAX_SIZE:
            raise ValueError("a matrix is too large for cuBLAS")
        m, n, k, a_transposed, a_leading, b_transposed, b_leading, batch, a_stride, b_stride = product
        operand, result, arithmetic, scalar = _GEMM_TYPES[dtype.char]
        if self._use_tf32 and dtype.char == "f":
            arithmetic = _FAST_TF32
        _kept, factor, zero = _scalars(alpha, scalar)
        # cuBLAS is column-major, so it computes the transposed result from the operands in reverse order.
        head = self._handle, b_transposed, a_transposed, n, m, k, factor
        left, right, target = (b, operand, b_leading), (a, operand, a_leading), (zero, c, result, n)
        if batch == 1:
            _check(self._library.cublasGemmEx(*head, *left, *right, *target, arithmetic, _DEFAULT_ALGORITHM))
        else:
            tail = m * n, batch, arithmetic, _DEFAULT_ALGORITHM
            _check(self._library.cublasGemmStridedBatchedEx(*head, *left, b_stride, *right, a_stride, *target, *tail))


def _check(status: int) -> None:
    if status:
        raise DeviceError(f"cuBLAS failed with status {status}")


@functools.lru_cache(maxsize=256)
def _scalars(alpha: float, dtype: str) -> tuple[Array, int, int]:
    """An array of alpha and a beta of zero, and the addresses of the two."""
    both = np.array([alpha, 0], dtype)
    return both, both.ctypes.data, both.ctypes.data + both.itemsize
