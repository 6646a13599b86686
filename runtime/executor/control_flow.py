"""If, Loop, Scan and SequenceMap: the steps that run other plans.

Each takes the run's monitors, the node's inputs, and then the values that its bodies capture.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphopt.errors import ModelError
from graphopt.ir import Array, DType, Node, TensorType, Value
from graphopt.runtime.devices.device import CPU, Device
from graphopt.runtime.executor.monitors import Monitors
from graphopt.runtime.executor.plan import Plan
from graphopt.runtime.provider import Stacker
from graphopt.runtime.registry import Step

Move: TypeAlias = Callable[[Any, Device], Any]
"""Gives a value (an array, a sequence or None) on a device: the value itself if it is there already."""


class Body:
    """A graph's plan, with the way from the values that its node captures to those that it needs."""

    def __init__(
        self, plan: Plan, arity: int, captures: Mapping[Value, int], move: Move | None, stacker: Stacker | None = None
    ) -> None:
        self.inputs = plan.inputs[:arity]
        self.outputs = plan.outputs
        self._plan = plan
        self._picks = [captures[value] for value in plan.inputs[arity:]]
        self._move = move
        self._stacker = stacker
        self.run: Callable[..., list[Any]] = plan.run if move is None else self._move_and_run

    def pick(self, captured: Sequence[Any]) -> list[Any]:
        """What `run` takes after the graph's own inputs. A loop moves these once, and not on every iteration."""
        picked = [captured[index] for index in self._picks]
        return picked if self._move is None else self._moved(picked, self._plan.input_devices[len(self.inputs) :])

    def on_host(self, value: Any) -> Any:
        return value if self._move is None else self._move(value, CPU)

    def for_numpy(self, array: Any) -> Any:
        """An array that NumPy's functions accept. They pass one like CuPy's on to its own library, on its device."""
        return array if hasattr(array, "__array_function__") else self.on_host(array)

    def stack(self, items: list[Any], axis: int) -> Any:
        if self._stacker is None or isinstance(items[0], np.ndarray):
            return np.stack([self.on_host(item) for item in items], axis)
        return self._stacker(items, axis)

    def _move_and_run(self, monitors: Monitors, *inputs: Any) -> list[Any]:
        return self._plan.run(monitors, *self._moved(inputs, self._plan.input_devices))

    def _moved(self, values: Sequence[Any], devices: Sequence[Device | None]) -> list[Any]:
        assert self._move is not None
        pairs = zip(values, devices, strict=True)
        return [value if device is None else self._move(value, device) for value, device in pairs]


def _if(node: Node, *, then_branch: Body, else_branch: Body) -> Step:
    _require(node, len(node.inputs) == 1 and not then_branch.inputs and not else_branch.inputs)
    _require(node, len(then_branch.outputs) == len(else_branch.outputs) == len(node.outputs))

    def step(monitors: Monitors, condition: Array, *captured: Any) -> tuple[Any, ...]:
        branch = then_branch if then_branch.on_host(condition).item() else else_branch
        return tuple(branch.run(monitors, *branch.pick(captured)))

    return step


def _loop(node: Node, *, body: Body) -> Step:
    given, count = len(node.inputs), max(len(node.inputs) - 2, 0)
    _require(node, len(body.inputs) == 2 + count and len(body.outputs) - 1 >= max(count, len(node.outputs)))
    # Some exporters declare the iteration number and the condition as vectors of one, and rely on getting that.
    trip_rank, condition_rank = (int(len(_type_of(value).shape or ()) == 1) for value in body.inputs[:2])
    scanned = body.outputs[1 + count :]

    def step(monitors: Monitors, *inputs: Any) -> tuple[Any, ...]:
        limit, first = (body.on_host(value) for value in (*inputs[: min(given, 2)], None, None)[:2])
        trips = float("inf") if limit is None else limit.item()
        going = first is None or first.item()
        carried: Sequence[Any] = inputs[2:given]
        condition, captured = np.array(True, ndmin=condition_rank), body.pick(inputs[given:])
        rows: list[list[Any]] = []
        trip = 0
        while going and trip < trips:
            results = body.run(monitors, np.array(trip, np.int64, ndmin=trip_rank), condition, *carried, *captured)
            going, carried = body.on_host(results[0]).item(), results[1 : 1 + count]
            if scanned:
                rows.append(results[1 + count :])
            trip += 1
        return (*carried, *(_stack(body, value, [row[k] for row in rows]) for k, value in enumerate(scanned)))

    return step


