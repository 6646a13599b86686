"""Encodes a Model as bytes or as a ModelProto. The model is not changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from google.protobuf.message import DecodeError

from graphopt.collector import fewer_collections
from graphopt.errors import ModelError
from graphopt.io import wire
from graphopt.io.limits import MAX_NESTING
from graphopt.io.names import name_values, with_visible_captures
from graphopt.io.notes import encode_notes
from graphopt.io.scanner import new_token
from graphopt.io.tensors import Placement, VarintTensor, inline, tensor_protos
from graphopt.io.training import training_names
from graphopt.io.versions import FREE_INITIALIZERS, saved_ir_version
from graphopt.io.writer import Writer, encode_function, encode_graph, encode_opsets
from graphopt.ir import upward
from graphopt.ir.model import Model
from graphopt.ir.node import Node
from graphopt.ir.protos import ModelProto, NodeProto
from graphopt.ir.tensor import Tensor
from graphopt.ir.types import Type
from graphopt.ir.value import Value


def encode_model(model: Model, place: Placement = inline) -> wire.Encoded:
    with fewer_collections():
        model = with_visible_captures(_with_declared_outputs(model))
        ir_version = saved_ir_version(model)
        reserved = training_names(model.training)
        graph = encode_graph(model.graph, place, reserved, list_constants=ir_version < FREE_INITIALIZERS)
        return wire.join(
            [
                wire.integer(1, ir_version),
                wire.string_if_any(2, model.producer_name),
                wire.string_if_any(3, model.producer_version),
                wire.string_if_any(4, model.domain),
                wire.integer(5, model.model_version) if model.model_version else b"",
                wire.message(7, graph),
                encode_opsets(8, model.opsets),
                encode_notes(model.notes, 6, 14),
                *[wire.blob(20, info) for info in model.training],
                *[wire.message(25, encode_function(function, place)) for function in model.functions.values()],
            ]
        )


def _with_declared_outputs(model: Model) -> Model:
    """The model, or a copy in which the outputs that an edit has left without a type have the inferred one."""
    if all(v.declared or v.initializer or v.name in model.untyped_outputs for v in model.graph.outputs):
        return model
    declared: Model = upward.call("graphopt.shapes.declaring:with_declared_outputs", model)
    return declared


def serialized_size(model: Model) -> int:
    """The bytes that the model takes as one binary file. No weights are read."""
    return len(encode_model(model))


def serialized_chunks(model: Model) -> Iterator[bytes | memoryview]:
    """The bytes of the model as one binary file, a piece at a time."""
    return wire.chunks(encode_model(model))


def declaration_sizes(model: Model, types: Mapping[Value, Type]) -> list[int]:
    """The bytes that it takes in a file to declare each of some intermediate values with a type."""
    writer = Writer(name_values(model.graph))
    return [writer.declaration_size(value, declared) for value, declared in types.items()]


class TokenPlacement(dict[bytes, Tensor]):
    """The Placement that leaves a token in place of the data, as the scanner does."""

    def __call__(self, tensor: Tensor) -> wire.Encoded:
        if type(tensor) is VarintTensor:
            return inline(tensor)
        token = new_token(len(self))
        self[token] = tensor
        return wire.blob(9, token)


def to_proto(model: Model) -> ModelProto:
    """A new ModelProto that holds all of the model's data, also past the 2 GB that protobuf can serialize."""
    encoded, tokens = encode_model(model), TokenPlacement()
    if len(encoded) > wire.MAX_MESSAGE_BYTES:
        encoded = encode_model(model, tokens)
    try:
        proto = ModelProto.FromString(wire.flatten(encoded))
    except DecodeError:
        raise ModelError(f"protobuf cannot hold this model: too large, or nested past {MAX_NESTING} levels") from None
    for held in tensor_protos(proto) if tokens else ():
        if (tensor := tokens.get(held.raw_data)) is not None:
            held.raw_data = b"".join(tensor.chunks())
    return proto


def node_to_proto(node: Node, names: Mapping[Value, str] | None = None) -> NodeProto:
    """One node, inserted or not. `names` must cover all that it reads and gives; by default they are i0.. and o0..

    A value that fills two slots has the name of the first. An omitted output without users has none.
    """
    known: dict[Value | None, str] = {None: ""}
    if names is None:
        captured = [value for body in node.bodies for value in body.captures()]
        for slot, value in enumerate([*node.inputs, *captured]):
            known.setdefault(value, f"i{slot}")
        known.update({v: f"o{slot}" if v.is_wanted else "" for slot, v in enumerate(node.outputs)})
    else:
        known.update(names.items())
    taken = set(known.values())
    for body in node.bodies:
        known.update(name_values(body, taken))
    return NodeProto.FromString(wire.flatten(Writer(known).node(node, node.name)))
