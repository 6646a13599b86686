"""Dimensions: a whole number, or an expression over symbols."""

from __future__ import annotations

from typing import TypeAlias


class Expr:
    """A size that is not a known number. Two compare equal only if they are equal in every run."""

    __slots__ = ("_key", "label")

    def __init__(self, label: str | None, key: object) -> None:
        self.label = label
        self._key = key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return self.label or "?"


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def named(label: str) -> Expr:
    """The dimension that a file calls `label`. It belongs in declared types only: a name proves nothing."""
    return Expr(label, label)


def unknown() -> Expr:
    """A fresh size that equals no other."""
    return Expr(None, object())


def label_of(dim: Expr) -> str | None:
    """The name under which a file declares this dimension, if it has one."""
    return dim.label
