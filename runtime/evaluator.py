"""Runs a model as it is, for a pass that needs to see its values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphopt.ir import Model, Node, Value
from graphopt.runtime.devices.device import CPU
from graphopt.runtime.devices.group import DeviceGroup
from graphopt.runtime.executor import Executor, Monitor
from graphopt.runtime.provider import Provider


class Evaluator:
    """Unlike a session, it neither optimizes the model nor checks feeds. The model must not be edited afterwards.

    With several providers, the model must have been placed on them. With none, it runs on the NumPy kernels.
    """

    def __init__(self, model: Model, providers: Sequence[Provider] = ()) -> None:
        self._devices = DeviceGroup(providers)
        self._executor = Executor(model, providers, move=self._devices.move if self._devices.devices else None)

    def run(self, feeds: Mapping[str, Any], watch: Sequence[Value] = ()) -> list[Any]:
        """The outputs, on the host. Then, for each watched value of a body, a list with an array for each iteration."""
        plan, watcher = self._executor.plan(), _Watcher(watch)
        arguments = self._executor.arguments(plan, feeds)
        with self._devices.running():
            arguments = self._devices.move_all(arguments, plan.input_devices)
            outputs = self._executor.execute(plan, arguments, [watcher] if watch else ())
            return [*self._devices.move_all(outputs, [CPU] * len(outputs)), *watcher.seen.values()]


class _Watcher(Monitor):
    """Collects values inside bodies. One that no node computes, such as a loop's state, is taken from a reader."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.seen: dict[Value, list[Any]] = {value: [] for value in values}

    def after(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        read = (pair for pair in zip(node.inputs, inputs, strict=False) if pair[0] and pair[0].producer is None)
        for value, array in (*read, *zip(node.outputs, outputs, strict=True)):
            arrays = self.seen.get(value) if value else None
            if arrays is not None and not (arrays and arrays[-1] is array):
                arrays.append(array)