def _scan(node: Node, *, body: Body) -> Step:
    batched = node.opset < 9
    given, scans = len(node.inputs) - batched, node.get("num_scan_inputs", 0)
    count = given - scans
    _require(node, 0 < scans <= given == len(body.inputs) and len(body.outputs) >= max(count, len(node.outputs)))
    scanned = body.outputs[count:]
    input_axes = node.get("scan_input_axes") or (0,) * scans
    input_directions = node.get("directions" if batched else "scan_input_directions") or (0,) * scans
    output_axes = node.get("scan_output_axes") or (0,) * len(scanned)
    output_directions = node.get("scan_output_directions") or (0,) * len(scanned)

    def step(monitors: Monitors, *inputs: Any) -> tuple[Any, ...]:
        state: Sequence[Any] = inputs[:count]
        sources = [
            np.moveaxis(body.for_numpy(source), axis, 0)[:: -1 if backwards else 1]
            for source, axis, backwards in zip(inputs[count:given], input_axes, input_directions, strict=True)
        ]
        captured, rows = body.pick(inputs[given:]), []
        for index in range(_common_length(sources)):
            results = body.run(monitors, *state, *[source[index, ...] for source in sources], *captured)
            state = results[:count]
            rows.append(results[count:])
        stacked = [
            _stack(body, value, [row[k] for row in (rows[::-1] if backwards else rows)], axis)
            for k, (value, axis, backwards) in enumerate(zip(scanned, output_axes, output_directions, strict=True))
        ]
        return (*state, *stacked)

    def batched_step(monitors: Monitors, lengths: Array | None, *inputs: Any) -> tuple[Any, ...]:
        """Opset 8: a scan for each entry of a batch, with shorter results padded by zeros."""
        lengths, *arrays = map(body.on_host, (lengths, *inputs[:given]))
        longest, entries = arrays[count].shape[1], []
        for entry in range(_common_length(arrays)):
            length = longest if lengths is None else int(lengths[entry])
            if not 0 < length <= longest:
                raise ValueError(f"the sequence length {length} is outside 1 to {longest}")
            state = [array[entry, ...] for array in arrays[:count]]
            results = step(monitors, *state, *[array[entry, :length] for array in arrays[count:]], *inputs[given:])
            padded = [np.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1)) for x in results[count:]]
            entries.append([*results[:count], *padded])
        return tuple(_stack(body, value, [entry[k] for entry in entries]) for k, value in enumerate(body.outputs))

    return batched_step if batched else step


def _sequence_map(node: Node, *, body: Body) -> Step:
    given = len(node.inputs)
    _require(node, 0 < given == len(body.inputs) and len(body.outputs) == len(node.outputs))

    def step(monitors: Monitors, *inputs: Any) -> tuple[Any, ...]:
        own, captured = inputs[:given], body.pick(inputs[given:])
        rows = [
            body.run(monitors, *[value[index] if isinstance(value, list) else value for value in own], *captured)
            for index in range(_common_length([value for value in own if isinstance(value, list)]))
        ]
        return tuple([row[k] for row in rows] for k in range(len(body.outputs)))

    return step


CONTROL_FLOW: Mapping[str, tuple[Callable[..., Step], tuple[str, ...]]] = {
    "If": (_if, ("then_branch", "else_branch")),
    "Loop": (_loop, ("body",)),
    "Scan": (_scan, ("body",)),
    "SequenceMap": (_sequence_map, ("body",)),
}
"""For each operator, what makes its step, and the attributes that hold its bodies."""


def _require(node: Node, condition: bool) -> None:
    if not condition:
        raise ModelError(f"the inputs and outputs of {node} do not match those of its body")


def _common_length(collections: Sequence[Any]) -> int:
    lengths = [len(collection) for collection in collections]
    if len(set(lengths)) != 1:
        raise ValueError(f"the inputs differ in length: {lengths}")
    return lengths[0]


def _type_of(value: Value) -> TensorType:
    types = [known for known in (value.declared, value.type) if isinstance(known, TensorType) and known.dtype]
    return min(types, key=lambda known: known.shape is None, default=TensorType(DType.FLOAT))


def _stack(body: Body, value: Value, items: list[Any], axis: int = 0) -> Array:
    """What a body gave for `value` on each trip. With no trip, its type has to say what that would have been."""
    if items:
        stacked: Array = body.stack(items, axis)
        return stacked
    known = value.type if value.dtype and value.shape is not None else _type_of(value)
    assert isinstance(known, TensorType)
    shape = [max(dim, 0) if isinstance(dim, int) else 0 for dim in known.shape or ()]
    shape.insert(axis % (len(shape) + 1), 0)
    return np.empty(shape, known.dtype.numpy)
