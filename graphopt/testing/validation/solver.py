"""Proves a claim with z3, for all sizes and all values."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import z3

from graphopt.ir import Array, Dim, DType
from graphopt.ir.dims import MAX_SIZE, Symbol
from graphopt.ir.dims.expr import FunctionCall
from graphopt.ir.traits import Trait
from graphopt.locks import ForkSafeLock
from graphopt.testing.validation.claims import Claim, Input
from graphopt.testing.validation.samples import Fill, Sizing
from graphopt.testing.validation.scalars import Term, Unsupported, floor_divide, in_range, to_number
from graphopt.testing.validation.tensors import Execution, SymbolicTensor, Variables

LARGEST_SIZE = 2**31 - 1
"""A proof assumes that no dynamic size is beyond this."""

_WORK_LIMIT = 600_000
"""In z3's own units, which unlike seconds are the same on every machine."""

_TIMEOUT_MS = 3000
_SMALL_SIZE = 16
_LOCK = ForkSafeLock()  # z3's context is for one thread at a time


class Answer(NamedTuple):
    is_proved: bool = False
    candidate: tuple[Sizing, Fill] | None = None
    """Inputs on which the sides may differ. The encoding knows less than the kernels, so only a run can tell."""


def solve(claim: Claim, *, may_round: bool) -> Answer:
    """A rewrite that `may_round` is not asked about if it does float arithmetic: the bits differ, at a great cost."""
    has_floats = any(item.dtype.is_float and item.is_read for item in claim.inputs.values())
    if may_round and has_floats and claim.has(Trait.ROUNDS):
        return Answer()
    with _LOCK:
        try:
            return _Problem(claim).solve()
        except Unsupported:
            return Answer()


class _Problem:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._variables = Variables()
        self._assumptions = self._variables.assumptions
        self._symbols = {symbol: z3.Int(f"size{slot}") for slot, symbol in enumerate(claim.symbols)}
        for symbol, term in self._symbols.items():
            is_size = symbol.lower >= 0 and symbol.upper == MAX_SIZE
            self._assumptions += [term >= symbol.lower, term <= (LARGEST_SIZE if is_size else symbol.upper)]
        self._inputs = {name: self._input(name, item) for name, item in claim.inputs.items()}

    def solve(self) -> Answer:
        before = Execution(self._claim.before, self._inputs, self._variables)
        after = Execution(self._claim.after, self._inputs, self._variables, before.outputs)
        equal = [term for pair in zip(before.outputs, after.outputs, strict=True) for term in self._equal(*pair)]
        premises = [*self._assumptions, *before.definitions, *before.needs, *after.definitions]
        for goal in dict.fromkeys(z3.simplify(term, som=True) for term in (*equal, *after.needs)):
            if z3.is_true(goal):
                continue
            result, model = _check([*premises, z3.Not(goal)])
            if result == z3.sat:
                small = [z3.And(term >= -_SMALL_SIZE, term <= _SMALL_SIZE) for term in self._symbols.values()]
                return Answer(
                    candidate=self._candidate((small and _check([*premises, z3.Not(goal), *small])[1]) or model)
                )
            if result != z3.unsat:
                return Answer()
        # Of nodes that can never run, anything could be proved.
        return Answer(is_proved=not before.needs or _check(premises)[0] == z3.sat)

    def _input(self, name: str, item: Input) -> SymbolicTensor:
        if item.shape is None:
            raise Unsupported
        shape = [self._term(dim) for dim in item.shape]
        self._assumptions += [size >= 0 for size in shape]
        if not item.is_read:
            return SymbolicTensor(item.dtype, shape)
        static = [dim for dim in item.shape if isinstance(dim, int)]
        if item.contents is not None:
            terms = [self._term(dim) for dim in item.contents]
            self._assumptions += [in_range(term, item.dtype) for term in terms]
            return SymbolicTensor.listing(
                item.dtype, [term != 0 for term in terms] if item.dtype is DType.BOOL else terms, static
            )
        if len(static) == len(shape) and math.prod(static) <= (8 if item.dtype.is_integer else 1):
            items = [self._variables.named((name, index), item.dtype) for index in range(math.prod(static))]
            return SymbolicTensor.listing(item.dtype, items, static)
        return SymbolicTensor(item.dtype, shape, element=self._variables.named(name, item.dtype))

    def _term(self, dim: Dim) -> Term:
        if isinstance(dim, int):
            return z3.IntVal(dim)
        if isinstance(dim, Symbol):
            return self._symbols[dim]
        if isinstance(dim, FunctionCall):
            return self._call(dim.function, [self._term(argument) for argument in dim.arguments])
        products = [z3.Product(*map(self._term, atoms)) * factor for atoms, factor in dim.terms]
        return z3.simplify(z3.Sum(*products) + dim.constant)

    def _call(self, function: str, terms: Sequence[Term]) -> Term:
        a, b = terms[0], terms[-1]
        if function in ("//", "%"):
            self._assumptions.append(b != 0)
            return z3.simplify(floor_divide(a, b) if function == "//" else a - b * floor_divide(a, b))
        if function in ("min", "max"):
            return functools.reduce(lambda x, y: z3.If(x < y if function == "min" else x > y, x, y), terms)
        if function == "broadcast":
            result = functools.reduce(lambda x, y: z3.If(x == 1, y, x), terms)
            self._assumptions += [z3.Or(term == 1, term == result) for term in terms]
            return result
        return z3.If(a == 0, *{"nonzero_or": (b, a), "is_zero": (1, 0)}[function])

    def _equal(self, old: SymbolicTensor, new: SymbolicTensor) -> Iterator[Term]:
        if old.dtype is not new.dtype:
            raise Unsupported
        yield from _same_shape(old.shape, new.shape)
        olds, news = old.listed(), new.listed()
        if olds is not None and news is not None:
            yield from (a == b for a, b in zip(olds.flat, news.flat, strict=False))
            return
        if old.base is not None or new.base is not None:
            yield from _same_shape(*(side.shape if side.base is None else side.base for side in (old, new)))
        a, b = (self._variables.element_of(side) if side.element is None else side.element for side in (old, new))
        yield z3.Or(a == b, *(size == 0 for size in old.shape))

    def _candidate(self, model: Term) -> tuple[Sizing, Fill] | None:
        def number(term: Term) -> float | int:
            return to_number(model.eval(term, model_completion=True))

        arrays: dict[str, Array] = {}
        for name, tensor in self._inputs.items():
            if self._claim.inputs[name].is_data:
                terms = [tensor.element] if tensor.items is None else tensor.items.flat
                arrays[name] = np.array([number(term) for term in terms], tensor.dtype.numpy)
        sizes: Mapping[Symbol, int] = {symbol: int(number(term)) for symbol, term in self._symbols.items()}
        sizing = Sizing.of(self._claim, sizes)
        return (sizing, lambda name, dtype, shape: np.resize(arrays[name], shape)) if sizing else None


def _same_shape(a: Sequence[Term], b: Sequence[Term]) -> list[Term]:
    if len(a) != len(b):
        raise Unsupported
    return [x == y for x, y in zip(a, b, strict=True)]


def _check(terms: Sequence[Term]) -> tuple[Term, Term | None]:
    solver = z3.SimpleSolver()
    solver.set(rlimit=_WORK_LIMIT, timeout=_TIMEOUT_MS)
    solver.add(*terms)
    result = solver.check()
    return result, solver.model() if result == z3.sat else None
