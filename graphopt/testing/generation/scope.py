"""Which models a check is about."""

from __future__ import annotations

import enum
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from graphopt.errors import GraphoptError, UsageError, unknown_name
from graphopt.ir import Array, DType, Model, Node, SparseTensor, Value
from graphopt.ir.conformance import typed_parameters
from graphopt.ir.schema import newest_opsets
from graphopt.manager.base import listed
from graphopt.manager.catalog import resolve_target
from graphopt.manager.target import Target, TargetLike, parse_dtype
from graphopt.ops.samplers.arrays import FLAVORS, dynamic_sizes
from graphopt.ops.samplers.base import Reject
from graphopt.runtime.executor import ValueRecorder
from graphopt.shapes import infer_shapes
from graphopt.testing.case import Case
from graphopt.testing.generation.recipes import microsoft_operators, sampled_operators
from graphopt.testing.judges import Feeds, Judge

OPSETS = (18, 13, 17, 21, 11, 23, 20, 14, 19, 9)

_OLDEST_OPSET = 7
_LARGEST_FLOAT, _SMALLEST_FLOAT, _LARGEST_INTEGER = 1e3, 1e-15, 1 << 15
_MOVES_SIZES = frozenset({"Concat", "Constant", "Gather", "Slice", "Unsqueeze"})
_USUAL_SIZE = 6

_T = TypeVar("_T")
_Choice = TypeVar("_Choice", bound=enum.StrEnum)


class Oddity(enum.StrEnum):
    """What a valid model or its feeds may hold, but few do."""

    SPARSE = enum.auto()
    OVERRIDABLE = enum.auto()
    DUPLICATE = enum.auto()
    DEAD = enum.auto()
    EMPTY = enum.auto()
    NONFINITE = enum.auto()
    EXTREME = enum.auto()


class Family(enum.StrEnum):
    """Kinds of whole graphs."""

    RANDOM = enum.auto()
    TRANSFORMER = enum.auto()
    QUANTIZED = enum.auto()
    MICROSOFT = enum.auto()


_OF_VALUES = frozenset({Oddity.EMPTY, Oddity.NONFINITE, Oddity.EXTREME})


@dataclass(frozen=True)
class Scope:
    """Generators aim for it, and `admitted` holds them to it. None leaves a choice to them."""

    operators: Sequence[str] | None = None
    types: Sequence[DType] | None = None
    sizes: Sequence[int] | None = None
    opsets: Sequence[int] | None = None
    families: Sequence[Family] = tuple(Family)
    without: frozenset[Oddity] = frozenset()
    target: Target | None = None
    """Where the models are legal."""
    numbers: Sequence[float] = ()
    """Worth trying as sizes and constants, since the code under test or its examples hold them."""

    @classmethod
    def of(
        cls,
        *,
        operators: Iterable[str] | None = None,
        types: Iterable[DType | str] | None = None,
        sizes: Iterable[int] | None = None,
        opsets: Iterable[int] | None = None,
        families: Iterable[str] | None = None,
        without: Iterable[str] = (),
        target: TargetLike | None = None,
    ) -> Scope:
        """From a user's settings, which it checks."""
        if families is None:
            families = Family if operators is None else [Family.RANDOM]
        return cls(
            known_operators(operators),
            None if types is None else [parse_dtype(item) for item in _some("types", types)],
            None if sizes is None else _integers("sizes", sizes, 0, 1 << 16),
            None if opsets is None else _integers("opsets", opsets, _OLDEST_OPSET, newest_opsets()[""]),
            _named("family", Family, _some("families", families)),
            frozenset(_named("oddity", Oddity, listed(without))),
            None if target is None else resolve_target(target),
        )

    # For generators

    def opset(self, rng: random.Random, lowest: int = 0) -> int:
        highest = (self.target and self.target.max_opset) or newest_opsets()[""]
        options = [opset for opset in self.opsets or OPSETS if lowest <= opset <= highest]
        return rng.choice(options or self.opsets or [min(max(lowest, _OLDEST_OPSET), highest)])

    def dtypes(self, usual: Sequence[DType], possible: Iterable[DType] = ()) -> Sequence[DType]:
        """The types to draw from: those of `usual` that are in scope, and those of `possible` that were asked for."""
        if self.types is None:
            return usual
        if chosen := [dtype for dtype in self.types if dtype in usual or dtype in possible]:
            return chosen
        if DType.BOOL in usual and len(set(usual)) == 1:
            return usual
        raise Reject

    def size(self, rng: random.Random) -> int:
        """For a fixed axis. Mostly one of the smallest, so that a tensor of several axes stays small."""
        if self.sizes is None:
            return rng.choice((1, 2, 2, 3, 3, 4, 4, 6))
        filled = [size for size in self.sizes if size] or self.sizes
        return rng.choice(filled[:_USUAL_SIZE])

    def dynamic_sizes(self, rng: random.Random) -> tuple[int, ...]:
        """An axis's size in each set of feeds."""
        if self.sizes is None:
            return tuple(size or int(Oddity.EMPTY in self.without) for size in dynamic_sizes(rng))
        return tuple(self.sizes[0] if index == 2 else self.size(rng) for index in range(len(FLAVORS)))

    # The test

    @property
    def allows_any_feeds(self) -> bool:
        return self.sizes is None and self.without.isdisjoint(_OF_VALUES)

    def admitted(self, case: Case | None) -> Case | None:
        """The case with only the feeds that are in scope. None if none is, or the model is not."""
        if case is None or not self._admits_model(case.model):
            return None
        return self.with_admitted_feeds(case)

    def with_admitted_feeds(self, case: Case) -> Case | None:
        feed_sets = case.feeds
        if self.sizes is not None:
            feed_sets = [feeds for feeds in feed_sets if set(self.sizes).issuperset(axis_sizes(feeds))]
        if self.without & _OF_VALUES:
            judge = Judge(case.model)
            feed_sets = [feeds for feeds in feed_sets if self.without.isdisjoint(_oddities_of_run(judge, feeds))]
        return Case(case.model, feed_sets) if feed_sets else None

    def _admits_model(self, model: Model) -> bool:
        if self.opsets is not None and model.graph.opset not in self.opsets:
            return False
        if self.without and not self.without.isdisjoint(_oddities_of_model(model)):
            return False
        target = self.target if self.target and self.target.has_limits else None
        if target and target.max_opset and model.graph.opset > target.max_opset:
            return False
        if self.types is None and target is None:
            return True
        nodes = infer_shapes(model.copy()).graph.walk()
        return all(self._admits_types(node) and not (target and target.why_illegal(node)) for node in nodes)

    def _admits_types(self, node: Node) -> bool:
        """Sizes, indices and conditions keep their types, where ONNX takes none of the chosen ones."""
        if self.types is None:
            return True
        return all(
            value.dtype in self.types
            or (value.dtype in (DType.INT64, DType.BOOL) and parameter.dtypes.isdisjoint(self.types))
            or (value.dtype is DType.INT64 and node.op in _MOVES_SIZES and not value.is_input)
            for parameter, value in typed_parameters(node)
        )


