"""A model's inputs and outputs, after their shapes have changed."""

from __future__ import annotations

from dataclasses import replace

from graphopt.errors import UsageError, abridged, unknown_name
from graphopt.ir import DType, Graph, Model, Tensor, TensorType, Value, dims, is_foreign_body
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


_NARROW = {DType.INT64: DType.INT32, DType.DOUBLE: DType.FLOAT}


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


@graph_pass
def narrow_interface(model: Model, context: Context) -> None:
    """Make int64 inputs and outputs int32, and double ones float, behind a Cast, if the target lacks those types."""
    graph = model.graph
    narrow = {wide: dtype for wide, dtype in _NARROW.items() if not context.target.takes_type(wide)}
    for value in dict.fromkeys((*graph.inputs, *graph.outputs)):
        declared = value.declared
        if not isinstance(declared, TensorType) or declared.dtype not in narrow:
            continue
        narrowed = replace(declared, dtype=narrow[declared.dtype])
        if value.is_input:
            users = [user for user in value.users if not user.is_marker]
            if value.initializer is not None:
                graph.set_initializer(value, Tensor(value.initializer.numpy().astype(narrowed.dtype.numpy)))
            graph.set_input_type(value, narrowed)
            wide = graph.add_node("Cast", [value], {"to": declared.dtype}).output
            for user in users:
                user.graph.set_inputs(user, [wide if each is value else each for each in user.inputs])
        else:
            result = graph.add_node("Cast", [value], {"to": narrowed.dtype}).output
            graph.set_outputs([result if each is value else each for each in graph.outputs])
            graph.pass_name(value, result)
            result.declared = narrowed
        context.count("narrow_interface")
