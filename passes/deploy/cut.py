"""Extracts the subgraph between some values."""

from __future__ import annotations

from collections.abc import Sequence

from graphopt.errors import UsageError, abridged, unknown_name
from graphopt.ir import Graph, Model, Value, reads
from graphopt.manager import Context, graph_pass
from graphopt.passes.cleanup.dead_code import remove_dead_nodes
from graphopt.passes.initializers.constants import remove_dead_initializers
from graphopt.shapes import Declarer


@graph_pass
def cut(model: Model, context: Context, *, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> None:
    """Keep only what computes `outputs` from `inputs`, which name any values of the main graph.

    Left out, the outputs are the model's own, and the inputs are those of its own that are needed.
    """
    graph = model.graph
    if model.training:
        raise UsageError("a model with training info cannot be cut, since training may read any part of it")
    starts, ends = _find(graph, inputs), _find(graph, outputs) or list(graph.outputs)
    needed = _needed_inputs(graph, ends, set(starts))
    if starts and (missing := [repr(value.name) for value in needed if value.initializer is None]):
        raise UsageError(f"the cut also needs {abridged(missing, 8)}: add it, or a value that follows from it")
    context.infer_shapes()
    declarer = Declarer(graph)
    types = {value: declarer.boundary_type(value) for value in (*starts, *ends)}
    graph.set_outputs([])
    stand_ins = {value: graph.add_input("", types[value]) for value in starts}
    for old, new in stand_ins.items():
        graph.replace_uses(old, new)
        graph.pass_name(old, new)
        new.declared = types[old]
    for value in ends:
        value.declared, value.omitted = types[value], False
    graph.set_outputs(stand_ins.get(value, value) for value in ends)
    remove_dead_nodes.run(model, context)
    asked_for = set(stand_ins.values())
    for value in graph.inputs:
        if not value.users and value not in asked_for:
            graph.remove_input(value)
    remove_dead_initializers.run(model, context)


def _find(graph: Graph, names: Sequence[str]) -> list[Value]:
    values = {value.name: value for value in graph.values() if value.name}
    for name in names:
        if name not in values:
            if any(value.name == name for body in graph.graphs() for value in body.values()):
                raise UsageError(f"{name!r} is inside the body of an If, Loop or Scan, where no cut can be made")
            raise unknown_name("value", name, values)
    return [values[name] for name in dict.fromkeys(names)]


def _needed_inputs(graph: Graph, ends: list[Value], starts: set[Value]) -> list[Value]:
    """The model's inputs that the ends depend on other than through the starts, in order."""
    seen, pending = set(starts), list(ends)
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            pending += reads(value.producer) if value.producer else ()
    return [value for value in graph.inputs if value in seen and value not in starts]
