"""Runs on a device: copies feeds to where they are read, and results to where they are wanted."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphopt.ir import Value
from graphopt.runtime.devices.device import CPU, Device
from graphopt.runtime.devices.group import DeviceGroup
from graphopt.runtime.devices.locations import Locations
from graphopt.runtime.devices.transfer import Copy, DeviceError
from graphopt.runtime.executor import Executor, Monitors, Plan, describe
from graphopt.session.results import detach

_MAX_PLANS = 256

_ALLOCATING = frozenset(
    "Add Concat Conv ConvTranspose Div ElementwiseChain Gemm LayerNormalization MatMul MemcpyFromHost Mul ScatterND "  # noqa: SIM905
    "Softmax Sub TensorScatter Where".split()
)
"""Their results are never views, so they can be handed out on the device without a copy."""


class Destination(NamedTuple):
    """Where a result is wanted, and the array to fill there, if any."""

    device: Device = CPU
    buffer: Any = None


class CopyPlan(NamedTuple):
    """The half of a run's copying that only depends on the names fed and fetched. Runs share it and never change it."""

    defaults: tuple[Any, ...]
    """The plan's arguments, with a gap for each feed."""
    feeds: tuple[tuple[int, str], ...]
    targets: tuple[Device | None, ...]
    """Where each feed is read."""
    owned: tuple[bool, ...]
    """For each result, whether its memory belongs to no feed, constant or other result."""
    replayer: Callable[..., list[Any] | None] | None


class DeviceRunner:
    """Its methods are called inside `devices.running()`."""

    def __init__(self, executor: Executor, devices: DeviceGroup) -> None:
        self.executor = executor
        self._devices = devices
        self._plans: dict[tuple[Plan, tuple[str, ...]], CopyPlan] = {}

    @functools.cached_property
    def homes(self) -> dict[str, Device]:
        """Where each input that has a reader is wanted."""
        return Locations(self._devices.providers).input_homes(self.executor.model.graph)

    def copy_plan(self, plan: Plan, feed_names: tuple[str, ...]) -> CopyPlan:
        found = self._plans.get((plan, feed_names))
        if found is None:
            gaps = dict.fromkeys(feed_names)
            feeds = tuple((slot, value.name) for slot, value in enumerate(plan.inputs) if value.name in gaps)
            targets = tuple(self.homes.get(name) for _, name in feeds)
            defaults = tuple(self.executor.arguments(plan, gaps))
            replayer = next(filter(None, (provider.replayer(plan) for provider in self._devices.providers)), None)
            found = CopyPlan(defaults, feeds, targets, _owned(plan.outputs), replayer)
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[plan, feed_names] = found
        return found

    def run(
        self, plan: Plan, feeds: Mapping[str, Any], monitors: Monitors, destinations: Sequence[Destination] = ()
    ) -> list[Any]:
        """By default, results come to the host. The devices are waited for once, at the end."""
        copy_plan = self.copy_plan(plan, tuple(feeds))
        self._devices.transfers.reset_stats()
        arguments = list(copy_plan.defaults)
        moved = self._devices.move_all([feeds[name] for _, name in copy_plan.feeds], copy_plan.targets)
        for (slot, _), value in zip(copy_plan.feeds, moved, strict=True):
            arguments[slot] = value
        results, owned = None, (False,) * len(plan.outputs)
        if copy_plan.replayer and not monitors:
            results = copy_plan.replayer(functools.partial(self.executor.execute, plan), arguments)
        destinations = destinations or [Destination()] * len(plan.outputs)
        buffers = (
            [buffer for _, buffer in destinations] if any(place.buffer is not None for place in destinations) else []
        )
        if results is None:
            results, owned = self.executor.execute(plan, arguments, monitors, buffers), copy_plan.owned
        results = self._deliver(plan, results, owned, destinations)
        self._devices.transfers.synchronize()
        return results

    def _deliver(
        self, plan: Plan, results: list[Any], owned: Sequence[bool], destinations: Sequence[Destination]
    ) -> list[Any]:
        """Buffers are filled last: one may be a feed as well, of which another result is a view."""
        transfers = self._devices.transfers
        filled = {index: x for index, x in enumerate(results) if x is not None and x is destinations[index].buffer}
        results = detach([None if index in filled else result for index, result in enumerate(results)], set())
        first: dict[int, Copy] = {}
        fills: dict[int, Copy] = {}
        for index, (result, (target, buffer)) in enumerate(zip(results, destinations, strict=True)):
            if index in filled:
                results[index] = buffer
                continue
            source = transfers.locate(result) or target
            is_shared = not source.is_host and not (owned[index] and _is_contiguous(result))
            if buffer is not None:
                if describe(buffer) != describe(result):
                    name = plan.outputs[index].name
                    raise DeviceError(f"output {name!r} is {describe(result)}, but is bound to {describe(buffer)}")
                fills[index] = Copy(None, source, target, buffer)
                if is_shared:
                    first[index] = Copy(result, source, source)
            elif source != target or is_shared:
                first[index] = Copy(result, source, target)
        for copies in (first, fills):
            pending = [copy._replace(value=results[index]) for index, copy in copies.items()]
            for index, copied in zip(copies, transfers.copy_all(pending), strict=True):
                results[index] = copied
        return results


def _is_contiguous(array: Any) -> bool:
    """An array that does not say so is copied."""
    return bool(getattr(getattr(array, "flags", None), "c_contiguous", False))


def _owned(outputs: Sequence[Value]) -> tuple[bool, ...]:
    first = {value: slot for slot, value in reversed(list(enumerate(outputs)))}
    allocated = {value for value in outputs if value.dtype and value.producer and value.producer.op_type in _ALLOCATING}
    return tuple(value in allocated and first[value] == slot for slot, value in enumerate(outputs))
