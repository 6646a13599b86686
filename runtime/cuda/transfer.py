"""Copies to, from and within one GPU. They are queued on its stream, by way of pinned memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.ir import Array
from graphopt.runtime.cuda.context import CUDAContext
from graphopt.runtime.devices.device import PINNED, Device
from graphopt.runtime.devices.transfer import DataTransfer, DeviceError

_MAX_STAGED_BYTES = 512 << 20
"""A long loop of uploads waits for the stream when it has pinned this much."""

_DLPACK_CUDA = (2, 13)  # plain and managed memory


class CUDATransfer(DataTransfer):
    """Its methods are called inside the context, which keeps other threads out."""

    def __init__(self, context: CUDAContext, device: Device) -> None:
        self._context = context
        self._device = device
        self._in_flight: list[Array] = []
        self._in_flight_bytes = 0
        self._arriving: list[tuple[Array, Array]] = []

    def can_copy(self, source: Device, target: Device) -> bool:
        return self._device in (source, target) and all(end.is_host or end == self._device for end in (source, target))

    def locate(self, array: Any) -> Device | None:
        return self._device if type(array) is self._context.xp.ndarray else None

    def adopt(self, foreign: Any) -> Any:
        cupy = self._context.xp
        if isinstance(foreign, cupy.ndarray):
            array = foreign
        elif hasattr(foreign, "__dlpack_device__") and foreign.__dlpack_device__()[0] in _DLPACK_CUDA:
            array = cupy.from_dlpack(foreign)  # the producer orders its work before our stream's
        elif hasattr(foreign, "__cuda_array_interface__"):
            array = cupy.asarray(foreign)
        else:
            return None
        if array.size and array.data.device_id != self._device.id:
            raise DeviceError(f"the array is on cuda:{array.data.device_id}, but the session runs on {self._device}")
        return array if type(array) is cupy.ndarray else array.view(type=cupy.ndarray)

    def wrap(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], device: Device) -> Any:
        cupy, size = self._context.xp, int(np.prod(shape)) * dtype.itemsize
        memory = cupy.cuda.UnownedMemory(address, size, None, device.id)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any], device: Device) -> Any:
        if device.is_host:
            return self._context.pinned(shape, dtype) if device == PINNED else np.empty(shape, dtype)
        return self._context.empty(shape, dtype)

    def copy(self, pairs: Sequence[tuple[Any, Any]], source: Device, target: Device) -> None:
        for array, into in pairs:
            if not array.size or array is into:
                continue
            if self._context.is_recording:
                self._record(array, into, source, target)
            elif source.is_host:
                self._upload(array, into, source == PINNED)
            elif target.is_host:
                self._download(array, into, target == PINNED)
            else:
                self._context.xp.copyto(into, array)

    def synchronize(self) -> None:
        arriving, self._arriving = self._arriving, []
        self._context.wait()
        self._in_flight, self._in_flight_bytes = [], 0
        for staged, into in arriving:
            np.copyto(into, staged)

    def wait_until_idle(self) -> None:
        self._context.wait_for_device()
        self.synchronize()

    def _record(self, array: Any, into: Any, source: Device, target: Device) -> None:
        """What the host computes is the same in every replay, so it is uploaded once, now."""
        if target.is_host:
            raise DeviceError("a run that waits for the device cannot be recorded")
        self._context.xp.copyto(into, self._context.upload(array) if source.is_host else array)

    def _upload(self, array: Array, into: Any, is_pinned: bool) -> None:
        if self._in_flight_bytes > _MAX_STAGED_BYTES:
            self.synchronize()
        staged = array
        if not (is_pinned and array.flags.c_contiguous):
            staged = self._context.pinned(array.shape, array.dtype)
            np.copyto(staged, array)
        landing = into if into.flags.c_contiguous else self._context.empty(into.shape, into.dtype)
        landing.data.copy_from_host_async(self._hold(staged), staged.nbytes, self._context.stream)
        if landing is not into:
            self._context.xp.copyto(into, landing)

    def _download(self, array: Any, into: Array, is_pinned: bool) -> None:
        staged = into if is_pinned and into.flags.c_contiguous else self._context.pinned(into.shape, into.dtype)
        self._context.contiguous(array).data.copy_to_host_async(self._hold(staged), staged.nbytes, self._context.stream)
        if staged is not into:
            self._arriving.append((staged, into))

    def _hold(self, staged: Array) -> int:
        """Keep pinned memory alive until its copy has ended, and give its address."""
        self._in_flight.append(staged)
        self._in_flight_bytes += staged.nbytes
        return staged.ctypes.data
