"""Epilogue fusion: element-wise work on a product's result, block by block while that is still in the cache.

The product is compiled once, and calls the epilogue, a small kernel of its own, for each block that it finishes.
A product either stores its result, which the epilogue then overwrites, or hands it over in scratch memory. The epilogue
may then end in a narrower type.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphopt.runtime.cpu.codegen import Builder, ElementType, KernelCall, Pointer, Val, Vals, native
from graphopt.runtime.cpu.ops.formula import Formula
from graphopt.runtime.cpu.ops.strided_loops import strips
from graphopt.runtime.cpu.program import Command
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View
from graphopt.runtime.strides import Ints


class ProductLaunch(NamedTuple):
    """A command that makes a product, and the same call with an epilogue."""

    command: Command
    bind: Callable[[KernelCall], KernelCall]


class _Offer(NamedTuple):
    width: int
    launches: Sequence[ProductLaunch]
    hands_over: bool


def launch_product(tape: Tape, bind: Callable[[KernelCall], KernelCall], tasks: int) -> ProductLaunch:
    """The kernel calls `epilogue(first_row, rows, first_column, columns)` on each finished block, if it `is_given`."""
    return ProductLaunch(tape.launch(bind(KernelCall(0, [])), tasks), bind)


def offer_epilogue(tape: Tape, result: View, launches: Sequence[ProductLaunch]) -> None:
    """In each run one of the launches fills the whole buffer of `result`, as a matrix with the columns of its last
    axis.
    """
    tape.producers[result.buffer] = _Offer(result.shape[-1], launches, hands_over=False)


def launch_with_epilogue(tape: Tape, result: View, bind: Callable[[KernelCall], KernelCall], tasks: int) -> None:
    """For a kernel that stores nothing, but calls `epilogue(first_row, rows, first_column, columns, address, stride)`.

    Until a formula is attached, that copies the block from the address into `result`, which is contiguous.
    """
    store = _take_over(result, result.shape[-1], (result,), (0,), formula=Formula(()), forms=("handed over",))
    launched = ProductLaunch(tape.launch(bind(store), tasks), bind)
    tape.producers[result.buffer] = _Offer(result.shape[-1], [launched], hands_over=True)


def as_epilogue(tape: Tape, formula: Formula, operands: Sequence[View], shape: Ints, dtype: ElementType) -> View | None:
    """Compute a formula inside the product that makes one of its operands, if there is one that allows it.

    The operands broadcast to `shape`.
    """
    for operand in operands:
        if not (operand.buffer in tape.producers and _is_spent(tape, operand, shape, dtype)):
            continue
        if (result := _attach(tape, formula, operands, operand, dtype)) is not None:
            return result
    return None


def _is_spent(tape: Tape, product: View, shape: Ints, dtype: ElementType) -> bool:
    """Whether the view is the product's whole result, and nothing else has read that or will."""
    buffer, offer = product.buffer, tape.producers[product.buffer]
    if buffer.shared or product.shape != shape or not 0 < product.size * product.dtype.itemsize == buffer.nbytes:
        return False
    if product.offset or not product.transposed(product.order).is_contiguous:
        return False
    if product.dtype.itemsize != dtype.itemsize and not offer.hands_over:
        return False
    for command in tape.recent():
        if command is offer.launches[-1].command:
            return True
        if buffer in command.buffers:
            break
    return False


def _attach(tape: Tape, formula: Formula, operands: Sequence[View], product: View, dtype: ElementType) -> View | None:
    width, launches, hands_over = tape.producers[product.buffer]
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
    if hands_over:
        result = tape.empty(product.shape, dtype, order)
        kinds = tuple(["handed over" if view is product else form for view, form in zip(operands, forms, strict=True)])
        # The product's own buffer is not named, so that it takes no memory.
        sources = tuple([result.as_type(view.dtype) if view is product else view for view in operands])
        epilogue = _take_over(result, width, sources, tuple(strides), formula=formula, forms=kinds)
    else:
        result, pairs = product.as_type(dtype), zip(forms, strides, strict=True)
        is_flat = all(form == "scalar" or (form == "vectors" and stride == width) for form, stride in pairs)
        epilogue = _finish(
            result, width, int(is_flat), tuple(operands), tuple(strides), formula=formula, forms=tuple(forms)
        )
    for command, bind in launches:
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


@native
def _take_over(
    k: Builder,
    result: Pointer,
    width: Val,
    sources: tuple[Pointer, ...],
    strides: Vals,
    *,
    formula: Formula,
    forms: tuple[str, ...],
) -> None:
    """Of the source that is handed over, only the type counts."""
    first_row, rows, first_column, columns, address, block_stride = (k.context[index] for index in range(6))
    starts, steps = [], []
    for source, stride, form in zip(sources, strides, forms, strict=True):
        corner = source + (first_row * stride + (first_column if form == "vectors" else 0))
        starts.append(k.pointer(address, source.dtype) if form == "handed over" else corner)
        steps.append(block_stride if form == "handed over" else stride)
    scalars = {index: source[0] for index, source in enumerate(sources) if forms[index] == "scalar"}
    target = result + (first_row * width + first_column)
    for column, lanes, count in strips(k, k.index(0), columns, 4 if k.lanes == 16 else 2):
        for row in k.range(0, rows):
            operands = []
            for index, (start, step, form) in enumerate(zip(starts, steps, forms, strict=True)):
                if form in ("scalar", "row"):
                    operands.append((scalars[index] if form == "scalar" else start[row * step]).splat(lanes))
                else:
                    operands.append((start + (row * step + column)).load(lanes, count))
            (target + (row * width + column)).store(formula.emit(k, operands), count)
