"""What all mutations share. Each edits a draft in place, or raises Reject if it finds nothing to change."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from graphopt.ir import Array, DType, Node, TensorType, Value
from graphopt.ops.samplers.arrays import FLAVORS, Flavor, random_array
from graphopt.ops.samplers.base import Reject
from graphopt.runtime.executor import ValueRecorder
from graphopt.testing.case import Case
from graphopt.testing.generation.feeds import random_feeds
from graphopt.testing.generation.scope import Scope
from graphopt.testing.judges import Judge

_T = TypeVar("_T")
_FEW_ELEMENTS = 12
_HUGE = 2**31 - 1


def draft_of(case: Case) -> Case:
    """A copy, without the facts that an edit would belie."""
    draft = Case(case.model.copy(), [dict(feeds) for feeds in case.feeds])
    for graph in draft.model.graph.graphs():
        for value in graph.values():
            if value.producer is not None:
                value.type = value.contents = None
                value.declared = value.declared if value.is_output else None
        # No run would contradict those of a body that is never entered.
        for value in (*graph.inputs, *graph.outputs) if graph.parent else ():
            if value.graph is graph and isinstance(value.declared, TensorType) and value.declared.shape:
                value.declared = TensorType(value.declared.dtype)
    return draft


def one_of(rng: random.Random, items: Sequence[_T]) -> _T:
    if not items:
        raise Reject
    return rng.choice(items)


def plain_nodes(case: Case) -> list[Node]:
    return [node for node in case.model.graph.walk() if node.schema and not node.bodies and node.op != "Constant"]


def tensor_inputs(case: Case) -> list[tuple[Value, TensorType]]:
    inputs = [(value, value.declared) for value in case.model.graph.inputs if value.initializer is None]
    return [(value, declared) for value, declared in inputs if isinstance(declared, TensorType)]


def other_integers(rng: random.Random, old: Array) -> Array:
    new = old.copy().reshape(-1)
    index = rng.randrange(new.size)
    number = int(new[index])
    if new.size > 1 and rng.random() < 0.2:
        return np.array(rng.sample(new.tolist(), new.size), old.dtype).reshape(old.shape)
    options = (0, 1, -1, 2, 3, 5) if abs(number) >= _HUGE else (number + 1, number - 1, -number, 0, 1, -1, 2)
    new[index] = np.array(rng.choice(options)).astype(old.dtype)
    return new.reshape(old.shape)


def feed_anew(rng: random.Random, case: Case, scope: Scope) -> None:
    case.feeds[:] = random_feeds(rng, case.model, scope)


def feed_more(rng: random.Random, case: Case) -> None:
    """More sets of feeds for a case with so few numbers that chance would decide what it shows."""
    first = case.feeds[0]
    arrays = {name: item for name, item in first.items() if isinstance(item, np.ndarray)}
    if sum(item.size for item in arrays.values()) < _FEW_ELEMENTS:
        case.feeds[len(FLAVORS) :] = [
            first | {name: random_array(rng, DType.of(item.dtype), item.shape, flavor) for name, item in arrays.items()}
            for flavor in (*Flavor, *Flavor)
        ]


class _OperandRecorder(ValueRecorder):
    """No node computes the inputs of a body."""

    def after(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        super().after(node, inputs, outputs)
        if node.graph.parent:
            self.values.update((value, item) for value, item in zip(node.inputs, inputs, strict=False) if value)


def first_results(case: Case) -> dict[Value, Array]:
    """What the tensors hold on the first set of feeds; in a loop, on its last iteration."""
    graph, recorder = case.model.graph, _OperandRecorder()
    Judge(case.model, strict=True).run(case.feeds[0], recorder)
    found: dict[Value, Any] = {value: value.initializer.numpy() for value in graph.initializers if value.initializer}
    found |= {value: case.feeds[0][value.name] for value in graph.inputs if value.name in case.feeds[0]}
    return {value: item for value, item in (found | recorder.values).items() if isinstance(item, np.ndarray)}
