"""Rules, and sets of them that share one worklist."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from graphopt.errors import UsageError
from graphopt.ir import Model, Node
from graphopt.ir.operator import Operator
from graphopt.ir.registry import OperatorLike, names_of
from graphopt.manager import Context, Pass
from graphopt.manager.base import Group, listed
from graphopt.rewrite.driver import Rewriter
from graphopt.rewrite.matcher import CONSTANT

NodeFunction: TypeAlias = Callable[[Node, Rewriter], None]


class Rule(Pass):
    """A local rewrite, tried at each node. On its own it is a pass too."""

    opset = 0
    """The lowest opset at which it is tried."""
    exact = True
    """Whether results stay the same bit for bit, and not only up to rounding."""
    late = False
    """Whether it waits until no other rule applies, so as not to disturb the patterns that they look for."""
    _root_ops: frozenset[str] = frozenset()
    """If there are any, `could_match` is not asked about other operators."""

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
        """Called whenever the worklist is empty, for decisions that need the whole graph."""

    def run(self, model: Model, context: Context) -> None:
        Rewriter(context, [self]).run()


class FunctionRule(Rule):
    """A rule under the name and the docstring of a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.__doc__ = function.__doc__

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def origin(self) -> str:
        return self.function.__module__


class NodeRule(FunctionRule):
    """See `node_rule`."""

    def __init__(self, function: NodeFunction, ops: frozenset[str], exact: bool, with_constant: bool = False) -> None:
        super().__init__(function)
        self.ops = self._root_ops = ops
        self.exact = exact
        self.with_constant = with_constant

    def could_match(self, op: str, sources: frozenset[str]) -> bool:
        return (not self.ops or op in self.ops) and (not self.with_constant or CONSTANT in sources)

    def apply(self, node: Node, rewriter: Rewriter) -> None:
        self.function(node, rewriter)


def node_rule(
    *ops: OperatorLike, exact: bool = True, late: bool = False, with_constant: bool = False
) -> Callable[[NodeFunction], Rule]:
    """A decorator for a rule without a pattern, such as one that edits a subgraph. It runs on these operators, or all.

    The function ends in `rewriter.replace(...)`, or calls `rewriter.begin(node)` and then edits the graph itself.
    `exact` and `late` are as for `rule`. `with_constant` tries it only at nodes that have a constant input.
    """
    for op in ops:
        if not isinstance(op, str | Operator):
            raise UsageError('node_rule takes the names of operators, as in @node_rule("If", "Loop")')
    names = names_of(ops)

    def decorate(function: NodeFunction) -> Rule:
        made = NodeRule(function, names, exact, with_constant)
        made.late = late
        return made

    return decorate


class RuleSet(Group):
    """Rules that run together until none applies. At each node the earlier ones are tried first."""

    def __init__(self, rules: Iterable[Rule | RuleSet], *, name: str = "rules", doc: str = "") -> None:
        super().__init__(listed(rules), name, doc)
        for part in self.parts:
            if not isinstance(part, Rule | RuleSet):
                raise UsageError(f"a RuleSet holds rules, and {part!r} is not one")

    def rules(self, skip: frozenset[str] = frozenset()) -> Iterator[Rule]:
        for part in self.parts:
            if part.name in skip:
                continue
            if isinstance(part, RuleSet):
                yield from part.rules(skip)
            elif isinstance(part, Rule):
                yield part

    def run(self, model: Model, context: Context) -> None:
        Rewriter(context, list(self.rules(context.skip))).run()
