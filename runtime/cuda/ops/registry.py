"""The tuned operators. Each handles the common cases, and leaves the rest, errors included, to the shared kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from graphopt.ir import DType, Node
from graphopt.runtime.cuda.gpu import Gpu
from graphopt.runtime.registry import Step

Binder: TypeAlias = Callable[[Gpu, Node, Step], Step | None]
"""Given a node and its shared kernel, makes a faster step, or None if it has none for this node."""

BINDERS: dict[str, Binder] = {}


def tuned(*ops: str) -> Callable[[Binder], Binder]:
    def register(binder: Binder) -> Binder:
        BINDERS.update(dict.fromkeys(ops, binder))
        return binder

    return register


def float_type(node: Node) -> DType | None:
    """The one float type of all its operands, if they have one."""
    dtype = node.operands[0].dtype
    return dtype if dtype.is_float and all(value.dtype is dtype for value in node.operands) else None


def wants_first_output_only(node: Node) -> bool:
    return not any(value.users or not value.omitted for value in node.outputs[1:])
