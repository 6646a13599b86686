"""Decodes a ModelProto into a Model. The proto is not changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from graphopt.errors import InvalidModelError, ModelError
from graphopt.io.builder import build_graph
from graphopt.io.calls import check_calls
from graphopt.io.notes import read_notes, text
from graphopt.io.reader import Reader, domain_of, kind_by_content, names_of
from graphopt.io.records import GraphRecord
from graphopt.io.tensors import TensorReader
from graphopt.io.training import read_training
from graphopt.io.versions import NEWEST_IR_VERSION, OPSET_IMPORTS
from graphopt.ir.model import Function, Model
from graphopt.ir.protos import FunctionProto, ModelProto
from graphopt.ir.schema import newest_opsets


def decode_model(proto: ModelProto, tensors: TensorReader, *, strict: bool) -> Model:
    opsets = _model_opsets(proto)
    try:
        return _decode_parts(proto, opsets, tensors, strict)
    except ModelError as error:
        raise error if tensors.lacks_data else InvalidModelError(str(error)) from None


def _decode_parts(proto: ModelProto, opsets: dict[str, int], tensors: TensorReader, strict: bool) -> Model:
    record = Reader(tensors, opsets, ir_version=proto.ir_version, strict=strict).graph(proto.graph)
    model = Model(
        build_graph(record, opsets),
        proto.ir_version,
        producer_name=text(proto.producer_name),
        producer_version=text(proto.producer_version),
        domain=text(proto.domain),
        model_version=proto.model_version,
        notes=read_notes(proto, "configuration"),
    )
    definitions: dict[object, FunctionProto] = {}
    for definition in proto.functions:
        function = _decode_function(definition, opsets, tensors, strict)
        if definitions.setdefault(function.key, definition) != definition:
            raise ModelError(f"function {function.name!r} has two different definitions")
        model.functions[function.key] = function
    check_calls(model)
    model.untyped_outputs = frozenset(value.name for value in model.graph.outputs if value.declared is None)
    model.training = tuple([read_training(info, model.graph, tensors) for info in proto.training_info])
    return model


def function_from_proto(proto: FunctionProto, opsets: Mapping[str, int]) -> Function:
    """A function on its own, such as the body of a standard operator. `opsets` fills in what it does not import."""
    return _decode_function(proto, opsets, TensorReader(), False)


def _model_opsets(proto: ModelProto) -> dict[str, int]:
    if not proto.HasField("graph"):
        raise ModelError("there is no graph in it, so it is not an ONNX model or is truncated")
    if proto.ir_version < 1:
        raise ModelError("the model states no IR version; set its ir_version, or export it again")
    if proto.ir_version > NEWEST_IR_VERSION:
        raise ModelError(
            f"IR version {proto.ir_version} is newer than {NEWEST_IR_VERSION}, the newest known; "
            "upgrade graphopt and onnx, or export with an older version"
        )
    if proto.opset_import:
        return _opsets(proto.opset_import)
    if proto.ir_version >= OPSET_IMPORTS:
        raise ModelError("the model imports no opset, or is truncated before its opset_import; export or copy it again")
    return {"": 1}  # implied, before there were imports


def _opsets(imports: Iterable[Any]) -> dict[str, int]:
    """Of two imports of one domain the last counts, as in onnx and onnxruntime."""
    opsets = {domain_of(entry.domain): entry.version for entry in imports}
    for domain, newest in newest_opsets().items():
        version = opsets.get(domain, 1)
        if version > newest:
            raise ModelError(
                f"opset {version} of {domain or 'ai.onnx'} is newer than {newest}, the newest known; "
                "upgrade graphopt, or export with an older opset"
            )
        if version < 1 and not domain:
            raise ModelError(f"there is no opset {version} of ai.onnx; export the model again")
    return opsets


def _decode_function(proto: FunctionProto, outer: Mapping[str, int], tensors: TensorReader, strict: bool) -> Function:
    try:
        opsets = _opsets(proto.opset_import)
        reader = Reader(tensors, {**outer, **opsets}, ir_version=NEWEST_IR_VERSION, strict=strict)
        body = build_graph(reader.function(proto), reader.opsets, is_function=True)
        attributes: dict[str, Any] = dict.fromkeys(names_of(proto.attribute))
        for default in proto.attribute_proto:
            if default.ref_attr_name:
                raise ModelError(f"the default of {text(default.name)!r} refers to another attribute")
            content = reader.attribute(default, kind_by_content(default))
            attributes[text(default.name)] = _with_graphs(content, reader.opsets)
    except ModelError as error:
        raise ModelError(f"function {text(proto.name)!r}: {error}") from None
    # Of the model's opsets it keeps those that its nodes use and that it should have imported itself.
    used = {node.domain for node in body.walk()}
    opsets.update({domain: version for domain, version in reader.opsets.items() if domain in used})
    body.opsets.clear()
    body.opsets.update(opsets)
    return Function(domain_of(proto.domain), text(proto.name), body, text(proto.overload), attributes)


def _with_graphs(content: Any, opsets: dict[str, int]) -> Any:
    if isinstance(content, GraphRecord):
        return build_graph(content, dict(opsets))
    return tuple([_with_graphs(item, opsets) for item in content]) if type(content) is tuple else content
