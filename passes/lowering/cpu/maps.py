"""Chains of element-wise nodes and reductions, as one node each."""

from __future__ import annotations

from graphopt.ir import DType, Model, Node
from graphopt.manager import Context, graph_pass
from graphopt.passes.lowering.chains import Chaining
from graphopt.passes.lowering.cpu.groups import add_group, is_composite, is_elementwise
from graphopt.passes.lowering.cpu.scope import executed_graphs
from graphopt.runtime.cpu.inputs import MAX_READ
from graphopt.runtime.cpu.ops.composites import COMPOSITES
from graphopt.runtime.cpu.ops.operations import MAX_OPERANDS

MAX_LINKS = 32


@graph_pass
def group_elementwise(model: Model, context: Context) -> None:
    """Replace element-wise nodes and reductions that feed only one another by a Map, which stores what it must."""
    chaining = Chaining(
        is_link=lambda node: (is_elementwise(model, node) and not _may_be_on_sizes(node)) or is_composite(model, node),
        max_nodes=MAX_LINKS,
        max_operands=MAX_OPERANDS,
        may_feed=lambda node: not _must_be_stored(node),
        may_end=lambda node: node.output.dtype is DType.FLOAT,
    )
    for graph in executed_graphs(model):
        context.count("group_elementwise", chaining.fuse(graph, lambda nodes: add_group("Map", nodes)))


def _may_be_on_sizes(node: Node) -> bool:
    """Arithmetic on sizes is left for the recorder, which launches nothing for it."""
    shapes = [None if value.dtype.is_float else value.static_shape for value in node.operands]
    return all(shape is not None and len(shape) <= 1 and sum(shape) <= MAX_READ for shape in shapes)


def _must_be_stored(node: Node) -> bool:
    """Only a view can lose axes, or be given more, as the parameters of a normalization are."""
    is_parameter = any(user.op in COMPOSITES and node.output in user.inputs[1:] for user in node.output.users)
    return is_parameter or node.get("keepdims") == 0