ANYTHING = Scope()


def known_operators(operators: Iterable[str] | None) -> list[str] | None:
    if operators is None:
        return None
    names = operators.split() if isinstance(operators, str) else sorted(operators)
    for name in names or [""]:
        known = microsoft_operators() if "::" in name else sampled_operators()
        if name not in known:
            raise unknown_name("operator for generated models", name, known)
    return names


def axis_sizes(feeds: Feeds) -> set[int]:
    return {size for item in feeds.values() if isinstance(item, np.ndarray) for size in item.shape}


def oddities(case: Case) -> list[Oddity]:
    judge = Judge(case.model)
    found = {*_oddities_of_model(case.model), *(odd for feeds in case.feeds for odd in _oddities_of_run(judge, feeds))}
    return [oddity for oddity in Oddity if oddity in found]


def _oddities_of_model(model: Model) -> Iterator[Oddity]:
    for graph in model.graph.graphs():
        seen = set()
        for value in graph.initializers:
            assert value.initializer is not None
            array = value.initializer.numpy()
            content = array.dtype, array.shape, array.tobytes()
            if content in seen:
                yield Oddity.DUPLICATE
            seen.add(content)
            if isinstance(value.initializer, SparseTensor):
                yield Oddity.SPARSE
            if value.is_input:
                yield Oddity.OVERRIDABLE
            elif not value.users:
                yield Oddity.DEAD
        if not all(any(value.users for value in node.outputs) for node in graph):
            yield Oddity.DEAD


def _oddities_of_run(judge: Judge, feeds: Feeds) -> Iterator[Oddity]:
    graph, recorder = judge.model.graph, ValueRecorder()
    try:
        judge.run(feeds, recorder)
    except GraphoptError:
        return
    stored = (value for inner in graph.graphs() for value in inner.initializers)
    given: dict[Value, Any] = {
        value: value.initializer.numpy() for value in stored if value.initializer and value.users
    }
    given |= {value: feeds[value.name] for value in graph.inputs if value.name in feeds}
    for value, item in (given | recorder.values).items():
        if isinstance(item, np.ndarray):
            yield from _oddities_of_array(value, item, is_given=value in given)


def _oddities_of_array(value: Value, array: Array, *, is_given: bool) -> Iterator[Oddity]:
    dtype = DType.of(array.dtype)
    if not array.size:
        yield Oddity.EMPTY
    elif dtype.is_float:
        numbers = np.abs(array.astype(np.float64))
        finite = numbers[np.isfinite(numbers)]
        if finite.size < numbers.size:
            yield Oddity.NONFINITE
        if (finite > _LARGEST_FLOAT).any() or (is_given and ((finite > 0) & (finite < _SMALLEST_FLOAT)).any()):
            yield Oddity.EXTREME
    elif dtype.is_integer and (np.abs(array.astype(np.float64)) > _LARGEST_INTEGER).any():
        is_open_end = all(user.op == "Slice" and user.inputs[0] is not value for user in value.users)
        if not is_open_end:
            yield Oddity.EXTREME


def _some(setting: str, items: Iterable[_T]) -> list[_T]:
    found = sorted(items, key=str) if isinstance(items, set | frozenset) else listed(items)
    if not found:
        raise UsageError(f"`{setting}` is empty: leave it out to allow any")
    return found


def _integers(setting: str, items: Iterable[int], lowest: int, highest: int) -> list[int]:
    found = _some(setting, items)
    for item in found:
        if not isinstance(item, int | np.integer) or not lowest <= item <= highest:
            raise UsageError(f"`{setting}` holds whole numbers from {lowest} to {highest}, not {item!r}")
    return sorted(set(map(int, found)))


def _named(kind: str, choices: type[_Choice], names: Iterable[str]) -> list[_Choice]:
    known = [choice.value for choice in choices]
    for name in names:
        if name not in known:
            raise unknown_name(kind, str(name), known)
    return [choices(name) for name in names]
