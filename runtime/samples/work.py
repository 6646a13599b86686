"""How much a run at given input shapes computes, estimated before it is made."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from graphopt.ir import Graph, Value
from graphopt.ir.dims import Dim, Symbol, substitute, symbols_of

_LEAST_BUDGET, _MOST_BUDGET = 1 << 22, 1 << 27
_BUDGET_PER_WEIGHT = 16
_LARGEST_TENSOR = 1 << 24
_STEP_OVERHEAD = 64
"""Running one node of a loop's body counts as this many elements at least."""

_DATA_DEPENDENT_GROWTH = 64
"""A size that depends on the data is taken to be this many times the inputs' length, as speech is of its text."""


def is_affordable(graph: Graph, shapes: Mapping[Value, Sequence[int]], length: int) -> bool:
    """Whether the elements of all results are few, beside the model's weights. The graph's shapes are inferred."""
    sizes: dict[Symbol, Dim] = {
        dim: size
        for value, shape in shapes.items()
        for dim, size in zip(value.shape or (), shape, strict=False)
        if isinstance(dim, Symbol)
    }
    guess = _DATA_DEPENDENT_GROWTH * length

    def size_of(dim: Dim) -> int:
        try:
            size = substitute(dim, {symbol: sizes.get(symbol, guess) for symbol in symbols_of([dim])})
        except ZeroDivisionError:  # in a branch that is not taken
            return 0
        return max(size, 0) if isinstance(size, int) else guess

    counts = [math.prod(shape) for shape in shapes.values()]
    largest_input, total, weights = max(counts, default=0), sum(counts), 0
    for inner in graph.graphs():
        trips = length ** _loop_depth(inner)
        weights += sum(tensor.size for value in inner.values() if (tensor := value.constant))
        for value in (value for node in inner for value in node.outputs if value.constant is None):
            counts.append(largest_input if value.shape is None else math.prod(map(size_of, value.shape)))
            total += trips * max(counts[-1], _STEP_OVERHEAD)
    budget = min(_LEAST_BUDGET + _BUDGET_PER_WEIGHT * weights, _MOST_BUDGET)
    return total <= budget and max(counts, default=0) <= max(_LARGEST_TENSOR, weights)


def _loop_depth(graph: Graph) -> int:
    owner = graph.owner
    return 0 if owner is None else _loop_depth(owner.graph) + (owner.op != "If")
