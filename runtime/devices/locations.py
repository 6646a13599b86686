"""Where each value of a placed graph is made, and where each of its readers wants it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from graphopt.ir import Graph, Node, Value
from graphopt.ir.value import MAX_CONTENTS
from graphopt.runtime.devices.device import CPU, Device

if TYPE_CHECKING:
    from graphopt.runtime.provider import Provider

UPLOAD = "MemcpyFromHost"
DOWNLOAD = "MemcpyToHost"


def is_copy(node: Node) -> bool:
    return node.op in (UPLOAD, DOWNLOAD)


def is_short(value: Value) -> bool:
    """Whether it is a tensor of a few elements in every run."""
    return (shape := value.static_shape) is not None and math.prod(shape) <= MAX_CONTENTS


class Read(NamedTuple):
    """One use of a value: an input slot of `node` or, if that is None, an output slot of the body `graph`."""

    value: Value
    graph: Graph
    node: Node | None
    slot: int
    device: Device


class Locations:
    """Answers by slot, since one node may take some operands in host memory and others on its device."""

    def __init__(self, providers: Sequence[Provider]) -> None:
        self._accelerators = {provider.name: provider for provider in providers if not provider.device.is_host}
        self._slots: dict[tuple[Node, str], tuple[Collection[int], Collection[int]]] = {}

    def node_device(self, node: Node) -> Device:
        provider = self._accelerators.get(node.provider)
        return CPU if provider is None else provider.device

    def input_device(self, node: Node, slot: int) -> Device:
        device = self.node_device(node)
        return CPU if device.is_host or slot in self._host_slots(node)[0] else device

    def output_device(self, node: Node, slot: int) -> Device:
        device = self.node_device(node)
        return CPU if device.is_host or slot in self._host_slots(node)[1] else device

    def body_input_device(self, owner: Node, slot: int) -> Device:
        # A Loop's counter and condition fill the slots of its trip count and condition, so slots line up throughout.
        return self.input_device(owner, slot)

    def body_output_device(self, owner: Node, slot: int) -> Device:
        if owner.op == "Loop":
            return self.output_device(owner, slot - 1) if slot else CPU
        return self.output_device(owner, slot)

    def sources(self, root: Graph) -> dict[Value, Device]:
        """Where values are made, at any depth. Constants and the main inputs are absent: they go to their readers."""
        made = {}
        for node in root.walk():
            if node.op != "Constant":
                made.update({value: self.output_device(node, slot) for slot, value in enumerate(node.outputs)})
            for body in node.bodies:
                made.update({value: self.body_input_device(node, slot) for slot, value in enumerate(body.inputs)})
        return made

    def reads(self, root: Graph) -> Iterator[Read]:
        """Every use at any depth. The main outputs are none: they are fetched from wherever they are."""
        for node in root.walk():
            yield from self.reads_of(node)

    def reads_of(self, node: Node) -> Iterator[Read]:
        """A node's inputs, and what its bodies hand back to it."""
        for slot, value in enumerate(node.inputs):
            if value is not None:
                yield Read(value, node.graph, node, slot, self.input_device(node, slot))
        for body in node.bodies:
            for slot, value in enumerate(body.outputs):
                yield Read(value, body, None, slot, self.body_output_device(node, slot))

    def input_homes(self, root: Graph) -> dict[str, Device]:
        """Where each input of the main graph is read, at any depth, once copies are inserted."""
        inputs = set(root.inputs)
        return {read.value.name: read.device for read in self.reads(root) if read.value in inputs}

    def _host_slots(self, node: Node) -> tuple[Collection[int], Collection[int]]:
        if is_copy(node):
            return ((0,), ()) if node.op == UPLOAD else ((), (0,))
        key = node, node.provider
        if key not in self._slots:
            self._slots[key] = self._accelerators[node.provider].host_slots(node)
        return self._slots[key]
