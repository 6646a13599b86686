"""Which instruction multiplies, and so in what types the operands have to be."""

from __future__ import annotations

import enum

import numpy as np

from graphopt.runtime.cpu.codegen import I8, I16, U8, CPUTarget, ElementType, Val, dot_products
from graphopt.runtime.cpu.ops.formula import Term, apply
from graphopt.runtime.cpu.ops.fusion import compute
from graphopt.runtime.cpu.ops.operations import cast
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View


class OperandFormat(enum.Enum):
    BYTES = enum.auto()
    SMALL_BYTES = enum.auto()
    SIGNED_BYTES = enum.auto()
    PAIRS = enum.auto()

    @property
    def left(self) -> ElementType:
        return I16 if self is OperandFormat.PAIRS else I8 if self is OperandFormat.SIGNED_BYTES else U8

    @property
    def right(self) -> ElementType:
        return I16 if self is OperandFormat.PAIRS else I8

    @property
    def together(self) -> int:
        """The products in one lane of one step."""
        return 4 // self.right.itemsize

    def dot(self, total: Val, a: Val, b: Val) -> Val:
        return _DOTS[self](total, a, b)


_DOTS = {
    OperandFormat.BYTES: dot_products.dot_bytes,
    OperandFormat.SMALL_BYTES: dot_products.dot_small_bytes,
    OperandFormat.SIGNED_BYTES: dot_products.dot_signed_bytes,
    OperandFormat.PAIRS: dot_products.dot_pairs,
}


def best_format(target: CPUTarget, *, are_small: bool) -> OperandFormat:
    """`are_small` says that the weights, less their zero points, are within `SEVEN_BITS`."""
    if target.has_byte_products:
        return OperandFormat.BYTES
    if target.has_signed_byte_products:
        return OperandFormat.SIGNED_BYTES
    return OperandFormat.SMALL_BYTES if are_small and target.has_pair_products else OperandFormat.PAIRS


def converted(tape: Tape, codes: View, dtype: ElementType) -> View:
    """Bytes in another type. Between the signed and the unsigned they move by 128, which keeps their differences."""
    if codes.dtype == dtype:
        return codes
    if codes.is_known:
        return View.of(
            codes.numpy().astype(I16) if dtype == I16 else (codes.numpy().view(U8) ^ U8.type(128)).view(dtype)
        )
    if dtype == I16:
        return compute(tape, Term.of(cast(I16), codes))
    return compute(tape, apply("BitwiseXor", codes.as_type(dtype), View.of(np.array(128, U8).view(dtype))))
