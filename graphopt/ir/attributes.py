"""Attribute values. They are plain Python: int, float, str, Tensor, Graph, Type, or a tuple of one of these."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphopt.ir.dtype import DType
from graphopt.ir.schema import AttributeKind
from graphopt.ir.tensor import Tensor, decode_text

_ONLY_INT = frozenset({int})
_FEW = 32


@dataclass(frozen=True, slots=True)
class AttributeRef:
    """Inside a function: the value that the call gives to the function's attribute `name`."""

    name: str
    kind: AttributeKind


class EmptyList(tuple[()]):
    """An empty tuple that remembers what it is a list of, for operators that have no schema to say so."""

    kind: AttributeKind

    @staticmethod
    def of(kind: AttributeKind) -> EmptyList:
        empty = EmptyList()
        empty.kind = kind
        return empty


def normalized(value: Any, kind: AttributeKind | None) -> Any:
    """The value as a file would give it back, so that a model means the same before and after saving."""
    if type(value) is int and kind is not AttributeKind.FLOAT:
        return value
    if kind is AttributeKind.INTS and type(value) in (list, tuple) and _ONLY_INT.issuperset(map(type, value)):
        return tuple(value)
    if kind is AttributeKind.INT and isinstance(value, str | np.dtype | type):  # as in Cast's `to="float32"`
        return int(DType.of(value))
    if isinstance(value, np.ndarray):
        listed = kind in (AttributeKind.INTS, AttributeKind.FLOATS, AttributeKind.STRINGS)
        if not (listed or (kind in (AttributeKind.INT, AttributeKind.FLOAT) and value.ndim == 0)):
            return Tensor(value)
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        if isinstance(value, EmptyList):
            return value
        floats = kind is AttributeKind.FLOATS or any(isinstance(item, float | np.floating) for item in value)
        return tuple(normalized(item, AttributeKind.FLOAT if floats else None) for item in value)
    if isinstance(value, int | np.integer | np.bool_) and kind is not AttributeKind.FLOAT:
        return int(value)
    if isinstance(value, int | float | np.number):
        with np.errstate(over="ignore"):
            return float(np.float32(value))
    return decode_text(value) if isinstance(value, bytes) else value


@dataclass(frozen=True, slots=True, eq=False)
class TensorKey:
    """A dictionary key that compares tensors bit for bit, and reads them whole only if their fingerprints agree."""

    tensor: Tensor

    def __hash__(self) -> int:
        return hash(self.tensor.fingerprint())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorKey) and self.tensor.equals(other.tensor)


def attribute_key(value: Any) -> Hashable:
    """A key that is equal for identical attribute values. It tells 0.0 from -0.0; graphs compare by identity."""
    if type(value) is int or (type(value) is tuple and _ONLY_INT.issuperset(map(type, value))):
        key: Hashable = value
        return key
    if isinstance(value, float):
        return struct.pack("d", value)
    if isinstance(value, tuple):
        return tuple(map(attribute_key, value))
    key = TensorKey(value) if isinstance(value, Tensor) else value
    return key


def is_few_integers(content: Any) -> bool:
    """Axes, strides and the like, which a model repeats in every layer."""
    if type(content) is tuple and 0 < len(content) < _FEW:
        return type(content[0]) is int
    return type(content) is int
