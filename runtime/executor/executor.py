"""The executor: runs a model as it is, with no optimization and no checking of feeds."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.collector import fewer_collections
from graphopt.errors import UsageError, unknown_name
from graphopt.ir import Model, Node, OptionalType, Value
from graphopt.runtime.executor.control_flow import Move
from graphopt.runtime.executor.errors import FeedError
from graphopt.runtime.executor.monitors import Monitors
from graphopt.runtime.executor.plan import Plan
from graphopt.runtime.executor.planner import ExecutionPlanner
from graphopt.runtime.provider import Provider
from graphopt.runtime.registry import Step

MAX_PLANS = 256

_run_quietly = np.errstate(all="ignore")(Plan.run)


class Executor:
    """Runs a model, from any number of threads. The model must not be edited afterwards.

    `node.provider` names the provider of each node. Any other name means the one named like `CPUProvider`, which is
    added if absent. `compiled` has the step of each node that stands for a region.
    With devices other than the host, `move` carries values into and out of the bodies of If, Loop and Scan.
    A model with operators that cannot be run is refused here, with all of them listed.
    """

    def __init__(
        self,
        model: Model,
        providers: Sequence[Provider] = (),
        *,
        move: Move | None = None,
        compiled: Mapping[Node, Step] | None = None,
    ) -> None:
        self.model = model
        self._planner = ExecutionPlanner(model.functions, providers, move, compiled)
        self._scoped = [provider for provider in providers if type(provider).running is not Provider.running]
        self._plans: dict[tuple[str | Value, ...] | None, Plan] = {}
        self._defaults: dict[tuple[Value, object], Any] = {}
        self.plan()

    def plan(self, fetches: Sequence[str | Value] | None = None) -> Plan:
        """The plan for some values of the main graph, by default its outputs. Its inputs are those that they need."""
        key = None if fetches is None else tuple(fetches)
        plan = self._plans.get(key)
        if plan is None:
            with self._planner.lock, fewer_collections():
                graph = self.model.graph
                plan = self._planner.plan(graph.nodes, graph.outputs if key is None else self._resolve(key))
                for value, device in zip(plan.inputs, plan.input_devices, strict=True):
                    if value.initializer is not None:
                        self._defaults[value, device] = self._planner.constants.place(value.initializer, device)
                if len(self._plans) >= MAX_PLANS:
                    del self._plans[next(key for key in self._plans if key is not None)]
                self._plans[key] = plan
        return plan

    def run(
        self, feeds: Mapping[str, Any], fetch_names: Sequence[str | Value] | None = None, monitors: Monitors = ()
    ) -> list[Any]:
        """Compute the outputs, or any values of the main graph. A result may be a view of a feed or a constant."""
        plan = self.plan(fetch_names)
        return self.execute(plan, self.arguments(plan, feeds), monitors)

    def arguments(self, plan: Plan, feeds: Mapping[str, Any]) -> list[Any]:
        """A plan's inputs in order. One that is not fed takes its default, or None if it is of optional type."""
        try:
            return [feeds[value.name] for value in plan.inputs]
        except KeyError:
            pass
        missing = {value for value in plan.inputs if value.name not in feeds and is_required(value)}
        if missing:
            names = ", ".join(repr(value.name) for value in self.model.graph.inputs if value in missing)
            raise FeedError(f"missing input{'s' * (len(missing) > 1)} {names}")
        places = zip(plan.inputs, plan.input_devices, strict=True)
        return [feeds.get(value.name, self._defaults.get((value, device))) for value, device in places]

    def execute(
        self, plan: Plan, arguments: Sequence[Any], monitors: Monitors = (), buffers: Sequence[Any] = ()
    ) -> list[Any]:
        """Run a plan on arguments that are already on `plan.input_devices`."""
        if not self._scoped:
            return _run_quietly(plan, monitors, *arguments, buffers=buffers)
        with contextlib.ExitStack() as stack:
            for provider in self._scoped:
                stack.enter_context(provider.running() or contextlib.nullcontext())
            return _run_quietly(plan, monitors, *arguments, buffers=buffers)

    def _resolve(self, fetches: Sequence[str | Value]) -> list[Value]:
        graph = self.model.graph
        named = {value.name: value for value in graph.outputs}
        if any(isinstance(fetch, str) and fetch not in named for fetch in fetches):
            named = {value.name: value for value in graph.values() if value.name} | named
        for fetch in fetches:
            if isinstance(fetch, str) and fetch not in named:
                raise FeedError(str(unknown_name("value", fetch, named)))
            if isinstance(fetch, Value) and fetch.graph is not graph:
                raise FeedError(f"{fetch.name!r} is not a value of the main graph")
        return [named[fetch] if isinstance(fetch, str) else fetch for fetch in fetches]


def is_required(value: Value) -> bool:
    """Whether a graph input has to be fed."""
    return value.initializer is None and not isinstance(value.declared, OptionalType)


def evaluate(node: Node, monitors: Monitors = (), model: Model | None = None) -> list[Any]:
    """The outputs of one node, of any kind, that reads only constants. `model` supplies local functions."""
    plan = ExecutionPlanner(model.functions if model else {}, ()).plan([node], node.outputs)
    if plan.inputs:
        raise UsageError(f"{node} reads {plan.inputs[0].name!r}, which is not a constant")
    return _run_quietly(plan, monitors)
