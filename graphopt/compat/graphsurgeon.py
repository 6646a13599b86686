"""To and from onnx-graphsurgeon, without the losses of its own import and export.

What graphsurgeon would drop is put back by name. A model whose meaning it would change is refused.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from graphopt.errors import UnsupportedError, UsageError, cause_of, printable
from graphopt.io import Source, load
from graphopt.ir import Model, Node, Notes, OptionalType, SparseTensor, TensorType, Value
from graphopt.ir.tensor import encode_text
from graphopt.manager import Pass, graph_pass

__all__ = ["from_graphsurgeon", "graphsurgeon_pass", "to_graphsurgeon"]

_ORIGIN = "graphopt_origin"


def to_graphsurgeon(source: Model | Source) -> Any:
    """An `onnx_graphsurgeon.Graph` of the model. An overridable initializer appears as the input that it is."""
    import onnx_graphsurgeon as gs

    model = source if isinstance(source, Model) else load(source)
    if reason := next(_refusals(model), None):
        raise UnsupportedError(printable(f"graphsurgeon cannot hold this model: {reason}"))
    proto = model.to_proto()
    origin = load(proto)  # under the names that graphsurgeon gets to see
    defaults = {value.name for value in origin.graph.inputs if value.initializer is not None}
    _remove_where(proto.graph.initializer, lambda tensor: tensor.name in defaults)
    _remove_where(proto.graph.sparse_initializer, lambda tensor: tensor.values.name in defaults)
    try:
        graph = gs.import_onnx(proto)
    except Exception as problem:
        raise UnsupportedError(f"graphsurgeon cannot import this model: {cause_of(problem)}") from problem
    setattr(graph, _ORIGIN, origin)
    return graph


def from_graphsurgeon(graph: Any, like: Model | None = None) -> Model:
    """The model of an `onnx_graphsurgeon.Graph`. Tensors that share a name are given different ones first.

    Defaults, metadata and annotations are restored from the model that `to_graphsurgeon` was given, or from `like`,
    which is for a graph that was copied or made some other way.
    """
    import onnx_graphsurgeon as gs

    if not isinstance(graph, gs.Graph):
        raise UsageError(f"expected an onnx_graphsurgeon.Graph, not {type(graph).__name__}")
    origin: Model | None = like or vars(graph).get(_ORIGIN)
    _separate_names(graph)
    try:
        proto = gs.export_onnx(graph)
    except Exception as problem:
        raise UnsupportedError(f"graphsurgeon cannot export this graph: {cause_of(problem)}") from problem
    if origin is None:
        return load(proto)
    original = origin.to_proto()
    proto.ir_version = original.ir_version if graph.opset == origin.graph.opset else proto.ir_version
    _restore_initializers(proto.graph, original.graph)
    _restore_container_types(proto.graph, original.graph)
    model = load(proto)
    _restore_labels(model, origin)
    return model


def graphsurgeon_pass(function: Callable[..., object]) -> Pass:
    """Make a pass of a function that edits a graphsurgeon graph, or returns a new one. Keywords are its options."""

    @functools.wraps(function)
    def run(model: Model, **options: Any) -> None:
        graph = to_graphsurgeon(model)
        origin = vars(graph)[_ORIGIN]
        returned = function(graph, **options)
        result = from_graphsurgeon(returned if isinstance(returned, type(graph)) else graph, origin)
        if result.to_proto() != origin.to_proto():  # or a Fixpoint around it would never settle
            model.graph, model.functions, model.ir_version = result.graph, result.functions, result.ir_version

    return graph_pass(run)


def _refusals(model: Model) -> Iterator[str]:
    if model.training:
        yield "it drops training info"
    for function in model.functions.values():
        if function.overload:
            yield f"it erases the overload of the function {function.name!r}"
    for graph in model.graphs():
        for value in graph.values():
            if isinstance(value.declared, OptionalType):
                yield f"it has no optional type, which {value.name!r} is of"
        for node in graph:
            for name, content in node.attributes.items():
                items = content if isinstance(content, tuple) else (content,)
                if not items:
                    yield f"it fails on an empty list, such as {name!r} of {node}"
                elif isinstance(items[0], SparseTensor):
                    yield f"it loses the sparse tensor in {name!r} of {node}"
                elif any(
                    isinstance(item, str) and item != encode_text(item).decode(errors="replace") for item in items
                ):
                    yield f"it fails on text that is not UTF-8, such as {name!r} of {node}"


def _separate_names(graph: Any) -> None:
    """graphsurgeon would export two tensors of one name as an invalid model. The interface keeps its names."""
    inner = [tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs)]
    tensors = list({id(tensor): tensor for tensor in (*graph.inputs, *graph.outputs, *inner) if tensor.name}.values())
    taken, seen = {tensor.name for tensor in tensors}, Counter[str]()
    for tensor in tensors:
        name = tensor.name
        seen[name] += 1
        if seen[name] > 1:
            while (fresh := f"{name}_{seen[name]}") in taken:
                seen[name] += 1
            tensor.name = fresh
            taken.add(fresh)


def _restore_initializers(graph: Any, original: Any) -> None:
    """Put back the defaults and the unused initializers, and undo the copying of outer ones into bodies."""
    inputs, old_inputs = {value.name for value in graph.input}, {value.name for value in original.input}
    stored = {tensor.name: tensor for tensor in original.initializer}
    defined = {tensor.name for tensor in graph.initializer} | {name for node in graph.node for name in node.output}
    kept_inputs = inputs & old_inputs
    wanted = (stored.keys() & kept_inputs) | (stored.keys() - old_inputs - inputs - _names_read(original))
    current = {tensor.name: tensor for tensor in graph.initializer}
    computed = defined - current.keys()
    for body in _bodies(graph):
        copies = {
            tensor.name
            for tensor in body.initializer
            if tensor.name in stored and _same_data(tensor, current.get(tensor.name, stored[tensor.name]))
        }
        copies = copies - computed - {value.name for value in body.output}
        _remove_where(body.initializer, lambda tensor, names=copies: tensor.name in names)
        wanted |= copies
    wanted -= defined
    graph.initializer.extend(tensor for name, tensor in stored.items() if name in wanted)
    graph.sparse_initializer.extend(t for t in original.sparse_initializer if t.values.name in kept_inputs)


def _restore_container_types(graph: Any, original: Any) -> None:
    """graphsurgeon keeps no more of a sequence or a map than an element type."""
    containers = {value.name: value.type for value in _declarations(original) if not value.type.HasField("tensor_type")}
    for value in _declarations(graph):
        if value.name in containers:
            value.type.CopyFrom(containers[value.name])


def _restore_labels(model: Model, origin: Model) -> None:
    for field in ("producer_name", "producer_version", "domain", "model_version", "notes"):
        setattr(model, field, getattr(origin, field))
    old_graphs = {(graph.name, graph.parent is None): graph for graph in reversed(origin.graphs())}
    old_nodes = {_identity(node): node for graph in origin.graphs() for node in graph}
    old_values = {value.name: value for graph in origin.graphs() for value in graph.values()}
    values = {value.name: value for graph in model.graphs() for value in graph.values()}
    for graph in model.graphs():
        if old_graph := origin.graph if graph is model.graph else old_graphs.get((graph.name, graph.parent is None)):
            graph.notes = _merged(old_graph.notes, graph.notes)
        for node in graph:
            if old_node := old_nodes.get(_identity(node)):
                node.notes, node.attribute_notes = old_node.notes, old_node.attribute_notes
    for name in filter(None, [name for name in values if name in old_values]):
        _restore_value(values[name], old_values[name], values)


def _restore_value(value: Value, old: Value, values: dict[str, Value]) -> None:
    value.notes = old.notes
    new_type, old_type = value.declared, old.declared
    if isinstance(new_type, TensorType) and isinstance(old_type, TensorType):
        same_rank = len(new_type.shape or ()) == len(old_type.shape or ())
        dims = old_type.dim_denotations if same_rank else ()
        value.declared = replace(new_type, denotation=old_type.denotation, dim_denotations=dims)
    parameters = {key: values[other.name] for key, other in old.quantization.items() if other.name in values}
    if parameters and value.graph is not None and all(map(value.graph.sees, parameters.values())):
        value.graph.annotate(value, parameters)


def _merged(old: Notes, new: Notes) -> Notes:
    """A graph's doc string is graphsurgeon's to edit."""
    return replace(old, doc_string=new.doc_string)


def _identity(node: Node) -> tuple[str, str, str]:
    return node.op, node.name, "" if node.name or not node.outputs else node.output.name


def _bodies(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield body
                yield from _bodies(body)


def _declarations(graph: Any) -> list[Any]:
    return [value for each in (graph, *_bodies(graph)) for value in (*each.input, *each.output, *each.value_info)]


def _names_read(graph: Any) -> set[str]:
    read = {name for each in (graph, *_bodies(graph)) for node in each.node for name in node.input}
    return read | {value.name for value in graph.output}


def _same_data(first: Any, second: Any) -> bool:
    fields = ("data_type", "dims", "raw_data", "string_data")
    return all(getattr(first, field) == getattr(second, field) for field in fields)


def _remove_where(items: Any, condition: Callable[..., bool]) -> None:
    for index in reversed(range(len(items))):
        if condition(items[index]):
            del items[index]
