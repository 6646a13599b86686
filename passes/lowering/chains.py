"""Kernel fusion of chains: nodes that feed only one another, so that one kernel stores just the last result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from graphopt.ir import Graph, Node, Value


@dataclass(eq=False)
class _Chain:
    nodes: list[Node] = field(default_factory=list)
    """From the last one back."""
    operands: set[Value] = field(default_factory=set)


@dataclass(frozen=True)
class Chaining:
    """What one provider's kernel for a chain can take."""

    is_link: Callable[[Node], bool]
    max_nodes: int
    max_operands: int
    operands_of: Callable[[Node], Sequence[Value]] = lambda node: node.operands
    """Those that the kernel loads."""
    may_feed: Callable[[Node], bool] = lambda node: True
    """Whether a link may be any but the last."""
    may_end: Callable[[Node], bool] = lambda node: True

    def fuse(self, graph: Graph, merge: Callable[[list[Node]], Value]) -> int:
        """Replace each chain by the value that `merge` adds for its nodes, and return how many there were."""
        chains = list(self._find(graph))
        merged = {nodes[-1].output: merge(nodes) for nodes in chains}
        # Each reader is rewired once, however many chains it reads.
        for user in dict.fromkeys(user for value in merged for user in value.users if not user.is_marker):
            graph.set_inputs(user, [value and merged.get(value, value) for value in user.inputs])
        for old, new in merged.items():
            new.name = old.name
            graph.replace_uses(old, new)
        for nodes in chains:
            for node in reversed(nodes):
                graph.remove(node)
        return len(chains)

    def _find(self, graph: Graph) -> Iterator[list[Node]]:
        """From the last node back: one joins the chain that has all of its users, or else ends a new one."""
        chains: list[_Chain] = []
        chain_of: dict[Node, _Chain] = {}
        for node in filter(self.is_link, reversed(graph.nodes)):
            readers = {chain_of.get(user) for user in node.output.users}
            chain = readers.pop() if len(readers) == 1 else None
            if chain is None or not self._has_room(chain, node) or not self.may_feed(node):
                if not self.may_end(node):
                    continue
                chains.append(chain := _Chain())
            chain.nodes.append(node)
            chain.operands.discard(node.output)
            chain.operands.update(self.operands_of(node))
            chain_of[node] = chain
        return (chain.nodes[::-1] for chain in reversed(chains) if len(chain.nodes) > 1)

    def _has_room(self, chain: _Chain, node: Node) -> bool:
        return len(chain.nodes) < self.max_nodes and len(chain.operands) + len(node.operands) <= self.max_operands
