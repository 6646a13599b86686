"""Rules that see all nodes of some operators at once, after the other rules have settled."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from graphopt.ir import Node
from graphopt.ir.registry import OperatorLike, names_of
from graphopt.rewrite.driver import Rewriter
from graphopt.rewrite.rules import FunctionRule, Rule

SweepFunction = Callable[[list[Node], Rewriter], None]


class _Turn:
    """The sweep that changed the graph in this round. Those after it wait until the other rules have caught up."""

    taken_by: Rule | None = None


class _Sweep(FunctionRule):
    exact = False

    def __init__(self, function: SweepFunction, ops: Iterable[str]) -> None:
        super().__init__(function)
        self._ops = frozenset(ops)

    def could_match(self, op: str, sources: frozenset[str]) -> bool:
        return op in self._ops

    def apply(self, node: Node, rewriter: Rewriter) -> None:
        rewriter.state(self._seen)[node] = None

    def finish(self, rewriter: Rewriter) -> None:
        turn, edits = rewriter.state(_Turn), rewriter.graph.edits
        if turn.taken_by in (None, self):
            self.function([node for node in rewriter.state(self._seen) if node.alive], rewriter)
            turn.taken_by = self if rewriter.graph.edits != edits else None

    def _seen(self) -> dict[Node, None]:
        return {}


def sweep_rule(*ops: OperatorLike) -> Callable[[SweepFunction], Rule]:
    """A rule that is given all nodes of some operators at once, after all ordinary and late rules have settled.

    It counts as inexact.
    """
    return lambda function: _Sweep(function, names_of(ops))
