"""A module that can take onnxruntime's place.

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
from graphopt import session
from graphopt.compat.onnxruntime import errors
from graphopt.errors import GraphoptError, GraphoptWarning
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
from graphopt.session.prepare import Source

__version__ = "1.32.0"
"""The release of onnxruntime whose interface this follows, since programs compare against it."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


class InferenceSession(session.InferenceSession):
    """`graphopt.InferenceSession`, raising the exception classes that onnxruntime would."""

    def __init__(self, path_or_bytes: Source, *args: Any, **kwargs: Any) -> None:
        try:
            super().__init__(path_or_bytes, *args, **kwargs)
        except GraphoptError as problem:
            raise errors.from_load(problem, path_or_bytes) from problem

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        try:
            return super().run(output_names, input_feed, run_options)
        except GraphoptError as problem:
            raise errors.from_run(problem) from problem


def get_available_providers() -> list[str]:
    return available_providers()


def get_all_providers() -> list[str]:
    return list(dict.fromkeys(["CUDAExecutionProvider", *get_available_providers()]))


def get_device() -> str:
    return "GPU" if "CUDAExecutionProvider" in get_available_providers() else "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"graphopt {graphopt.__version__}, standing in for onnxruntime {__version__}"


def _ignore(*args: object, **kwargs: object) -> None:
    """Does nothing: graphopt has no telemetry, no log and no libraries to preload."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
set_default_logger_severity = set_default_logger_verbosity = _ignore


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

    contents = {name: getattr(this, name) for name in __all__}
    contents.update((name, item) for name, item in vars(errors).items() if _is_own_class(item))
    capi = _add_module(this, "onnxruntime.capi", {})
    for name in ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection"):
        _add_module(capi, f"onnxruntime.capi.{name}", contents)


def _is_own_class(item: object) -> bool:
    return isinstance(item, type) and item.__module__ == errors.__name__


def _add_module(parent: ModuleType, name: str, contents: Mapping[str, object]) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(contents, __spec__=ModuleSpec(name, None))
    setattr(parent, name.rpartition(".")[2], module)
    return module
