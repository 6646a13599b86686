"""Constants as initializers: one of each, and none that is unused."""

from collections.abc import Hashable

from graphopt.ir import Graph, Model, SparseTensor, Tensor, Value, attribute_key, encloses, is_foreign_body
from graphopt.manager import Context, graph_pass

_SMALL_BYTES = 1024


@graph_pass
def constants_to_initializers(model: Model, context: Context) -> None:
    """Turn Constant nodes into initializers. A sparse one stays a node, the only form that onnx's checker accepts."""
    for node in model.graph.walk():
        tensor = node.output.constant if node.op == "Constant" else None
        if tensor is not None and not isinstance(tensor, SparseTensor):
            replace_by_constant(node.output, tensor)
            model.graph.remove(node)
            context.count("constants_to_initializers")


@graph_pass
def remove_dead_initializers(model: Model, context: Context) -> None:
    """Remove unused dense and sparse initializers, in subgraphs too.

    Overridable ones stay, as do those that an output, a quantization annotation or training info refers to.
    """
    graphs = model.graph.graphs()
    while dead := [v for graph in graphs for v in graph.initializers if not (v.users or v.is_input or v.mutable)]:
        for value in dead:  # its annotation goes with it, which may leave more
            model.graph.remove_initializer(value)
        context.count("remove_dead_initializers", len(dead))


@graph_pass
def merge_equal_initializers(model: Model, context: Context) -> None:
    """Deduplicate constants that have the same type, shape and bits."""
    first: dict[Hashable, Value] = {}
    for graph in model.graph.graphs():
        outermost = _sharing_scope(graph)
        for value in graph.initializers:
            tensor = value.constant
            if tensor is None or value.is_output or value.quantization:
                continue
            # A small constant stays in its own graph: capturing it would cost a body more than it saves.
            if type(tensor) is Tensor and tensor.dtype.bits and tensor.nbytes <= _SMALL_BYTES:
                kept = first.setdefault((graph, tensor.dtype, tensor.shape, tensor.numpy().tobytes()), value)
            else:
                kept = first.setdefault((outermost, attribute_key(tensor)), value)
            if kept is not value:
                if not graph.sees(kept):
                    _common_scope(graph, kept).move_initializer(kept)
                graph.replace_uses(value, kept)
                graph.remove_initializer(value)
                context.count("merge_equal_initializers")


def replace_by_constant(old: Value, tensor: Tensor) -> None:
    """Make an initializer, under the same name, stand for a node's output."""
    assert old.graph is not None
    old.graph.supersede(old, old.graph.add_initializer(tensor))


def _common_scope(graph: Graph, value: Value) -> Graph:
    while not encloses(graph, value.graph) and graph.parent is not None:
        graph = graph.parent
    return graph


def _sharing_scope(graph: Graph) -> Graph:
    """The outermost graph that this one may share nodes and constants with."""
    while graph.parent is not None and not is_foreign_body(graph):
        graph = graph.parent
    return graph
