"""ONNX's element types, and their NumPy counterparts."""

from __future__ import annotations

import enum
import functools
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from graphopt.errors import UsageError, unknown_name

Array: TypeAlias = npt.NDArray[Any]
DTypeLike: TypeAlias = "DType | str | np.dtype[Any] | type[np.generic]"


class DType(enum.IntEnum):
    """An element type. The numbers are those of `onnx.TensorProto`."""

    UNDEFINED = 0
    FLOAT = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    STRING = 8
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    UINT32 = 12
    UINT64 = 13
    COMPLEX64 = 14
    COMPLEX128 = 15
    BFLOAT16 = 16
    FLOAT8E4M3FN = 17
    FLOAT8E4M3FNUZ = 18
    FLOAT8E5M2 = 19
    FLOAT8E5M2FNUZ = 20
    UINT4 = 21
    INT4 = 22
    FLOAT4E2M1 = 23
    FLOAT8E8M0 = 24
    UINT2 = 25
    INT2 = 26
    FLOAT6E2M3 = 27
    FLOAT6E3M2 = 28

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        """The element type for a NumPy dtype or scalar type, or for a name: NumPy's `float32`, or ONNX's `float`."""
        if type(dtype) is DType:
            return dtype
        if isinstance(dtype, np.dtype):
            return _from_numpy(dtype)
        if isinstance(dtype, int):
            return DType(dtype)
        if not isinstance(dtype, str):
            return _from_numpy(np.dtype(dtype))
        found = DType.__members__.get(dtype.upper()) or _BY_NUMPY_NAME.get(dtype.lower())
        if not found:
            raise unknown_name("element type", dtype, {*map(str, DType), *_BY_NUMPY_NAME} - {"", "undefined"})
        return found

    @property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype. Strings are objects, and a type of under 8 bits takes a byte."""
        return _to_numpy(self)

    @property
    def bits(self) -> int:
        """The width of one element in a file; 0 for strings."""
        return _FORMATS[self][1]

    @property
    def is_float(self) -> bool:
        return self in _FLOATS

    @property
    def is_integer(self) -> bool:
        return self in _INTEGERS

    @property
    def is_unsigned(self) -> bool:
        return self in _UNSIGNED

    @property
    def largest(self) -> float:
        """The largest finite number of a float type."""
        if not self.is_float:
            raise UsageError(f"{self} is not a float type")
        if self < DType.BFLOAT16:
            return float(np.finfo(self.numpy).max)
        import ml_dtypes  # older releases of NumPy do not know the limits of these types

        return float(ml_dtypes.finfo(self.numpy).max)  # type: ignore[no-untyped-call]

    def __str__(self) -> str:
        return self.name.lower()


_FORMATS: dict[DType, tuple[str, int]] = {
    DType.UNDEFINED: ("", 0),
    DType.STRING: ("object", 0),
    DType.BOOL: ("bool", 8),
    DType.FLOAT16: ("float16", 16),
    DType.FLOAT: ("float32", 32),
    DType.DOUBLE: ("float64", 64),
    DType.COMPLEX64: ("complex64", 64),
    DType.COMPLEX128: ("complex128", 128),
    DType.BFLOAT16: ("bfloat16", 16),
    DType.FLOAT8E4M3FN: ("float8_e4m3fn", 8),
    DType.FLOAT8E4M3FNUZ: ("float8_e4m3fnuz", 8),
    DType.FLOAT8E5M2: ("float8_e5m2", 8),
    DType.FLOAT8E5M2FNUZ: ("float8_e5m2fnuz", 8),
    DType.FLOAT8E8M0: ("float8_e8m0fnu", 8),
    DType.FLOAT6E2M3: ("float6_e2m3fn", 6),
    DType.FLOAT6E3M2: ("float6_e3m2fn", 6),
    DType.FLOAT4E2M1: ("float4_e2m1fn", 4),
    **{DType[f"{sign}INT{n}"]: (f"{sign.lower()}int{n}", n) for sign in ("", "U") for n in (2, 4, 8, 16, 32, 64)},
}
_BY_NUMPY_NAME = {name: dtype for dtype, (name, _) in _FORMATS.items()}
_FLOATS = frozenset(dtype for dtype, (name, _) in _FORMATS.items() if "float" in name)
_INTEGERS = frozenset(dtype for dtype, (name, _) in _FORMATS.items() if "int" in name)
_UNSIGNED = frozenset(dtype for dtype, (name, _) in _FORMATS.items() if "uint" in name)


@functools.cache
def _to_numpy(dtype: DType) -> np.dtype[Any]:
    name = _FORMATS[dtype][0]
    if not name:
        raise UsageError("the undefined element type has no NumPy dtype")
    if dtype >= DType.BFLOAT16:
        import ml_dtypes  # most of a second, so only models that have such a type pay for it

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(name)


@functools.cache
def _from_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype.kind in "OSUT":
        return DType.STRING
    if dtype.name not in _BY_NUMPY_NAME:
        raise UsageError(f"ONNX has no element type for {dtype}")
    return _BY_NUMPY_NAME[dtype.name]
