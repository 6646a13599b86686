"""Rules that wait until the worklist is dry, so that fusions see each pattern as its exporter wrote it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from graphopt.ir import Node
from graphopt.rewrite import Rewriter, Rule, Skip
from graphopt.rewrite.matcher import CONSTANT
from graphopt.rewrite.rules import NodeRule

NodeFunction = Callable[[Node, Rewriter], None]


class LateRule(NodeRule):
    """Notes the nodes that it is offered, and tries them when no other rule has anything left to do."""

    def __init__(self, function: NodeFunction, ops: frozenset[str], needs_constant: bool) -> None:
        super().__init__(function, ops, exact=False)
        self._needs_constant = needs_constant

    def could_match(self, op: str, sources: frozenset[str]) -> bool:
        return op in self.ops and (CONSTANT in sources or not self._needs_constant)

    def apply(self, node: Node, rewriter: Rewriter) -> None:
        rewriter.state(self._candidates)[node] = None

    def finish(self, rewriter: Rewriter) -> None:
        for node in rewriter.state(self._candidates):
            if node.alive:
                with contextlib.suppress(Skip):
                    self.function(node, rewriter)

    def _candidates(self) -> dict[Node, None]:
        return {}


def late_rule(*ops: str, needs_constant: bool = True) -> Callable[[NodeFunction], Rule]:
    """Like `node_rule`, for a rewrite that would take a piece out of a pattern that another rule could fuse."""
    return lambda function: LateRule(function, frozenset(ops), needs_constant)
