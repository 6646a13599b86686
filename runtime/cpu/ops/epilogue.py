"""Element-wise work on a product's result, done block by block while that is still in the cache.

The product is compiled once, and calls the epilogue, a small kernel of its own, for each block that it finishes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphopt.runtime.cpu.codegen import Builder, Call, ElementType, Pointer, Val, Vals, native
from graphopt.runtime.cpu.ops.formula import Formula
from graphopt.runtime.cpu.program import Command
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View
from graphopt.runtime.strides import Ints


class _Producer(NamedTuple):
    command: Command
    width: int
    bind: Callable[[Call], Call]


def launch_product(tape: Tape, result: View, width: int, bind: Callable[[Call], Call], tasks: int) -> None:
    """Launch `bind(epilogue)`, which fills the whole buffer of `result`, taken as a matrix of `width` columns.

    The kernel calls `epilogue(first_row, rows, first_column, columns)` on each finished block, if it `is_given`.
    """
    command = tape.launch(bind(Call(0, [])), tasks)
    result.buffer.producer = _Producer(command, width, bind)


def as_epilogue(tape: Tape, formula: Formula, operands: Sequence[View], shape: Ints, dtype: ElementType) -> View | None:
    """Compute a formula inside the product that makes one of its operands, if there is one that allows it.

    The operands broadcast to `shape`. The result overwrites the product's.
    """
    for operand in operands:
        if not (operand.buffer.producer and _is_spent(tape, operand, shape, dtype)):
            continue
        if (result := _attach(tape, formula, operands, operand, dtype)) is not None:
            return result
    return None


def _is_spent(tape: Tape, product: View, shape: Ints, dtype: ElementType) -> bool:
    """Whether the view is the product's whole result, and nothing else has read that or will."""
    buffer = product.buffer
    if buffer.shared or product.shape != shape or not 0 < product.size * dtype.itemsize == buffer.nbytes:
        return False
    if (
        product.offset
        or product.dtype.itemsize != dtype.itemsize
        or not product.transposed(product.order).is_contiguous
    ):
        return False
    for command in tape.recent():
        if command is buffer.producer.command:
            return True
        if buffer in command.buffers:
            break
    return False


def _attach(tape: Tape, formula: Formula, operands: Sequence[View], product: View, dtype: ElementType) -> View | None:
    command, width, bind = product.buffer.producer
    order, extent = product.order, (product.size // width, width)
    strides, forms = [], []
    for operand in operands:
        matrix = operand.broadcast(product.shape).transposed(order).reshaped(extent)
        if matrix is None or (operand.buffer is product.buffer and operand is not product):
            return None
        row_stride, column_stride = (stride * (size > 1) for size, stride in zip(extent, matrix.strides, strict=True))
        if column_stride not in (0, 1):
            return None
        strides.append(row_stride)
        forms.append("vectors" if column_stride else "row" if row_stride else "scalar")
    is_flat = all(
        form == "scalar" or (form == "vectors" and stride == width) for form, stride in zip(forms, strides, strict=True)
    )
    result = product.as_type(dtype)
    epilogue = _finish(
        result, width, int(is_flat), tuple(operands), tuple(strides), formula=formula, forms=tuple(forms)
    )
    tape.launch(bind(epilogue), command.tasks).node = command.node
    tape.cancelled.append(command)
    return result


@native
def _finish(
    k: Builder,
    result: Pointer,
    width: Val,
    is_flat: Val,
    sources: tuple[Pointer, ...],
    strides: Vals,
    *,
    formula: Formula,
    forms: tuple[str, ...],
) -> None:
    first_row, rows, first_column, columns = (k.context[index] for index in range(4))
    as_one_row = is_flat.ne(0) & columns.eq(width)
    rows, columns = k.select(as_one_row, 1, rows), k.select(as_one_row, rows * columns, columns)
    scalars = {index: source[0].splat(k.lanes) for index, source in enumerate(sources) if forms[index] == "scalar"}
    for row in k.range(first_row, first_row + rows):
        starts = [source + row * stride for source, stride in zip(sources, strides, strict=True)]
        fixed = scalars | {index: starts[index][0].splat(k.lanes) for index, form in enumerate(forms) if form == "row"}
        target = result + row * width
        for column, count in k.vectors(first_column, first_column + columns):
            operands = [
                fixed[index] if index in fixed else (starts[index] + column).load(k.lanes, count)
                for index in range(len(sources))
            ]
            (target + column).store(formula.emit(k, operands), count)
