"""What a pattern matched."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, overload

from graphopt.builder.skip import known
from graphopt.ir import Array, Node, Value
from graphopt.rewrite.pattern import OpPattern, Pattern, View
from graphopt.rewrite.view import NodeView


class Match:
    """The result of matching. Index it with a pattern: an operator gives a `NodeView`, anything else a `Value`."""

    __slots__ = ("_bindings", "assumptions", "nodes", "root")

    def __init__(self, root: Node, nodes: tuple[Node, ...], bindings: Mapping[Pattern, Value]) -> None:
        self.root = root
        self.nodes = nodes
        """Every matched node, the root first."""
        self.assumptions: Collection[str] = ()
        """Those of the context: what the user guarantees."""
        self._bindings = bindings

    @overload
    def __getitem__(self, pattern: OpPattern[View]) -> View: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, pattern: Pattern) -> Value: ...
    def __getitem__(self, pattern: Pattern) -> Any:
        value = self._bindings.get(pattern) or self.value(pattern)
        return NodeView(value._producer or known(value.producer)) if isinstance(pattern, OpPattern) else value

    def __contains__(self, pattern: Pattern) -> bool:
        """False for an alternative not taken and an optional input that is absent."""
        return pattern in self._bindings

    def value(self, pattern: Pattern) -> Value:
        """The value that any pattern matched."""
        if pattern not in self._bindings:
            raise KeyError(f"{pattern} is not part of this match: not in the pattern, not taken, or regrouped")
        return self._bindings[pattern]

    def get(self, pattern: Pattern) -> Value | None:
        return self._bindings.get(pattern)

    def array(self, pattern: Pattern) -> Array:
        """The data of a constant, read-only. Declines if it is not one."""
        return known(self.value(pattern).array, f"the data of {pattern}")

    def number(self, pattern: Pattern) -> float:
        """The number that `P.scalar` matched."""
        number: float = self.array(pattern).flat[0].item()
        return number
