"""onnxruntime's descriptions of devices and allocators. They only hold their settings: graphopt manages its memory."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from graphopt.errors import UsageError
from graphopt.session.unsupported import refused


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceVendorId(enum.IntEnum):
    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    """`Cpu`, `Cuda` or `CudaPinned`."""
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType

    @property
    def device_mem_type(self) -> OrtDeviceMemoryType:
        return OrtDeviceMemoryType.HOST_ACCESSIBLE if self.name == "CudaPinned" else OrtDeviceMemoryType.DEFAULT

    @property
    def device_vendor_id(self) -> int:
        return OrtDeviceVendorId.NVIDIA if self.name.startswith("Cuda") else OrtDeviceVendorId.NONE

    create_v2 = staticmethod(refused("OrtMemoryInfo.create_v2", "construct an OrtMemoryInfo by the name of its device"))


class OrtArenaCfg:
    """Takes a dict of settings, or the first four in order."""

    max_mem = 0
    arena_extend_strategy = -1
    initial_chunk_size_bytes = -1
    max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = -1
    max_power_of_two_extend_bytes = -1

    def __init__(self, first: int | Mapping[str, int], /, *others: int) -> None:
        in_order = "max_mem", "arena_extend_strategy", "initial_chunk_size_bytes", "max_dead_bytes_per_chunk"
        vars(self).update(first if isinstance(first, Mapping) else dict(zip(in_order, (first, *others), strict=True)))


@dataclass(frozen=True)
class OrtDevice:
    _type: OrtMemoryInfoDeviceType
    _id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        if ort_device_name not in ("cpu", "cuda", "gpu"):
            raise UsageError(f"OrtDevice.make takes 'cpu' or 'cuda', not {ort_device_name!r}")
        return OrtDevice(OrtMemoryInfoDeviceType["CPU" if ort_device_name == "cpu" else "GPU"], device_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return self._type

    def device_vendor_id(self) -> int:
        return OrtDeviceVendorId.NVIDIA if self._type else OrtDeviceVendorId.NONE

    def device_mem_type(self) -> int:
        return OrtDeviceMemoryType.DEFAULT
