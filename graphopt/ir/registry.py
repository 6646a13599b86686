"""The operator registry: maps operator names to their definitions."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from graphopt.errors import UsageError, cause_of, printable, unknown_name
from graphopt.ir import upward
from graphopt.ir.conformance import attribute_problem, signature_problem
from graphopt.ir.domain import Domain
from graphopt.ir.kernel import Kernels
from graphopt.ir.operator import Operator
from graphopt.ir.schema import is_operator, newest_opsets, operators
from graphopt.ir.traits import Trait

if TYPE_CHECKING:
    from graphopt.ir.node import Node

OperatorLike: TypeAlias = "str | Operator[..., Any]"

ENTRY_POINT_GROUP = "graphopt.domains"

# Found by name, as a plugin's would be, and imported when a model first needs them.
_STANDARD = "graphopt.ops.standard:OPERATORS"
_BUILTIN_DOMAINS = {"": "graphopt.ops.legacy:LEGACY", "com.microsoft": "graphopt.ops.microsoft:MICROSOFT"}


class Registry:
    """The standard operators, graphopt's other domains, and those given. Of two definitions, the later one wins.

    A domain that none of these has is searched for among the installed entry points, and then in `onnx.defs`.
    """

    def __init__(self, domains: Iterable[Domain] = ()) -> None:
        self.domains = tuple(dict.fromkeys(domains))
        for domain in self.domains:
            if not isinstance(domain, Domain):
                raise UsageError(f"a registry holds instances of graphopt.ops.Domain, not {domain!r}")
        self.kernels = Kernels()
        """Kernels that take the place of any other for their operator."""

    def with_domains(self, domains: Iterable[Domain]) -> Registry:
        """A copy with these domains added. The two registries share their `kernels`."""
        added = [domain for domain in domains if domain not in self.domains]
        if not added:
            return self
        extended = Registry([*self.domains, *added])
        extended.kernels = self.kernels
        return extended

    def find(self, op: str, version: int = 0) -> Operator[..., Any] | None:
        """A definition from outside the standard, at a version of its domain or else at the newest."""
        name, _, op_type = op.rpartition("::")
        for domain in self._named(name):
            if (found := domain.find(op_type, version or domain.version)) is not None:
                return found
        return _registered_with_onnx(name, op_type, version)

    def newest_version(self, domain: str) -> int:
        """The version at which to import a domain that a model does not have yet."""
        return newest_opsets().get(domain) or next((found.version for found in self._named(domain)), 1)

    def definition_for(self, node: Node) -> Operator[..., Any] | None:
        """Such operators gain inputs and attributes with no new version. A node that has one is an unknown operator."""
        found = self.find(node.op, node.opset)
        return None if found is None or _misfit(node, found) else found

    def why_undefined(self, node: Node) -> str | None:
        """Why a node does not fit the definition that its operator has, as the end of a sentence."""
        if (found := self.find(node.op, node.opset)) is not None:
            return _misfit(node, found)
        return f"is not defined at version {node.opset} of its domain" if self.find(node.op) else None

    def __reduce__(self) -> tuple[Any, ...]:
        is_default = self.kernels is default_registry().kernels
        return (_default_with if is_default else Registry), (self.domains,)

    def _named(self, name: str) -> Sequence[Domain]:
        return [*(domain for domain in reversed(self.domains) if domain.name == name), *_installed(name)]


@functools.cache
def default_registry() -> Registry:
    """The registry of every model that was given no other."""
    return Registry()


@functools.cache
def standard_operators() -> Mapping[str, Operator[..., Any]]:
    """The definition of each of ONNX's own operators."""
    return {definition.op: definition for definition in upward.resolve(_STANDARD)}


@functools.cache
def operators_with(*traits: Trait) -> frozenset[str]:
    """The standard operators that have any of these traits, for an index by name."""
    return frozenset(
        op for op, definition in standard_operators().items() if any(t in definition.traits for t in traits)
    )


def names_of(operators: Iterable[OperatorLike]) -> frozenset[str]:
    """A trait stands for the standard operators that have it."""
    return frozenset().union(*(operators_with(op) if isinstance(op, Trait) else [name_of(op)] for op in operators))


def name_of(operator: OperatorLike) -> str:
    """The name of an operator. One in the default domain must exist; in any other it may be defined later."""
    if isinstance(operator, Operator):
        return operator.op
    if "::" not in operator and not is_operator(operator) and not default_registry().find(operator):
        raise unknown_name("operator", operator, operators())
    return operator


def _default_with(domains: Sequence[Domain]) -> Registry:
    return default_registry().with_domains(domains)


def _misfit(node: Node, definition: Operator[..., Any]) -> str | None:
    schema = definition.schema
    assert schema is not None
    return signature_problem(node, schema) or attribute_problem(node, schema)


@functools.lru_cache(maxsize=256)
def _installed(name: str) -> tuple[Domain, ...]:
    if name in _BUILTIN_DOMAINS:
        return (upward.resolve(_BUILTIN_DOMAINS[name]),)
    if name in newest_opsets() or name.startswith("graphopt."):
        return ()
    found = []
    for point in _entry_points().select(name=name):
        try:
            found.append(point.load())
        except Exception as problem:
            raise UsageError(
                printable(f"the installed domain {name!r} fails to import: {cause_of(problem)}")
            ) from problem
        if not isinstance(found[-1], Domain) or found[-1].name != name:
            raise UsageError(printable(f"the entry point {point.value!r} is not a Domain named {name!r}"))
    return tuple(found)


@functools.cache
def _entry_points() -> Any:
    from importlib import metadata  # scanning the installed packages takes tens of milliseconds

    return metadata.entry_points(group=ENTRY_POINT_GROUP)


def _registered_with_onnx(domain: str, op_type: str, version: int) -> Operator[..., Any] | None:
    defs = sys.modules.get("onnx.defs")  # nobody can have registered a schema without importing it
    if defs is None or domain in newest_opsets() or not (domain + op_type).isprintable():
        return None
    if not defs.has(op_type, version or 1 << 30, domain):
        return None
    return _from_onnx(domain, op_type, defs.get_schema(op_type, version or 1 << 30, domain).since_version)


@functools.lru_cache(maxsize=256)
def _from_onnx(domain: str, op_type: str, since: int) -> Operator[..., Any]:
    """A schema does not say that the operator is pure, so its nodes are neither merged nor folded."""
    from graphopt.ir.onnx_schemas import registered_schema

    schema = registered_schema(domain, op_type, since)
    return Operator(f"{domain}::{op_type}", {Trait.STATEFUL}, schema=schema, since=since)
