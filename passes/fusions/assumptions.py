"""The assumptions on sizes that Attention and RotaryEmbedding need, and how the user allows them.

A formula runs on empty tensors, and broadcasts a dynamic size that happens to be 1. In onnxruntime these operators
refuse both. So they are formed only where shapes prove that neither happens, unless the run assumes it. A causal
mask is dropped only by proof, since the operator could no longer check its sizes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from graphopt.ir import Dim, Model, dims
from graphopt.manager import Context, graph_pass
from graphopt.rewrite import Match, Ops, Pattern, PatternRule, require, rule


@graph_pass
def assume_regular_attention(model: Model, context: Context) -> None:
    """Let later rules assume that attention gets no empty input, sizes that agree, and finite scores."""
    context.assumptions.add(assume_regular_attention.name)


class SizeAssumptions(NamedTuple):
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


AssumingFunction = Callable[[Match, Ops, SizeAssumptions], Any]


def assuming_rule(pattern: Pattern, *, opset: int = 23, **options: Any) -> Callable[[AssumingFunction], PatternRule]:
    """Like `rule`, for a function that is also told what the run assumes. It checks the shapes itself."""

    def decorate(function: AssumingFunction) -> PatternRule:
        @functools.wraps(function)
        def told(m: Match, op: Ops) -> Any:
            return function(m, op, SizeAssumptions(regular=assume_regular_attention.name in m.assumptions))

        return rule(pattern, opset=opset, exact=False, trust_shape=True, **options)(told)

    return decorate
