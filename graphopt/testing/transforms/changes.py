"""What a tool did to a model, as far as it shows from outside."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from graphopt.ir import Model


class OperatorChange(NamedTuple):
    """The operators of which there are fewer now, and those of which there are more."""

    removed: frozenset[str] = frozenset()
    added: frozenset[str] = frozenset()

    @classmethod
    def between(cls, model: Model, result: Model | None) -> OperatorChange:
        if result is None:
            return cls()
        before, after = operator_counts(model), operator_counts(result)
        return cls(frozenset(before - after), frozenset(after - before))

    def __bool__(self) -> bool:
        return bool(self.removed or self.added)

    def __str__(self) -> str:
        return " ".join([*(f"-{op}" for op in sorted(self.removed)), *(f"+{op}" for op in sorted(self.added))])


def operator_counts(model: Model) -> Counter[str]:
    """Without Constant, which is only a way to store a tensor."""
    return Counter(node.op for node in model.graph.walk() if node.op != "Constant")
