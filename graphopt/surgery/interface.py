"""Edits at a model's inputs and outputs. Each changes the model in place, or raises and leaves it as it was."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from graphopt.builder.ops import Ops
from graphopt.errors import GraphError
from graphopt.ir import Model, Node, Value
from graphopt.ir.scopes import is_foreign_body
from graphopt.ir.types import TypeLike, merge
from graphopt.shapes import Declarer, infer_shapes
from graphopt.surgery.lookup import ValueLike, editable, free_name, main_value


def rename(model: Model, names: Mapping[str, str]) -> None:
    """Rename values, all at once, so two may swap names. An intermediate value that had a new name is renamed."""
    graph = editable(model).graph
    renamed = {graph.value(old): new for old, new in names.items()}
    for value, new in renamed.items():
        if not new:
            raise GraphError(f"{value.name!r} needs a new name that is not empty")
        if value.graph is not None and (value in value.graph.pinned or is_foreign_body(value.graph)):
            raise GraphError(f"{value.name!r} is found by its name from outside its graph, so it must keep it")
    interface = dict.fromkeys([*graph.inputs, *graph.outputs, *renamed])
    for name, count in Counter(renamed.get(value, value.name) for value in interface).items():
        if count > 1 and name:
            raise GraphError(f"two values would be named {name!r}: rename the other one too")
    values = [value for inner in graph.graphs() if not is_foreign_body(inner) for value in inner.values()]
    taken = {*(value.name for value in values), *names.values()}
    for value in values:
        if value not in renamed and value.name in names.values():
            value.name = free_name(value.name, taken)
    for value, new in renamed.items():
        value.name = new


def expose(model: Model, *values: ValueLike) -> None:
    """Add intermediate values to the outputs, with their inferred types."""
    graph = editable(model).graph
    wanted = [found for found in dict.fromkeys(main_value(model, value) for value in values) if not found.is_output]
    _declare(model, wanted)
    graph.set_outputs([*graph.outputs, *wanted])


def insert_after(model: Model, value: ValueLike, build: Callable[[Ops, Value], Value]) -> Value:
    """Make every reader of a value read `build(op, value)` instead. An output's name moves to the new value."""
    graph = editable(model).graph
    old = value if isinstance(value, Value) else graph.value(value)
    assert old.graph is not None
    readers = list(old.users)
    with _undone_on_failure(model):
        new = _one_value(build(model.builder(old.graph), old))
        if old.is_output and (old.is_input or not old.graph.can_take_over(old, new)):
            raise GraphError(f"{old.name!r} is an output, so it needs a new value to pass its name to")
    if old.is_output:
        old.graph.pass_name(old, new)
        new.declared = None if old.graph is graph else new.declared
    _redirect(readers, old, new)
    return new


def preprocess(
    model: Model, input: ValueLike, type: TypeLike, build: Callable[[Ops, Value], Value], *, name: str = ""
) -> Value:
    """Replace an input by a new one of another type, from which `build(op, new)` computes the old one.

    The new input is returned. It has the old one's place, and its name unless another is given.
    """
    graph = editable(model).graph
    old = main_value(model, input)
    if not old.is_input or old.is_output:
        raise GraphError(f"{old.name!r} must be an input of the model, and not an output too")
    if name != old.name and name in (value.name for value in (*graph.inputs, *graph.outputs)):
        raise GraphError(f"the model already has an input or output {name!r}")
    readers, order = list(old.users), graph.inputs
    with _undone_on_failure(model):
        new = graph.add_input(name or old.name, type)
        result = _one_value(build(model.builder(), new))
        if len(old.users) > len(readers):
            raise GraphError(f"the steps read {old.name!r} itself, which they are to replace")
        if result.type and old.declared:
            try:
                merge(result.type, old.declared)
            except GraphError:
                raise GraphError(f"the steps give {result.type}, but {old.name!r} is {old.declared}") from None
    _redirect(readers, old, result)
    graph.remove_input(old)
    graph.order_inputs(new if value is old else value for value in order)
    return new


def postprocess(model: Model, build: Callable[..., Mapping[str, Value]]) -> None:
    """Replace the outputs by those that `build(op, *outputs)` returns, by name. It may return old ones too."""
    graph = editable(model).graph
    with _undone_on_failure(model):
        results = build(model.builder(), *graph.outputs)
        if not isinstance(results, Mapping) or not results:
            raise GraphError('the steps must return the new outputs by name, as in {"label": op.ArgMax(scores)}')
        for name in results.keys() & {value.name for value in graph.inputs}:
            raise GraphError(f"{name!r} is the name of an input: choose another for the output")
        values = [_one_value(value) for value in results.values()]
        op = model.builder()
        values = [op.Identity(v) if v.is_input or v in values[:at] else v for at, v in enumerate(values)]
        _declare(model, [value for value in values if not value.is_output])
    graph.set_outputs(values)
    for value, name in zip(values, results, strict=True):
        value.name = name


def _declare(model: Model, values: list[Value]) -> None:
    declarer = Declarer(infer_shapes(model).graph)
    types = {value: declarer.boundary_type(value) for value in values}
    for value, declared in types.items():
        value.declared, value.omitted = declared, False


def _one_value(result: object) -> Value:
    if not isinstance(result, Value):
        raise GraphError(f"the steps must give a Value, as op.Relu(x) does, not {type(result).__name__}")
    return result


def _redirect(readers: list[Node], old: Value, new: Value) -> None:
    for reader in readers:
        reader.graph.set_inputs(reader, [new if value is old else value for value in reader.inputs])


@contextlib.contextmanager
def _undone_on_failure(model: Model) -> Iterator[None]:
    """Take out what a user's function has added, if it or a check of its result fails."""
    graph = model.graph
    nodes, values = set(graph.walk()), {value for inner in graph.graphs() for value in inner.values()}
    try:
        yield
    except BaseException:
        for node in reversed(list(graph.walk())):
            if node not in nodes and node.alive and (node.graph.owner is None or node.graph.owner in nodes):
                graph.remove(node)
        for value in [value for inner in graph.graphs() for value in inner.values() if value not in values]:
            (graph.remove_input if value.is_input else graph.remove_initializer)(value)
        raise
