"""Types to and from TypeProto."""

from __future__ import annotations

from typing import Any

from graphopt.errors import ModelError
from graphopt.io import wire
from graphopt.io.limits import MAX_NESTING
from graphopt.io.notes import text
from graphopt.ir import dims
from graphopt.ir.dims import Dim
from graphopt.ir.dtype import DType
from graphopt.ir.protos import TypeProto
from graphopt.ir.types import MapType, OpaqueType, OptionalType, SequenceType, TensorType, Type

_DTYPES = {int(dtype): dtype for dtype in DType}


def element_type(number: int) -> DType:
    if number not in _DTYPES:
        raise ModelError(f"element type {number} is not one that graphopt knows")
    return _DTYPES[number]


def type_from_proto(proto: TypeProto, depth: int = 0) -> Type | None:
    """None for an empty proto. A `dim_param` becomes `dims.named`, and an unset dimension `dims.unknown`."""
    if depth > MAX_NESTING:
        raise ModelError(f"a type is nested past the limit of {MAX_NESTING} levels")
    denotation = text(proto.denotation)
    match proto.WhichOneof("value"):
        case "tensor_type":
            return _tensor_type(proto.tensor_type, False, denotation)
        case "sparse_tensor_type":
            return _tensor_type(proto.sparse_tensor_type, True, denotation)
        case "sequence_type":
            return SequenceType(type_from_proto(proto.sequence_type.elem_type, depth + 1), denotation)
        case "optional_type":
            return OptionalType(type_from_proto(proto.optional_type.elem_type, depth + 1), denotation)
        case "map_type":
            element = type_from_proto(proto.map_type.value_type, depth + 1)
            return MapType(element_type(proto.map_type.key_type), element, denotation)
        case "opaque_type":
            return OpaqueType(text(proto.opaque_type.domain), text(proto.opaque_type.name), denotation)
    return None


def _tensor_type(proto: Any, sparse: bool, denotation: str) -> TensorType:
    dtype = element_type(proto.elem_type)
    if not proto.HasField("shape"):
        return TensorType(dtype, None, sparse, denotation)
    axes = list(proto.shape.dim)
    denotations = tuple([text(axis.denotation) for axis in axes])
    return TensorType(dtype, tuple(map(_dim, axes)), sparse, denotation, denotations if any(denotations) else ())


def _dim(proto: Any) -> Dim:
    if proto.HasField("dim_value"):
        size: int = proto.dim_value
        return size
    return dims.named(text(proto.dim_param)) if proto.dim_param else dims.unknown()


class TypeReader:
    """Converts each distinct type of a model once."""

    def __init__(self) -> None:
        self._known: dict[bytes, Type] = {}

    def read(self, proto: TypeProto) -> Type | None:
        key = proto.SerializeToString()
        if (known := self._known.get(key)) is not None:
            return known
        found = type_from_proto(proto)
        # An unknown size equals no other, so two values cannot share one.
        if isinstance(found, TensorType) and all(isinstance(d, int) or dims.label_of(d) for d in found.shape or ()):
            self._known[key] = found
        return found


def type_to_proto(type: Type | None) -> TypeProto:
    """A size that is not a number is written under its `dims.label_of`, or left unset."""
    return TypeProto.FromString(encode_type(type))


def encode_type(type: Type | None) -> bytes:
    match type:
        case None:
            return b""
        case TensorType():
            kind = wire.blob(8 if type.sparse else 1, wire.integer(1, type.dtype) + _encode_shape(type))
        case SequenceType():
            kind = wire.blob(4, _encode_element(1, type.element))
        case OptionalType():
            kind = wire.blob(9, _encode_element(1, type.element))
        case MapType():
            kind = wire.blob(5, wire.integer(1, type.key) + _encode_element(2, type.element))
        case OpaqueType():
            kind = wire.blob(7, wire.string_if_any(1, type.domain) + wire.string_if_any(2, type.name))
    return kind + wire.string_if_any(6, type.denotation)


def _encode_element(field: int, element: Type | None) -> bytes:
    return b"" if element is None else wire.blob(field, encode_type(element))


def _encode_shape(type: TensorType) -> bytes:
    if type.shape is None:
        return b""
    axes = [
        wire.string_if_any(2, dims.label_of(dim) or "") if isinstance(dim, dims.Expr) else wire.integer(1, int(dim))
        for dim in type.shape
    ]
    if len(type.dim_denotations) == len(axes):
        axes = [axis + wire.string_if_any(3, label) for axis, label in zip(axes, type.dim_denotations, strict=True)]
    return wire.blob(2, b"".join([wire.blob(1, axis) for axis in axes]))
