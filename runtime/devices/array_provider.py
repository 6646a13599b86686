"""A provider for any device that has an array library like NumPy."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection
from typing import Any

from graphopt.errors import UnsupportedError, printable
from graphopt.ir import DType, Node, SequenceType, TensorType, Type, Value
from graphopt.ir.axes import normalize_axis
from graphopt.runtime.devices.locations import DOWNLOAD, is_copy, is_short
from graphopt.runtime.kernels.support import along
from graphopt.runtime.provider import Provider
from graphopt.runtime.registry import Kernel, Namespace, Step, find_kernel

_CONTROL_FLOW = {"If": 1, "Loop": 1, "Scan": 9}
"""The executor runs these itself, from these opsets on, and leaves their values on the device."""


class ArrayProvider(Provider):
    """Runs the shared kernels on its `namespace`. A subclass adds a device, a transfer and any kernels of its own."""

    dtypes: Collection[DType] = frozenset(
        DType[name]
        for name in "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT DOUBLE".split()  # noqa: SIM905
    )
    """The element types that its arrays can have."""

    @abc.abstractmethod
    def namespace(self, node: Node) -> Namespace:
        """The array library for one node's kernel. If it has `check_indices(indices, size)`, kernels call that."""

    def refusal(self, node: Node) -> str | None:
        if node.op in _CONTROL_FLOW and node.opset >= _CONTROL_FLOW[node.op]:
            return None
        kernel = find_kernel(node, self.name)
        if kernel is None or not self._runs(node, kernel):
            return f"no kernel for {printable(node.op)} at opset {node.opset}"
        for values, on_host in zip((node.inputs, node.outputs), self.host_slots(node), strict=True):
            for slot, value in enumerate(values):
                if value is None or slot in on_host or (value.omitted and not value.users) or self._holds(value.type):
                    continue
                if value.type is None or (isinstance(value.type, TensorType) and not value.dtype):
                    return f"the type of {value.name!r} is unknown"
                return f"no kernel for {node.op} on {value.dtype or printable(str(value.type))}"
        return None

    def host_slots(self, node: Node) -> tuple[Collection[int], Collection[int]]:
        if node.op in _CONTROL_FLOW:
            return self._control_flow_slots(node)
        if (kernel := find_kernel(node, self.name)) is None:
            return (), ()
        return ((1,), ()) if _picks_one_slice(node, kernel) else (kernel.host_inputs, kernel.host_outputs)

    def bind(self, node: Node) -> Step:
        kernel = find_kernel(node, self.name)
        if kernel is None or not self._runs(node, kernel):
            raise UnsupportedError(f"cannot run {node} on {self.device}: {self.refusal(node)}")
        if _picks_one_slice(node, kernel):
            return _scalar_gather(node.get("axis"))
        return kernel.bind(node, self.namespace(node))

    def stacker(self, node: Node) -> Callable[[list[Any], int], Any]:
        stack: Callable[[list[Any], int], Any] = self.namespace(node).stack
        return stack

    def _runs(self, node: Node, kernel: Kernel) -> bool:
        """A kernel that was written for this very provider need not take an array library."""
        return kernel.is_shared or (node.definition is not None and node.definition.kernels.get(self.name) is kernel)

    def _holds(self, known: Type | None) -> bool:
        if isinstance(known, SequenceType):
            known = known.element
        return isinstance(known, TensorType) and known.dtype in self.dtypes and not known.sparse

    def _control_flow_slots(self, node: Node) -> tuple[Collection[int], Collection[int]]:
        """Counters, flags and shapes pass through on the host, and so does what the device cannot hold."""

        def on_host(value: Value) -> bool:
            return not self._holds(value.type) or (is_short(value) and not value.dtype.is_float)

        outputs = {slot for slot, value in enumerate(node.outputs) if on_host(value)}
        if node.op == "If" or not node.bodies:
            return range(len(node.inputs)), outputs
        first = 2 if node.op == "Loop" else 0
        inputs = {slot for slot, value in enumerate(node.bodies[0].inputs) if slot < first or on_host(value)}
        carried = range(len(node.bodies[0].inputs) - first - node.get("num_scan_inputs", 0))
        # A carried value ends an iteration where the next one begins it.
        return inputs, outputs.difference(carried) | {slot for slot in carried if slot + first in inputs}


def _picks_one_slice(node: Node, kernel: Kernel) -> bool:
    return node.op == "Gather" and kernel.is_builtin and _is_host_scalar(node.input(1))


def _is_host_scalar(index: Value | None) -> bool:
    """Whether an index is one number that no device computes: a constant, a size, a counter or an input."""
    if index is None or index.rank != 0:
        return False
    for _ in range(4):
        producer = index.producer
        if producer is not None and is_copy(producer):  # the answer that led to this copy still stands
            return producer.op == DOWNLOAD
        if producer is None or index.contents is not None:
            return True
        if producer.op not in ("Cast", "Identity", "Squeeze"):
            break
        index = producer.operands[0]
    return False


def _scalar_gather(axis: int) -> Step:
    """A view, and no kernel at all."""
    return lambda x, index: x[along(normalize_axis(axis, x.ndim), index.item())]
