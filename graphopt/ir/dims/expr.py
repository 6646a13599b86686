"""Expressions: polynomials with integer coefficients over atoms, which are symbols and calls such as `min(a, b)`."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

MAX_SIZE = 2**63 - 1

MAX_WEIGHT = 32
"""Inference replaces an expression that has more parts than this with a symbol."""

_MAX_TERMS = 128

Key: TypeAlias = tuple[Any, ...]


class Expr:
    """A symbolic integer. It is immutable, and never a constant."""

    __slots__ = ("_hash", "constant", "key", "lower", "symbols", "terms", "upper", "weight")

    terms: tuple[tuple[Monomial, int], ...]
    """Products of atoms with their coefficients, in canonical order."""
    constant: int
    key: Key
    """Identifies it, and orders it among others."""
    lower: int
    upper: int
    weight: int
    """The number of its parts. Of two equal expressions, the one with the lower weight is simpler."""
    symbols: tuple[Symbol, ...]
    _hash: int

    def __init__(self, terms: tuple[tuple[Monomial, int], ...], constant: int) -> None:
        self.terms, self.constant = terms, constant
        self.key = (3, tuple([(monomial_key(monomial), factor) for monomial, factor in terms]), constant)
        self._hash = hash((terms, constant))
        self.lower = self.upper = constant
        self.weight = 1
        for monomial, factor in terms:
            low = high = factor
            for atom in monomial:
                corners = (low * atom.lower, low * atom.upper, high * atom.lower, high * atom.upper)
                low, high = min(corners), max(corners)
                self.weight += atom.weight
            self.lower += low
            self.upper += high
        self.symbols = symbols_of(atom for monomial, _ in terms for atom in monomial)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self._hash == other._hash and self.key == other.key)

    def __hash__(self) -> int:
        return self._hash

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, other, -1)

    def __rsub__(self, other: int) -> Dim:
        return _add(other, self, -1)

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return _division().floor_divide(self, other)  # type: ignore[no-any-return]

    def __rfloordiv__(self, other: int) -> Dim:
        return _division().floor_divide(other, self)  # type: ignore[no-any-return]

    def __mod__(self, other: Dim) -> Dim:
        return _division().modulo(self, other)  # type: ignore[no-any-return]

    def __rmod__(self, other: int) -> Dim:
        return _division().modulo(other, self)  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms, self.constant)

    def __repr__(self) -> str:
        parts = [(factor, _format_term(monomial, factor, self)) for monomial, factor in self.terms]
        if self.constant:
            parts.append((self.constant, str(abs(self.constant))))
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if factor < 0 else '+'} {part}" for factor, part in parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"


class Atom(Expr):
    """An indivisible factor of a polynomial: a symbol or a function call."""

    __slots__ = ()

    def __init__(self, key: Key, lower: int, upper: int) -> None:
        self.terms, self.constant = (((self,), 1),), 0
        self.key, self.lower, self.upper = key, lower, upper
        self._hash = hash(key)


class Symbol(Atom):
    """An unknown number between two bounds. Its name is only for display."""

    __slots__ = ("name",)

    def __init__(self, key: Key, name: str, lower: int, upper: int, weight: int = 1) -> None:
        super().__init__(key, lower, upper)
        self.name, self.weight, self.symbols = name, weight, (self,)

    def within(self, lower: int, upper: int) -> Symbol:
        """Another symbol for the same number, with other bounds."""
        return Symbol((*self.key[:3], lower, upper), self.name, lower, upper)

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.key, self.name, self.lower, self.upper, self.weight)

    def __repr__(self) -> str:
        return self.name or "?"


class FunctionCall(Atom):
    """A function of other dimensions that could not be simplified."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: str, arguments: tuple[Dim, ...], lower: int, upper: int) -> None:
        super().__init__((2, function, tuple(map(key_of, arguments))), lower, upper)
        self.function, self.arguments = function, arguments
        self.weight = 1 + sum(map(weight_of, arguments))
        self.symbols = symbols_of(arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionCall, (self.function, self.arguments, self.lower, self.upper)

    def __repr__(self) -> str:
        if self.function in ("//", "%"):
            shown = (str(dim) if isinstance(dim, int | Symbol) else f"({dim})" for dim in self.arguments)
            return f" {self.function} ".join(shown)
        return f"{self.function}({', '.join(map(str, self.arguments))})"


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]
Monomial: TypeAlias = tuple[Atom, ...]


