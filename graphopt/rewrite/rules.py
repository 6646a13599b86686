"""Rules, and sets of them that share one worklist."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Iterator, Sequence

from graphopt.errors import UsageError
from graphopt.ir import Model, Node
from graphopt.manager import Context, Pass
from graphopt.rewrite.driver import Rewriter


class Rule(Pass):
    """A local rewrite, tried at each node. On its own it is a pass too."""

    opset = 0
    """The lowest opset at which it is tried."""
    exact = True
    """Whether results stay the same bit for bit, and not only up to rounding."""
    late = False
    """Whether it waits until no other rule applies, so as not to disturb the patterns that they look for."""

    @property
    def origin(self) -> str:
        """The module that defines it."""
        return type(self).__module__

    @abc.abstractmethod
    def could_match(self, op: str, sources: frozenset[str]) -> bool:
        """Whether to try it on such an operator, given those that produce its inputs (`"constant"` for a constant)."""

    @abc.abstractmethod
    def apply(self, node: Node, rewriter: Rewriter) -> None:
        """Rewrite at this node, or else return or raise Skip."""

    def finish(self, rewriter: Rewriter) -> None:
        """Called whenever the worklist runs dry, for decisions that need the whole graph."""

    def run(self, model: Model, context: Context) -> None:
        Rewriter(context, [self]).run()


class NodeRule(Rule):
    def __init__(self, function: Callable[[Node, Rewriter], None], ops: frozenset[str], exact: bool) -> None:
        self.function = function
        self.ops = ops
        self.exact = exact
        self.__doc__ = function.__doc__

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def origin(self) -> str:
        return self.function.__module__

    def could_match(self, op: str, sources: frozenset[str]) -> bool:
        return not self.ops or op in self.ops

    def apply(self, node: Node, rewriter: Rewriter) -> None:
        self.function(node, rewriter)


def node_rule(*ops: str, exact: bool = True) -> Callable[[Callable[[Node, Rewriter], None]], Rule]:
    """A rule for what no pattern can say, such as editing a body. It is tried on these operators, or on all.

    The function ends in `rewriter.replace(...)`, or calls `rewriter.begin(node)` and then edits the graph itself.
    """
    return lambda function: NodeRule(function, frozenset(ops), exact)


class RuleSet(Pass):
    """Rules that run together until none applies. At each node the earlier ones are tried first."""

    def __init__(self, rules: Iterable[Rule | RuleSet], *, name: str = "rules", doc: str = "") -> None:
        self._parts = tuple(rules)
        self._name = name
        self.__doc__ = doc or RuleSet.__doc__
        for part in self._parts:
            if not isinstance(part, Rule | RuleSet):
                raise UsageError(f"a RuleSet holds rules, and {part!r} is none")

    @property
    def name(self) -> str:
        return self._name

    @property
    def parts(self) -> Sequence[Rule | RuleSet]:
        return self._parts

    def rules(self, skip: frozenset[str] = frozenset()) -> Iterator[Rule]:
        for part in self._parts:
            if part.name not in skip:
                yield from part.rules(skip) if isinstance(part, RuleSet) else (part,)

    def run(self, model: Model, context: Context) -> None:
        Rewriter(context, list(self.rules(context.skip))).run()
