"""Shrinking (test case reduction): reduces a failing case to the few nodes and numbers that matter."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import Array, DType, Graph, SparseTensor, Tensor, TensorType, Value
from graphopt.ir.clone import splice
from graphopt.rewrite import known
from graphopt.runtime.executor import ValueRecorder
from graphopt.testing.case import Case, prune, settled
from graphopt.testing.generation.mutations.drafts import draft_of
from graphopt.testing.generation.resizing import data_shapes, drop_axis, drop_axis_from_settings, renumber, resize
from graphopt.testing.generation.storage import store_constant_nodes, stored_constants
from graphopt.testing.judges import Judge

Edit: TypeAlias = Callable[[Case], object]
"""Changes a copy of the case. Nodes and values are known by their position, which a copy shares."""

_MAX_TRIES = 1500
_MAX_TRIMMING_TRIES = 40
_ORDINARY = 100


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    """A smaller case that still `fails`."""
    stages = _fewer_feeds, _fewer_outputs, _fewer_nodes, _plainer_model, _lower_ranks, _smaller_sizes, _plainer_numbers
    return _reduced(case, fails, stages, _MAX_TRIES)


def trimmed(case: Case, holds: Callable[[Case], bool]) -> Case:
    """The case with fewer nodes, as far as a few tries get. It keeps its feeds and sizes."""
    return _reduced(case, holds, (_fewer_outputs, _fewer_nodes), _MAX_TRIMMING_TRIES)


def _reduced(
    case: Case, fails: Callable[[Case], bool], stages: Sequence[Callable[[Case], Iterator[Edit]]], limit: int
) -> Case:
    tries, progress = 0, True
    while progress:
        progress = False
        for edits in stages:
            position = 0
            while tries < limit and position < len(options := list(edits(case))):
                tries += 1
                smaller = _edited(case, options[position])
                if smaller is not None and _cost(smaller) < _cost(case) and fails(smaller):
                    case, progress = smaller, True
                else:
                    position += 1
    return case


def _cost(case: Case) -> tuple[int, ...]:
    graphs = case.model.graph.graphs()
    stored = [value for graph in graphs for value in graph.initializers]
    arrays = [item for feeds in case.feeds for item in feeds.values() if isinstance(item, np.ndarray)]
    shapes = [value.declared.shape or () for value in graphs[0].inputs if isinstance(value.declared, TensorType)]
    return (
        len(case.feeds),
        sum(map(len, graphs)),
        sum(len(graph.outputs) for graph in graphs),
        len(graphs[0].inputs) + len(stored) + sum(isinstance(value.initializer, SparseTensor) for value in stored),
        sum(not isinstance(dim, int) for shape in shapes for dim in shape),
        sum(map(len, _shapes(case))),
        sum(map(sum, _shapes(case))),
        sum(int(_is_odd(array).sum()) for array in arrays if array.dtype.kind in "iuf"),
        sum(int((array != np.round(array)).sum()) for array in arrays if array.dtype.kind == "f"),
    )


def _edited(case: Case, edit: Edit) -> Case | None:
    draft = Case(case.model.copy(), [dict(feeds) for feeds in case.feeds])
    try:
        edit(draft)
    except GraphoptError:
        return None
    if len(draft.model.graph) == len(case.model.graph) and _shapes(draft) != _shapes(case):
        draft = draft_of(draft)
    return settled(draft.model, draft.feeds)


def _shapes(case: Case) -> list[tuple[int, ...]]:
    return list(data_shapes(case).values())


def _fewer_feeds(case: Case) -> Iterator[Edit]:
    def keep(index: int, draft: Case) -> None:
        draft.feeds[:] = [draft.feeds[index]]

    return (functools.partial(keep, index) for index in range(len(case.feeds)) if len(case.feeds) > 1)


def _results(graph: Graph) -> list[Value]:
    return [value for node in graph for value in node.outputs if not value.omitted]


def _fewer_outputs(case: Case) -> Iterator[Edit]:
    def return_only(index: int, draft: Case) -> None:
        draft.model.graph.set_outputs([_results(draft.model.graph)[index]])
        prune(draft.model)

    def drop(index: int, by_operands: bool, draft: Case) -> None:
        graph = draft.model.graph
        outputs = list(graph.outputs)
        producer = outputs.pop(index).producer
        operands = [value for value in producer.operands if value.producer] if producer and by_operands else []
        graph.set_outputs(dict.fromkeys([*outputs, *operands]))
        prune(draft.model)

    yield lambda draft: prune(draft.model)
    yield from (functools.partial(return_only, index) for index in range(len(_results(case.model.graph))))
    for index in range(len(case.model.graph.outputs)):
        yield from (functools.partial(drop, index, by_operands) for by_operands in (False, True))


def _fewer_nodes(case: Case) -> Iterator[Edit]:
    yield lambda draft: store_constant_nodes(draft.model)
    for index, node in reversed(list(enumerate(case.model.graph.walk()))):
        if node.graph.parent is None:
            yield from (functools.partial(_cut, index, constant) for constant in (False, True))
        yield from (functools.partial(_bypass, index, slot) for slot in range(min(len(node.operands), 3)))
        if node.op == "If":
            yield from (functools.partial(_inline, index, branch) for branch in range(2))


def _cut(index: int, constant: bool, draft: Case) -> None:
    """Replace what a node computes by an input, or a constant, that holds the same."""
    graph = draft.model.graph
    node, judge = list(graph.walk())[index], Judge(draft.model)
    recorders = [ValueRecorder() for _ in draft.feeds]
    for feeds, recorder in zip(draft.feeds, recorders, strict=True):
        judge.run(feeds, recorder)
    for value in node.outputs:
        samples: list[Any] = [recorder.values.get(value) for recorder in recorders]
        if value.users and not value.is_output and all(isinstance(sample, np.ndarray) for sample in samples):
            name, first = value.name or f"cut{index}", samples[0]
            if constant:
                new = graph.add_initializer(Tensor(first), name)
            elif all(sample.shape == first.shape for sample in samples):
                new = graph.add_input(name, TensorType(DType.of(first.dtype), first.shape))
                for feeds, sample in zip(draft.feeds, samples, strict=True):
                    feeds[name] = sample
            else:
                continue
            graph.replace_uses(value, new)
            value.name = ""
    prune(draft.model)


def _bypass(index: int, slot: int, draft: Case) -> None:
    node = list(draft.model.graph.walk())[index]
    draft.model.graph.replace_uses(node.output, node.operands[slot])
    prune(draft.model)


def _inline(index: int, branch: int, draft: Case) -> None:
    node = list(draft.model.graph.walk())[index]
    body = node.bodies[branch]
    copies: dict[Value, Value] = {}
    splice(body, node.graph, node, copies)
    for old, new in zip(node.outputs, body.outputs, strict=True):
        node.graph.replace_uses(old, copies[new])
    prune(draft.model)


def _plainer_model(case: Case) -> Iterator[Edit]:
    def densify(index: int, draft: Case) -> None:
        value = draft.model.graph.initializers[index]
        assert value.initializer is not None
        draft.model.graph.set_initializer(value, Tensor(value.initializer.numpy()))

    def freeze(index: int, draft: Case) -> None:
        draft.model.graph.freeze_input(draft.model.graph.inputs[index])

    def fix_shape(index: int, draft: Case) -> None:
        value = draft.model.graph.inputs[index]
        if isinstance(value.declared, TensorType) and value.name in draft.feeds[0]:
            value.declared = replace(value.declared, shape=draft.feeds[0][value.name].shape)

    def merge_duplicates(draft: Case) -> None:
        first: dict[object, Value] = {}
        for value in stored_constants(draft.model):
            array = known(value.array)
            kept = first.setdefault((value.graph, array.dtype, array.shape, array.tobytes()), value)
            if kept is not value:
                known(value.graph).replace_uses(value, kept)
        prune(draft.model)

    yield merge_duplicates
    for index, value in enumerate(case.model.graph.initializers):
        if isinstance(value.initializer, SparseTensor):
            yield functools.partial(densify, index)
    for index, value in enumerate(case.model.graph.inputs):
        if value.initializer is not None:
            yield functools.partial(freeze, index)
        elif len(case.feeds) == 1:
            yield functools.partial(fix_shape, index)


def _lower_ranks(case: Case) -> Iterator[Edit]:
    def lower(only: int | None, axis: int, position: int, with_settings: bool, draft: Case) -> None:
        values = list(data_shapes(draft))
        drop_axis(draft, values if only is None else [values[only]], axis, position)
        if with_settings:
            drop_axis_from_settings(draft, rank, axis)

    shapes = _shapes(case) if len(case.feeds) == 1 else []
    rank = max(map(len, shapes), default=0)
    for axis in range(-rank, 0):
        length = max(shape[axis] for shape in shapes if len(shape) >= -axis)
        for position, with_settings in itertools.product(range(min(length, 3) or 1), (True, False)):
            yield functools.partial(lower, None, axis, position, with_settings)
    yield from (functools.partial(lower, index, -len(shape), 0, False) for index, shape in enumerate(shapes) if shape)


def _smaller_sizes(case: Case) -> Iterator[Edit]:
    def narrow(size: int, only: tuple[int, int] | None, positions: range, with_numbers: bool, draft: Case) -> None:
        axes = {
            value: [axis for axis, length in enumerate(shape) if length == size and only in (None, (index, axis))]
            for index, (value, shape) in enumerate(data_shapes(draft).items())
        }
        resize(draft, axes, size, positions)
        if with_numbers:
            renumber(draft, size, len(positions))

    shapes = _shapes(case) if len(case.feeds) == 1 else []
    for size in sorted({size for shape in shapes for size in shape if size > 1}, reverse=True):
        places = [(index, axis) for index, shape in enumerate(shapes) for axis, n in enumerate(shape) if n == size]
        # A fault may need a remainder, which an odd half or a step of a power of two keeps.
        steps = (1 << power for power in reversed(range(size.bit_length() - 1)))
        lengths = dict.fromkeys([size // 2, size // 2 | 1, *(size - step for step in steps)])
        for positions in (*(range(length) for length in lengths if length < size), range(size // 2, size)):
            yield from (functools.partial(narrow, size, None, positions, flag) for flag in (False, True))
            yield from (functools.partial(narrow, size, place, positions, False) for place in places if len(places) > 1)


def _plainer_numbers(case: Case) -> Iterator[Edit]:
    def edit(name: str, change: Callable[[Array], Array], draft: Case) -> None:
        old = draft.feeds[0][name]
        draft.feeds[0][name] = np.asarray(change(old)).astype(old.dtype)

    for name, item in case.feeds[0].items() if len(case.feeds) == 1 else ():
        if isinstance(item, np.ndarray) and item.dtype.kind in "iuf":
            yield functools.partial(edit, name, lambda array: np.where(_is_odd(array), 1, array))
            yield functools.partial(edit, name, np.round)


def _is_odd(numbers: Array) -> Array:
    """Which are huge, infinite or NaN."""
    return ~(np.abs(numbers.astype(np.float64)) <= _ORDINARY)
