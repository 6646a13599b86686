"""Merges or embeds models, and resolves conflicts between their opsets, functions and names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from graphopt.errors import GraphError, abridged
from graphopt.io.tensors import inline
from graphopt.io.wire import flatten
from graphopt.io.writer import encode_function
from graphopt.ir import Dim, Expr, Function, Model, TensorType, Value, dims, types
from graphopt.ir.clone import splice
from graphopt.ir.model import FunctionKey
from graphopt.ir.schema import find_schema, qualified
from graphopt.ir.scopes import is_foreign_body
from graphopt.manager import PassManager
from graphopt.passes.opset import convert_opset
from graphopt.shapes import infer_shapes
from graphopt.surgery.lookup import Source, ValueLike, as_model, editable, free_name, main_value


def merge(first: Source, second: Source, connect: Mapping[str, str] | Iterable[tuple[str, str]] | None = None) -> Model:
    """A new model that runs `first`, and feeds some of its values to inputs of `second`.

    `connect` pairs those, as in `{"logits": "x"}`. By default outputs go to the inputs of the same name, or else the
    only output to the only input. With `{}` the two run side by side. The result takes the other inputs and gives the
    other outputs. Where their names clash, those of `second` get a number.
    """
    model, other = as_model(first).copy(), as_model(second)
    graph = model.graph
    pairs = (
        _by_default(model, other) if connect is None else connect.items() if isinstance(connect, Mapping) else connect
    )
    sources = {target: main_value(model, source) for source, target in pairs}
    kept = [value for value in graph.outputs if value not in sources.values()]
    graph.set_outputs(kept)
    taken = {value.name for value in (*graph.inputs, *kept)}
    labels = _labels_for(model, other, sources)
    for value in other.graph.inputs:
        if value.name not in sources:
            name, declared = free_name(value.name, taken), _relabelled(value.declared, labels)
            sources[value.name] = graph.add_input(name, declared, value.initializer)
    outputs = list(kept)
    for old, new in zip(other.graph.outputs, embed(model, other, sources), strict=True):
        if new.is_input or new in outputs:
            new = graph.add_node("Identity", [new]).output
        new.name, new.declared = free_name(old.name, taken), _relabelled(old.declared, labels)
        outputs.append(new)
    graph.set_outputs(outputs)
    model.notes = replace(
        model.notes, metadata=tuple((dict(other.notes.metadata) | dict(model.notes.metadata)).items())
    )
    return model


def embed(model: Model, other: Source, inputs: Mapping[str, ValueLike] | Sequence[ValueLike]) -> list[Value]:
    """Copy another model's nodes into this one, reading these values for its inputs. Returns its outputs.

    The older of the two opsets is raised to the newer. Weights are shared, and not copied.
    """
    graph, guest = editable(model).graph, as_model(other).copy()
    if guest.training:
        raise GraphError("a model with training info cannot become part of another")
    copies = _arguments(model, guest, inputs)
    _agree_on_opsets(model, guest)
    _adopt_functions(model, guest)
    model.registry = model.registry.with_domains(guest.registry.domains)
    model.ir_version = max(model.ir_version, guest.ir_version)
    for inner in guest.graph.graphs():  # its names for sizes mean nothing here
        for value in () if is_foreign_body(inner) else inner.values():
            value.declared = _relabelled(value.declared, {})
            if value.initializer is None:
                value.type = value.contents = None
    splice(guest.graph, graph, None, copies)
    return [copies[value] for value in guest.graph.outputs]


def _by_default(first: Model, second: Model) -> list[tuple[str, str]]:
    outputs = [value.name for value in first.graph.outputs]
    inputs = [value.name for value in second.graph.inputs if value.initializer is None]
    if same := [(name, name) for name in inputs if name in outputs]:
        return same
    if len(outputs) == len(inputs) == 1:
        return [(outputs[0], inputs[0])]
    given, taken = (abridged(list(map(repr, names)), 8) for names in (outputs, inputs))
    raise GraphError(f"say which outputs to connect to which inputs: the first gives {given}, the second takes {taken}")


def _arguments(model: Model, guest: Model, inputs: Mapping[str, ValueLike] | Sequence[ValueLike]) -> dict[Value, Value]:
    required = [value for value in guest.graph.inputs if value.initializer is None]
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(required):
            raise GraphError(f"the other model takes {len(required)} inputs, not {len(inputs)}")
        inputs = {parameter.name: given for parameter, given in zip(required, inputs, strict=True)}
    arguments = {guest.graph.value(name): main_value(model, given) for name, given in inputs.items()}
    infer_shapes(model)
    for parameter, given in arguments.items():
        if not parameter.is_input:
            raise GraphError(f"{parameter.name!r} is not an input of the other model")
        try:
            if given.type and parameter.declared:
                types.merge(given.type, parameter.declared)
        except GraphError:
            found = f"{given.name!r} is {given.type}"
            raise GraphError(f"{found}, but the input {parameter.name!r} takes {parameter.declared}") from None
    for parameter in guest.graph.inputs:
        if parameter not in arguments:
            if parameter.initializer is None:
                raise GraphError(f"the input {parameter.name!r} of the other model needs a value")
            guest.graph.freeze_input(parameter)
    return arguments


def _agree_on_opsets(model: Model, guest: Model) -> None:
    for domain in sorted(model.opsets.keys() & guest.opsets.keys() - {""}):
        versions = model.opsets[domain], guest.opsets[domain]
        older = model if versions[0] < versions[1] else guest
        for node in older.graph.walk() if versions[0] != versions[1] else ():
            is_same = node.is_standard and node.schema is find_schema(node.op, max(versions))
            if node.domain == domain and not is_same and not older.callee(node):
                raise GraphError(f"the models import versions {min(versions)} and {max(versions)} of {domain!r}")
    opset = max(model.graph.opset, guest.graph.opset)
    for each in (guest, model):
        if 0 < each.graph.opset < opset:
            PassManager([convert_opset.configured(opset=opset)]).run(each)
    for domain, version in guest.opsets.items():
        model.opsets[domain] = max(version, model.opsets.get(domain, 0))


def _adopt_functions(model: Model, guest: Model) -> None:
    """A function that both have is kept once if it is the same, in what it calls too. Otherwise it gets a number."""
    shared = guest.functions.keys() & model.functions.keys()
    clashing = {key for key in shared if _encoded(guest.functions[key]) != _encoded(model.functions[key])}
    while callers := {key for key in shared - clashing if _calls(guest, guest.functions[key], clashing)}:
        clashing |= callers
    taken = {key[1] for key in (*model.functions, *guest.functions)}
    names = {key: free_name(key[1], taken) for key in sorted(clashing)}
    for node in (node for root in guest.roots() for node in root.walk()):
        if name := names.get((node.domain, node.op_type, node.overload)):
            node.op_type, node.op = name, qualified(node.domain, name)
    for key, function in guest.functions.items():
        function.name = names.get(key, function.name)
        model.functions.setdefault(function.key, function)


def _encoded(function: Function) -> bytes:
    return flatten(encode_function(function, inline))


def _calls(model: Model, function: Function, keys: set[FunctionKey]) -> bool:
    return any((callee := model.callee(node)) and callee.key in keys for node in function.body.walk())


def _labels_for(first: Model, second: Model, sources: Mapping[str, Value]) -> dict[str, Dim]:
    """Runtimes take one name for one size. So a name of `second` becomes what it is connected to, or else a new one."""
    labels: dict[str, Dim] = {}
    for value in second.graph.inputs:
        if value.name in sources:
            pairs = zip(_declared_shape(value), _declared_shape(sources[value.name]), strict=False)
            labels |= {
                label: size for own, size in pairs if (label := _label(own)) and (_label(size) or type(size) is int)
            }
    values = (value for graph in first.graph.graphs() for value in graph.values())
    taken = {_label(size) for value in values for size in _declared_shape(value)}
    for value in (*second.graph.inputs, *second.graph.outputs):
        for label in filter(None, map(_label, _declared_shape(value))):
            if label not in labels:
                labels[label] = dims.named(free_name(label, taken))
    return labels


def _declared_shape(value: Value) -> tuple[Dim, ...]:
    return value.declared.shape or () if isinstance(value.declared, TensorType) else ()


def _label(size: Dim) -> str:
    return dims.label_of(size) or "" if isinstance(size, Expr) else ""


def _relabelled(declared: types.Type | None, labels: Mapping[str, Dim]) -> types.Type | None:
    if not isinstance(declared, TensorType) or declared.shape is None:
        return declared
    sizes = (labels.get(label, dims.unknown()) if (label := _label(size)) else size for size in declared.shape)
    return replace(declared, shape=tuple(sizes))
