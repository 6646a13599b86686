"""A rule made of a pattern and a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from graphopt.builder.ops import Ops
from graphopt.builder.skip import Skip, require
from graphopt.errors import UsageError
from graphopt.ir import Node, Value
from graphopt.ir.domain import Domain
from graphopt.rewrite.backtracking import Trace
from graphopt.rewrite.driver import Rewriter
from graphopt.rewrite.match import Match
from graphopt.rewrite.matcher import Matcher
from graphopt.rewrite.patch import Patch
from graphopt.rewrite.pattern import OpPattern, Pattern
from graphopt.rewrite.rules import FunctionRule

Replacement: TypeAlias = Value | Sequence[Value | None] | Mapping[Value, Value]
"""For the root's first output; for each of its outputs; or for any outputs of nodes in the root's graph."""

RuleFunction: TypeAlias = Callable[[Match, Ops], Replacement]

_WHOLE_PATTERN = 1 << 30
"""The progress of a miss that came after the match: closer than any within the pattern."""


class PatternRule(FunctionRule):
    """See `rule`."""

    def __init__(
        self,
        function: RuleFunction,
        pattern: Pattern,
        *,
        opset: int = 0,
        exact: bool = True,
        shared: bool = False,
        grows: bool = False,
        late: bool = False,
        trust_shape: bool = False,
        when: Callable[[Node], object] | None = None,
    ) -> None:
        super().__init__(function)
        self.pattern = pattern
        self.opset = opset
        self.exact = exact
        self.grows = grows
        self.late = late
        self.trust_shape = trust_shape
        self.when = when
        self.matcher = Matcher(pattern, regroup=not exact, shared=shared)
        self._root_ops = self.matcher.ops

    @property
    def domains(self) -> list[Domain]:
        """Those of the definitions that its pattern names."""
        return [domain for part in self.pattern.walk() if isinstance(part, OpPattern) for domain in part.domains]

    def could_match(self, op: str, sources: frozenset[str]) -> bool:
        return bool(self.matcher.viable_roots(op, sources))

    def apply(self, node: Node, rewriter: Rewriter) -> None:
        if (self.when is None or self.when(node)) and (patch := self.patch(node, rewriter)) is not None:
            rewriter.commit(patch)

    def patch(self, root: Node, rewriter: Rewriter, trace: Trace | None = None) -> Patch | None:
        """The first rewrite at this node that passes every check. A refusal moves on to the next way of matching."""

        def attempt(match: Match) -> Patch | None:
            match.assumptions = rewriter.context.assumptions
            op = rewriter.builder(root)
            try:
                replacements = _replacements(root, self.function(match, op))
                if trace and self.when:  # asked last, since the function's own reasons say more
                    require(self.when(root), "the rule's `when` is false")
                patch = Patch(match.nodes, op.staged, replacements)
                rewriter.check(patch, grows=self.grows, trust_shape=self.trust_shape)
            except Skip as refusal:
                if trace:
                    trace(_WHOLE_PATTERN, str(refusal))
                return None
            return patch

        return self.matcher.first(root, attempt, None if trace else rewriter.sources, trace)


def _replacements(root: Node, result: Replacement) -> Mapping[Value, Value]:
    if type(result) is Value and len(root._outputs) == 1:
        return {root._outputs[0]: result}
    if isinstance(result, Mapping):
        return result
    if not isinstance(result, Value | Sequence):
        raise TypeError(f"a rule returns a Value or raises Skip, but this one returned {type(result).__name__}")
    values = [result] if isinstance(result, Value) else result
    replacements = {old: new for old, new in zip(root.outputs, values, strict=False) if new is not None}
    require(all(old in replacements or not old.users for old in root.outputs), "another output of the root is used")
    return replacements


def rule(
    pattern: Pattern,
    *,
    opset: int = 0,
    exact: bool = True,
    shared: bool = False,
    grows: bool = False,
    late: bool = False,
    trust_shape: bool = False,
    when: Callable[[Node], object] | None = None,
) -> Callable[[RuleFunction], PatternRule]:
    """A decorator that makes a rewrite rule. The function takes a match and a builder, and returns the replacement.

    The engine tries both orders of commutative operands. It declines a replacement that has another type or shape,
    needs a newer opset, is illegal or worse on the target, adds nodes, or adds constants beyond the size budget.

    Args:
        opset: the lowest opset at which to try it.
        exact: results stay the same bit for bit. If False they differ by rounding, and sums and products written with
            `+` and `*` match in any grouping.
        shared: inner nodes may have other users, and then stay. Right for cheap ones, such as a Reshape.
        grows: the replacement may have more nodes than it frees.
        late: try it only once no other rule applies, because it would disturb their patterns.
        trust_shape: the rule itself makes sure that broadcasting did not change the shape, where inference cannot.
        when: a quick test of the root, before any matching. It saves time where a common pattern seldom applies.
    """
    if not isinstance(pattern, Pattern):
        raise UsageError(f"rule takes a pattern, as in @rule(P.Relu(x)), not a {type(pattern).__name__}")
    return lambda function: PatternRule(
        function,
        pattern,
        opset=opset,
        exact=exact,
        shared=shared,
        grows=grows,
        late=late,
        trust_shape=trust_shape,
        when=when,
    )
