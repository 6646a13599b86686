"""Sizes and data on which to run a claim."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphopt.ir import Array, Dim, DType, TensorType
from graphopt.ir.dims import Symbol, symbols_of
from graphopt.ir.dims.expr import FunctionCall
from graphopt.runtime.samples.values import Usage, sample_array
from graphopt.shapes.integers import limits
from graphopt.testing.judges import Feeds
from graphopt.testing.validation.claims import Claim, Input

Shapes: TypeAlias = dict[str, tuple[int, ...]]
Fill: TypeAlias = Callable[[str, DType, tuple[int, ...]], Array]
"""Makes the data for an input, given its name, type and shape."""

_DISTINCT = (2, 3, 5, 4, 7, 6)
_LARGER = (17, 8, 11, 16, 9, 13)
_LAST_RESORTS = (4, 8, 32, 64, 128, 224, 256, 512, 576, 1024, 4096, 16_000)
_VARIED_SYMBOLS = 4
_NEAR_CONSTANTS = 4
_LONGEST_AXIS = 1 << 17
_LARGEST_REQUEST = 7
_UNKNOWN_RANKS = ((2, 3), (3,), (2, 3, 1), (2, 1, 3), (2, 3, 4), (2, 3, 1, 4), ())
_PERIOD = 65_521
"""Drawing each element of a large tensor would cost more than the check. A prime lines up with no axis."""


class Impossible(ArithmeticError):
    """No run of the model has these sizes."""


def _broadcast(*sizes: int) -> int:
    if len(others := set(sizes) - {1}) > 1:
        raise Impossible
    return others.pop() if others else 1


_FUNCTIONS: Mapping[str, Callable[..., int]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "broadcast": _broadcast,
    "nonzero_or": lambda size, fallback: size or fallback,
    "is_zero": lambda size: int(size == 0),
}


def number(dim: Dim, sizes: Mapping[Symbol, int]) -> int:
    """Raises KeyError if a symbol has no size, and ArithmeticError if the sizes cannot occur together."""
    if isinstance(dim, int):
        return dim
    if isinstance(dim, Symbol):
        return sizes[dim]
    if isinstance(dim, FunctionCall):
        return _FUNCTIONS[dim.function](*(number(argument, sizes) for argument in dim.arguments))
    return dim.constant + sum(factor * math.prod(number(atom, sizes) for atom in atoms) for atoms, factor in dim.terms)


@dataclass(frozen=True)
class Sizing:
    """A number for each symbol of a claim, and so a shape for each input."""

    claim: Claim
    sizes: Mapping[Symbol, int]
    shapes: Shapes

    @staticmethod
    def of(claim: Claim, sizes: Mapping[Symbol, int], guess: tuple[int, ...] = ()) -> Sizing | None:
        """None if the inputs cannot have these sizes. `guess` is the shape of those of unknown rank."""
        try:
            shapes = {
                name: guess if item.shape is None else tuple(number(dim, sizes) for dim in item.shape)
                for name, item in claim.inputs.items()
            }
            fits = all(
                limits(item.dtype)[0] <= number(dim, sizes) <= limits(item.dtype)[1]
                for item in claim.inputs.values()
                for dim in item.contents or ()
            )
        except ArithmeticError:
            return None
        is_possible = fits and all(min(shape, default=0) >= 0 for shape in shapes.values())
        return Sizing(claim, sizes, shapes) if is_possible else None

    def elements(self) -> int:
        """How many a run reads and computes, as far as inference knows."""
        total = sum(math.prod(self.shapes[name]) for name, item in self.claim.inputs.items() if item.is_read)
        for facts in self.claim.facts.values():
            shape = facts.type.shape if isinstance(facts.type, TensorType) else None
            try:
                total += math.prod(abs(number(dim, self.sizes)) for dim in shape or ())
            except (KeyError, ArithmeticError):
                continue
        return total + sum(tensor.size for tensor in self.claim.constants)

    def feeds(self, fill: Fill) -> Feeds:
        return {name: self._feed(name, item, fill) for name, item in self.claim.inputs.items()}

    def _feed(self, name: str, item: Input, fill: Fill) -> Array:
        shape = self.shapes[name]
        if not item.is_read:
            return np.broadcast_to(np.zeros((), item.dtype.numpy), shape)
        if item.contents is None:
            data = fill(name, item.dtype, shape)
            if name in self.claim.sizing_data and item.dtype.numpy.kind in "iuf":  # a large one would fill the memory
                with np.errstate(all="ignore"):
                    return np.asarray(np.nan_to_num(np.fmod(data, _LARGEST_REQUEST)))
            return data
        return np.array([number(dim, self.sizes) for dim in item.contents]).astype(item.dtype.numpy).reshape(shape)


def sizings(claim: Claim) -> Iterator[Sizing]:
    """Sizes that all differ, that are all equal, that are 1 or 0, and that lie around the claim's own constants."""
    count = len(claim.symbols)
    distinct, larger = (list(itertools.islice(itertools.cycle(row), count)) for row in (_DISTINCT, _LARGER))
    rows = [distinct, [3] * count, [1] * count, larger, [0] * count]
    for slot, size in itertools.product(range(min(count, _VARIED_SYMBOLS)), (1, 0)):
        rows.append([*distinct[:slot], size, *distinct[slot + 1 :]])
    if any(symbol.lower < 0 for symbol in claim.symbols):
        rows += [[-size for size in row] for row in (distinct, [1] * count, larger)]
    for size, slot in itertools.product(_near_constants(claim), range(min(count, _VARIED_SYMBOLS))):
        rows.append([*distinct[:slot], size, *distinct[slot + 1 :]])
    return _sizings(claim, rows)


