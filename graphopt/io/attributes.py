"""Encodes attribute values as AttributeProto."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, get_args

from graphopt.errors import GraphError
from graphopt.io import wire
from graphopt.io.sparse import encode_sparse
from graphopt.io.tensors import Placement, encode_tensor
from graphopt.io.types import encode_type
from graphopt.ir.attributes import AttributeRef, EmptyList
from graphopt.ir.graph import Graph
from graphopt.ir.protos import AttributeProto
from graphopt.ir.schema import AttributeKind as Kind
from graphopt.ir.tensor import SparseTensor, Tensor, encode_text
from graphopt.ir.types import Type

# For each kind of item: its field, the kind of a list of them, and that list's field.
_LAYOUT = {
    Kind.FLOAT: (2, Kind.FLOATS, 7),
    Kind.INT: (3, Kind.INTS, 8),
    Kind.STRING: (4, Kind.STRINGS, 9),
    Kind.TENSOR: (5, Kind.TENSORS, 10),
    Kind.GRAPH: (6, Kind.GRAPHS, 11),
    Kind.TYPE_PROTO: (14, Kind.TYPE_PROTOS, 15),
    Kind.SPARSE_TENSOR: (22, Kind.SPARSE_TENSORS, 23),
}
_ITEM_KINDS: tuple[tuple[Any, Kind], ...] = (
    (int, Kind.INT),
    (float, Kind.FLOAT),
    (str, Kind.STRING),
    (SparseTensor, Kind.SPARSE_TENSOR),
    (Tensor, Kind.TENSOR),
    (Graph, Kind.GRAPH),
    (get_args(Type), Kind.TYPE_PROTO),
)
_LONG_LIST = 32


class AttributeEncoder:
    def __init__(self, encode_graph: Callable[[Graph], wire.Encoded], place: Placement) -> None:
        self._encode_graph = encode_graph
        self._place = place

    def encode(self, name: str, content: Any, expected: Kind | None = None) -> wire.Encoded:
        """`expected` is the kind that the operator's schema states, if there is one."""
        head = wire.string(1, name)
        if isinstance(content, AttributeRef):
            return head + wire.integer(20, content.kind) + wire.string(21, content.name)
        if not isinstance(content, tuple):
            kind = _kind_of(name, content)
            if kind is Kind.SPARSE_TENSOR and expected is Kind.TENSOR:
                kind = Kind.TENSOR
            return wire.join((head, self._item(_LAYOUT[kind][0], kind, content), wire.integer(20, kind)))
        if not content:
            return head + wire.integer(20, content.kind if isinstance(content, EmptyList) else expected or Kind.INTS)
        kind = _kind_of(name, content[0])
        _, list_kind, field = _LAYOUT[kind]
        if len(content) >= _LONG_LIST and kind in (Kind.INT, Kind.FLOAT, Kind.STRING):
            return head + _long_list(kind, content) + wire.integer(20, list_kind)
        return wire.join((head, *[self._item(field, kind, item) for item in content], wire.integer(20, list_kind)))

    def _item(self, field: int, kind: Kind, item: Any) -> wire.Encoded:
        if kind is Kind.INT:
            return wire.integer(field, item)
        if kind is Kind.FLOAT:
            return wire.tag(field, wire.FIXED32) + struct.pack("<f", item)
        if kind is Kind.STRING:
            return wire.string(field, item)
        if kind is Kind.TENSOR:
            return wire.message(field, encode_tensor(item, item.notes.name, self._place))
        if kind is Kind.SPARSE_TENSOR:
            return wire.message(field, encode_sparse(item, item.notes.name))
        return wire.message(field, self._encode_graph(item) if kind is Kind.GRAPH else encode_type(item))


def _long_list(kind: Kind, items: tuple[Any, ...]) -> bytes:
    """A tree ensemble has millions of items, which protobuf encodes far faster."""
    if kind is Kind.STRING:
        return AttributeProto(strings=[encode_text(item) for item in items]).SerializeToString()
    return (AttributeProto(ints=items) if kind is Kind.INT else AttributeProto(floats=items)).SerializeToString()


def _kind_of(name: str, item: Any) -> Kind:
    for python_type, kind in _ITEM_KINDS:
        if isinstance(item, python_type):
            return kind
    raise GraphError(f"attribute {name!r} holds a {type(item).__name__}, which ONNX cannot store")
