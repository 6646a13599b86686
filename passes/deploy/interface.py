"""A model's inputs and outputs, after their shapes have changed."""

from __future__ import annotations

from dataclasses import replace

from graphopt.errors import UsageError, abridged, unknown_name
from graphopt.ir import Graph, Model, TensorType, Value, dims
from graphopt.ir.scopes import is_foreign_body
from graphopt.manager import Context, graph_pass
from graphopt.shapes import Declarer


def find_input(graph: Graph, name: str) -> Value:
    """The empty name stands for a model's only input."""
    if not name:
        required = [value for value in graph.inputs if value.initializer is None]
        if len(required) != 1:
            names = abridged([repr(value.name) for value in required], 8)
            raise UsageError(f"a shape needs the name of its input: {names}")
        return required[0]
    found = next((value for value in graph.inputs if value.name == name), None)
    if found is None:
        raise unknown_name("input", name, (value.name for value in graph.inputs))
    return found


@graph_pass
def redeclare_outputs(model: Model, context: Context) -> None:
    """Declare the outputs with the shapes that they now have."""
    context.infer_shapes()
    declarer = Declarer(model.graph)
    for value in model.graph.outputs:
        if not value.is_input:
            value.declared = declarer.declare(value)


def forget_declared_sizes(graph: Graph) -> None:
    """Keep only types and ranks where the sizes came from input shapes that no longer hold."""
    for inner in graph.graphs():
        kept = (
            {*inner.inputs, *inner.outputs} if is_foreign_body(inner) else set(graph.inputs if inner is graph else ())
        )
        for value in inner.values():
            declared = value.declared
            if isinstance(declared, TensorType) and declared.shape and value not in kept:
                sizes = (dims.unknown() if isinstance(size, int) else size for size in declared.shape)
                value.declared = replace(declared, shape=tuple(sizes))
