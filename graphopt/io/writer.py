"""Encodes graphs, functions and nodes. The numbers are the field numbers of onnx.proto."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from graphopt.errors import GraphError
from graphopt.io import wire
from graphopt.io.attributes import AttributeEncoder
from graphopt.io.names import name_nodes, name_values
from graphopt.io.notes import encode_notes, encode_provider
from graphopt.io.sparse import encode_sparse, stays_sparse
from graphopt.io.tensors import Placement, encode_tensor, inline
from graphopt.io.types import encode_type
from graphopt.ir.attributes import is_few_integers
from graphopt.ir.graph import Graph
from graphopt.ir.model import Function
from graphopt.ir.node import Node
from graphopt.ir.notes import NO_NOTES
from graphopt.ir.tensor import SparseTensor, Tensor
from graphopt.ir.types import TensorType, Type
from graphopt.ir.value import NOBODY, Value

_MAX_INLINE_ATTRIBUTE_BYTES = 256 << 20
_TAG_1, _TAG_2 = wire.tag(1, wire.DELIMITED), wire.tag(2, wire.DELIMITED)


def encode_graph(graph: Graph, place: Placement, reserved: Collection[str], *, list_constants: bool) -> wire.Encoded:
    """`list_constants` makes every initializer an input too, as IR versions before 4 demand."""
    return Writer(name_values(graph, reserved), place).graph(graph, list_constants)


def encode_function(function: Function, place: Placement) -> wire.Encoded:
    return Writer(name_values(function.body), place).function(function)


def encode_opsets(field: int, opsets: Mapping[str, int]) -> bytes:
    return b"".join([wire.blob(field, wire.string(1, name) + wire.integer(2, n)) for name, n in opsets.items()])


class Writer:
    def __init__(self, names: dict[Value | None, str], place: Placement = inline) -> None:
        self._names = names
        self._encoded_names = dict(zip(names, wire.untagged_strings(names.values()), strict=True))
        self._place = place
        self._constants = AttributeEncoder(self.graph, place)
        self._attributes = AttributeEncoder(self.graph, self._place_attribute)
        self._operations: dict[tuple[Any, ...], wire.Encoded] = {}
        self._types: dict[int, tuple[Type, bytes]] = {}  # by id, since equal types may differ in their denotations

    def graph(self, graph: Graph, list_constants: bool = False) -> wire.Encoded:
        parts = self._nodes(1, graph)
        parts.append(wire.string(2, graph.name or ("main" if graph.parent is None else "body")))
        values = graph.values()
        for value in values:
            if (tensor := value._tensor) is None:
                continue
            if stays_sparse(tensor):
                parts.append(wire.message(15, encode_sparse(tensor, self._names[value])))
            else:
                parts.append(wire.message(5, encode_tensor(tensor, self._names[value], self._place)))
        inputs = [*graph.inputs, *(graph.initializers if list_constants else ())]
        for field, interface in ((11, inputs), (12, graph.outputs)):
            parts += [self._value_info(field, value, _interface_type(value, graph)) for value in interface]
        listed = {*inputs, *graph.outputs}
        parts += self._value_infos(13, [value for value in values if value not in listed])
        parts += [self._annotation(value) for value in values if value._annotation]
        parts.append(encode_notes(graph.notes, 10, 16))
        return wire.join(parts)

    def function(self, function: Function) -> wire.Encoded:
        body = function.body
        parts: list[wire.Encoded] = [wire.string(1, function.name)]
        parts += [wire.string(4, self._names[value]) for value in body.inputs]
        parts += [wire.string(5, self._names[value]) for value in body.outputs]
        parts += [wire.string(6, name) for name, default in function.attributes.items() if default is None]
        stored = [value for value in body.initializers if not value.is_input]
        parts += [wire.message(7, self._constant_node(value)) for value in stored]
        parts += self._nodes(7, body)
        parts += encode_opsets(9, body.opsets), wire.string(10, function.domain)
        defaults = AttributeEncoder(lambda graph: Writer(name_values(graph)).graph(graph), inline)
        for name, default in function.attributes.items():
            if default is not None:
                parts.append(wire.message(11, defaults.encode(name, default)))
        parts += self._value_infos(12, body.values())
        parts += wire.string_if_any(13, function.overload), encode_notes(body.notes, 8, 14)
        return wire.join(parts)

    def _nodes(self, field: int, graph: Graph) -> list[wire.Encoded]:
        nodes = graph.nodes
        return [wire.message(field, self.node(*named)) for named in zip(nodes, name_nodes(nodes), strict=True)]

    def node(self, node: Node, name: str) -> wire.Encoded:
        names = self._encoded_names
        parts: list[wire.Encoded] = []
        for value in node._inputs:
            parts.append(_TAG_1 + names[value])
        if node.op == "Loop":  # both are optional, but onnx wants their slots
            parts += [wire.string(1, "")] * (2 - len(parts))
        for value in node._outputs:
            parts.append(_TAG_2 + names[value])
        if name:
            parts.append(wire.string(3, name))
        parts.append(self._operation(node))
        if node.domain or node.overload:
            parts += wire.string_if_any(7, node.domain), wire.string_if_any(8, node.overload)
        if node.notes is not NO_NOTES:
            parts.append(encode_notes(node.notes, 6, 9))
        if node.provider:
            parts.append(encode_provider(node.provider))
        return wire.join(parts)

    def _operation(self, node: Node) -> wire.Encoded:
        """Its operator and its attributes. They are memoized if those are short, as a model repeats its layers."""
        attributes = node._attributes
        if attributes and (node.attribute_notes or not all(map(is_few_integers, attributes.values()))):
            return wire.join([wire.string(4, node.op_type), *self._node_attributes(node)])
        key = node.op_type, *attributes.items()
        if key not in self._operations:
            self._operations[key] = wire.join([wire.string(4, node.op_type), *self._node_attributes(node)])
        return self._operations[key]

    def _place_attribute(self, tensor: Tensor) -> wire.Encoded:
        """onnxruntime reads no attribute from external data but a Constant's, so only a huge one goes there."""
        return inline(tensor) if tensor.nbytes <= _MAX_INLINE_ATTRIBUTE_BYTES else self._place(tensor)

    def _node_attributes(self, node: Node) -> list[wire.Encoded]:
        expected = schema.attributes if (schema := node.schema) else NOBODY
        attributes = node.attributes
        if node.op == "Constant" and isinstance(sparse := attributes.get("sparse_value"), Tensor):
            attributes = _constant_attributes(sparse)
        encoder = self._constants if node.op == "Constant" else self._attributes
        parts = []
        for name, content in attributes.items():
            try:
                encoded = encoder.encode(name, content, expected.get(name))
            except (OverflowError, ValueError) as error:
                raise GraphError(f"attribute {name!r} of {node}: {error}") from None
            if (notes := node.attribute_notes.get(name)) is not None:
                encoded = wire.join((encoded, wire.string_if_any(13, notes.doc_string), notes.opaque))
            parts.append(wire.message(5, encoded))
        return parts

    def _constant_node(self, value: Value) -> wire.Encoded:
        """A function has no place for initializers."""
        assert value.initializer is not None
        ((name, tensor),) = _constant_attributes(value.initializer).items()
        attribute = wire.message(5, self._constants.encode(name, tensor))
        return wire.join((wire.string(2, self._names[value]), wire.string(4, "Constant"), attribute))

    def _value_infos(self, field: int, values: Iterable[Value]) -> list[bytes]:
        parts = []
        for value in values:
            declared = value.declared
            if declared is not None and value._tensor is not None and not _describes(declared, value._tensor):
                declared = None
            if (declared is not None or value.notes is not NO_NOTES) and self._names[value]:
                parts.append(self._value_info(field, value, declared))
        return parts

    def declaration_size(self, value: Value, type: Type) -> int:
        """The bytes that a type adds to a value's entry. A value with notes has an entry even without one."""
        bare = 0 if value.notes is NO_NOTES else len(self._value_info(13, value, None))
        return len(self._value_info(13, value, type)) - bare

    def _value_info(self, field: int, value: Value, type: Type | None) -> bytes:
        encoded = _TAG_1 + self._encoded_names[value]
        if type is not None:
            if id(type) not in self._types:
                self._types[id(type)] = type, wire.blob(2, encode_type(type))
            encoded += self._types[id(type)][1]
        return wire.blob(field, encoded if value.notes is NO_NOTES else encoded + encode_notes(value.notes, 3, 4))

    def _annotation(self, value: Value) -> bytes:
        parameters = [wire.entry(2, key, self._names[other]) for key, other in value.quantization.items()]
        return wire.blob(14, b"".join([wire.string(1, self._names[value]), *parameters]))


def _interface_type(value: Value, graph: Graph) -> Type | None:
    """A body needs no types, since its owner's inference supplies them, except for an initializer that it returns."""
    tensor = value.initializer
    if tensor is not None and (value.declared is None or not (value.is_input or value.is_output)):
        return TensorType(tensor.dtype, tensor.shape)
    return value.declared or (value.type if graph.parent is None else None)


def _describes(declared: Type, tensor: Tensor) -> bool:
    """Whether the declared type still matches the data, which a pass may have replaced."""
    sparse = isinstance(declared, TensorType) and declared.sparse and stays_sparse(tensor)
    return declared == TensorType(tensor.dtype, tensor.shape, sparse)


def _constant_attributes(tensor: Tensor) -> dict[str, Any]:
    if stays_sparse(tensor):
        return {"sparse_value": tensor}
    return {"value": Tensor(tensor.numpy()) if isinstance(tensor, SparseTensor) else tensor}
