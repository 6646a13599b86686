"""The planners, which turn nodes into commands, by operator and opset."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

from graphopt.ir import Node
from graphopt.runtime.registry import Kernel, Step

_F = TypeVar("_F", bound=Callable[..., Any])

_planners: dict[str, dict[int, Kernel]] = {}


def planner(*ops: str, since: int = 1) -> Callable[[_F], _F]:
    """Register a function that plans these operators (`Relu`, or `domain::Name`) from opset `since` on.

    It is written like a NumPy kernel, attributes included, but takes the Tape first, and takes and returns Views. It
    checks all that native code relies on, and declines the rest. Any other exception says that the node is invalid,
    and is reported as a fault of the planner unless the NumPy kernel refuses the node too.
    """

    def register(function: _F) -> _F:
        for op in ops:
            _planners.setdefault(op, {})[since] = Kernel(op, since, function, frozenset(), frozenset())
        return function

    return register


def find_planner(node: Node) -> Step | None:
    """The node's planner, with its attributes bound."""
    _load_planners()
    versions = _planners.get(node.op, {})
    found = versions.get(max((since for since in versions if since <= node.opset), default=-1))
    return None if found is None else found.bind(node)


@functools.cache
def _load_planners() -> None:
    package = importlib.import_module("graphopt.runtime.cpu.ops")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
