"""Checks feeds against the inputs' declared types, and converts what is not yet an array."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from graphopt.errors import one_line
from graphopt.ir import Array, DType, MapType, OptionalType, SequenceType, TensorType, Type
from graphopt.ir.tensor import decode_text
from graphopt.runtime.executor import FeedError, describe
from graphopt.session.ort_value import OrtValue

Reader: TypeAlias = Callable[[Any], Any]
"""Turns what a caller gave for one input into what kernels take, or raises FeedError."""

Adopt: TypeAlias = Callable[[Any], Any]
"""Gives an array that is on one of the session's devices as that device's kernels take it, and None for any other."""

_DLPACK_CPU = 1


def reader(name: str, declared: Type | None, adopt: Adopt | None = None) -> Reader:
    match declared:
        case TensorType():
            tensors = FeedConverter(name, declared)
            return tensors.read if adopt is None else functools.partial(tensors.read_anywhere, adopt)
        case OptionalType(element):
            return functools.partial(_read_optional, reader(name, element, adopt))
        case SequenceType(element):
            return functools.partial(_read_sequence, name, declared, reader(name, element, adopt))
        case MapType():
            return functools.partial(_read_map, name, declared)
    return _read_untyped


class FeedConverter:
    """Kernels get a read-only view of a feed. So none can write to it, and a result that aliases it shows as much."""

    def __init__(self, name: str, declared: TensorType) -> None:
        self._name = name
        self._declared = declared
        self._dtype = declared.dtype.numpy if declared.dtype else None
        self._ready_dtype = None if declared.dtype is DType.STRING else self._dtype
        self._fixed = [(axis, dim) for axis, dim in enumerate(declared.shape or ()) if type(dim) is int and dim >= 0]
        self._last_shape: tuple[int, ...] | None = None

    def read(self, given: Any) -> Array:
        array: Array = given if type(given) is np.ndarray and given.dtype is self._ready_dtype else self._convert(given)
        if array.shape != self._last_shape or array.dtype is not self._ready_dtype:
            if self._declared.shape == () and array.size == 1:  # onnxruntime takes a vector of one for a scalar
                array = array.reshape(())
            self.check(array)
            self._last_shape = array.shape
        array = array.view()
        array.setflags(write=False)
        return array

    def read_anywhere(self, adopt: Adopt, given: Any) -> Any:
        """Like `read`, but an array on a device stays there."""
        array = None if type(given) is np.ndarray else adopt(given.value if isinstance(given, OrtValue) else given)
        if array is None:
            return self.read(given)
        if self._declared.shape == () and array.size == 1:
            array = array.reshape(())
        self.check(array)
        return array

    def check(self, array: Any) -> None:
        """Refuse an array, on any device, of the wrong element type or shape."""
        if self._dtype is not None and array.dtype != self._dtype:
            raise self._refusal(array)
        if self._declared.shape is not None:
            if len(array.shape) != len(self._declared.shape):
                raise self._refusal(array, f": the rank must be {len(self._declared.shape)}")
            for axis, size in self._fixed:
                if array.shape[axis] != size:
                    raise self._refusal(array, f": axis {axis} must be {size}")

    def _convert(self, given: Any) -> Array:
        """An array is never cast. Python's numbers and lists have no element type, so they take the declared one."""
        plain = isinstance(given, list | tuple | range | int | float | complex | str | bytes | np.generic)
        try:
            if plain:
                array = np.array(given, object if self._declared.dtype is DType.STRING else None)
            elif isinstance(given, OrtValue):
                array = np.asarray(given)
            elif hasattr(given, "__dlpack_device__") and not isinstance(given, np.ndarray) and _is_remote(given):
                array = np.from_dlpack(given, device="cpu")
            elif hasattr(given, "__array__") or isinstance(given, memoryview | bytearray):
                array = np.asarray(given)
            elif hasattr(given, "__dlpack__"):
                array = np.from_dlpack(given)
            else:
                raise self._refusal(given)
        except FeedError:
            raise
        except (TypeError, ValueError, RuntimeError, BufferError) as problem:
            raise self._refusal(given, f": {one_line(problem)}") from problem
        if array.dtype.kind in "OSUT":
            return self._strings(array)
        if plain and self._dtype is not None:
            return self._cast(array, self._dtype)
        return array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array

    def _cast(self, array: Array, dtype: np.dtype[Any]) -> Array:
        if array.dtype.kind == "c" and dtype.kind != "c":
            raise self._refusal(array)
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
        exact = self._declared.dtype.is_integer or self._declared.dtype is DType.BOOL
        # The signs are compared too, since a round trip between int64 and uint64 loses nothing.
        if exact and not (np.array_equal(cast.astype(array.dtype), array) and np.array_equal(cast < 0, array < 0)):
            raise self._refusal(array, ": the values do not fit")
        return cast

    def _strings(self, array: Array) -> Array:
        items = array.ravel().tolist()
        strays = [item for item in items if not isinstance(item, str | bytes)]
        if strays:
            raise FeedError(f"input {self._name!r} expects {self._declared}, but holds a {type(strays[0]).__name__}")
        texts = [decode_text(item) if isinstance(item, bytes) else str(item) for item in items]
        return np.array(texts, object).reshape(array.shape)

    def _refusal(self, given: Any, reason: str = "") -> FeedError:
        return _refusal(self._name, self._declared, given, reason)


def _is_remote(array: Any) -> bool:
    return bool(array.__dlpack_device__()[0] != _DLPACK_CPU)


def _refusal(name: str, declared: Type, given: Any, reason: str = "") -> FeedError:
    return FeedError(f"input {name!r} expects {declared}, but was given {describe(given)}{reason}")


def _read_optional(read: Reader, given: Any) -> Any:
    return None if given is None else read(given)


def _read_sequence(name: str, declared: SequenceType, read: Reader, given: Any) -> list[Any]:
    if isinstance(given, OrtValue):
        given = given.numpy()
    if not isinstance(given, list | tuple):
        raise _refusal(name, declared, given)
    return [read(item) for item in given]


def _read_map(name: str, declared: MapType, given: Any) -> dict[Any, Any]:
    if isinstance(given, list) and len(given) == 1:  # onnxruntime takes a map as a batch of one too
        given = given[0]
    if not isinstance(given, Mapping):
        raise _refusal(name, declared, given)
    key_type = str if declared.key is DType.STRING else int | np.integer
    for key in given:
        if not isinstance(key, key_type):
            raise _refusal(name, declared, given, f": the key {key!r} is of the wrong type")
    element = declared.element
    if isinstance(element, TensorType):
        read_tensor = FeedConverter(name, TensorType(element.dtype)).read
        return {key: _map_item(read_tensor(item)) for key, item in given.items()}
    read = reader(name, element)
    return {key: read(item) for key, item in given.items()}


def _map_item(array: Array) -> Any:
    """Maps hold Python's scalars. A plain float stands for a float32, so a double stays NumPy's."""
    if array.ndim:
        return array
    return array[()] if array.dtype == np.float64 else array.item()


def _read_untyped(given: Any) -> Any:
    if isinstance(given, list):
        return [_read_untyped(item) for item in given]
    if isinstance(given, np.ndarray):
        given = given.view()
        given.setflags(write=False)
    return given
