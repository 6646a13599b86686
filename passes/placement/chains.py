"""Lowering for the CUDA provider: element-wise nodes join into chains, each of which is one kernel."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphopt.ir import Graph, Node, TensorType, Value
from graphopt.ir.clone import clone_node
from graphopt.runtime.cuda.elementwise import CHAIN, CHAIN_DOMAIN
from graphopt.runtime.cuda.expressions import is_expressible, operands_read

MAX_NODES = 48
MAX_OPERANDS = 16


@dataclass(eq=False)
class _Chain:
    """Nodes whose results nothing else reads, but for the last one's. They are gathered from the last backwards."""

    nodes: list[Node] = field(default_factory=list)
    operands: dict[Value, None] = field(default_factory=dict)

    def has_room_for(self, node: Node) -> bool:
        return len(self.nodes) < MAX_NODES and len(self.operands) + len(node.operands) <= MAX_OPERANDS

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self.operands.pop(node.output, None)
        self.operands.update(dict.fromkeys(operands_read(node)))


def fuse_chains(root: Graph, provider: str) -> None:
    """Fuse the element-wise nodes that are placed on `provider`, at every depth."""
    for graph in root.graphs():
        if graph.owner is not None and graph.owner.domain == CHAIN_DOMAIN:
            continue
        for node in graph:
            if node.provider == provider and node.op in ("Conv", "Gemm"):
                _detach_bias(node)
        _replace([chain for chain in _find_chains(graph, provider) if len(chain.nodes) > 1], graph)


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


def _find_chains(graph: Graph, provider: str) -> list[_Chain]:
    chains: list[_Chain] = []
    chain_of: dict[Node, _Chain] = {}
    for node in reversed(graph.nodes):
        if node.provider == provider and is_expressible(node):
            readers = {chain_of.get(user) for user in node.output.users}
            chain = readers.pop() if len(readers) == 1 else None
            if chain is None or not chain.has_room_for(node):
                chains.append(chain := _Chain())
            chain.add(node)
            chain_of[node] = chain
    return chains[::-1]


def _replace(chains: list[_Chain], graph: Graph) -> None:
    """Each reader is rewired once, however many chains it reads."""
    fused = {chain.nodes[0].output: _fused(chain) for chain in chains}
    for user in dict.fromkeys(user for value in fused for user in value.users if not user.is_marker):
        graph.set_inputs(user, [value and fused.get(value, value) for value in user.inputs])
    for old, new in fused.items():
        new.name = old.name
        graph.replace_uses(old, new)
    for chain in chains:
        for node in chain.nodes:
            graph.remove(node)


def _fused(chain: _Chain) -> Value:
    last, graph = chain.nodes[0], chain.nodes[0].graph
    inside = {node.output for node in chain.nodes}
    read = (value for node in reversed(chain.nodes) for value in operands_read(node))
    operands = [value for value in dict.fromkeys(read) if value not in inside]

    body = Graph(CHAIN, parent=graph)
    copies = {value: body.add_input(value.name, None) for value in operands}
    for value, stand_in in copies.items():
        stand_in.type = value.type
    for node in reversed(chain.nodes):
        # A constant that an expression has built in stays a constant, even if another node takes it as an operand.
        built_in = {
            value: copies.pop(value) for value in node.operands if value in copies and value not in operands_read(node)
        }
        clone_node(node, body, None, copies)
        copies.update(built_in)
    body.set_outputs([copies[last.output]])

    name = last.name or "+".join(node.op_type for node in reversed(chain.nodes))
    fused = graph.add_node(CHAIN, operands, {"body": body}, domain=CHAIN_DOMAIN, name=name, before=last)
    fused.provider, fused.output.type = last.provider, last.output.type
    return fused.output
