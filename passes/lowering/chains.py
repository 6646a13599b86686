"""Chains of element-wise nodes, as one node each."""

from __future__ import annotations

from graphopt.ir import DType, Graph, Model, Node, Value
from graphopt.manager import Context, graph_pass
from graphopt.passes.lowering.scope import executed_graphs
from graphopt.runtime.cpu.ops.elementwise import DOMAIN, Link
from graphopt.runtime.cpu.ops.operations import accepts, find_operation
from graphopt.runtime.registry import find_kernel

MAX_LINKS = 32


@graph_pass
def group_elementwise(model: Model, context: Context) -> None:
    """Replace element-wise nodes that feed only one another by a Map, which stores nothing but the last result."""
    for graph in executed_graphs(model):
        for chain in _chains(model, graph):
            _replace(graph, chain)
            context.count("group_elementwise")


def _chains(model: Model, graph: Graph) -> list[list[Node]]:
    """From the last node back: one joins a chain if that has all of its users."""
    chains: list[list[Node]] = []
    chain_of: dict[Node, list[Node]] = {}
    for node in reversed(graph.nodes):
        if model.callee(node) or not _can_link(node):
            continue
        users = node.output.users
        chain = chain_of.get(next(iter(users))) if users else None
        if chain is None or len(chain) >= MAX_LINKS or any(chain_of.get(user) is not chain for user in users):
            if node.output.dtype is not DType.FLOAT:  # arithmetic on sizes is better left for the recorder to evaluate
                continue
            chains.append(chain := [])
        chain.append(node)
        chain_of[node] = chain
    return [chain[::-1] for chain in reversed(chains) if len(chain) > 1]


def _can_link(node: Node) -> bool:
    """Whether the planner will take it. One node that it declines would take its whole chain to NumPy."""
    operation = find_operation(node)
    if operation is None or (kernel := find_kernel(node)) is None or not kernel.is_builtin:
        return False
    return all(value.dtype for value in node.operands) and accepts(node, operation)


def _replace(graph: Graph, chain: list[Node]) -> None:
    results = [node.output for node in chain]
    inputs = list({value: None for node in chain for value in node.operands if value not in results})
    numbers: dict[Value | None, int] = {value: number for number, value in enumerate([*inputs, *results])}
    links = []
    for node in chain:
        kernel, operation = find_kernel(node), find_operation(node)
        assert kernel is not None and operation is not None
        links.append(Link(node, kernel.bind(node), operation, tuple(map(numbers.get, node.inputs))))
    last = chain[-1]
    merged = graph.add_node("Map", inputs, {"links": links}, domain=DOMAIN, name=last.name, before=last)
    merged.output.type = last.output.type
    graph.replace_uses(last.output, merged.output)
    for node in reversed(chain):
        graph.remove(node)
