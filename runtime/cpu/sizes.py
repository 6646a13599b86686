"""Symbolic sizes: integers that differ from run to run, and the guards under which a recording is valid.

A `Symbolic` stands wherever a planner expects an int. Arithmetic on it adds an entry to the recording's table, which is
evaluated again for each new shape. Whatever turns it into a plain answer (a comparison, `bool`, `int`, `range`) gives
the present run's answer, and leaves a *guard* that later runs must give the same. So any planner is correct as it is.
To serve many sizes it asks few questions: it computes with `least`, `most` and `select`, and tunes by `assumed`.

Entries are kept as polynomials, so that equal sizes are one object. `graphopt.ir.dims` proves more, but a recording
builds thousands of entries, and what it cannot prove costs only a guard.
"""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    _Integer = int
else:
    from graphopt.runtime.cpu.codegen import Deferred as _Integer

LOWEST, HIGHEST = -(1 << 63), (1 << 63) - 1

_ASSUMED = 512
_MAX_TERMS = 16

_Terms: TypeAlias = dict[tuple[int, ...], int]
"""The coefficient of each product of entries, which are given by their numbers, the highest first."""


class Op(enum.IntEnum):
    ADD, SUBTRACT, MULTIPLY, DIVIDE, MODULO, LEAST, MOST, LESS, EQUAL, SELECT = range(10)
    FLOAT = 10
    """The bits of the nearest float32."""
    SCALE = 11
    """The product with a float32 that is given by its bits, in float32, and truncated."""
    SYMBOL = 12


class SizeTable:
    """The symbols of one recording, and all that has been computed from them, in order."""

    def __init__(self) -> None:
        self.entries: list[Symbolic] = []
        self.memo: dict[Hashable, int] = {}

    def symbol(self, value: int, lower: int = LOWEST, upper: int = HIGHEST) -> Symbolic:
        """A number that each run supplies. The bounds are those of its type, and are no guard."""
        return Symbolic(self, Op.SYMBOL, (), value, lower, upper)

    def derive(
        self, op: Op, operands: tuple[int, ...], value: int, lower: int, upper: int, terms: _Terms | None = None
    ) -> int:
        if terms is not None:
            if not any(terms):
                return terms.get((), 0)
            if (known := self.memo.get(frozenset(terms.items()))) is not None:
                return known
        if lower == upper:
            return lower
        if not all(LOWEST <= number <= HIGHEST for number in (value, *map(present, operands))):
            for entry in self.entries:  # whatever is decided because of this must not hold for other sizes
                entry.narrow(entry.value, entry.value)
            raise OverflowError("a size does not fit 64 bits")
        return Symbolic(self, op, operands, value, lower, upper, terms)

    def close(self) -> None:
        """Break the reference cycles."""
        self.entries.clear()
        self.memo.clear()


