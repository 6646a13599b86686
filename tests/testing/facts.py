"""Holds inferred types, shapes and contents against what a run really computes."""

import numpy as np

import graphopt
from graphopt.ir import DType
from graphopt.ir.dims.expr import symbols_of
from graphopt.ir.dims.substitution import evaluate
from graphopt.runtime.executor import Monitor
from graphopt.testing.judges import Judge


class _FactCheck(Monitor):
    def __init__(self, graph):
        self._graph = graph
        self.sizes = {}
        self.problems = []

    def after(self, node, inputs, outputs):
        for value, result in zip(node.outputs, outputs, strict=False):
            self.check(value, result)

    def check(self, value, result):
        if not isinstance(result, np.ndarray):
            return
        holds = value.dtype in (DType.UNDEFINED, DType.of(result.dtype)) and value.rank in (None, result.ndim)
        pairs = list(zip(value.shape or (), result.shape, strict=False))
        pairs += zip(value.contents or (), result.ravel().tolist(), strict=False)
        if not holds or not all(self._agrees(value, dim, int(number)) for dim, number in pairs):
            self.problems.append(f"{value!r} with contents {value.contents} is {result.dtype}{result.shape}")

    def _agrees(self, value, dim, number):
        if isinstance(dim, int):
            return dim == number
        if not dim.lower <= number <= dim.upper:
            return False
        if value.graph is not self._graph:  # in a loop, a symbol may stand for another size on each trip
            return True
        if all(symbol in self.sizes for symbol in symbols_of([dim])):
            return evaluate(dim, self.sizes) == number
        return self.sizes.setdefault(dim, number) == number


def false_fact(case):
    """A description of the first fact that a run refutes, if any."""
    model = graphopt.infer_shapes(case.model.copy())
    judge = Judge(model)
    for feeds in case.feeds:
        check = _FactCheck(model.graph)
        for value in model.graph.inputs:
            check.check(value, feeds.get(value.name))
        judge.run(feeds, check)
        if check.problems:
            return check.problems[0]
    return None
