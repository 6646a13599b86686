"""Operators on short tensors of sizes. They launch nothing: each element of a result is an entry of the table.

A rule declines what is not exact, such as an integer that would wrap around. The operator's planner then takes over.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from graphopt.ir import DType
from graphopt.ir.axes import normalize_axis
from graphopt.runtime.cpu.codegen import BOOL, F32, ElementType
from graphopt.runtime.cpu.inputs import MAX_READ
from graphopt.runtime.cpu.ops.views import resolved_shape
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.sizes import Op, Symbolic, equal, float_bits, float_of, least, less, most, select
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import View, broadcast_shapes, require
from graphopt.runtime.strides import Ints

size_rule = Planners()

_WHOLE_TYPES = {DType.of(np.dtype(name)): np.dtype(name) for name in ("?", "i1", "i2", "i4", "i8", "f4")}


def whole_type(to: int) -> ElementType:
    """The type that a Cast names, if sizes can have it."""
    require(to in _WHOLE_TYPES)
    return _WHOLE_TYPES[DType(to)]


def fits(number: int, dtype: ElementType) -> bool:
    """Whether the type holds the whole number exactly."""
    limit = 1 << (24 if dtype == F32 else 8 * dtype.itemsize - 1)
    return -limit <= number < limit


def whole_numbers(tape: Tape, view: View) -> list[int]:
    """The elements of a short view. Floats will do if they are constants or were cast from sizes, and are whole."""
    if view.dtype != F32:
        return tape.sizes(view)
    require(view.is_known or view.buffer.numbers is not None)
    numbers = []
    for bits in tape.elements(view):
        if type(bits) is Symbolic:
            require(bits.op is Op.FLOAT and fits(bits.operands[0], F32))
            numbers.append(bits.operands[0])
        else:
            require(float(float_of(bits)).is_integer() and fits(int(float_of(bits)), F32))
            numbers.append(int(float_of(bits)))
    return numbers


def _view_of(numbers: Sequence[int], shape: Ints, dtype: ElementType) -> View:
    require(all(fits(number, dtype) for number in numbers))
    return View.of_numbers([float_bits(number) for number in numbers] if dtype == F32 else numbers, shape, dtype)


def _mapped(tape: Tape, function: Callable[..., int], operands: Sequence[View], dtype: ElementType) -> View:
    shape = broadcast_shapes(*[view.shape for view in operands])
    require(math.prod(shape) <= MAX_READ)
    return _view_of(
        list(map(function, *[whole_numbers(tape, view.broadcast(shape)) for view in operands])), shape, dtype
    )


def _quotient(a: int, b: int) -> int:
    """Rounded toward zero."""
    require(b)
    if b < 0:
        return -_quotient(a, -b)
    return a // b if a >= 0 else -(-a // b)


def _add_rule(op: str, function: Callable[..., int], kinds: str, result: ElementType | None = None) -> None:
    @size_rule(op, since=7)
    def rule(tape: Tape, *operands: View) -> View:
        dtype = operands[0].dtype
        require(dtype.kind in kinds and all(view.dtype == dtype for view in operands))
        return _mapped(tape, function, operands, dtype if result is None else result)


_add_rule("Add", operator.add, "i")
_add_rule("Sub", operator.sub, "i")
_add_rule("Mul", operator.mul, "i")
_add_rule("Div", _quotient, "i")
_add_rule("Neg", operator.neg, "i")
_add_rule("Abs", abs, "i")
_add_rule("Min", least, "i")
_add_rule("Max", most, "i")
_add_rule("And", least, "b")
_add_rule("Or", most, "b")
_add_rule("Xor", lambda a, b: 1 - equal(a, b), "b")
_add_rule("Not", lambda a: 1 - a, "b")
_add_rule("Equal", equal, "ifb", BOOL)
_add_rule("Less", less, "if", BOOL)
_add_rule("Greater", lambda a, b: less(b, a), "if", BOOL)
_add_rule("LessOrEqual", lambda a, b: 1 - less(b, a), "if", BOOL)
_add_rule("GreaterOrEqual", lambda a, b: 1 - less(a, b), "if", BOOL)


@size_rule("Mod", since=10)
def modulo(tape: Tape, a: View, b: View, *, fmod: int = 0) -> View:
    require(a.dtype == b.dtype and a.dtype.kind == "i" and 0 not in tape.sizes(b))
    return _mapped(tape, (lambda x, y: x - _quotient(x, y) * y) if fmod else operator.mod, (a, b), a.dtype)


@size_rule("Where", since=9)
def where(tape: Tape, condition: View, yes: View, no: View) -> View:
    require(condition.dtype == BOOL and yes.dtype == no.dtype and yes.dtype.kind in "ib")
    return _mapped(tape, select, (condition, yes, no), yes.dtype)


@size_rule("Clip", since=12)
def clip(tape: Tape, x: View, low: View | None = None, high: View | None = None) -> View:
    require(x.dtype.kind == "i")
    for function, bound in (most, low), (least, high):
        if bound is not None:
            require(bound.dtype == x.dtype and bound.size == 1 and bound.rank <= x.rank)
            x = _mapped(tape, function, (x, bound), x.dtype)
    return x


@size_rule("Cast", since=6)
def cast(tape: Tape, x: View, *, to: int) -> View:
    dtype = whole_type(to)
    if dtype == x.dtype:
        return x
    return _mapped(tape, (lambda number: 1 - equal(number, 0)) if dtype == BOOL else lambda number: number, (x,), dtype)


@size_rule("Concat")
def concat(tape: Tape, *parts: View, axis: int = 1) -> View:
    require(all(part.dtype == parts[0].dtype for part in parts) and sum(part.size for part in parts) <= MAX_READ)
    numbers: list[int] = []
    places = []
    for part in parts:
        places.append(np.arange(part.size).reshape(part.shape) + len(numbers))
        numbers += tape.elements(part)
    joined = np.concatenate(places, axis)
    return View.of_numbers([numbers[place] for place in joined.flat], joined.shape, parts[0].dtype)


@size_rule("Gather")
def gather(tape: Tape, x: View, indices: View, *, axis: int = 0) -> View:
    require(indices.is_known and indices.dtype.kind == "i" and indices.size * x.size <= MAX_READ**2)
    places = np.asarray(np.arange(x.size).reshape(x.shape).take(indices.numpy(), normalize_axis(axis, x.rank)))
    require(places.size <= MAX_READ)
    numbers = tape.elements(x)
    return View.of_numbers([numbers[place] for place in places.flat], places.shape, x.dtype)


@size_rule("Reshape")
def reshape(tape: Tape, x: View, shape: View | None = None, *, allowzero: int = 0) -> View:
    """The planner would copy what is not contiguous, and lose sight of its elements."""
    require(shape is not None and not x.is_contiguous)
    return View.of_numbers(tape.elements(x), tuple(map(int, resolved_shape(x, tape.sizes(shape), allowzero))), x.dtype)


def _add_reduction(op: str, combine: Callable[[int, int], int]) -> None:
    @size_rule(op)
    def rule(
        tape: Tape,
        x: View,
        axes_input: View | None = None,
        *,
        axes: Ints = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> View:
        listed = tape.integers(axes if axes_input is None else axes_input)
        require(x.dtype.kind == "i" and x.rank == 1 and x.size)
        require(listed in ([0], [-1]) or not (listed or noop_with_empty_axes))
        total = functools.reduce(combine, tape.sizes(x))
        require(-(1 << 62) < total < 1 << 62)  # near its limits, NumPy's kernel saturates
        return _view_of([total], (1,) * bool(keepdims), x.dtype)


_add_reduction("ReduceProd", operator.mul)
_add_reduction("ReduceSum", operator.add)
_add_reduction("ReduceMax", most)
_add_reduction("ReduceMin", least)
