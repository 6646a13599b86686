"""Cuts a failing case down to the few nodes and numbers that matter."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import DType, Graph, Model, SparseTensor, Tensor, TensorType, Value
from graphopt.ir.clone import splice
from graphopt.runtime.executor import ValueRecorder
from graphopt.testing.case import Case, settled
from graphopt.testing.judges import Judge

Edit: TypeAlias = Callable[[Case], object]
"""Changes a copy of the case. Nodes and values are known by their position, which a copy shares."""

_MAX_TRIES = 1500


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    """A smaller case that still `fails`."""
    tries, progress = 0, True
    while progress:
        progress = False
        for edits in (_fewer_feeds, _fewer_outputs, _fewer_nodes, _plainer_model, _smaller_feeds):
            position = 0
            while tries < _MAX_TRIES and position < len(options := list(edits(case))):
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
        sum(array.size for array in arrays),
        sum(int((array != np.round(array)).sum()) for array in arrays if array.dtype.kind == "f"),
    )


def _edited(case: Case, edit: Edit) -> Case | None:
    draft = Case(case.model.copy(), [dict(feeds) for feeds in case.feeds])
    try:
        edit(draft)
    except GraphoptError:
        return None
    return settled(draft.model, draft.feeds)


def _prune(model: Model) -> None:
    for node in reversed(list(model.graph.walk())):
        if node.alive and not any(value.users for value in node.outputs):
            model.graph.remove(node)
    for graph in model.graph.graphs():
        for value in graph.initializers:
            if not value.users and not value.is_input:
                graph.remove_initializer(value)
    for value in model.graph.inputs:
        if not value.users:
            model.graph.remove_input(value)


def _fewer_feeds(case: Case) -> Iterator[Edit]:
    def keep(index: int, draft: Case) -> None:
        draft.feeds[:] = [draft.feeds[index]]

    return (functools.partial(keep, index) for index in range(len(case.feeds)) if len(case.feeds) > 1)


def _results(graph: Graph) -> list[Value]:
    return [value for node in graph for value in node.outputs if not value.omitted]


def _fewer_outputs(case: Case) -> Iterator[Edit]:
    def return_only(index: int, draft: Case) -> None:
        draft.model.graph.set_outputs([_results(draft.model.graph)[index]])
        _prune(draft.model)

    def drop(index: int, by_operands: bool, draft: Case) -> None:
        graph = draft.model.graph
        outputs = list(graph.outputs)
        producer = outputs.pop(index).producer
        operands = [value for value in producer.operands if value.producer] if producer and by_operands else []
        graph.set_outputs(dict.fromkeys([*outputs, *operands]))
        _prune(draft.model)

    yield lambda draft: _prune(draft.model)
    yield from (functools.partial(return_only, index) for index in range(len(_results(case.model.graph))))
    for index in range(len(case.model.graph.outputs)):
        yield from (functools.partial(drop, index, by_operands) for by_operands in (False, True))


def _fewer_nodes(case: Case) -> Iterator[Edit]:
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
    _prune(draft.model)


def _bypass(index: int, slot: int, draft: Case) -> None:
    node = list(draft.model.graph.walk())[index]
    draft.model.graph.replace_uses(node.output, node.operands[slot])
    _prune(draft.model)


def _inline(index: int, branch: int, draft: Case) -> None:
    node = list(draft.model.graph.walk())[index]
    body = node.bodies[branch]
    copies: dict[Value, Value] = {}
    splice(body, node.graph, node, copies)
    for old, new in zip(node.outputs, body.outputs, strict=True):
        node.graph.replace_uses(old, copies[new])
    _prune(draft.model)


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

    for index, value in enumerate(case.model.graph.initializers):
        if isinstance(value.initializer, SparseTensor):
            yield functools.partial(densify, index)
    for index, value in enumerate(case.model.graph.inputs):
        if value.initializer is not None:
            yield functools.partial(freeze, index)
        elif len(case.feeds) == 1:
            yield functools.partial(fix_shape, index)


def _smaller_feeds(case: Case) -> Iterator[Edit]:
    if len(case.feeds) != 1:
        return
    arrays = {name: item for name, item in case.feeds[0].items() if isinstance(item, np.ndarray)}
    for size in sorted({size for array in arrays.values() for size in array.shape if size > 1}, reverse=True):
        for piece in (slice(0, size // 2), slice(size // 2, size)):
            yield functools.partial(_narrow, list(arrays), size, None, piece)
            for name, array in arrays.items():
                axes = [axis for axis, length in enumerate(array.shape) if length == size]
                yield from (functools.partial(_narrow, [name], size, axis, piece) for axis in axes)
    yield from (functools.partial(_round, name) for name, array in arrays.items() if array.dtype.kind == "f")


def _narrow(names: list[str], size: int, only_axis: int | None, piece: slice, draft: Case) -> None:
    """Keep a piece of the axes that have this size."""
    feeds = draft.feeds[0]
    for value in draft.model.graph.inputs:
        if value.name in names and isinstance(value.declared, TensorType) and value.initializer is None:
            old = feeds[value.name]
            chosen = [length == size and only_axis in (None, axis) for axis, length in enumerate(old.shape)]
            new = feeds[value.name] = np.array(old[tuple(piece if flag else slice(None) for flag in chosen)], old.dtype)
            if value.declared.shape is not None:
                dims = zip(value.declared.shape, new.shape, strict=True)
                shape = tuple(length if isinstance(dim, int) else dim for dim, length in dims)
                value.declared = replace(value.declared, shape=shape)


def _round(name: str, draft: Case) -> None:
    draft.feeds[0][name] = np.asarray(np.round(draft.feeds[0][name]))
