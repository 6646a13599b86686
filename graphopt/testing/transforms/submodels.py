"""Models that hold any chosen nodes of another, and compute the same values in them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import Graph, Model, Tensor, TensorType, Type, Value, scopes
from graphopt.ir.traits import is_deterministic
from graphopt.passes.cleanup.inlining import drop_uncalled_functions
from graphopt.runtime.executor import ValueRecorder
from graphopt.shapes import Declarer, infer_shapes
from graphopt.testing.case import Case, type_of
from graphopt.testing.judges import Judge


class Submodels:
    """What a dropped node gave becomes an input, which is fed what it held, or a constant if it depends on no input."""

    def __init__(self, case: Case) -> None:
        self._model = case.model.copy()
        graph = self._model.graph
        taken = {value.name for inner in graph.graphs() for value in inner.values()}
        fresh = (name for number in range(len(taken) + len(graph.values())) if (name := f"v{number}") not in taken)
        for value in graph.values():
            value.name = value.name or (next(fresh) if value.is_wanted else "")
        self._feeds, self._held = _record(self._model, case)
        self._types = _types(self._model, self._held)
        self._constants = _constants(graph)

    def keeping(self, positions: Collection[int]) -> Case | None:
        """None if it would need an input whose type is unknown."""
        model, feeds = self._model.copy(), dict(self._feeds or {})
        graph, positions = model.graph, set(positions)
        nodes = graph.nodes
        wanted = [value for index in sorted(positions) for value in nodes[index].outputs if value.users]
        returned = set(graph.outputs)
        graph.set_outputs([])
        for node in reversed([node for index, node in enumerate(nodes) if index not in positions]):
            for value in node.outputs:
                if value.users and not self._stand_in(graph, value, feeds):
                    return None
            graph.remove(node)
        outputs = [value for value in wanted if value in returned or not value.users]
        for value in outputs:
            value.declared = value.declared if value in returned else self._types[value.name]
        graph.set_outputs(outputs)
        model.untyped_outputs = frozenset(value.name for value in outputs if value.declared is None)
        _drop_unread(model)
        names = {value.name for value in graph.inputs}
        feed_sets = [] if self._feeds is None else [{name: item for name, item in feeds.items() if name in names}]
        return Case(model, feed_sets) if outputs else None

    def _stand_in(self, graph: Graph, value: Value, feeds: dict[str, Any]) -> bool:
        name, held = value.name, self._held.get(value.name)
        tensor = value.constant or (Tensor(held) if name in self._constants and isinstance(held, np.ndarray) else None)
        if tensor is not None:
            new = graph.add_initializer(tensor, name)
        elif self._types[name] is not None:
            new, feeds[name] = graph.add_input(name, self._types[name]), held
        else:
            return False
        value.name = ""
        graph.replace_uses(value, new)
        return True


def _record(model: Model, case: Case) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """The first feeds on which the model runs, and what each value of its main graph then holds."""
    for feeds in case.feeds:
        with contextlib.suppress(GraphoptError):
            Judge(model).run(feeds, recorder := ValueRecorder())
            return feeds, {value.name: item for value, item in recorder.values.items() if value.graph is model.graph}
    return None, {}


def _types(model: Model, held: dict[str, Any]) -> dict[str, Type | None]:
    """As inferred, so that dynamic sizes stay dynamic. Where that gives no rank, as in the run."""
    graph = infer_shapes(model.copy()).graph
    declarer, types = Declarer(graph), {}
    for value in graph.values():
        found = declarer.declare(value)
        is_vague = found is None or (isinstance(found, TensorType) and (not found.dtype or found.shape is None))
        usable = None if isinstance(found, TensorType) and not found.dtype else found
        types[value.name] = (type_of(held.get(value.name)) or usable) if is_vague else found
    return types


def _constants(graph: Graph) -> set[str]:
    """The names of the values that are the same in every run."""
    fixed = {value for value in graph.initializers if not value.is_input}
    for node in graph:
        if is_deterministic(node) and fixed.issuperset(scopes.reads(node)):
            fixed.update(node.outputs)
    return {value.name for value in fixed}


def _drop_unread(model: Model) -> None:
    graph = model.graph
    for value in graph.inputs:
        if not value.users:
            graph.remove_input(value)
    for value in graph.initializers:
        if not value.users:
            graph.remove_initializer(value)
    drop_uncalled_functions(model)
