"""The planners of the operators that are expressions: alone, or in the chains that lowering makes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from graphopt.ir import Node
from graphopt.runtime.cpu.codegen import Builder, Pointer, Val, native
from graphopt.runtime.cpu.ops.composites import COMPOSITES, find_composite
from graphopt.runtime.cpu.ops.copy import contiguous
from graphopt.runtime.cpu.ops.formula import Source, Squeezed, Term
from graphopt.runtime.cpu.ops.fusion import compute
from graphopt.runtime.cpu.ops.groups import DOMAIN, Link
from graphopt.runtime.cpu.ops.operations import DIVISIONS, OPERATIONS, Operation, find_operation, power
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Decline, View, broadcast_shapes, require
from graphopt.runtime.registry import Step

planner = Planners()


def find_expansion(node: Node) -> Step | None:
    """What writes the node as an expression, given the tape and the operands."""
    operation = find_operation(node)
    return find_composite(node) if operation is None else functools.partial(_term, node.op, operation)


@planner(f"{DOMAIN}::Map", since=0)
def map_chain(tape: Tape, *inputs: View, links: Sequence[Link]) -> View:
    values: list[Any] = list(inputs)
    for link in links:
        assert link.expansion is not None
        values.append(link.expansion(tape, *link.operands(values)))
    return _stored(tape, values[-1])


@planner(*OPERATIONS, *COMPOSITES)
def single(tape: Tape, *inputs: View | None) -> View:
    if tape.node is None or (expansion := find_expansion(tape.node)) is None:
        raise Decline
    return _stored(tape, expansion(tape, *inputs))


def _stored(tape: Tape, result: Source | Squeezed) -> View:
    if not isinstance(result, Squeezed):
        return compute(tape, result)
    view = compute(tape, result.source)
    return view.transposed([axis for axis in range(view.rank) if axis not in result.axes])


def _term(op: str, operation: Operation, tape: Tape, *arguments: Any) -> Source:
    first: Source = arguments[0]
    if op == "Pow" and type(exponent := arguments[1]) is View and exponent.is_known and exponent.size == 1:
        term = Term.of(power(exponent.numpy().item()), first)
        term.shape = broadcast_shapes(first.shape, exponent.shape)
        return term
    term = Term.of(operation, *arguments)
    if op in DIVISIONS and term.dtype.kind != "f" and term.size:
        _check_divisor(tape, arguments[1])
    if op == "Clip":
        require(term.shape == first.shape and all(bound.size == 1 for bound in arguments[1:] if bound))
    return first if op == "Cast" and first.dtype == term.dtype else term


def _check_divisor(tape: Tape, divisor: Source) -> None:
    """Apart from the division, whose last vector may be filled up with zeros."""
    if not isinstance(divisor, View):
        raise Decline
    if divisor.is_known:
        require(divisor.numpy().all())
    else:
        tape.launch(_require_nonzero(contiguous(tape, divisor), divisor.size))


@native
def _require_nonzero(k: Builder, x: Pointer, size: Val) -> None:
    for index, count in k.vectors(0, size):
        k.require(~k.any((x + index).load(k.lanes, count, 1).eq(0)))
