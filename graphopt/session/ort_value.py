"""A value together with the device that it is on."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.errors import UsageError
from graphopt.ir import Array, DType
from graphopt.runtime.devices.device import CPU, Device
from graphopt.runtime.devices.group import DeviceGroup
from graphopt.runtime.devices.resolve import resolve_providers
from graphopt.session.unsupported import NO_SPARSE_VALUES, refused

_DLPACK_CUDA = (2, 13)


class OrtValue:
    """onnxruntime's class of that name. CuPy, PyTorch and others take one without a copy, through `from_dlpack`."""

    def __init__(self, value: Any, device: Device = CPU, devices: DeviceGroup | None = None) -> None:
        self.value = value
        """The array itself: NumPy's on the host, CuPy's on a GPU. A sequence is a list of them."""
        self.device = device
        self._devices = devices or _devices_for(device)

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """On the host it shares the array's memory; on any other device it is a copy."""
        array = np.asarray(numpy_obj)
        device = device_named(device_type, device_id)
        if device.is_host:
            return cls(array)
        value = cls.ortvalue_from_shape_and_type(array.shape, array.dtype.newbyteorder("="), device_type, device_id)
        value.update_inplace(array)
        return value

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """The array's memory, read as another type of the same width: bfloat16 from uint16, for example."""
        array, dtype = np.asarray(data), numpy_type(onnx_element_type)
        if array.dtype.hasobject or dtype.hasobject or DType.of(dtype).bits != 8 * array.itemsize:
            raise UsageError(f"an array of {array.dtype} cannot be read as {DType.of(dtype)}")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: Any = None,
    ) -> OrtValue:
        """An uninitialized tensor. `element_type` is NumPy's, or ONNX's number for it."""
        if memory_info is not None:
            device_type = "cpu" if memory_info.name.endswith("Pinned") else memory_info.name
            device_id = memory_info.device_id
        device = device_named(device_type, device_id)
        devices = _devices_for(device)
        with devices.running():
            array = devices.transfers.find(CPU, device).allocate(tuple(shape), numpy_type(element_type), device)
        return cls(array, device, devices)

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        """Share the memory of an array from any library."""
        if not hasattr(data, "__dlpack_device__"):
            raise UsageError(f"a {type(data).__name__} is not an array that can share its memory")
        kind, number = data.__dlpack_device__()
        if kind not in _DLPACK_CUDA:
            # Old releases of NumPy import every buffer as read-only.
            return cls(data if isinstance(data, np.ndarray) else np.from_dlpack(data))
        device = Device("cuda", id=number)
        devices = _devices_for(device)
        with devices.running():
            return cls(devices.transfers.adopt(data), device, devices)

    def numpy(self) -> Any:
        """The value on the host: itself if it is there, and otherwise a copy."""
        with self._devices.running():
            return self._devices.move(self.value, CPU)

    def update_inplace(self, np_arr: Array | OrtValue | None = None, *, data: Array | OrtValue | None = None) -> None:
        """Overwrite the tensor with one of the same type and shape. onnxruntime has used both names for it."""
        array = np.asarray(np_arr if data is None else data)
        with self._devices.running():
            native = array.astype(array.dtype.newbyteorder("="), copy=False)
            self._devices.transfers.copy(native, CPU, self.device, self._tensor)
            self._devices.transfers.synchronize()

    def device_name(self) -> str:
        return self.device.kind

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def element_type(self) -> int:
        return int(DType.of(self._tensor.dtype))

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({OrtValue(self.value[0], self.device, self._devices).data_type() if self.value else ''})"
        return f"tensor({DType.of(self._tensor.dtype)})"

    def tensor_size_in_bytes(self) -> int:
        return int(self._tensor.nbytes)

    def data_ptr(self) -> int:
        if self.device.is_host:
            return int(self._tensor.ctypes.data)
        if (address := getattr(getattr(self._tensor, "data", None), "ptr", None)) is None:
            raise UsageError(f"an array on {self.device} has no address: it lacks `data.ptr`")
        return int(address)

    def has_value(self) -> bool:
        return self.value is not None

    def is_tensor(self) -> bool:
        return hasattr(self.value, "dtype")

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    as_sparse_tensor = refused("as_sparse_tensor", NO_SPARSE_VALUES)
    ort_value_from_sparse_tensor = staticmethod(refused("ort_value_from_sparse_tensor", NO_SPARSE_VALUES))

    @property
    def _tensor(self) -> Any:
        if not self.is_tensor():
            raise UsageError("this OrtValue holds no tensor")
        return self.value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **request: Any) -> Any:
        return self._tensor.__dlpack__(**request)

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def __repr__(self) -> str:
        described = f"{self.value.dtype}{self.shape()}" if self.is_tensor() else type(self.value).__name__
        return f"<OrtValue {described} on {self.device}>"


def device_named(device_type: str, device_id: int) -> Device:
    kind = device_type.lower()
    return CPU if kind == "cpu" else Device("cuda" if kind == "gpu" else kind, id=device_id)


def numpy_type(element_type: Any) -> np.dtype[Any]:
    try:
        return DType(element_type).numpy if isinstance(element_type, int) else DType.of(np.dtype(element_type)).numpy
    except (TypeError, ValueError) as problem:
        raise UsageError(f"{element_type!r} is not an element type") from problem


@functools.cache
def _devices_for(device: Device) -> DeviceGroup:
    """For values that no session made: the provider whose short name is the device's kind."""
    if device.is_host:
        return DeviceGroup([])
    return DeviceGroup(resolve_providers([(device.kind, {"device_id": device.id} if device.id else {})], strict=True))
