"""Element-wise operators, alone or in the chains that lowering makes, as one loop or as a product's epilogue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphopt.ir import Array, Node
from graphopt.runtime.cpu.codegen import Builder, Pointer, Val, native
from graphopt.runtime.cpu.ops.copy import duplicate
from graphopt.runtime.cpu.ops.epilogue import as_epilogue
from graphopt.runtime.cpu.ops.formula import Formula, Line, Term
from graphopt.runtime.cpu.ops.operations import OPERATIONS, Operation, find_operation, power
from graphopt.runtime.cpu.planners import planner
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Decline, Ints, View, broadcast_shapes, coalesce, require
from graphopt.runtime.executor.errors import blame
from graphopt.runtime.registry import Step, kernel

DOMAIN = "graphopt.cpu"

Vals = tuple[Val, ...]


@dataclass(frozen=True, eq=False)
class Link:
    """One of the nodes that a Map stands for. It reads from the Map's inputs followed by the earlier links' results."""

    node: Node
    step: Step
    operation: Operation
    reads: tuple[int | None, ...]


@kernel("Map", domain=DOMAIN, since=0)
def map_with_numpy(*inputs: Array, links: Sequence[Link]) -> Array:
    values = list(inputs)
    for link in links:
        operands = [None if read is None else values[read] for read in link.reads]
        try:
            values.append(link.step(*operands))
        except Exception as problem:
            raise blame(link.node, operands, problem)  # noqa: B904
    return values[-1]


@planner(f"{DOMAIN}::Map", since=0)
def map_chain(tape: Tape, *inputs: View, links: Sequence[Link]) -> View:
    values: list[Any] = list(inputs)
    for link in links:
        values.append(
            _term(link.node.op, link.operation, [None if read is None else values[read] for read in link.reads])
        )
    return compute(tape, values[-1])


@planner(*OPERATIONS)
def single(tape: Tape, *inputs: View | None) -> View:
    node = tape.node
    if node is None or (operation := find_operation(node)) is None:
        raise Decline
    term = _term(node.op, operation, inputs)
    return inputs[0] if node.op == "Cast" and inputs[0] and inputs[0].dtype == term.dtype else compute(tape, term)


def _term(op: str, operation: Operation, arguments: Sequence[Any]) -> Term:
    if op == "Pow":
        base, exponent = arguments
        require(type(exponent) is View and exponent.is_known and exponent.size == 1)
        term = Term.of(power(exponent.numpy().item()), base)
        term.shape = broadcast_shapes(base.shape, exponent.shape)
        return term
    term = Term.of(operation, *arguments)
    if op == "Clip":
        require(term.shape == arguments[0].shape and all(math.prod(x.shape) == 1 for x in arguments[1:] if x))
    return term


def compute(tape: Tape, term: Term, done: dict[Term, View] | None = None) -> View:
    """Store an expression. A part of it that is broadcast is computed first, at its own size."""
    size, done = math.prod(term.shape), {} if done is None else done
    if not size:
        return tape.empty(term.shape, term.dtype)
    operands: dict[View, int] = {}
    lines: dict[Term, Line] = {}

    def visit(part: Term) -> None:
        arguments = []
        for argument in part.arguments:
            if type(argument) is Term and math.prod(argument.shape) < size:
                if argument not in done:
                    done[argument] = compute(tape, argument, done)
                argument = done[argument]
            elif type(argument) is Term and argument not in lines:
                visit(argument)
            arguments.append(argument)
        back = {earlier: index - len(lines) for index, earlier in enumerate(lines)}
        reads = [
            x if x is None else back[x] if isinstance(x, Term) else operands.setdefault(x, len(operands))
            for x in arguments
        ]
        lines[part] = part.operation, tuple(reads)

    visit(term)
    formula, views = Formula(tuple(lines.values())), list(operands)
    return as_epilogue(tape, formula, views, term.shape, term.dtype) or _loop(tape, formula, views, term)


def _loop(tape: Tape, formula: Formula, operands: Sequence[View], term: Term) -> View:
    # The layout is that of the largest operand. Of equals, one that is not row-major is so for a reason.
    order = max(operands, key=lambda view: (_stored(view), not view.is_contiguous)).broadcast(term.shape).order
    result = tape.empty(term.shape, term.dtype, order)
    sources = [_along(tape, view, term.shape, order) for view in operands]
    target = result.transposed(order)
    shape, strides = coalesce(target.shape, *[view.strides for view in sources], rank=3)
    are_dense = tuple([steps[-1] == 1 for steps in strides])
    call = _map(target, tuple(sources), shape, tuple(strides), formula=formula, are_dense=are_dense)
    tape.launch(call, tape.tasks(-(-result.size // 16), 2 * (2 + len(formula.lines))))
    return result


def _stored(view: View) -> int:
    return math.prod([size for size, stride in zip(view.shape, view.strides, strict=True) if stride])


def _along(tape: Tape, view: View, shape: Ints, order: Ints) -> View:
    """An operand with the result's axes in memory order, and the innermost of them dense or repeated."""
    view = view.broadcast(shape).transposed(order)
    innermost = [stride for size, stride in zip(view.shape, view.strides, strict=True) if size > 1][-1:]
    if innermost in ([], [0], [1]):
        return view
    distinct = [size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True)]
    return duplicate(tape, view.restrided(distinct, view.strides)).broadcast(view.shape)


@native
def _map(
    k: Builder,
    target: Pointer,
    sources: tuple[Pointer, ...],
    shape: Vals,
    strides: tuple[Vals, ...],
    *,
    formula: Formula,
    are_dense: tuple[bool, ...],
) -> None:
    """A task takes a range of the result's elements, which may begin and end within a row."""
    *outer, height, width = shape
    area = height * width
    size = math.prod(outer, start=area)
    start, stop = (k.min(bound * 16, size) for bound in k.share((size + 15) // 16))
    for plane in k.range(start // area, (stop + area - 1) // area):
        at, skipped = k.unravel(plane, outer), plane * area
        corners = [source + k.dot(at, steps[:-2]) for source, steps in zip(sources, strides, strict=True)]
        for row in k.range(k.max(start - skipped, 0) // width, k.min((stop - skipped + width - 1) // width, height)):
            first = skipped + row * width
            rows = [corner + row * steps[-2] for corner, steps in zip(corners, strides, strict=True)]
            fixed = [None if dense else source[0].splat(k.lanes) for source, dense in zip(rows, are_dense, strict=True)]
            for column, count in k.vectors(k.max(start - first, 0), k.min(stop - first, width)):
                values = [
                    (source + column).load(k.lanes, count) if value is None else value
                    for source, value in zip(rows, fixed, strict=True)
                ]
                (target + first + column).store(formula.emit(k, values), count)
