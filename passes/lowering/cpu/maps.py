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
        may_feed=lambda node: not _must_be_stored(node) and not _waits_for_another_product(node),
        may_end=lambda node: node.output.dtype is DType.FLOAT or node.op == "QuantizeLinear",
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


def _waits_for_another_product(node: Node) -> bool:
    """Whether it makes codes that then meet later ones, as where two branches of a network are added.

    A chain is the epilogue of one product. Ending here, the earlier branch is stored as bytes and not as int32.
    """
    decode = node.output.sole_user if node.op == "QuantizeLinear" else None
    join = decode.output.sole_user if decode is not None and decode.op == "DequantizeLinear" else None
    for operand in join.operands if join is not None else ():
        codes = operand.producer.operands[0] if operand.producer and operand.producer.op == "DequantizeLinear" else None
        other = codes.producer if codes is not None and codes.sole_user else None
        if other is not None and other.op == node.op and other.graph is node.graph and other.position > node.position:
            return True
    return False