def _restart_serials() -> None:
    """Each process counts from a start of its own, so that an unpickled symbol never equals a new one."""
    global _serials
    _serials = itertools.count(int.from_bytes(os.urandom(8)) << 40)


_serials: itertools.count[int]
_restart_serials()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_serials)


def unknown(name: str = "", lower: int = 0, upper: int = MAX_SIZE) -> Symbol:
    """A new symbol, not known to equal any other. By default it is a size, which may be 0 or 1."""
    return Symbol((1, next(_serials), "", lower, upper), name, lower, upper)


def named(label: str) -> Symbol:
    """The dimension that a file calls `label`. It belongs in declared types only: a name proves nothing."""
    return Symbol((1, -1, label, 0, MAX_SIZE), label, 0, MAX_SIZE)


def label_of(dim: Expr) -> str | None:
    """The name under which a file declares this dimension, if it has one."""
    return dim.name if isinstance(dim, Symbol) and dim.key[1] == -1 else None


def declared_size(dim: Dim) -> int | str | None:
    """A declared dimension as plain data: a number, a name, or None if it has neither."""
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return label_of(dim) or None


def key_of(dim: Dim) -> Key:
    return dim.key if isinstance(dim, Expr) else (4, dim)


def weight_of(dim: Dim) -> int:
    return dim.weight if isinstance(dim, Expr) else 0


def monomial_key(monomial: Monomial) -> Key:
    return -len(monomial), *[atom.key for atom in monomial]


def symbols_of(dims: Iterable[Dim]) -> tuple[Symbol, ...]:
    """The symbols that the dimensions mention, each once."""
    return tuple({symbol: None for dim in dims if isinstance(dim, Expr) for symbol in dim.symbols})


def product(dims: Iterable[Dim]) -> Dim:
    number = 1
    rest: Dim = 1
    for dim in dims:
        if isinstance(dim, Expr):
            rest = _multiply(dim, rest)
        else:
            number *= dim
    return rest * number


def total(dims: Iterable[Dim]) -> Dim:
    """Like `sum`, in time linear in the number of terms."""
    terms: dict[Monomial, int] = {}
    for dim in dims:
        for monomial, factor in terms_of(dim).items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return polynomial(terms)


def terms_of(dim: Dim) -> dict[Monomial, int]:
    """The coefficient of each product of atoms. The empty product holds the constant."""
    if not isinstance(dim, Expr):
        return {(): int(dim)} if dim else {}
    return {**dict(dim.terms), (): dim.constant} if dim.constant else dict(dim.terms)


def polynomial(terms: Mapping[Monomial, int]) -> Dim:
    """The inverse of `terms_of`."""
    constant = terms.get((), 0)
    kept = [term for term in terms.items() if term[0] and term[1]]
    if not kept:
        return constant
    if len(kept) > 1:
        kept.sort(key=lambda term: monomial_key(term[0]))
    elif not constant and kept[0][1] == 1 and len(kept[0][0]) == 1:
        return kept[0][0][0]
    return Expr(tuple(kept), constant)


@functools.lru_cache(maxsize=4096)
def _add(a: Dim, b: Dim, sign: int) -> Dim:
    terms = terms_of(a)
    for monomial, factor in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return polynomial(terms)


@functools.lru_cache(maxsize=4096)
def _multiply(a: Expr, b: Dim) -> Dim:
    if isinstance(b, Expr) and len(a.terms) * len(b.terms) > _MAX_TERMS:
        corners = (a.lower * b.lower, a.lower * b.upper, a.upper * b.lower, a.upper * b.upper)
        return Symbol(unknown().key, "", min(corners), max(corners), MAX_WEIGHT + 1)
    terms: dict[Monomial, int] = {}
    for (left, x), (right, y) in itertools.product(terms_of(a).items(), terms_of(b).items()):
        monomial = tuple(sorted(left + right, key=key_of)) if left and right else left or right
        terms[monomial] = terms.get(monomial, 0) + x * y
    return polynomial(terms)


@functools.cache
def _division() -> Any:
    from graphopt.ir.dims import division  # it is built on this module

    return division


def _format_term(monomial: Monomial, factor: int, whole: Expr) -> str:
    alone = len(monomial) == 1 and (factor == 1 or (factor == -1 and whole.constant > 0))
    infix = [isinstance(atom, FunctionCall) and not atom.function[0].isalpha() for atom in monomial]
    parts = [f"({atom})" if bracket and not alone else str(atom) for atom, bracket in zip(monomial, infix, strict=True)]
    return " * ".join(parts if abs(factor) == 1 else [*parts, str(abs(factor))])
