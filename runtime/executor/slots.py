"""Slot allocation by liveness, so that each value is freed right after its last use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from graphopt.ir import Node, Value
from graphopt.runtime.devices.device import CPU, Device
from graphopt.runtime.executor.constants import Constants, stored
from graphopt.runtime.executor.plan import MONITORS, Instruction, Plan
from graphopt.runtime.registry import Step


class BoundNode(NamedTuple):
    """A node's step, with what it reads and where. Every plan that needs the node shares this."""

    node: Node
    step: Step
    reads: Sequence[Value | None]
    read_devices: Sequence[Device | None]
    monitored: bool = False
    """Whether the step takes the run's monitors before its inputs."""


def lay_out(inputs: Sequence[Value], nodes: Sequence[BoundNode], outputs: Sequence[Value], pool: Constants) -> Plan:
    slots = _Slots(inputs, pool)
    last_reader = {value: bound for bound in nodes for value in bound.reads}
    kept = set(outputs)
    wanted: dict[Value, Device | None] = dict.fromkeys(inputs)
    instructions = []
    for bound in nodes:
        reads = [MONITORS] if bound.monitored else []
        for value, device in zip(bound.reads, bound.read_devices, strict=True):
            reads.append(slots.find(value, device))
            if value in wanted and wanted[value] is None:
                wanted[value] = device
        # An output takes the slot of an input that dies here, which drops that input at no cost.
        dying = slots.release([value for value in bound.reads if last_reader[value] is bound and value not in kept])
        results = bound.node.outputs
        writes = tuple([slots.assign(value) for value in results])
        unused = slots.release([value for value in results if value not in last_reader and value not in kept])
        taken = set(writes)
        frees = [slot for slot in dying if slot not in taken] + unused
        instructions.append(Instruction(bound.node, bound.step, tuple(reads), writes, tuple(frees)))
    returned = tuple(slots.find(value, CPU) for value in outputs)
    return Plan(
        inputs=tuple(inputs),
        input_devices=tuple(wanted[value] for value in inputs),
        outputs=tuple(outputs),
        instructions=instructions,
        results=returned,
        slot_count=slots.count,
        constants=slots.constants[::-1],
    )


class _Slots:
    def __init__(self, inputs: Sequence[Value], pool: Constants) -> None:
        self.count = 1 + len(inputs)
        self.constants: list[Any] = [None]  # slot -1 serves every omitted input
        self._live: dict[Value | None, int] = {value: slot for slot, value in enumerate(inputs, 1)}
        self._free: list[int] = []
        self._constant_slots: dict[int, int] = {}
        self._pool = pool

    def find(self, value: Value | None, device: Device | None) -> int:
        if value is None:
            return -1
        if value in self._live:
            return self._live[value]
        tensor = stored(value)
        assert tensor is not None, f"{value!r} is read before it is computed"
        constant = self._pool.place(tensor, device)
        if id(constant) not in self._constant_slots:
            self.constants.append(constant)
            self._constant_slots[id(constant)] = -len(self.constants)
        return self._constant_slots[id(constant)]

    def assign(self, value: Value) -> int:
        if not self._free:
            self._free.append(self.count)
            self.count += 1
        slot = self._live[value] = self._free.pop()
        return slot

    def release(self, values: Sequence[Value | None]) -> list[int]:
        released = [slot for value in values if (slot := self._live.pop(value, None)) is not None]
        self._free += released
        return released
