"""The constraint solver for sizes: equalities and bounds that hold in every successful run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeAlias

from graphopt.ir.dims import Dim, Expr, Symbol, broadcast, divide_exactly, lower_bound, may_equal, substitute
from graphopt.ir.dims.division import common_factor
from graphopt.ir.dims.expr import Atom, FunctionCall, polynomial, symbols_of, weight_of
from graphopt.ir.dims.substitution import rebuild

_MAX_DEPTH = 40
_MAX_ROUNDS = 4
_MAX_PROBED_WEIGHT = 14

Permit: TypeAlias = Callable[[Atom], bool]
"""Whether a constraint, given where it was met, may say anything about an atom."""


class Constraints:
    """Solves constraints by substituting atoms. A tighter bound replaces a symbol with one that has that bound.

    Nothing here is needed for soundness: a constraint that cannot be solved is simply not used.
    """

    def __init__(self) -> None:
        self.learned = 0
        """How many replacements have been made."""
        self._replacements: dict[Expr, Dim] = {}
        self._broadcasts: dict[Dim, list[FunctionCall]] = {}
        self._resolved: dict[Expr, Dim] = {}
        self._cancellable: set[Atom] = set()
        self._met: dict[tuple[str, Dim, Dim, Permit], None] = {}
        self._tried: dict[tuple[str, Dim, Dim, Permit], int] = {}

    def __len__(self) -> int:
        """How many constraints have been met, solved or not."""
        return len(self._met)

    def resolve(self, dim: Dim, depth: int = 0) -> Dim:
        """The canonical form of a dimension, given all that has been learned."""
        if not isinstance(dim, Expr) or not self.learned or depth > _MAX_DEPTH:
            return dim
        result = self._resolved.get(dim)
        if result is None:
            result = self._follow(dim)
            if isinstance(result, Expr):
                with contextlib.suppress(ZeroDivisionError):  # in a branch that is never taken
                    rebuilt = self._absorb(rebuild(result, lambda part: self.resolve(part, depth + 1)))
                    result = result if rebuilt == result else self.resolve(rebuilt, depth + 1)
            self._resolved[dim] = result
        return result

    def require(self, relation: str, a: Dim, b: Dim, permit: Permit) -> None:
        """Learn from `a == b`, `a >= b`, `a broadcasts b` or `a cancels`."""
        constraint = (relation, a, b, permit)
        if constraint not in self._met:
            self._met[constraint] = None
            self._solve(*constraint)

    def settle(self) -> None:
        """Solve the remaining constraints again, since solving one can make another solvable."""
        for _ in range(_MAX_ROUNDS):
            before = self.learned
            for relation, a, b, permit in self._met:
                state = relation, self.resolve(a), self.resolve(b), permit
                if self._tried.get(state) != len(self._cancellable):
                    self._solve(*state)
                    if state not in self._tried:
                        self._rule_out_zeros(*state)
                    self._tried[state] = len(self._cancellable)
            if self.learned == before:
                break

    def _follow(self, dim: Expr) -> Dim:
        path: list[Expr] = []
        end: Dim = dim
        while isinstance(end, Expr) and end in self._replacements and len(path) <= len(self._replacements):
            path.append(end)
            end = self._replacements[end]
        for step in path[:-1]:
            self._replacements[step] = end
        return end

    def _absorb(self, dim: Dim) -> Dim:
        """If `broadcast(a, b)` is known to be `a`, then `broadcast(a, b, c)` is `broadcast(a, c)`."""
        if isinstance(dim, FunctionCall) and dim.function == "broadcast":
            for argument in dim.arguments:
                for part in self._broadcasts.get(argument, ())[-8:]:
                    if all(size in dim.arguments for size in part.arguments):
                        others = [size for size in dim.arguments if size not in part.arguments]
                        return broadcast(self._follow(part), *others)
        return dim

    def _solve(self, relation: str, a: Dim, b: Dim, permit: Permit) -> None:
        a, b = self.resolve(a), self.resolve(b)
        if relation == "==":
            self._equate(a, b, permit)
        elif relation == "cancels":
            atoms = common_factor(a)[0] if isinstance(a, Expr) else ()
            self._cancellable.update(atom for atom in atoms if permit(atom))
        elif relation == ">=":
            self._bound(a - b, 0, permit)
        elif not may_equal(a, 1) and not may_equal(b, 1):
            self._equate(a, b, permit)
        else:
            for small, large in ((a, b), (b, a)):
                if not may_equal(large, 1):
                    if not may_equal(small, large):
                        self._equate(small, 1, permit)
                    elif lower_bound(large) > 0:
                        self._bound(small, 1, permit)

    def _rule_out_zeros(self, relation: str, a: Dim, b: Dim, permit: Permit) -> None:
        """A size is positive if the constraint cannot hold where it is 0."""
        if a == b or relation == "cancels" or weight_of(a) + weight_of(b) > _MAX_PROBED_WEIGHT:
            return
        for symbol in symbols_of((a, b)):
            if symbol.lower == 0:
                with contextlib.suppress(ZeroDivisionError):
                    x, y = substitute(a, {symbol: 0}), substitute(b, {symbol: 0})
                    if not _may_hold(relation, x, y):
                        self._bound(self.resolve(symbol), 1, permit)

    def _equate(self, a: Dim, b: Dim, permit: Permit) -> None:
        gap = a - b
        if not isinstance(gap, Expr) or not may_equal(a, b):
            return
        shared, number = common_factor(gap)
        cancelled = tuple(atom for atom in shared if atom.lower > 0 or atom in self._cancellable)
        gap = divide_exactly(gap, polynomial({cancelled: number})) or 0
        if not isinstance(gap, Expr):
            return
        if solutions := [solution for solution in _solutions(gap) if permit(solution[0])]:
            atom, value = min(reversed(solutions), key=_preference)
            if isinstance(atom, FunctionCall) and atom.function == "broadcast" and value == 1:
                for argument in atom.arguments:
                    self._equate(self.resolve(argument), 1, permit)
                return
            self._replace(atom, value)
            self._bound(self.resolve(value), atom.lower, permit)
            if isinstance(atom, FunctionCall):
                self._bound(atom, lower_bound(value), permit)
        else:
            self._bound(a, lower_bound(b), permit)
            self._bound(self.resolve(b), lower_bound(a), permit)

    def _bound(self, dim: Dim, least: int, permit: Permit) -> None:
        """Learn from `dim >= least`."""
        if not isinstance(dim, Expr) or dim.lower >= least or dim.upper < least:
            return
        if isinstance(dim, Symbol):
            self._narrow(dim, least, dim.upper, permit)
        elif isinstance(dim, FunctionCall):
            for argument, bound in _argument_bounds(dim, least):
                self._bound(self.resolve(argument), bound, permit)
        elif len(dim.terms) == 1:
            ((monomial, factor),) = dim.terms
            needed = least - dim.constant
            if len(monomial) == 1 and factor > 0:
                self._bound(monomial[0], -(-needed // factor), permit)
            elif len(monomial) == 1 and isinstance(monomial[0], Symbol):
                self._narrow(monomial[0], monomial[0].lower, -needed // -factor, permit)
            elif factor > 0 and needed > 0 and all(atom.lower >= 0 for atom in monomial):
                for atom in monomial:
                    self._bound(self.resolve(atom), 1, permit)

    def _narrow(self, symbol: Symbol, lower: int, upper: int, permit: Permit) -> None:
        if permit(symbol) and symbol not in self._replacements:
            self._replace(symbol, lower if lower == upper else symbol.within(lower, upper))

    def _replace(self, atom: Atom, value: Dim) -> None:
        self._replacements[atom] = value
        if isinstance(atom, FunctionCall) and atom.function == "broadcast":
            self._broadcasts.setdefault(atom.arguments[-1], []).append(atom)
        self._resolved = {}
        self.learned += 1


def _may_hold(relation: str, a: Dim, b: Dim) -> bool:
    if relation == ">=":
        return lower_bound(b - a) <= 0
    return may_equal(a, b) or (relation == "broadcasts" and (may_equal(a, 1) or may_equal(b, 1)))


def _solutions(gap: Expr) -> list[tuple[Atom, Dim]]:
    """The ways to read `gap == 0` as `atom == value` such that replacing the atom makes progress."""
    found: list[tuple[Atom, Dim]] = []
    for (atom, *others), factor in gap.terms:
        if not others and abs(factor) == 1:
            value = atom - gap * factor
            if isinstance(atom, Symbol):
                if atom not in symbols_of([value]):
                    found.append((atom, value))
            elif weight_of(value) <= atom.weight:
                found.append((atom, value))
    return found


def _preference(solution: tuple[Atom, Dim]) -> tuple[bool, bool, int]:
    """Keep `total = past + length` rather than `past = total - length`, whose sign is lost. Ties go to the newest."""
    atom, value = solution
    return lower_bound(value) < 0 <= atom.lower, isinstance(atom, Symbol), weight_of(value)


def _argument_bounds(call: FunctionCall, least: int) -> list[tuple[Dim, int]]:
    """What `call >= least` says about its arguments."""
    arguments = call.arguments
    if call.function == "min":
        return [(argument, least) for argument in arguments]
    if call.function == "max":
        able = [argument for argument in arguments if lower_bound(-argument) <= -least]
        return [(able[0], least)] if len(able) == 1 else []
    if call.function == "broadcast" and least > 0:
        return [(argument, 1) for argument in arguments]
    if call.function == "//" and isinstance(arguments[1], int):
        return [(arguments[0], least * arguments[1])]
    return []
