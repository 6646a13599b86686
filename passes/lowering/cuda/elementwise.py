"""Element-wise nodes on a GPU join into chains, each of which is one kernel."""

from __future__ import annotations

from graphopt.ir import Graph, Node, TensorType, Value
from graphopt.ir.clone import clone_node
from graphopt.passes.lowering.chains import Chaining
from graphopt.runtime.cuda.elementwise import CHAIN, CHAIN_DOMAIN
from graphopt.runtime.cuda.expressions import is_expressible, operands_read

MAX_NODES = 48
MAX_OPERANDS = 16


def fuse_chains(root: Graph, provider: str) -> None:
    """Fuse the element-wise nodes that are placed on `provider`, at every depth."""
    chaining = Chaining(
        is_link=lambda node: node.provider == provider and is_expressible(node),
        max_nodes=MAX_NODES,
        max_operands=MAX_OPERANDS,
        operands_of=operands_read,
    )
    for graph in root.graphs():
        if graph.owner is not None and graph.owner.domain == CHAIN_DOMAIN:
            continue
        for node in graph:
            if node.provider == provider and node.op in ("Conv", "Gemm"):
                _detach_bias(node)
        chaining.fuse(graph, _add_chain)


def _detach_bias(node: Node) -> None:
    """cuBLAS leaves the bias to a second kernel. As an Add, it joins the activation's kernel instead."""
    graph, bias, result, user = node.graph, node.input(2), node.output, node.output.sole_user
    if bias is None or user is None or user.graph is not graph or user.provider != node.provider:
        return
    tensor, shape = bias.constant, result.shape
    if tensor is None or shape is None or len(shape) < 2 or tensor.shape != shape[1:2] or not is_expressible(user):
        return
    if node.get("beta", 1.0) != 1.0 or node.get("group", 1) != 1 or tensor.dtype is not result.dtype:
        return
    by_channel = Value.of(tensor.reshaped(tensor.shape + (1,) * (len(shape) - 2)))
    add = graph.add_node("Add", [result, by_channel], before=user)
    add.provider, add.output.type = node.provider, TensorType(result.dtype, shape)
    graph.set_inputs(user, [add.output if value is result else value for value in user.inputs])
    graph.set_input(node, 2, None)


def _add_chain(nodes: list[Node]) -> Value:
    last, graph = nodes[-1], nodes[-1].graph
    inside = {node.output for node in nodes}
    read = (value for node in nodes for value in operands_read(node))
    operands = [value for value in dict.fromkeys(read) if value not in inside]

    body = Graph(CHAIN, parent=graph)
    copies = {value: body.add_input(value.name, None) for value in operands}
    for value, stand_in in copies.items():
        stand_in.type = value.type
    for node in nodes:
        # A constant that an expression has built in stays a constant, even if another node takes it as an operand.
        built_in = {
            value: copies.pop(value) for value in node.operands if value in copies and value not in operands_read(node)
        }
        clone_node(node, body, None, copies)
        copies.update(built_in)
    body.set_outputs([copies[last.output]])

    name = last.name or "+".join(node.op_type for node in nodes)
    fused = graph.add_node(CHAIN, operands, {"body": body}, domain=CHAIN_DOMAIN, name=name, before=last)
    fused.provider, fused.output.type = last.provider, last.output.type
    return fused.output
