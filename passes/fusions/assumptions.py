"""The assumptions on sizes that Attention and RotaryEmbedding need, and how the user allows them.

A formula runs on empty tensors, and broadcasts a dynamic size that happens to be 1. In onnxruntime these operators
refuse both. So they are formed only where shapes prove that neither happens, unless the run assumes it. A causal
mask is dropped only by proof, since the operator could no longer check its sizes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from graphopt.ir import Dim, Model, Node, dims
from graphopt.manager import Context, graph_pass
from graphopt.rewrite import Match, Ops, Pattern, PatternRule, Rewriter, require
from graphopt.rewrite.matcher import Trace
from graphopt.rewrite.patch import Patch
from graphopt.rewrite.pattern_rule import Replacement, RuleFunction


@graph_pass
def assume_regular_attention(model: Model, context: Context) -> None:
    """Let later rules assume that attention gets no empty input, sizes that agree, and finite scores."""
    context.assumptions.add(assume_regular_attention.name)


@dataclass(frozen=True)
class SizeAssumptions:
    """Answers questions about sizes: by proof alone, or assuming regular inputs."""

    regular: bool

    def same(self, a: Dim, b: Dim) -> bool:
        """Whether two sizes are equal, given that the graph broadcasts one against the other."""
        if a == b or _is_capped(a, b) or _is_capped(b, a):
            return True
        return self.regular and a != 1 and b != 1 and dims.may_equal(a, b)

    def fits(self, size: Dim, full: Dim) -> bool:
        """Whether broadcasting `size` against `full` leaves it as it is."""
        return size == 1 or self.same(size, full) or dims.broadcast(size, full) == full

    def require_filled(self, *sizes: Dim) -> None:
        filled = all(size != 0 if self.regular else dims.lower_bound(size) > 0 for size in sizes)
        require(filled, "an axis may be empty, which onnxruntime refuses; the opset option assumes that none is")


PROOF = SizeAssumptions(regular=False)


def _is_capped(size: Dim, full: Dim) -> bool:
    """Whether `size` is `min(full, 512)` or the like, as for a Slice of a table. Then both are 1, or neither is."""
    cap = dims.upper_bound(size)
    return cap > 1 and dims.minimum(full, cap) == size


TrustingFunction = Callable[[Match, Ops, SizeAssumptions], Replacement]


class AssumingRule(PatternRule):
    """A rule whose function is also told what the run assumes."""

    def __init__(self, function: TrustingFunction, pattern: Pattern, **options: Any) -> None:
        super().__init__(_told(function, PROOF), pattern, **options)
        self._trusting = PatternRule(_told(function, SizeAssumptions(regular=True)), pattern, **options)

    def patches(self, root: Node, rewriter: Rewriter, trace: Trace | None = None) -> Iterator[Patch]:
        if assume_regular_attention.name in rewriter.context.assumptions:
            return self._trusting.patches(root, rewriter, trace)
        return super().patches(root, rewriter, trace)


def _told(function: TrustingFunction, trust: SizeAssumptions) -> RuleFunction:
    return functools.wraps(function)(lambda m, op: function(m, op, trust))


def assuming_rule(pattern: Pattern, *, opset: int = 23, **options: Any) -> Callable[[TrustingFunction], AssumingRule]:
    """Like `rule`. The function checks the shapes itself."""
    return lambda function: AssumingRule(function, pattern, opset=opset, exact=False, trust_shape=True, **options)
