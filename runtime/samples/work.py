"""How much a run at given input shapes computes, estimated before it is made."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence

from graphopt.ir import Graph, Node, Shape, Value
from graphopt.ir.dims import Dim, Expr, Symbol, evaluate, symbols_of
from graphopt.ir.traits import Trait

_LEAST_BUDGET, _MOST_BUDGET = 1 << 22, 1 << 28
_BUDGET_PER_WEIGHT = 64
_LARGEST_TENSOR = 1 << 25
_STEP_OVERHEAD = 64
"""Running one node counts as this many elements at least."""

_DATA_DEPENDENT_GROWTH = 64
"""A size that depends on the data is assumed to be this many times the inputs' length, as speech is of its text."""


class Workload:
    """The results that grow with the inputs, in a graph whose shapes are inferred. Work is counted in elements."""

    def __init__(self, graph: Graph) -> None:
        self._results: Counter[tuple[Shape | None, int]] = Counter()
        weights = 0
        for inner in graph.graphs():
            depth = _loop_depth(inner)
            weights += sum(tensor.size for value in inner.values() if (tensor := value.constant))
            computed = (value for node in inner if Trait.RESHAPING not in node.traits for value in node.outputs)
            self._results.update((value.shape, depth) for value in computed if depth or value.static_shape is None)
            self._results.update((scores, depth) for node in inner if (scores := _hidden_scores(node)))
        self._budget = min(_LEAST_BUDGET + _BUDGET_PER_WEIGHT * weights, _MOST_BUDGET)

    def is_affordable(self, shapes: Mapping[Value, Sequence[int]], length: int) -> bool:
        """Whether a run is cheap for a model of this size. Each loop is assumed to make `length` iterations."""
        pairs = (pair for value, shape in shapes.items() for pair in zip(value.shape or (), shape, strict=False))
        known: dict[Expr, int] = {dim: size for dim, size in pairs if isinstance(dim, Symbol)}

        @functools.cache
        def size_of(dim: Dim) -> int:
            sizes: dict[Expr, int] = {s: known.get(s, _DATA_DEPENDENT_GROWTH * length) for s in symbols_of([dim])}
            try:
                return max(evaluate(dim, sizes), 0)
            except ZeroDivisionError:  # in a branch that is not taken
                return 0

        inputs = [math.prod(shape) for shape in shapes.values()]
        total, largest = sum(inputs), max(inputs, default=0)
        for (shape, depth), count in self._results.items():
            elements = max(inputs, default=0) if shape is None else math.prod(map(size_of, shape))
            total += count * length**depth * max(elements, _STEP_OVERHEAD)
            largest = max(largest, elements)
        return total <= self._budget and largest <= _LARGEST_TENSOR


def _hidden_scores(node: Node) -> Shape | None:
    """Roughly the shape of the scores inside an attention operator, which grow faster than any of its results."""
    query = node.input(0) if node.op_type.endswith("Attention") else None
    if query is None or query.shape is None or len(query.shape) < 3 or query.static_shape is not None:
        return None
    heads = node.attributes.get("num_heads") or node.attributes.get("q_num_heads")
    return *query.shape[:-1], query.shape[-2], heads if isinstance(heads, int) and len(query.shape) == 3 else 1


def _loop_depth(graph: Graph) -> int:
    owner = graph.owner
    return 0 if owner is None else _loop_depth(owner.graph) + (owner.op != "If")