def _operator(function: Callable[[int, int], Any], *, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if type(other) is not int and type(other) is not Symbolic:
            if not isinstance(other, int | np.integer):
                return NotImplemented
            other = int(other)
        if self.equal is not None:
            self = plain(self)
        if type(other) is Symbolic and other.equal is not None:
            other = plain(other)
        return function(other, self) if swapped else function(self, other)

    return method


def _memoized(on_numbers: Callable[..., Any]) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """For `derive(table, *operands)`, which sees only operands of which one at least is symbolic."""

    def decorate(derive: Callable[..., int]) -> Callable[..., int]:
        def function(*given: int) -> int:
            operands = tuple(map(plain, given))
            for operand in operands:
                if type(operand) is Symbolic:
                    table, key = operand.table, (derive, operands)
                    if (result := table.memo.get(key)) is None:
                        result = table.memo[key] = derive(table, *operands)
                    return plain(result)
            return int(on_numbers(*operands))

        def of_two(a: int, b: int) -> int:
            """The same, spelled out: a recording spends a quarter of its time here."""
            table = None
            if type(a) is Symbolic and (a.equal is None or type(a := plain(a)) is Symbolic):
                table = a.table
            if type(b) is Symbolic and (b.equal is None or type(b := plain(b)) is Symbolic):
                table = b.table
            if table is None:
                return int(on_numbers(a, b))
            if (result := table.memo.get(key := (derive, a, b))) is None:
                result = table.memo[key] = derive(table, a, b)
            return plain(result) if type(result) is Symbolic and result.equal is not None else result

        chosen = of_two if derive.__code__.co_argcount == 3 else function
        chosen.__doc__ = derive.__doc__
        return chosen

    return decorate


# What is known of a size


def plain(size: int) -> int:
    """The simplest thing that the guards so far make it equal to."""
    while type(size) is Symbolic and size.equal is not None:
        size = size.equal
    return size


def is_fixed(*sizes: int) -> bool:
    """Whether they are the same in every run of the recording."""
    return Symbolic not in map(type, sizes) or Symbolic not in map(type, map(plain, sizes))


def present(size: int) -> int:
    """Its value in the run that is being recorded, with no guard: for choices that are right at any size."""
    return size.value if type(size) is Symbolic else size


def assumed(size: int) -> int:
    """What to tune for, with no guard. A size that varies counts as large, whatever the first run happens to bring."""
    size = plain(size)
    return min(max(_ASSUMED, size.lower), size.upper) if type(size) is Symbolic else size


def bounds(size: int) -> tuple[int, int]:
    return (size.lower, size.upper) if type(size) is Symbolic else (size, size)


# Arithmetic, which leaves no guard but that a divisor is not zero


def _terms(size: int) -> _Terms:
    return size.terms if type(size) is Symbolic else {(): size} if size else {}


def _sum(a: _Terms, b: _Terms, sign: int) -> _Terms:
    total = a.copy()
    for atoms, factor in b.items():
        if factor := total.pop(atoms, 0) + sign * factor:
            total[atoms] = factor
    return total


def _product(a: _Terms, b: _Terms) -> _Terms:
    total: _Terms = {}
    for left, x in a.items():
        for right, y in b.items():
            atoms = tuple(sorted(left + right, reverse=True)) if left and right else left or right
            if factor := total.pop(atoms, 0) + x * y:
                total[atoms] = factor
    return total


def _quotient(a: _Terms, b: _Terms) -> _Terms | None:
    """Long division. None if it leaves a remainder."""
    quotient: _Terms = {}
    bottom = max(b)
    while a and len(quotient) < _MAX_TERMS:
        atoms = list(top := max(a))
        for atom in bottom:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if a[top] % b[bottom]:
            return None
        step = {tuple(atoms): a[top] // b[bottom]}
        quotient, a = _sum(quotient, step, 1), _sum(a, _product(step, b), -1)
    return None if a else quotient


def _short(terms: _Terms) -> _Terms | None:
    return terms if len(terms) <= _MAX_TERMS else None


@_memoized(operator.add)
def _add(table: SizeTable, a: int, b: int) -> int:
    (a_low, a_high), (b_low, b_high), terms = bounds(a), bounds(b), _short(_sum(_terms(a), _terms(b), 1))
    return table.derive(Op.ADD, (a, b), present(a) + present(b), a_low + b_low, a_high + b_high, terms)


@_memoized(operator.sub)
def _subtract(table: SizeTable, a: int, b: int) -> int:
    (a_low, a_high), (b_low, b_high), terms = bounds(a), bounds(b), _short(_sum(_terms(a), _terms(b), -1))
    return table.derive(Op.SUBTRACT, (a, b), present(a) - present(b), a_low - b_high, a_high - b_low, terms)


@_memoized(operator.mul)
def _multiply(table: SizeTable, a: int, b: int) -> int:
    corners, terms = [x * y for x in bounds(a) for y in bounds(b)], _short(_product(_terms(a), _terms(b)))
    return table.derive(Op.MULTIPLY, (a, b), present(a) * present(b), min(corners), max(corners), terms)


@_memoized(operator.floordiv)
def _divide(table: SizeTable, a: int, b: int) -> int:
    if not b:
        raise ZeroDivisionError("a size is divided by zero")
    (low, high), reach = bounds(b), max(map(abs, bounds(a)))
    corners = [-reach, reach] if low <= 0 <= high else [x // y for x in bounds(a) for y in (low, high)]
    remainder = _terms(a).get((), 0) % b if type(b) is int else 0
    terms = _quotient(_sum(_terms(a), _terms(remainder), -1), _terms(b))
    return table.derive(Op.DIVIDE, (a, b), present(a) // present(b), min(corners), max(corners), terms)


@_memoized(operator.mod)
def _modulo(table: SizeTable, a: int, b: int) -> int:
    if not b:
        raise ZeroDivisionError("a size is divided by zero")
    low, high = bounds(b)
    remainder = _terms(a).get((), 0) % b if type(b) is int else 0
    if _quotient(_sum(_terms(a), _terms(remainder), -1), _terms(b)) is not None:
        return remainder
    return table.derive(Op.MODULO, (a, b), present(a) % present(b), min(low + 1, 0), max(high - 1, 0))


def _gap(a: int, b: int) -> tuple[int, int]:
    """Bounds on `a - b`."""
    if type(a) is type(b) and not any(terms := _sum(_terms(a), _terms(b), -1)):
        return bounds(terms.get((), 0))
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return a_low - b_high, a_high - b_low


@_memoized(operator.lt)
def less(table: SizeTable, a: int, b: int) -> int:
    """1 where `a < b`, else 0."""
    low, high = _gap(a, b)
    return table.derive(Op.LESS, (a, b), int(present(a) < present(b)), int(high < 0), int(low < 0))


@_memoized(operator.eq)
def equal(table: SizeTable, a: int, b: int) -> int:
    """1 where `a == b`, else 0."""
    low, high = _gap(a, b)
    return table.derive(Op.EQUAL, (a, b), int(present(a) == present(b)), int(low == high == 0), int(low <= 0 <= high))


@_memoized(min)
def _least(table: SizeTable, a: int, b: int) -> int:
    low, high = _gap(a, b)
    if high <= 0 or low >= 0:
        return a if high <= 0 else b
    lower, upper = map(min, bounds(a), bounds(b))
    return table.derive(Op.LEAST, (a, b), min(present(a), present(b)), lower, upper)


@_memoized(max)
def _most(table: SizeTable, a: int, b: int) -> int:
    low, high = _gap(a, b)
    if high <= 0 or low >= 0:
        return b if high <= 0 else a
    lower, upper = map(max, bounds(a), bounds(b))
    return table.derive(Op.MOST, (a, b), max(present(a), present(b)), lower, upper)


def least(*sizes: int) -> int:
    return functools.reduce(_least, sizes)


def most(*sizes: int) -> int:
    return functools.reduce(_most, sizes)


@_memoized(lambda flag, yes, no: yes if flag else no)
def select(table: SizeTable, flag: int, yes: int, no: int) -> int:
    """`yes` where the flag is not 0, else `no`."""
    if type(flag) is not Symbolic or yes is no:
        return yes if present(flag) else no
    corners = bounds(yes) + bounds(no)
    return table.derive(Op.SELECT, (flag, yes, no), present(yes if flag.value else no), min(corners), max(corners))


@functools.lru_cache(maxsize=512)
def product(sizes: tuple[int, ...]) -> int:
    return math.prod(sizes)


def ceil_div(count: int, unit: int) -> int:
    """For a positive unit."""
    return (count + (unit - 1)) // unit


def float_of(bits: int) -> np.float32:
    number: np.float32 = np.int32(bits).view(np.float32)
    return number


@_memoized(lambda size: np.float32(np.int64(size)).view(np.int32))
def float_bits(table: SizeTable, size: int) -> int:
    """The bits of the nearest float32."""
    return table.derive(Op.FLOAT, (size,), float_bits(present(size)), -(1 << 31), (1 << 31) - 1)


@_memoized(lambda size, bits: np.float32(np.int64(size)) * float_of(bits))
def scaled(table: SizeTable, size: int, bits: int) -> int:
    """The product with a float32 that is given by its bits, in float32, and truncated. Both are positive."""
    return table.derive(Op.SCALE, (size, bits), scaled(present(size), present(bits)), 0, HIGHEST)


# Questions, whose answers become guards


def _is_less(a: int, b: int) -> bool:
    if type(a) is Symbolic and type(b) is int and not a.lower < b <= a.upper:
        return a.upper < b
    holds = present(a) < present(b)
    if type(a) is Symbolic and type(b) is Symbolic:
        int(less(a, b))
    elif type(a) is Symbolic:
        a.narrow(*((a.lower, b - 1) if holds else (b, a.upper)))
    elif type(b) is Symbolic:
        b.narrow(*((a + 1, b.upper) if holds else (b.lower, a)))
    return holds


def _is_equal(a: int, b: int) -> bool:
    if type(a) is not Symbolic:
        return _is_equal(b, a) if type(b) is Symbolic else a == b
    if a is b:
        return True
    holds = a.value == present(b)
    if type(b) is Symbolic:
        int(equal(a, b))
        if holds:
            _unify(a, b)
    elif holds:
        a.narrow(b, b)
    elif b in (a.lower, a.upper):
        a.narrow(a.lower + (b == a.lower), a.upper - (b == a.upper))
    elif a.lower < b < a.upper:
        int(equal(a, b))
    return holds


def _unify(a: Symbolic, b: Symbolic) -> None:
    """Let one of two equal sizes stand for both, so that what follows from them is equal without more guards."""
    for atom, other in sorted([(a, b), (b, a)], key=lambda pair: -pair[0].number):
        if (atom.number,) in atom.terms and not any(atom.number in atoms for atoms in other.terms):
            atom.equal = other
            return


class Symbolic(_Integer):
    """An entry of a table. It hashes by identity, so a memoized function never answers for another recording."""

    __array_ufunc__ = None

    def __init__(
        self,
        table: SizeTable,
        op: Op,
        operands: tuple[int, ...],
        value: int,
        lower: int,
        upper: int,
        terms: _Terms | None = None,
    ) -> None:
        self.table, self.op, self.operands, self.value = table, op, operands, value
        self.lower, self.upper = lower, upper
        self.is_guarded = False
        """Whether its bounds are narrower than its operands imply, so that each run has to check them."""
        self.equal: int | None = None
        self.number = len(table.entries)
        self.terms: _Terms = terms or {(self.number,): 1}
        table.entries.append(self)
        table.memo[frozenset(self.terms.items())] = self

    if TYPE_CHECKING:

        def __new__(cls, *arguments: Any) -> Symbolic: ...

    def narrow(self, lower: int, upper: int) -> None:
        """Guard that it lies within these bounds, as its present value does."""
        if lower > self.lower or upper < self.upper:
            self.lower, self.upper, self.is_guarded = max(lower, self.lower), min(upper, self.upper), True
            if self.lower == self.upper:
                self.equal = self.value

    __add__ = __radd__ = _operator(_add)
    __mul__ = __rmul__ = _operator(_multiply)
    __sub__, __rsub__ = _operator(_subtract), _operator(_subtract, swapped=True)
    __floordiv__, __rfloordiv__ = _operator(_divide), _operator(_divide, swapped=True)
    __mod__, __rmod__ = _operator(_modulo), _operator(_modulo, swapped=True)
    __lt__, __gt__ = _operator(_is_less), _operator(_is_less, swapped=True)
    __ge__, __le__ = _operator(lambda a, b: not _is_less(a, b)), _operator(lambda a, b: not _is_less(b, a))
    __eq__ = _operator(_is_equal)
    __hash__ = object.__hash__

    def __neg__(self) -> int:
        return _subtract(0, self)

    def __abs__(self) -> int:
        return most(self, -self)

    def __bool__(self) -> bool:
        return self.lower > 0 or not _is_equal(plain(self), 0)

    def __index__(self) -> int:
        if type(size := plain(self)) is Symbolic:
            size.narrow(self.value, self.value)
        return self.value

    def __repr__(self) -> str:
        return f"~{self.value}"
