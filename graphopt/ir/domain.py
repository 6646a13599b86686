"""A domain: a collection of operator definitions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, Unpack, overload

from graphopt.errors import UsageError, unknown_name
from graphopt.ir.operator import Facts, Operator
from graphopt.ir.schema import qualified, versions
from graphopt.ir.signature import schema_of

if TYPE_CHECKING:
    from graphopt.builder.ops import Ops

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Domain:
    """A set of custom operators, named `name::Operator`. `version` is the newest domain version that it supports."""

    def __init__(self, name: str, version: int = 1) -> None:
        if not isinstance(name, str) or "::" in name:
            raise UsageError(f'a domain has a name such as "com.acme", not {name!r}')
        self.name = name
        self.version = version
        self._versions: dict[str, list[Operator[..., Any]]] = {}

    @overload
    def operator(self, function: Callable[Concatenate[Ops, _P], _R], /) -> Operator[_P, _R]: ...
    @overload
    def operator(
        self, /, **facts: Unpack[Facts]
    ) -> Callable[[Callable[Concatenate[Ops, _P], _R]], Operator[_P, _R]]: ...
    def operator(self, function: Callable[..., Any] | None = None, /, **facts: Unpack[Facts]) -> Any:
        """A decorator that defines an operator by its expansion. The function's name and signature are the operator's.

        It takes a builder, then the inputs, then the attributes as keyword-only parameters, and returns the outputs.
        """

        def define(expansion: Callable[..., Any]) -> Operator[..., Any]:
            definition = self._define(expansion, facts, takes_builder=True)
            definition.expansion = expansion
            return definition

        return define if function is None else define(function)

    @overload
    def kernel(self, function: Callable[..., Any], /) -> Operator[..., Any]: ...
    @overload
    def kernel(self, /, **facts: Unpack[Facts]) -> Callable[[Callable[..., Any]], Operator[..., Any]]: ...
    def kernel(self, function: Callable[..., Any] | None = None, /, **facts: Unpack[Facts]) -> Any:
        """A decorator that defines an operator by its kernel, which is written as for `graphopt.kernel`."""

        def define(kernel: Callable[..., Any]) -> Operator[..., Any]:
            definition = self._define(kernel, facts, takes_builder=False)
            definition.kernel()(kernel)
            return definition

        return define if function is None else define(function)

    def find(self, op_type: str, version: int) -> Operator[..., Any] | None:
        """The definition that is in force at a version of the domain."""
        if version > self.version:
            return None
        return next((found for found in reversed(self._versions.get(op_type, ())) if found.since <= version), None)

    def __iter__(self) -> Iterator[Operator[..., Any]]:
        return (definition for definitions in self._versions.values() for definition in definitions)

    def __reduce__(self) -> tuple[Any, ...]:
        """Through one of its operators, which is pickled by name."""
        first = next(iter(self), None)
        return (Domain, (self.name, self.version)) if first is None else (operator.attrgetter("domain"), (first,))

    def __repr__(self) -> str:
        return f"<Domain {self.name!r} of {len(self._versions)} operators>"

    def _define(self, function: Callable[..., Any], facts: Facts, *, takes_builder: bool) -> Operator[..., Any]:
        for name in sorted(facts.keys() - Facts.__annotations__.keys()):
            raise unknown_name("fact of an operator", name, Facts.__annotations__)
        op_type, since = function.__name__, facts.get("since", 1)
        op = qualified(self.name, op_type)
        if versions(op):
            raise UsageError(f"{op} is a standard operator: define yours in a domain of its own")
        if since > self.version:
            raise UsageError(f"{op} is defined since version {since}, but its domain has version {self.version}")
        schema = schema_of(function, self.name, since, takes_builder=takes_builder)
        definition: Operator[..., Any] = Operator(op, schema=schema, domain=self, **facts)
        definition.__doc__, definition.__module__ = function.__doc__, function.__module__
        others = [other for other in self._versions.get(op_type, ()) if other.since != since]
        self._versions[op_type] = sorted([*others, definition], key=lambda each: each.since)
        return definition
