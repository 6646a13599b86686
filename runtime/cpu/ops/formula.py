"""Expressions over views, and the form in which an element-wise one is compiled."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from graphopt.runtime.cpu.codegen import F32, Builder, ElementType, Val
from graphopt.runtime.cpu.ops.operations import Operation, plain
from graphopt.runtime.cpu.sizes import product
from graphopt.runtime.cpu.view import View, broadcast_shapes, require
from graphopt.runtime.strides import Ints

Line = tuple[Operation, tuple[int | None, ...]]


class Formula(NamedTuple):
    """Each line reads operands by their numbers from 0 up, and earlier lines by counting back from -1.

    With no lines, it is its first operand.
    """

    lines: tuple[Line, ...]

    def emit(self, k: Builder, operands: Sequence[Val]) -> Val:
        results = [operands[0]]
        for operation, reads in self.lines:
            arguments = [None if read is None else operands[read] if read >= 0 else results[read] for read in reads]
            results.append(operation.emit(k, *arguments))
        return results[-1]


class Reduction(NamedTuple):
    kind: str
    """`sum`, `mean`, `max` or `min`."""
    axes: Ints


@dataclass(eq=False, slots=True)
class Term:
    """A value that has not been computed yet, and may never be stored. A reduction keeps its axes, with size 1."""

    operation: Operation | Reduction
    arguments: Sequence[Term | View | None]
    shape: Ints
    dtype: ElementType
    size: int

    @staticmethod
    def of(operation: Operation, *arguments: Term | View | None) -> Term:
        """Declines if the shapes or the types do not fit."""
        given = [argument for argument in arguments if argument is not None]
        shape = broadcast_shapes(*[argument.shape for argument in given])
        dtype = operation.result_type([argument.dtype for argument in given])
        return Term(operation, arguments, shape, dtype, product(shape))

    @property
    def rank(self) -> int:
        return len(self.shape)


Source: TypeAlias = Term | View


class Squeezed(NamedTuple):
    """An expression less some axes of size 1. Nothing can be built on it before it is stored."""

    source: Source
    axes: Ints


def apply(op: str, *arguments: Source | float) -> Term:
    """An element-wise operator with its default attributes. A number stands for a float32."""
    return Term.of(plain(op), *[x if isinstance(x, Term | View) else _scalar(float(x).hex()) for x in arguments])


@functools.lru_cache(maxsize=64)
def _scalar(text: str) -> View:
    return View.of(np.array(float.fromhex(text), F32))


def reduced(kind: str, x: Source, axes: Iterable[int]) -> Term:
    """The axes count from 0 up."""
    chosen = tuple(sorted(set(axes)))
    shape = tuple([1 if axis in chosen else size for axis, size in enumerate(x.shape)])
    require(x.dtype == F32 and (x.size or 0 in shape))
    return Term(Reduction(kind, chosen), (x,), shape, F32, product(shape))
