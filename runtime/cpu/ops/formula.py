"""Element-wise expressions over views, and the form in which one is compiled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphopt.runtime.cpu.codegen import Builder, ElementType, Val
from graphopt.runtime.cpu.ops.operations import Operation
from graphopt.runtime.cpu.view import Ints, View, broadcast_shapes

Line = tuple[Operation, tuple[int | None, ...]]


class Formula(NamedTuple):
    """Each line reads operands by their numbers from 0 up, and earlier lines by counting back from -1."""

    lines: tuple[Line, ...]

    def emit(self, k: Builder, operands: Sequence[Val]) -> Val:
        results: list[Val] = []
        for operation, reads in self.lines:
            arguments = [None if read is None else operands[read] if read >= 0 else results[read] for read in reads]
            results.append(operation.emit(k, *arguments))
        return results[-1]


@dataclass(eq=False, slots=True)
class Term:
    """A value that has not been computed yet, and may never be stored."""

    operation: Operation
    arguments: Sequence[Term | View | None]
    shape: Ints
    dtype: ElementType

    @staticmethod
    def of(operation: Operation, *arguments: Term | View | None) -> Term:
        """Declines if the shapes or the types do not fit."""
        given = [argument for argument in arguments if argument is not None]
        shape = broadcast_shapes(*[argument.shape for argument in given])
        return Term(operation, arguments, shape, operation.result_type([argument.dtype for argument in given]))
