"""The fused nodes that lowering makes. Each replaces a group of the model's nodes, which NumPy can still run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphopt.ir import Array, Node
from graphopt.runtime.executor.errors import blame
from graphopt.runtime.registry import Kernels, Step

KERNELS = Kernels()

DOMAIN = "graphopt.cpu"


@dataclass(frozen=True, eq=False)
class Link:
    """A node of a group. It reads from the group's inputs followed by the earlier links' results."""

    node: Node
    step: Step
    expansion: Step | None
    """Given the tape and the operands, it writes the node as an expression."""
    reads: tuple[int | None, ...]

    def operands(self, values: Sequence[Any]) -> list[Any]:
        return [None if read is None else values[read] for read in self.reads]


@KERNELS.add("Map", domain=DOMAIN, since=0)
@KERNELS.add("Attend", domain=DOMAIN, since=0)
@KERNELS.add("WithNumpy", domain=DOMAIN, since=0)  # it has no planner
def run_links(*inputs: Array, links: Sequence[Link]) -> Array:
    values = list(inputs)
    for link in links:
        operands = link.operands(values)
        try:
            values.append(link.step(*operands))
        except Exception as problem:
            raise blame(link.node, operands, problem)  # noqa: B904
    return values[-1]
