"""NonZero, as a count and then the positions. The size of its result is then an operand like any other."""

from __future__ import annotations

from graphopt.ir import DType, Model, TensorType
from graphopt.manager import Context, graph_pass
from graphopt.passes.lowering.cpu.groups import is_builtin
from graphopt.passes.lowering.cpu.scope import executed_graphs
from graphopt.runtime.cpu.ops.groups import DOMAIN

_TYPES = DType.BOOL, DType.UINT8, DType.INT32, DType.INT64, DType.FLOAT, DType.DOUBLE


@graph_pass
def split_nonzero(model: Model, context: Context) -> None:
    """Replace NonZero by CountNonZero and FindNonZero."""
    for graph in executed_graphs(model):
        for node in graph:
            if node.op == "NonZero" and is_builtin(model, node) and node.operands[0].dtype in _TYPES:
                count = graph.add_node("CountNonZero", node.operands, domain=DOMAIN, before=node).output
                found = graph.add_node(
                    "FindNonZero", [*node.operands, count], domain=DOMAIN, name=node.name, before=node
                )
                count.type, found.output.type = TensorType(DType.INT64, ()), node.output.type
                graph.replace_uses(node.output, found.output)
                graph.remove(node)
                context.count("split_nonzero")
