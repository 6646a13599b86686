"""Runs that ask for only some of a model's outputs.

A session's model is optimized on the premise that every node runs: what one output forces on sizes simplifies the
others. A run that skips nodes can rely on that only if the skipped nodes force nothing. Otherwise it gets a model of
its own, made from the one that was given.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from graphopt.collector import fewer_collections
from graphopt.ir import Model, Value, scopes
from graphopt.session.device_runner import DeviceRunner
from graphopt.shapes import Inference

_MAX_SUBSETS = 256
_MAX_MODELS = 32


class Subsets:
    """Finds what runs each set of outputs. `whole` runs them all, and `build` makes the like for a part of `given`."""

    def __init__(self, given: Model, whole: DeviceRunner, build: Callable[[Model], DeviceRunner]) -> None:
        self._given = given
        self._whole = whole
        self._build = build
        self._runners: dict[frozenset[str], DeviceRunner] = {}

    def runner(self, names: frozenset[str]) -> DeviceRunner:
        found = self._runners.get(names)
        if found is None:
            with fewer_collections():
                found = self._find(names)
            kept = [*self._runners.items()][-_MAX_SUBSETS:]
            if len({runner for _, runner in kept}) > _MAX_MODELS:
                del kept[: len(kept) // 2]
            self._runners = dict([*kept, (names, found)])  # replaced whole, as other threads read it
        return found

    def _find(self, names: frozenset[str]) -> DeviceRunner:
        model = self._given.copy()
        graph = model.graph
        all_needed = _needed(graph.outputs)
        graph.set_outputs([value for value in graph.outputs if value.name in names])
        needed = _needed(graph.outputs)
        unneeded = all_needed - needed
        skipped = [n for n in graph if needed.isdisjoint(n.outputs) and not unneeded.isdisjoint(n.outputs)]
        fed = {value.name for value in graph.inputs if value in needed}
        plan = self._whole.executor.plan([value.name for value in graph.outputs])
        inference = Inference(model)
        if fed.issuperset(value.name for value in plan.inputs):
            if not skipped:
                return self._whole
            inference.run()
            if inference.add_no_constraints(skipped):
                return self._whole
        inference.run()
        return self._build(model)


def _needed(outputs: Collection[Value]) -> set[Value]:
    """The values that the outputs are computed from."""
    found, pending, producers = set(outputs), list(outputs), set()
    while pending:
        producer = pending.pop().producer
        if producer is not None and producer not in producers:
            producers.add(producer)
            reads = scopes.reads(producer)
            pending += reads
            found.update(reads)
    return found
