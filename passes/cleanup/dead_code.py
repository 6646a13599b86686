"""Dead code elimination (DCE)."""

from graphopt.ir import Model
from graphopt.manager import Context, graph_pass


@graph_pass
def remove_dead_nodes(model: Model, context: Context) -> None:
    """Dead code elimination: remove nodes whose results are unused, in subgraphs too."""
    # A node without outputs can only be there for a side effect.
    for node in reversed(list(model.graph.walk())):
        outputs = node.outputs
        if outputs and not outputs[0].users and node.alive and not any(value.users for value in outputs):
            model.graph.remove(node)
            context.count("remove_dead_nodes")
