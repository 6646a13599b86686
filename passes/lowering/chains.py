"""Chains of element-wise nodes and reductions, as one node each."""

from __future__ import annotations

from graphopt.ir import DType, Graph, Model, Node
from graphopt.manager import Context, graph_pass
from graphopt.passes.lowering.groups import is_composite, is_elementwise, replace_by_group
from graphopt.passes.lowering.scope import executed_graphs
from graphopt.runtime.cpu.ops.composites import COMPOSITES

MAX_LINKS = 32


@graph_pass
def group_elementwise(model: Model, context: Context) -> None:
    """Replace element-wise nodes and reductions that feed only one another by a Map, which stores what it must."""
    for graph in executed_graphs(model):
        for chain in _chains(model, graph):
            replace_by_group("Map", chain)
            context.count("group_elementwise")


def _chains(model: Model, graph: Graph) -> list[list[Node]]:
    """From the last node back: one joins a chain if that has all of its users."""
    chains: list[list[Node]] = []
    chain_of: dict[Node, list[Node]] = {}
    for node in reversed(graph.nodes):
        if not (is_elementwise(model, node) or is_composite(model, node)):
            continue
        users = node.output.users
        chain = chain_of.get(next(iter(users))) if users and not _must_be_stored(node) else None
        if chain is None or len(chain) >= MAX_LINKS or any(chain_of.get(user) is not chain for user in users):
            if node.output.dtype is not DType.FLOAT:  # arithmetic on sizes is better left for the recorder to evaluate
                continue
            chains.append(chain := [])
        chain.append(node)
        chain_of[node] = chain
    return [chain[::-1] for chain in reversed(chains) if len(chain) > 1]


def _must_be_stored(node: Node) -> bool:
    """Only a view can lose axes, or be given more, as the parameters of a normalization are."""
    is_parameter = any(user.op in COMPOSITES and node.output in user.inputs[1:] for user in node.output.users)
    return is_parameter or node.get("keepdims") == 0
