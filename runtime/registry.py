"""The kernels that define what each operator means, by domain, operator and opset."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphopt.errors import ModelError, UnsupportedError
from graphopt.ir import Node, Tensor
from graphopt.ir.schema import qualified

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
    host_inputs: frozenset[int]
    host_outputs: frozenset[int]

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @property
    def is_shared(self) -> bool:
        """Whether it runs on any array library, and not on NumPy alone."""
        return next(iter(self.parameters), None) == "xp"

    @property
    def is_builtin(self) -> bool:
        """False for a user's kernel, for which no faster one may stand in."""
        return getattr(self.function, "__module__", "").startswith("graphopt.runtime.")

    def bind(self, node: Node, xp: Namespace = np, **extra: Any) -> Step:
        """Resolve the node's attributes, once. `extra` overrides them."""
        schema = node.schema
        given = {**(schema.defaults if schema else {}), **node.attributes, **extra}
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in self.parameters.values())
        keywords = {
            name: content.numpy() if isinstance(content, Tensor) else content
            for name, content in given.items()
            if takes_all or self._takes(name)
        }
        if self._takes("opset"):
            keywords["opset"] = node.opset
        if self._takes("wanted"):
            keywords["wanted"] = tuple(value.is_wanted for value in node.outputs)
        for name, parameter in self.parameters.items():
            if self._takes(name) and parameter.default is parameter.empty and name not in keywords:
                raise UnsupportedError(f"{node} lacks the attribute {name!r}")
        arguments = (xp,) if self.is_shared else ()
        if isinstance(self.function, type):
            try:
                step: Step = self.function(*arguments, **keywords)
            except (ValueError, IndexError) as error:
                raise ModelError(f"{node} has invalid attributes: {error}") from error
            return step
        return functools.partial(self.function, *arguments, **keywords) if arguments or keywords else self.function

    def _takes(self, keyword: str) -> bool:
        parameter = self.parameters.get(keyword)
        return parameter is not None and parameter.kind is parameter.KEYWORD_ONLY


_kernels: dict[str, dict[int, Kernel]] = {}


def kernel(
    op_type: str,
    *,
    domain: str = "",
    since: int = 1,
    host_inputs: Collection[int] = (),
    host_outputs: Collection[int] = (),
) -> Callable[[_F], _F]:
    """Register a function as an operator's kernel, from opset `since` until a later registration takes over.

    Positional parameters are the inputs, with None for an omitted one. Keyword-only parameters are the attributes, with
    the schema's defaults filled in; two more may be asked for, `opset` and `wanted` (a flag for each of the node's
    outputs). The result is one value or a tuple, which may run past the node's outputs. It may be a view of an input,
    so a kernel never writes to one.

    Tensors are arrays (strings: object arrays of str), sequences are lists, maps are dicts, an empty optional is None.
    A first parameter named `xp` receives the array library, and lets the kernel run on a GPU as well. The slots in
    `host_inputs` and `host_outputs` then stay NumPy arrays: they are for numbers that Python reads, such as a shape.

    A kernel with tables to prepare or state to keep is a class. Its constructor takes `xp` and the attributes, and runs
    once for each node; the instance is called with the inputs, possibly from several threads at a time.
    """

    def register(function: _F) -> _F:
        if not getattr(function, "__module__", "").startswith("graphopt.runtime.kernels"):
            _load_builtin_kernels()  # first, so that a user's kernel replaces ours
        op = qualified(domain, op_type)
        entry = Kernel(op, since, function, frozenset(host_inputs), frozenset(host_outputs))
        _kernels.setdefault(op, {})[since] = entry
        return function

    return register


def find_kernel(node: Node) -> Kernel | None:
    _load_builtin_kernels()
    versions = _kernels.get(node.op, {})
    return versions.get(max((since for since in versions if since <= node.opset), default=-1))


def registered_kernels() -> list[Kernel]:
    _load_builtin_kernels()
    return [versions[since] for _, versions in sorted(_kernels.items()) for since in sorted(versions)]


@functools.cache
def _load_builtin_kernels() -> None:
    package = importlib.import_module("graphopt.runtime.kernels")
    for family in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(family.name)