def fallback_sizings(claim: Claim) -> Iterator[Sizing]:
    """For nodes that run on no small size, such as a wide window."""
    count = len(claim.symbols)
    rows = [[size] * count for size in _LAST_RESORTS]
    for size, slot in itertools.product(_LAST_RESORTS, range(min(count, _VARIED_SYMBOLS))):
        rows.append([size if other == slot else 1 for other in range(count)])
    return _sizings(claim, rows)


def _sizings(claim: Claim, rows: Sequence[Sequence[int]]) -> Iterator[Sizing]:
    guesses = _UNKNOWN_RANKS if any(item.shape is None for item in claim.inputs.values()) else ((),)
    for row in dict.fromkeys(tuple(map(_within, claim.symbols, row)) for row in rows):
        sizes = dict(zip(claim.symbols, row, strict=True))
        yield from filter(None, (Sizing.of(claim, sizes, guess) for guess in guesses))


def _within(symbol: Symbol, size: int) -> int:
    above = size + symbol.lower - 1 if symbol.lower > 1 else size
    return min(max(above, symbol.lower), symbol.upper)


def _near_constants(claim: Claim) -> list[int]:
    small = [tensor for tensor in claim.constants if tensor.dtype.is_integer and tensor.size <= 8]
    numbers = sorted({abs(item) for tensor in small for item in tensor.numpy().ravel().tolist()})
    return [size + step for size in [n for n in numbers if 3 < n < _LONGEST_AXIS][:_NEAR_CONSTANTS] for step in (1, 0)]


def agrees(dims: Sequence[Dim], numbers: Sequence[int], sizes: dict[Symbol, int]) -> bool:
    """Whether some numbers can be what inference says. A symbol that has no size yet gets its number."""
    if len(dims) != len(numbers):
        return False
    for dim, found in zip(dims, numbers, strict=True):
        if isinstance(dim, Symbol) and dim.lower <= found <= dim.upper:
            sizes.setdefault(dim, found)
        try:
            if (isinstance(dim, Symbol) or sizes.keys() >= set(symbols_of([dim]))) and number(dim, sizes) != found:
                return False
        except (KeyError, ArithmeticError):
            return False
    return True


class Data:
    """Ways to fill a claim's inputs."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._rng = np.random.default_rng(0)
        self._usages = {
            value.name: Usage.of(value) for value in (*claim.after.graph.inputs, *claim.before.graph.inputs)
        }

    def ordinary(self, name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        """Numbers that the nodes are likely to accept: indices in range, and positive divisors."""
        usage = self._usages[name]
        if dtype.is_float and not (usage.is_positive or usage.bounds):
            return self._draw(self._rng.standard_normal, dtype, shape)
        return sample_array(usage, dtype, shape, 1, self._rng)

    def wide(self, name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        """Of both signs, and over several orders of magnitude."""
        if not (dtype.is_float or dtype.is_integer):
            return self.ordinary(name, dtype, shape)
        if bounds := self._usages[name].bounds:
            return self._draw(lambda n: self._rng.integers(-min(bounds), max(min(bounds), 1), n), dtype, shape)

        def draw(count: int) -> Array:
            numbers: Array = self._rng.choice([-1, 1], count) * 10 ** self._rng.uniform(-dtype.is_float, 2, count)
            return numbers if dtype.is_float else numbers.astype(np.int64)

        return self._draw(draw, dtype, shape)

    def negative(self, name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        ordinary = self.ordinary(name, dtype, shape)
        return np.asarray(-np.abs(ordinary)) if dtype.is_float else ordinary

    def negative_zero(self, name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        return np.full(shape, -0.0).astype(dtype.numpy) if dtype.is_float else self.ordinary(name, dtype, shape)

    def special(self, name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        """NaN, infinities and zeros, among ordinary numbers."""
        if not dtype.is_float or self._usages[name].bounds:
            return self.wide(name, dtype, shape)
        return self._draw(lambda n: self._rng.choice([0.0, -0.0, 1, -1, 0.5, np.inf, -np.inf, np.nan], n), dtype, shape)

    def extreme(self, name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        """The edges of the type and of narrower ones, and the claim's own constants."""
        if dtype.numpy.kind not in "fiu" or self._usages[name].bounds:
            return self.wide(name, dtype, shape)
        pool: list[Any]
        if dtype.is_float:
            info = np.finfo(dtype.numpy)
            pool = [info.max, info.tiny, info.smallest_subnormal, 1 + info.eps, 1 / 3, 2.5, 70_000.5, 2.0**31, 1e-30]
        else:
            pool = [
                min((1 << bits) - less, limits(dtype)[1]) for bits in (0, 7, 8, 16, 24, 31, 63) for less in (-1, 0, 1)
            ]
        with np.errstate(all="ignore"):
            edges = np.array(pool, dtype.numpy)
            own = [item.numpy().ravel() for item in self._claim.constants if item.dtype is dtype and item.size <= 4]
            choices = np.concatenate([edges, -edges, *own])
        return self._draw(lambda n: self._rng.choice(choices, n), dtype, shape)

    @staticmethod
    def _draw(draw: Callable[[int], Array], dtype: DType, shape: tuple[int, ...]) -> Array:
        with np.errstate(all="ignore"):
            return np.resize(draw(min(math.prod(shape), _PERIOD)).astype(dtype.numpy), shape)
