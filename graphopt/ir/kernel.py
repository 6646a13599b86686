"""A kernel: a function that computes an operator on arrays."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from graphopt.errors import ModelError, UnsupportedError
from graphopt.ir.schema import qualified
from graphopt.ir.tensor import Tensor

if TYPE_CHECKING:
    from graphopt.ir.node import Node

Step: TypeAlias = Callable[..., Any]
"""A node, ready to run: it takes the inputs by slot, and returns one value or a tuple of them."""

Namespace: TypeAlias = Any
"""The array library that a shared kernel runs on: `numpy`, or one that mirrors it, such as `cupy`."""

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Kernel:
    op: str
    since: int
    function: Callable[..., Any]
    host_inputs: frozenset[int] = frozenset()
    host_outputs: frozenset[int] = frozenset()
    is_builtin: bool = False
    """False for a user's kernel, which a faster built-in one must never replace."""

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @functools.cached_property
    def _keywords(self) -> dict[str, bool]:
        """The keyword-only parameters, and whether each is required."""
        return {name: p.default is p.empty for name, p in self.parameters.items() if p.kind is p.KEYWORD_ONLY}

    @functools.cached_property
    def _takes_any_keyword(self) -> bool:
        return any(parameter.kind is parameter.VAR_KEYWORD for parameter in self.parameters.values())

    @functools.cached_property
    def is_shared(self) -> bool:
        """Whether it runs on any array library, and not on NumPy alone."""
        return next(iter(self.parameters), None) == "xp"

    def bind(self, node: Node, xp: Namespace = np, **extra: Any) -> Step:
        """Resolve the node's attributes, once. `extra` overrides them."""
        schema = node.schema
        given = {**(schema.defaults if schema else {}), **node.attributes, **extra}
        keywords = {
            name: content.numpy() if isinstance(content, Tensor) else content
            for name, content in given.items()
            if name in self._keywords or self._takes_any_keyword
        }
        if "opset" in self._keywords:
            keywords["opset"] = node.opset
        if "wanted" in self._keywords:
            keywords["wanted"] = tuple(value.is_wanted for value in node.outputs)
        for name, is_required in self._keywords.items():
            if is_required and name not in keywords:
                raise UnsupportedError(f"{node} lacks the attribute {name!r}")
        arguments = (xp,) if self.is_shared else ()
        if isinstance(self.function, type):
            try:
                step: Step = self.function(*arguments, **keywords)
            except (ValueError, IndexError) as error:
                raise ModelError(f"{node} has invalid attributes: {error}") from error
            return step
        return functools.partial(self.function, *arguments, **keywords) if arguments or keywords else self.function


class Kernels(dict[str, dict[int, Kernel]]):
    """A kernel registry, by operator and first opset."""

    def add(
        self,
        op_type: str,
        *,
        domain: str = "",
        since: int = 1,
        host_inputs: Collection[int] = (),
        host_outputs: Collection[int] = (),
    ) -> Callable[[_F], _F]:
        """A decorator that registers a function. `graphopt.kernel` says how one is written."""

        def register(function: _F) -> _F:
            op = qualified(domain, op_type)
            self.setdefault(op, {})[since] = Kernel(
                op, since, function, frozenset(host_inputs), frozenset(host_outputs)
            )
            return function

        return register

    def find(self, op: str, opset: int) -> Kernel | None:
        versions = self.get(op)
        return versions.get(max((since for since in versions if since <= opset), default=-1)) if versions else None
