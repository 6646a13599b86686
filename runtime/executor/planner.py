"""Decides what runs each node, and which nodes a set of outputs needs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from graphopt.builder.expansion import has_expansion
from graphopt.builder.skip import Skip
from graphopt.errors import GraphoptError, ModelError, UnsupportedError, one_line, printable
from graphopt.ir import Function, Graph, Node, Type, Value
from graphopt.ir.attributes import attribute_key
from graphopt.ir.model import FunctionKey
from graphopt.locks import ForkSafeLock
from graphopt.ops import functions
from graphopt.runtime.devices.device import CPU, Device
from graphopt.runtime.devices.locations import UPLOAD, is_copy
from graphopt.runtime.executor.constants import Constants, stored
from graphopt.runtime.executor.control_flow import CONTROL_FLOW, Body, Move
from graphopt.runtime.executor.monitors import Monitors
from graphopt.runtime.executor.plan import Plan
from graphopt.runtime.executor.slots import BoundNode, lay_out
from graphopt.runtime.provider import Absorbing, CPUProvider, Provider, takes_call
from graphopt.runtime.registry import Step
from graphopt.shapes import expand

MAX_CALL_DEPTH = 64


class ExecutionPlanner:
    """Makes plans that share their bound steps and their constants."""

    def __init__(
        self,
        local_functions: Mapping[FunctionKey, Function],
        providers: Sequence[Provider],
        move: Move | None = None,
        compiled: Mapping[Node, Step] | None = None,
    ) -> None:
        self.constants = Constants(providers)
        self.lock = ForkSafeLock()
        self._functions = local_functions
        self._cpu = next((provider for provider in providers if provider.name == CPUProvider.name), CPUProvider())
        self._providers = {provider.name: provider for provider in (self._cpu, *providers)}
        self._compiled = compiled or {}
        self._move = move
        self._bound: dict[Node, BoundNode] = {}
        self._calls: dict[Hashable, Body] = {}
        self._calling: list[Function] = []
        self._lacking: dict[str, None] = {}

    def plan(self, nodes: Sequence[Node], outputs: Sequence[Value], inputs: Sequence[Value] = ()) -> Plan:
        """A plan of those `nodes` that the outputs need. It takes `inputs`, and then whatever else they read."""
        with self._planning():
            return self._plan(nodes, outputs, inputs)

    @contextlib.contextmanager
    def _planning(self) -> Iterator[None]:
        """Operators that cannot be run are gathered, so that one error can list them all."""
        with self.lock:
            self._lacking.clear()
            yield
            if self._lacking:
                self._bound.clear()
                self._calls.clear()
                raise UnsupportedError(f"cannot run these operators: {'; '.join(sorted(self._lacking))}")

    def _plan(self, nodes: Sequence[Node], outputs: Sequence[Value], inputs: Sequence[Value]) -> Plan:
        needed: dict[Value | None, None] = dict.fromkeys(outputs)
        steps = []
        for node in reversed(nodes):
            if needed.keys().isdisjoint(node.outputs) or (node.op == "Constant" and stored(node.output)):
                continue
            if node not in self._bound:
                self._bound[node] = self._bind(node)
            steps.append(self._bound[node])
            needed.update(dict.fromkeys(steps[-1].reads))
            for value in node.outputs:
                needed.pop(value, None)
        own = set(inputs)
        free = [value for value in reversed(needed) if value and value not in own and not stored(value)]
        plan = lay_out([*inputs, *free], steps[::-1], outputs, self.constants)
        if not self._lacking:
            providers = {self._provider_of(bound.node): None for bound in reversed(steps)}
            plan.runner = next(filter(None, (provider.runner(plan) for provider in providers)), None)
        return plan

    def _provider_of(self, node: Node) -> Provider:
        """A model may have been saved with its placement, for providers that are not here."""
        return self._providers.get(node.provider, self._cpu)

    def _bind(self, node: Node) -> BoundNode:
        provider = self._provider_of(node)
        if node in self._compiled:
            return BoundNode(node, self._compiled[node], node.inputs, _devices(node, provider)[0])
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            if takes_call(provider, node):
                return self._kernel(node, provider)
            return self._nested(node, provider, self._call(node, function), functions.captured_by(node))
        if node.op in CONTROL_FLOW:
            return self._nested(node, provider, *self._control_flow(node))
        if is_copy(node):
            return self._copy(node, provider)
        refusal = provider.refusal(node)
        if refusal is None:
            return self._kernel(node, provider)
        if has_expansion(node):
            if reason := functions.why_not_expandable(node):
                self._lacking[printable(f"{node.op} ({reason})")] = None
            return self._nested(node, provider, self._expansion(node), ())
        if not functions.has_definition(node):
            misfit = node.graph.registry.why_undefined(node)
            self._lacking[printable(f"{node.op} ({f'it {misfit}' if misfit else refusal})")] = None
        return self._nested(node, provider, self._onnx_function(node), functions.captured_by(node))

    def _kernel(self, node: Node, provider: Provider) -> BoundNode:
        try:
            step = provider.bind(node)
        except GraphoptError:
            raise
        except Exception as problem:
            raise ModelError(f"cannot prepare {node}: {one_line(problem)}") from problem
        reads: Sequence[Value | None] = node.inputs
        if isinstance(step, Absorbing):
            absorbed, step = step.slots, step.step
            reads = [None if slot in absorbed else value for slot, value in enumerate(reads)]
        return BoundNode(node, step, reads, _devices(node, provider)[0])

    def _copy(self, node: Node, provider: Provider) -> BoundNode:
        """Providers do not copy: `move` does. On the host alone, a copy that came with the file changes nothing."""
        source, target = (CPU, provider.device) if node.op == UPLOAD else (provider.device, CPU)
        move = self._move or (lambda value, device: value)
        return BoundNode(node, lambda value: move(value, target), node.inputs, [source])

    def _nested(self, node: Node, provider: Provider, step: Step, captures: Sequence[Value]) -> BoundNode:
        """A step that runs other plans. It takes captured values wherever they are, and leaves results in place."""
        read_devices, write_devices = _devices(node, provider)
        if self._move is not None:
            step = _delivering(step, write_devices, self._move)
        anywhere = [None] * len(captures)
        return BoundNode(node, step, [*node.inputs, *captures], [*read_devices, *anywhere], True)

    def _control_flow(self, node: Node) -> tuple[Step, list[Value]]:
        make_step, names = CONTROL_FLOW[node.op]
        captures: dict[Value, int] = {}
        stacker = self._provider_of(node).stacker(node)
        bodies = {}
        for name in names:
            graph = node.get(name)
            if not isinstance(graph, Graph):
                raise ModelError(f"{node} lacks the graph {name!r}")
            plan = self._plan(graph.nodes, graph.outputs, graph.inputs)
            for value in plan.inputs[len(graph.inputs) :]:
                captures.setdefault(value, len(captures))
            bodies[name] = Body(plan, len(graph.inputs), captures, self._move, stacker)
        return make_step(node, **bodies), list(captures)

    def _call(self, node: Node, function: Function) -> Step:
        if function in self._calling or len(self._calling) >= MAX_CALL_DEPTH:
            raise ModelError(f"the function {function.name!r} calls itself, or calls are nested too deeply")
        given, results = len(node.inputs), len(node.outputs)
        key = function, given, results, *((name, attribute_key(content)) for name, content in node.attributes.items())
        if key not in self._calls:
            graph = functions.instantiate(function, node)
            self._calling.append(function)
            try:
                plan = self._plan(graph.nodes, graph.outputs[:results], graph.inputs)
            finally:
                self._calling.pop()
            self._calls[key] = Body(plan, len(graph.inputs), {}, self._move)
        run, omitted = self._calls[key].run, [None] * (len(function.body.inputs) - given)
        return lambda monitors, *inputs: tuple(run(monitors, *inputs[:given], *omitted, *inputs[given:]))

    def _expansion(self, node: Node) -> Step:
        """An expansion may depend on its inputs' types and shapes, so it is planned when they are seen."""

        @functools.lru_cache(maxsize=8)
        def plan_for(*types: Type | None) -> tuple[Plan, list[int]]:
            try:
                expansion = expand(node, types)
            except Skip as reason:
                raise UnsupportedError(f"cannot run {node}: {reason}") from None
            graph, slots = (
                expansion.graph,
                [slot for slot, value in enumerate(expansion.inputs) if value and value.is_input],
            )
            # A planner of its own lets the plan's constants go when the cache drops it.
            planner = ExecutionPlanner(self._functions, [self._cpu.for_passing_plans()])
            return planner.plan(graph.nodes, graph.outputs, graph.inputs), slots

        def step(monitors: Monitors, *inputs: Any) -> tuple[Any, ...]:
            plan, slots = plan_for(*map(functions.type_of, inputs))
            results = iter(plan.run(monitors, *[inputs[slot] for slot in slots]))
            return tuple(next(results) if value.is_wanted else None for value in node.outputs)

        return step

    def _onnx_function(self, node: Node) -> Step:
        """onnx's definition of an operator may depend on its inputs' types, so it is planned when they are seen."""
        steps: dict[bytes, Step] = {}
        wanted = [value.is_wanted for value in node.outputs]

        @functools.lru_cache(maxsize=64)
        def step_for(*types: Type | None) -> Step:
            raw = functions.definition(node, types)  # most sizes share one definition, and so one plan
            if raw not in steps:
                with self._planning():
                    call = self._call(node, functions.read_definition(node, raw))
                steps[raw] = call
            return steps[raw]

        def step(monitors: Monitors, *inputs: Any) -> tuple[Any, ...]:
            results = iter(step_for(*map(functions.type_of, inputs[: len(node.inputs)]))(monitors, *inputs))
            return tuple(next(results, None) if flag else None for flag in wanted)

        return step


def _devices(node: Node, provider: Provider) -> tuple[Sequence[Device], Sequence[Device]]:
    """Where a node reads each input, and where it writes each output."""
    if provider.device is CPU:
        return (CPU,) * len(node.inputs), (CPU,) * len(node.outputs)
    host_inputs, host_outputs = provider.host_slots(node)
    return (
        [CPU if slot in host_inputs else provider.device for slot in range(len(node.inputs))],
        [CPU if slot in host_outputs else provider.device for slot in range(len(node.outputs))],
    )


def _delivering(step: Step, devices: Iterable[Device], move: Move) -> Step:
    """A body leaves its results where it made them. The nodes after it expect them where placement said."""
    return lambda *inputs: tuple(map(move, step(*inputs), devices))
