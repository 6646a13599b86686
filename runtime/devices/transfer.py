"""Copies between devices. They belong to a pair of devices, not to a provider."""

from __future__ import annotations

import abc
import ctypes
import math
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.runtime.devices.device import CPU, Device


class DeviceError(GraphoptError, RuntimeError):
    """A device is missing, or cannot do what was asked of it."""


class OutOfMemoryError(DeviceError, MemoryError):
    """A device has no room for an array. The session stays usable."""


class DataTransfer(abc.ABC):
    """Copies arrays between certain pairs of devices.

    An array on a device has a `shape`, a NumPy `dtype` and `nbytes`, and `locate` knows it.
    """

    @abc.abstractmethod
    def can_copy(self, source: Device, target: Device) -> bool: ...

    @abc.abstractmethod
    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any], device: Device) -> Any:
        """An uninitialized array on a device that this transfer can copy to."""

    @abc.abstractmethod
    def copy(self, pairs: Sequence[tuple[Any, Any]], source: Device, target: Device) -> None:
        """Fill each pair's second array from its first. The host may read the results only after `synchronize`."""

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all copies so far. A transfer that blocks has nothing to do here."""

    def wait_until_idle(self) -> None:
        """Wait for all work on its device, whoever queued it."""
        self.synchronize()

    def locate(self, array: Any) -> Device | None:
        """The device of one of its own arrays; None for any other."""
        return None

    def adopt(self, foreign: Any) -> Any:
        """An array of any library as one of its own, in the same memory; None if that is not on its device."""
        return foreign if self.locate(foreign) else None

    def wrap(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], device: Device) -> Any:
        """An array over contiguous memory that someone else owns."""
        raise DeviceError(f"memory on {device} cannot be bound by its address")


class HostTransfer(DataTransfer):
    def can_copy(self, source: Device, target: Device) -> bool:
        return source.is_host and target.is_host

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any], device: Device) -> Any:
        return np.empty(shape, dtype)

    def copy(self, pairs: Sequence[tuple[Any, Any]], source: Device, target: Device) -> None:
        for array, into in pairs:
            if array is not into:
                np.copyto(into, array)

    def wrap(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], device: Device) -> Any:
        memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
        return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class Copy(NamedTuple):
    """A request to copy an array, a sequence of arrays, or an empty optional."""

    value: Any
    source: Device
    target: Device
    into: Any = None
    """The array to fill; by default a new one."""


@dataclass
class CopyStats:
    """What crossed between devices, and how often the host waited for one."""

    uploads: int = 0
    uploaded_bytes: int = 0
    downloads: int = 0
    downloaded_bytes: int = 0
    local_copies: int = 0
    """Those that neither left nor reached the host from a device, such as into a bound buffer."""
    local_bytes: int = 0
    synchronizations: int = 0

    @property
    def copies(self) -> int:
        return self.uploads + self.downloads + self.local_copies

    @property
    def bytes(self) -> int:
        return self.uploaded_bytes + self.downloaded_bytes + self.local_bytes

    def count(self, source: Device, target: Device, copies: int, size: int) -> None:
        if source.is_host == target.is_host:
            self.local_copies += copies
            self.local_bytes += size
        elif source.is_host:
            self.uploads += copies
            self.uploaded_bytes += size
        else:
            self.downloads += copies
            self.downloaded_bytes += size


class _Counters(threading.local):
    def __init__(self) -> None:
        self.stats = CopyStats()


class DataTransferManager:
    """Gives each copy to the first transfer that can make it. It never chains two."""

    def __init__(self, transfers: Iterable[DataTransfer] = ()) -> None:
        self._transfers: list[DataTransfer] = []
        self._chosen: dict[tuple[Device, Device], DataTransfer] = {}
        self._checked: set[type] = {np.ndarray}
        self._counters = _Counters()
        for transfer in transfers:
            self.register(transfer)

    def register(self, transfer: DataTransfer) -> None:
        if not isinstance(transfer, DataTransfer):
            raise DeviceError(f"expected a DataTransfer, got {type(transfer).__name__}")
        self._transfers.append(transfer)

    @property
    def stats(self) -> CopyStats:
        """This thread's counts since it last called `reset_stats`."""
        return self._counters.stats

    def reset_stats(self) -> None:
        self._counters.stats = CopyStats()

    def find(self, source: Device, target: Device) -> DataTransfer:
        transfer = self._chosen.get((source, target))
        if transfer is None:
            transfer = next((other for other in self._transfers if other.can_copy(source, target)), None)
            if transfer is None:
                raise DeviceError(f"nothing can copy from {source} to {target}")
            self._chosen[source, target] = transfer
        return transfer

    def locate(self, value: Any) -> Device | None:
        """Where a run-time value is. None for an empty sequence or optional, which is at home anywhere."""
        while type(value) is list:
            value = value[0] if value else None
        if type(value) is np.ndarray or value is None:
            return None if value is None else CPU
        for transfer in self._transfers:
            if device := transfer.locate(value):
                return device
        return CPU

    def adopt(self, foreign: Any) -> Any:
        """An array of any library as one that a device's kernels take, without a copy. None if it is on no device."""
        for transfer in self._transfers:
            if (array := transfer.adopt(foreign)) is not None:
                return array
        return None

    def copy(self, value: Any, source: Device, target: Device, into: Any = None) -> Any:
        return self.copy_all([Copy(value, source, target, into)])[0]

    def copy_all(self, copies: Iterable[Copy]) -> list[Any]:
        """Start the copies, in one batch for each pair of devices. Nothing is written unless all pass the checks."""
        batches: dict[tuple[Device, Device], list[tuple[Any, Any]]] = {}
        results = [self._stage(copy, batches.setdefault((copy.source, copy.target), [])) for copy in copies]
        for (source, target), pairs in batches.items():
            if pairs:
                self.find(source, target).copy(pairs, source, target)
                self.stats.count(source, target, len(pairs), sum([array.nbytes for array, _ in pairs]))
        return results

    def synchronize(self) -> None:
        """Wait until every copy so far can be read."""
        self.stats.synchronizations += 1
        for transfer in self._transfers:
            transfer.synchronize()

    def wait_until_idle(self) -> None:
        for transfer in self._transfers:
            transfer.wait_until_idle()

    def _stage(self, copy: Copy, batch: list[tuple[Any, Any]]) -> Any:
        """Check a copy and add its arrays to the batch. Returns what will hold the result."""
        value, source, target, into = copy
        if value is None or isinstance(value, list):
            if into is not None:
                raise DeviceError("only a tensor can be copied into a buffer")
            return None if value is None else [self._stage(Copy(item, source, target), batch) for item in value]
        if not source.is_host:
            self._check_array(value, source)
        elif not hasattr(value, "dtype"):
            raise DeviceError(f"a {type(value).__name__} cannot be copied from {source} to {target}")
        transfer = self.find(source, target)
        if value.dtype.kind in "OSUT" and not (source.is_host and target.is_host):
            raise DeviceError(f"strings stay on the host, so they cannot be copied from {source} to {target}")
        if into is None:
            into = transfer.allocate(value.shape, value.dtype, target)
            if not target.is_host:
                self._check_array(into, target)
        elif (into.dtype, into.shape) != (value.dtype, value.shape):
            raise DeviceError(f"cannot copy {_described(value)} into {_described(into)}")
        batch.append((value, into))
        return into

    def _check_array(self, array: Any, device: Device) -> None:
        """Once for each class."""
        if type(array) in self._checked:
            return
        lacking = [name for name in ("shape", "dtype", "nbytes") if not hasattr(array, name)]
        if lacking:
            problem = f"lacks {' and '.join(f'`{name}`' for name in lacking)}"
        elif not isinstance(array.dtype, np.dtype):
            problem = f"has a {type(array.dtype).__name__} as its `dtype`, in place of a numpy.dtype"
        elif self.locate(array) == CPU:
            problem = "is unknown to `locate` of the provider's DataTransfer"
        else:
            self._checked.add(type(array))
            return
        raise DeviceError(f"a {type(array).__name__} cannot be an array on {device}: it {problem}")


def _described(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}"
