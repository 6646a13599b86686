"""The size budget: how many bytes passes may add to a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from graphopt.ir import Model, Tensor

SHARE_OF_MODEL = 0.01
MINIMUM_BYTES = 4096
FREE_BYTES = 128
"""Growth up to this is not counted: removing the old node and its names saves as much."""

_T = TypeVar("_T")


class SizeBudget:
    """One allowance of bytes for the whole model. What passes save does not add to it."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.remaining = total

    @classmethod
    def default(cls, model: Model) -> SizeBudget:
        return cls(max(MINIMUM_BYTES, int(SHARE_OF_MODEL * weight_bytes(model))))

    def allows(self, growth: int) -> bool:
        return growth <= max(FREE_BYTES, self.remaining)

    def spend(self, growth: int) -> None:
        if growth > FREE_BYTES:
            self.remaining -= growth

    def affordable(self, growths: Mapping[_T, int]) -> list[_T]:
        """Which of several changes to make. Those that fit singly are made together or not at all.

        Taking as many as fit would leave the rest to a second run, with its fresh budget, and that must change nothing.
        """
        paid = sum(growth for growth in growths.values() if FREE_BYTES < growth <= self.total)
        limit = max(FREE_BYTES, self.total if paid <= self.remaining else 0)
        return [change for change, growth in growths.items() if growth <= limit]


def weight_bytes(model: Model) -> int:
    """The bytes of all initializers and tensor attributes."""
    total = 0
    for graph in model.graphs():
        total += sum(value.initializer.nbytes for value in graph.initializers if value.initializer)
        total += sum(t.nbytes for node in graph.nodes for t in node.attributes.values() if isinstance(t, Tensor))
    return total
