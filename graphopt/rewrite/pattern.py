"""Patterns: immutable descriptions of a piece of graph. Each is also the key to what it matched."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from graphopt.ir.domain import Domain
from graphopt.rewrite.view import NodeView

View = TypeVar("View", bound=NodeView, covariant=True)


class Pattern:
    """Arithmetic on patterns builds patterns, and `a | b` matches either."""

    __slots__ = ()

    @property
    def children(self) -> tuple[Pattern, ...]:
        return ()

    def walk(self) -> Iterator[Pattern]:
        """Itself and all below it, once for each place where it occurs."""
        yield self
        for child in self.children:
            yield from child.walk()

    def shared(self) -> Shared:
        """The same pattern, whose nodes may have other users as well, or lie in an enclosing graph."""
        return Shared(self)

    def __or__(self, other: Operand) -> Either:
        return Either((self, as_pattern(other)))

    def __ror__(self, other: float) -> Either:
        return as_pattern(other) | self

    def __add__(self, other: Operand) -> OpPattern[NodeView]:
        return _infix("Add", self, other)

    def __radd__(self, other: float) -> OpPattern[NodeView]:
        return _infix("Add", other, self)

    def __sub__(self, other: Operand) -> OpPattern[NodeView]:
        return _infix("Sub", self, other)

    def __rsub__(self, other: float) -> OpPattern[NodeView]:
        return _infix("Sub", other, self)

    def __mul__(self, other: Operand) -> OpPattern[NodeView]:
        return _infix("Mul", self, other)

    def __rmul__(self, other: float) -> OpPattern[NodeView]:
        return _infix("Mul", other, self)

    def __truediv__(self, other: Operand) -> OpPattern[NodeView]:
        return _infix("Div", self, other)

    def __rtruediv__(self, other: float) -> OpPattern[NodeView]:
        return _infix("Div", other, self)

    def __pow__(self, other: Operand) -> OpPattern[NodeView]:
        return _infix("Pow", self, other)

    def __matmul__(self, other: Pattern) -> OpPattern[NodeView]:
        return _infix("MatMul", self, other)

    def __neg__(self) -> OpPattern[NodeView]:
        return _infix("Neg", self)


Operand: TypeAlias = Pattern | float


@dataclass(frozen=True, eq=False)
class Var(Pattern):
    """Any value; the same one wherever this object occurs."""

    name: str = ""

    def __str__(self) -> str:
        return self.name or "_"


@dataclass(frozen=True, eq=False)
class Const(Pattern):
    """A dense constant. A `scalar` one has all elements equal, and does not enlarge what it is combined with."""

    name: str = ""
    scalar: bool = False

    def __str__(self) -> str:
        return self.name or ("scalar" if self.scalar else "constant")


@dataclass(frozen=True, eq=False)
class Literal(Pattern):
    """A scalar constant that equals a number rounded to its type, sign of zero included, or is within `tolerance`."""

    number: float
    tolerance: float = 0.0

    def __str__(self) -> str:
        return f"{self.number:g}"


@dataclass(frozen=True, eq=False)
class OpPattern(Pattern, Generic[View]):
    """A node of one of `ops`, or its first output. With no operands given, any inputs match."""

    ops: frozenset[str]
    operands: tuple[Pattern | None, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    infix: bool = False
    """Written with a Python operator. Inexact rules match sums and products so written in any grouping."""
    domains: tuple[Domain, ...] = ()
    """Those of the operators that were given as definitions."""

    @property
    def children(self) -> tuple[Pattern, ...]:
        return tuple(operand for operand in self.operands if operand is not None)

    def __getitem__(self, index: int) -> Output:
        return Output(self, index)

    def __str__(self) -> str:
        arguments = [*map(str, self.operands), *(f"{name}={wanted}" for name, wanted in self.attributes.items())]
        return f"{'|'.join(sorted(self.ops))}({', '.join(arguments)})"


@dataclass(frozen=True, eq=False)
class Output(Pattern):
    """One output of a node that has several."""

    node: OpPattern[NodeView]
    index: int

    @property
    def children(self) -> tuple[Pattern, ...]:
        return (self.node,)

    def __str__(self) -> str:
        return f"{self.node}[{self.index}]"


@dataclass(frozen=True, eq=False)
class Either(Pattern):
    """The options are tried in order."""

    options: tuple[Pattern, ...]

    @property
    def children(self) -> tuple[Pattern, ...]:
        return self.options

    def __str__(self) -> str:
        return " | ".join(map(str, self.options))


@dataclass(frozen=True, eq=False)
class Wrapper(Pattern):
    """Another pattern, with a change in how it matches."""

    inner: Pattern

    @property
    def children(self) -> tuple[Pattern, ...]:
        return (self.inner,)

    def __str__(self) -> str:
        return str(self.inner)


class Maybe(Wrapper):
    """An optional input: absent, or matching."""


class Among(Wrapper):
    """As a node's only operand: one of its inputs matches, in whichever slot."""


class Shared(Wrapper):
    """See `Pattern.shared`."""


def as_pattern(operand: Operand) -> Pattern:
    if isinstance(operand, Pattern):
        return operand
    if isinstance(operand, int | float):
        return Literal(operand)
    raise TypeError(f"a pattern's operand is a pattern or a number, not {type(operand).__name__}")


def _infix(op: str, *operands: Operand) -> OpPattern[NodeView]:
    return OpPattern(frozenset({op}), tuple(map(as_pattern, operands)), infix=True)
