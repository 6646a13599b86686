"""The tuned CPU provider."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from graphopt.errors import GraphoptWarning, one_line
from graphopt.ir import Node, Tensor, Value
from graphopt.ir.traits import is_random
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.ops.catalog import PLANNERS
from graphopt.runtime.cpu.ops.size_arithmetic import size_rule
from graphopt.runtime.cpu.recorder import MAX_EVALUATED, Implementations, is_viewable
from graphopt.runtime.cpu.runner import Runner
from graphopt.runtime.cpu.weights import ResidentWeight
from graphopt.runtime.devices.locations import is_short
from graphopt.runtime.executor.constants import stored
from graphopt.runtime.executor.plan import Plan
from graphopt.runtime.provider import Absorbing, CPUProvider
from graphopt.runtime.registry import Step, find_kernel


class TunedProvider(CPUProvider):
    """Runs what it can as native code, and the rest with the NumPy kernels."""

    lowering = "graphopt.passes.lowering.cpu:LOWERING"

    def __init__(self, *, threads: int = 0, winograd: bool = True, rounds_activations: bool = False) -> None:
        self.engine = Engine(threads, winograd=winograd, rounds_activations=rounds_activations)
        self._implementations: dict[Node, Implementations] = {}

    def bind(self, node: Node) -> Step:
        step, kernel = super().bind(node), find_kernel(node)
        if kernel is None or not kernel.is_builtin:
            return step
        plan = PLANNERS.bind(node)
        self._implementations[node] = Implementations(
            step, plan, not is_random(node) and not node.bodies, size_rule.bind(node)
        )
        weights = {}
        for slot, value in enumerate(node.inputs):
            tensor = _viewable(value)
            if tensor is not None and (plan is not None or tensor.size <= MAX_EVALUATED):
                weight = self.engine.constant(tensor).buffer.data
                if isinstance(weight, ResidentWeight) and tensor.size > MAX_EVALUATED:
                    weights[slot] = weight
        return Absorbing(_with_weights(step, weights), weights.keys()) if weights else step

    def for_passing_plans(self) -> CPUProvider:
        return CPUProvider()

    def runner(self, plan: Plan) -> Callable[..., list[Any]] | None:
        own = [instruction for instruction in plan.instructions if instruction.node.provider in ("", self.name)]
        if len(own) < len(plan.instructions) and all(is_short(value) for node, *_ in own for value in node.outputs):
            return None  # a device's arithmetic on sizes, which NumPy does sooner than a segment starts
        values: list[Value | None] = list(plan.outputs)
        for node, step, *_ in own:
            if node.bodies and node not in self._implementations:
                self._implementations[node] = Implementations(step, PLANNERS.bind(node), pure=False)
                values += node.inputs
                values += (value for body in node.bodies for value in body.outputs)
        for tensor in filter(None, map(_viewable, values)):
            self.engine.constant(tensor)
        is_outermost = all(value.graph is not None and value.graph.parent is None for value in plan.outputs)
        return Runner(plan, self.engine, self._implementations, is_outermost=is_outermost)


def load_tuned_provider(*, threads: int, winograd: bool, rounds_activations: bool) -> TunedProvider | None:
    """None, with a warning, where LLVM does not load or the system does not let generated code run."""
    try:
        return TunedProvider(threads=threads, winograd=winograd, rounds_activations=rounds_activations)
    except (ImportError, OSError, RuntimeError, AttributeError) as problem:
        reason = one_line(problem)
        warnings.warn(f"native kernels are not available ({reason}); using NumPy's", GraphoptWarning, stacklevel=2)
        return None


def _viewable(value: Value | None) -> Tensor | None:
    tensor = None if value is None else stored(value)
    return tensor if tensor is not None and is_viewable(tensor) else None


def _with_weights(step: Step, weights: Mapping[int, ResidentWeight]) -> Step:
    def run(*inputs: Any) -> Any:
        return step(*[weights[slot].borrow() if slot in weights else given for slot, given in enumerate(inputs)])

    return run
