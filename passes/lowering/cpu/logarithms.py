"""Logarithms that decide a discrete result, as in `floor(log(n) / log(2))`."""

from __future__ import annotations

from graphopt.ir import Model
from graphopt.manager import Context, graph_pass
from graphopt.passes.lowering.cpu.groups import add_group, is_builtin
from graphopt.passes.lowering.cpu.scope import executed_graphs
from graphopt.rewrite.discrete import Sensitivity


@graph_pass
def leave_logarithms_to_numpy(model: Model, context: Context) -> None:
    """Run a sensitive Log with NumPy's kernel. The native one rounds differently, also from a Log of a constant."""
    sensitive = Sensitivity(model)
    logarithms = [node for graph in executed_graphs(model) for node in graph if node.op == "Log"]
    for node in [node for node in logarithms if is_builtin(model, node) and node.output in sensitive]:
        node.graph.replace_uses(node.output, add_group("WithNumpy", [node]))
        node.graph.remove(node)
        context.count("leave_logarithms_to_numpy")
