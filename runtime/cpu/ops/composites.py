"""Operators that are written as expressions, and so can share their loops with the nodes around them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from graphopt.ir import Node
from graphopt.runtime.cpu.ops.formula import Source
from graphopt.runtime.registry import Kernel, Step
from graphopt.runtime.strides import Ints


class Squeezed(NamedTuple):
    """An expression less some axes of size 1. Nothing can be built on it before it is stored."""

    source: Source
    axes: Ints


_F = TypeVar("_F", bound=Callable[..., Source | Squeezed])

COMPOSITES: dict[str, Kernel] = {}


def composite(*ops: str, since: int = 1) -> Callable[[_F], _F]:
    """Register `function(tape, x, *parameters, **attributes)`. Only `x` may be a Term, and nothing is launched."""

    def register(function: _F) -> _F:
        COMPOSITES.update({op: Kernel(op, since, function, frozenset(), frozenset()) for op in ops})
        return function

    return register


def find_composite(node: Node) -> Step | None:
    kernel = COMPOSITES.get(node.op)
    return kernel.bind(node) if kernel and node.opset >= kernel.since and len(node.outputs) == 1 else None
