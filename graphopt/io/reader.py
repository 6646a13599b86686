"""Converts the protos of graphs, nodes and attributes into records."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from graphopt.errors import ModelError
from graphopt.io.duplicates import deduplicate_initializers
from graphopt.io.limits import MAX_NESTING
from graphopt.io.notes import read_attribute_notes, read_entries, read_notes, text
from graphopt.io.ordering import sort_nodes
from graphopt.io.records import Declaration, GraphRecord, NodeRecord
from graphopt.io.sparse import read_sparse
from graphopt.io.tensors import TensorReader
from graphopt.io.types import TypeReader
from graphopt.io.versions import FREE_INITIALIZERS
from graphopt.ir.attributes import AttributeRef, EmptyList
from graphopt.ir.notes import NO_NOTES
from graphopt.ir.protos import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, ValueInfoProto
from graphopt.ir.schema import AttributeKind as Kind
from graphopt.ir.schema import find_schema, newest_opsets, qualified
from graphopt.ir.tensor import decode_text
from graphopt.ir.types import Type
from graphopt.ir.value import NOBODY

_FIELDS = {
    Kind.FLOAT: "f",
    Kind.INT: "i",
    Kind.STRING: "s",
    Kind.TENSOR: "t",
    Kind.GRAPH: "g",
    Kind.SPARSE_TENSOR: "sparse_tensor",
    Kind.TYPE_PROTO: "tp",
    Kind.FLOATS: "floats",
    Kind.INTS: "ints",
    Kind.STRINGS: "strings",
    Kind.TENSORS: "tensors",
    Kind.GRAPHS: "graphs",
    Kind.SPARSE_TENSORS: "sparse_tensors",
    Kind.TYPE_PROTOS: "type_protos",
}
_KINDS = {int(kind): kind for kind in _FIELDS}
_MEMOIZED = frozenset(map(int, (Kind.INT, Kind.INTS, Kind.FLOAT, Kind.STRING)))
_LONGEST_MEMOIZED = 128


def domain_of(field: str) -> str:
    return "" if field == "ai.onnx" else text(field)


def names_of(field: Any) -> list[str]:
    names: list[str] = field[:]
    for name in names:
        if type(name) is not str:
            return [text(name) for name in names]
    return names


class Reader:
    """Reads the main graph or one function, with all that is nested in it."""

    def __init__(self, tensors: TensorReader, opsets: dict[str, int], *, ir_version: int, strict: bool = False) -> None:
        self.opsets = opsets
        self._tensors = tensors
        self._types = TypeReader()
        self._ir_version = ir_version
        self._strict = strict
        self._depth = 0
        self._in_function = False
        self._unimported: dict[str, list[NodeRecord]] = {}
        self._attributes: dict[object, tuple[str, Any]] = {}
        """Short attributes, which a model repeats in every layer, by their schema and their bytes."""

    def graph(self, proto: GraphProto) -> GraphRecord:
        graph = GraphRecord(
            text(proto.name),
            read_notes(proto),
            self._declarations(proto.input),
            self._declarations(proto.output),
            self._declarations(proto.value_info),
            [self._node(node) for node in proto.node],
        )
        for annotation in proto.quantization_annotation:
            parameters = read_entries(annotation.quant_parameter_tensor_names)
            graph.annotations.append((text(annotation.tensor_name), parameters))
        dense = [(text(tensor.name), self._tensors.read(tensor)) for tensor in proto.initializer]
        sparse = [(text(tensor.values.name), read_sparse(tensor, self._tensors)) for tensor in proto.sparse_initializer]
        deduplicate_initializers(graph, dense, sparse, strict=self._strict)
        if self._ir_version < FREE_INITIALIZERS:
            graph.inputs = [given for given in graph.inputs if given.name not in graph.initializers]
        sort_nodes(graph, is_body=self._depth > 0)
        if not self._depth:
            self._settle_imports()
        return graph

    def function(self, proto: FunctionProto) -> GraphRecord:
        self._in_function = True
        graph = GraphRecord(
            text(proto.name),
            read_notes(proto),
            [Declaration(name) for name in names_of(proto.input)],
            [Declaration(name) for name in names_of(proto.output)],
            self._declarations(proto.value_info),
            [self._node(node) for node in proto.node],
        )
        sort_nodes(graph, is_body=False)
        self._settle_imports()
        return graph

    def _declarations(self, protos: Iterable[ValueInfoProto]) -> list[Declaration]:
        found = []
        for proto in protos:
            try:
                found.append(Declaration(text(proto.name), self._types.read(proto.type), read_notes(proto)))
            except ModelError as error:
                raise ModelError(f"value {text(proto.name)!r}: {error}") from None
        return found

    def _node(self, proto: NodeProto) -> NodeRecord:
        op_type, domain, overload, name = proto.op_type, proto.domain, proto.overload, proto.name
        node = NodeRecord(
            op_type if type(op_type) is str else text(op_type),
            domain and domain_of(domain),
            overload and text(overload),
            name if type(name) is str else text(name),
            names_of(proto.input),
            names_of(proto.output),
            read_notes(proto, "device_configurations"),
            NOBODY,
            NOBODY,
        )
        if node.domain and (node.domain in self._unimported or node.domain in newest_opsets().keys() - self.opsets):
            self.opsets.setdefault(node.domain, newest_opsets()[node.domain])
            self._unimported.setdefault(node.domain, []).append(node)
        if attributes := proto.attribute:
            self._read_attributes(node, attributes[:])
        return node

    def _settle_imports(self) -> None:
        """For a standard domain without an import, onnxruntime takes the newest opset. Old nodes get an older one."""
        for domain, nodes in self._unimported.items():
            newest = newest_opsets()[domain]
            fitting = (opset for opset in range(newest, 0, -1) if all(_is_current(node, opset) for node in nodes))
            self.opsets[domain] = next(fitting, newest)

    def _read_attributes(self, node: NodeRecord, protos: Iterable[AttributeProto]) -> None:
        schema = find_schema(qualified(node.domain, node.op_type), self.opsets.get(node.domain, 0))
        expected: Mapping[str, Kind] = schema.attributes if schema else NOBODY
        attributes: dict[str, Any] = {}
        for proto in protos:
            key = (schema, proto.SerializeToString()) if proto.type in _MEMOIZED else None
            if (entry := self._attributes.get(key)) is not None and entry[0] not in attributes:
                attributes[entry[0]] = entry[1]
                continue
            name, kind = text(proto.name), _KINDS.get(proto.type) or kind_by_content(proto)
            if not name or name in attributes:
                raise ModelError(f"{node} has " + (f"two attributes {name!r}" if name else "a nameless attribute"))
            if proto.ref_attr_name and not kind:
                kind = expected.get(name, kind)
            if expected.get(name, kind) is not kind:
                wanted = expected[name].name.lower()
                raise ModelError(f"attribute {name!r} of {node} is of kind {kind.name.lower()}, but must be {wanted}")
            if kind in (Kind.GRAPH, Kind.GRAPHS) and not proto.ref_attr_name:
                content = self.attribute(proto, kind)
                node.bodies += content if isinstance(content, tuple) else (content,)
            else:
                try:
                    content = self.attribute(proto, kind)
                except ModelError as error:
                    raise ModelError(f"attribute {name!r} of {node}: {error}") from None
            attributes[name] = content
            if (notes := read_attribute_notes(proto)) is not NO_NOTES:
                node.attribute_notes = {**node.attribute_notes, name: notes}
            elif key is not None and len(key[1]) <= _LONGEST_MEMOIZED:
                self._attributes[key] = name, content
        node.attributes = attributes

    def attribute(self, proto: AttributeProto, kind: Kind) -> Any:
        if proto.ref_attr_name:
            if not self._in_function:
                raise ModelError("it refers to an attribute of a function, but is not inside one")
            return AttributeRef(text(proto.ref_attr_name), kind)
        if not kind:
            raise ModelError("it has no value")
        field = _FIELDS[kind]
        content = getattr(proto, field)
        if kind is Kind.INT or kind is Kind.FLOAT:
            return content
        if kind is Kind.INTS or kind is Kind.FLOATS:
            return tuple(content[:]) or EmptyList.of(kind)
        if kind is Kind.STRINGS:
            return tuple(map(decode_text, content[:])) or EmptyList.of(kind)
        if kind in (Kind.TENSORS, Kind.GRAPHS, Kind.SPARSE_TENSORS, Kind.TYPE_PROTOS):
            return tuple([self._item(item) for item in content]) or EmptyList.of(kind)
        return self._item(content)

    def _item(self, content: Any) -> Any:
        if isinstance(content, bytes):
            return decode_text(content)
        if isinstance(content, GraphProto):
            return self._body(content)
        if isinstance(content, TypeProto):
            return self._type(content)
        if content.DESCRIPTOR.name == "SparseTensorProto":
            return read_sparse(content, self._tensors, keep_name=True)
        return self._tensors.read(content, keep_name=True)

    def _type(self, proto: TypeProto) -> Type:
        if (found := self._types.read(proto)) is None:
            raise ModelError("it holds an empty type")
        return found

    def _body(self, proto: GraphProto) -> GraphRecord:
        if self._depth == MAX_NESTING:
            raise ModelError(f"subgraphs are nested past the limit of {MAX_NESTING} levels")
        self._depth += 1
        body = self.graph(proto)
        self._depth -= 1
        return body


def _is_current(node: NodeRecord, opset: int) -> bool:
    schema = find_schema(qualified(node.domain, node.op_type), opset)
    return schema is not None and not schema.deprecated and node.attributes.keys() <= schema.attributes.keys()


def kind_by_content(proto: AttributeProto) -> Kind:
    """Before IR version 2, an attribute did not state its kind."""
    present = {field.name for field, _ in proto.ListFields()}
    return _KINDS.get(proto.type) or next((kind for kind, name in _FIELDS.items() if name in present), Kind.UNDEFINED)
