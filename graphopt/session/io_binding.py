"""IO binding: inputs and outputs that stay on their device between runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphopt.errors import UsageError
from graphopt.runtime.devices.device import CPU, Device
from graphopt.runtime.devices.transfer import DeviceError
from graphopt.runtime.executor import FeedError
from graphopt.session.device_runner import Destination
from graphopt.session.ort_value import OrtValue, device_named, numpy_type

if TYPE_CHECKING:
    from graphopt.session.inference_session import InferenceSession


class IOBinding:
    """onnxruntime's class of that name; `session.io_binding()` makes one. It serves one thread at a time.

    Binding a name again replaces it in place. Outputs come back in the order in which they were first bound.
    """

    def __init__(self, session: InferenceSession) -> None:
        self.devices = session._devices
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Destination] = {}
        self.results: list[OrtValue] | None = None
        self._read = session._read
        self._targets = session._device_runner.homes

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        """Bind an OrtValue or an array of any library.

        One that is already where the model reads it is held by reference, so later writes to it are seen. Any other is
        copied now.
        """
        if not self.devices.devices:  # a decoder binds all of its caches anew in each step
            self.inputs.update(self._read({name: ortvalue}))
            return
        with self.devices.running():
            checked = self._read({name: ortvalue})[name]
            self.inputs[name] = self.devices.move_all([checked], [self._targets.get(name)])[0]

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.bind_ortvalue_input(name, arr_on_cpu)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Bind contiguous memory by its address. The caller keeps it alive."""
        device = self._device(device_type, device_id)
        self.bind_ortvalue_input(name, self._wrap(device, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        """Have every run fill an OrtValue or an array, which must have exactly the output's type and shape."""
        if type(ortvalue) is np.ndarray and ortvalue.flags.writeable:
            self.outputs[name] = Destination(CPU, ortvalue)
            return
        transfers = self.devices.transfers
        given = ortvalue if isinstance(ortvalue, OrtValue) else None
        with self.devices.running():
            buffer = given.value if given else ortvalue
            adopted = transfers.adopt(buffer)
        if adopted is None:
            given = given or OrtValue.from_dlpack(buffer)
            if not given.device.is_host or not given.is_tensor() or not given.value.flags.writeable:
                raise DeviceError(f"cannot write output {name!r} to {given!r}: it is read-only or on another device")
            self.outputs[name] = Destination(CPU, given.value)
        else:
            self.outputs[name] = Destination(transfers.locate(adopted) or CPU, adopted)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, each run gives a new array on that device, and leaves earlier results as they are."""
        device = self._device(device_type, device_id)
        buffer = None if buffer_ptr is None else self._wrap(device, element_type, shape, buffer_ptr)
        self.outputs[name] = Destination(device, buffer)

    def get_outputs(self) -> list[OrtValue]:
        if self.results is None:
            raise FeedError("there are no outputs yet: call run_with_iobinding first")
        return list(self.results)

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        return self.get_outputs()

    def copy_outputs_to_cpu(self) -> list[Any]:
        values = [result.value for result in self.get_outputs()]
        with self.devices.running():
            moved = self.devices.move_all(values, [CPU] * len(values))
        return [_copied(new) if new is old else new for old, new in zip(values, moved, strict=True)]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self.results = None

    def synchronize_inputs(self) -> None:
        """Wait for all work on the session's devices, such as another library's stream that still fills an input."""
        self.devices.wait_until_idle()

    def synchronize_outputs(self) -> None:
        """Wait for all work on the session's devices. A run's own outputs are ready when it returns."""
        self.devices.wait_until_idle()

    def _device(self, device_type: str, device_id: int) -> Device:
        device = device_named(device_type, device_id)
        if not device.is_host and device not in self.devices.devices:
            raise DeviceError(f"none of the session's providers runs on {device}")
        return device

    def _wrap(self, device: Device, element_type: Any, shape: Sequence[int] | None, address: int) -> Any:
        if element_type is None or shape is None or min(shape, default=0) < 0 or not (address or 0 in shape):
            raise UsageError("memory that is bound by address needs an element type, a shape and an address")
        dtype = numpy_type(element_type)
        if dtype.hasobject:
            raise UsageError("strings cannot be bound by address")
        with self.devices.running():
            return self.devices.transfers.find(device, CPU).wrap(address, tuple(shape), dtype, device)


def _copied(value: Any) -> Any:
    if isinstance(value, list):
        return [_copied(item) for item in value]
    return None if value is None else value.copy()
