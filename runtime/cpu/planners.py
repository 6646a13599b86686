"""A table of the functions that turn nodes into commands, by operator and opset."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from graphopt.ir import Node
from graphopt.runtime.registry import Kernels, Step

_F = TypeVar("_F", bound=Callable[..., Any])


class Planners(Kernels):
    """Each module of `ops` has its own, and `ops.catalog` lists them."""

    def __call__(self, *ops: str, since: int = 1) -> Callable[[_F], _F]:
        """Add a function that plans these operators (`Relu`, or `domain::Name`) from opset `since` on.

        It is written like a NumPy kernel, attributes included, but takes the Tape first, and takes and returns Views.
        It checks all that native code relies on, and declines the rest. Any other exception says that the node is
        invalid, and is reported as a fault of the planner unless the NumPy kernel refuses the node too.
        """

        def add(function: _F) -> _F:
            for op in ops:
                domain, _, op_type = op.rpartition("::")
                self.add(op_type, domain=domain, since=since)(function)
            return function

        return add

    @classmethod
    def merged(cls, *tables: Planners) -> Planners:
        whole = cls()
        for table in tables:
            whole.update(table)
        return whole

    def bind(self, node: Node) -> Step | None:
        """The node's function, with its attributes bound."""
        found = self.find(node.op, node.opset)
        return None if found is None else found.bind(node)
