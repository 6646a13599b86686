"""A drop-in replacement for the onnxruntime module.

from graphopt.compat import onnxruntime as ort     # in your own code
graphopt.compat.onnxruntime.install()              # for code that you cannot change
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import graphopt
from graphopt.compat.onnxruntime import errors
from graphopt.compat.onnxruntime.memory import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from graphopt.compat.onnxruntime.sessions import InferenceSession, set_seed
from graphopt.compat.onnxruntime.unsupported import PLACEHOLDERS
from graphopt.errors import GraphoptWarning, UnsupportedAttribute, UsageError
from graphopt.runtime.devices.resolve import available_providers
from graphopt.session import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    IOBinding,
    ModelMetadata,
    NodeArg,
    OrtValue,
    RunOptions,
    SessionOptions,
)

__version__ = version = "1.32.0"
"""The release of onnxruntime whose interface this follows, since programs compare against it."""

package_name, cuda_version = "onnxruntime", ""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "install",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]


def get_available_providers() -> list[str]:
    return available_providers()


def get_all_providers() -> list[str]:
    return list(dict.fromkeys(["CUDAExecutionProvider", *get_available_providers()]))


def get_device() -> str:
    return "GPU" if "CUDAExecutionProvider" in get_available_providers() else "CPU"


def get_ep_devices() -> list[Any]:
    """There are none to choose from: graphopt's providers are chosen by name."""
    return []


def has_collective_ops() -> bool:
    return False


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"graphopt {graphopt.__version__}, standing in for onnxruntime {__version__}"


def print_debug_info() -> None:
    print(get_build_info(), f"providers: {', '.join(get_available_providers())}", sep="\n")


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise UsageError(f"copy_tensors was given {len(src)} sources for {len(dst)} destinations")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)


def _ignore(*args: object, **kwargs: object) -> None:
    """Does nothing: graphopt has no telemetry, no log, no libraries to preload, and its own allocators and threads."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
set_default_logger_callback = set_default_logger_severity = set_default_logger_verbosity = _ignore
create_and_register_allocator = create_and_register_allocator_v2 = set_global_thread_pool_sizes = _ignore


globals().update(PLACEHOLDERS)


def __getattr__(name: str) -> Any:
    raise UnsupportedAttribute(f"graphopt's stand-in for onnxruntime has no {name!r}")


def install() -> None:
    """Make `import onnxruntime` give this module, in this process. Call it before the code that imports onnxruntime."""
    this = sys.modules[__name__]
    previous = sys.modules.get("onnxruntime")
    if previous is this:
        return
    if previous is not None:
        message = "onnxruntime was imported before install(), so the code that imported it keeps using it"
        warnings.warn(message, GraphoptWarning, stacklevel=2)
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    sys.modules["onnxruntime"] = this
    sys.modules.update((module.__name__, module) for module in (capi, *_native_modules.values()))


def _module(name: str, contents: Mapping[str, object]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(contents, __spec__=ModuleSpec(name, None))
    return module


_everything = {name: globals()[name] for name in __all__} | errors.CLASSES | PLACEHOLDERS
_native_modules = {
    name: _module(f"onnxruntime.capi.{name}", _everything)
    for name in ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")
}
capi = _module("onnxruntime.capi", _native_modules)
