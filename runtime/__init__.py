"""Kernels, devices, providers and the executor. The runtime knows no pass.

The names here are what a pass needs to compute values and to place nodes. They load on first use: most runs never
need the executor.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphopt.runtime.devices.device import CPU, Device
    from graphopt.runtime.devices.locations import DOWNLOAD, UPLOAD, Locations, Read, is_copy, is_short
    from graphopt.runtime.devices.resolve import Request, available_providers, resolve_providers
    from graphopt.runtime.evaluator import Evaluator
    from graphopt.runtime.kernels.conv_transpose import transposed_windows
    from graphopt.runtime.kernels.support import sliding_windows
    from graphopt.runtime.node_evaluation import evaluate_node
    from graphopt.runtime.samples import FeedSampler

__all__ = [
    "CPU",
    "DOWNLOAD",
    "UPLOAD",
    "Device",
    "Evaluator",
    "FeedSampler",
    "Locations",
    "Read",
    "Request",
    "available_providers",
    "evaluate_node",
    "is_copy",
    "is_short",
    "resolve_providers",
    "sliding_windows",
    "transposed_windows",
]

_LAZY = {
    **dict.fromkeys(("CPU", "Device"), "devices.device"),
    **dict.fromkeys(("DOWNLOAD", "UPLOAD", "Locations", "Read", "is_copy", "is_short"), "devices.locations"),
    "Request": "devices.resolve",
    "Evaluator": "evaluator",
    "FeedSampler": "samples",
    "available_providers": "devices.resolve",
    "evaluate_node": "node_evaluation",
    "resolve_providers": "devices.resolve",
    "sliding_windows": "kernels.support",
    "transposed_windows": "kernels.conv_transpose",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
