"""Transform, optimize and run ONNX models.

Names load on first use, so that `graphopt --help` and a usage error wait for no import.
"""

import importlib
from typing import TYPE_CHECKING

from graphopt.errors import GraphoptError, GraphoptWarning

if TYPE_CHECKING:
    from graphopt.io import load, save, to_proto
    from graphopt.ir import DType, Graph, Model, Node, Tensor, Value
    from graphopt.runtime.registry import kernel
    from graphopt.session import GraphOptimizationLevel, InferenceSession, RunOptions, SessionOptions
    from graphopt.shapes import infer_shapes

__version__ = "0.1.0"
__all__ = [
    "DType",
    "Graph",
    "GraphOptimizationLevel",
    "GraphoptError",
    "GraphoptWarning",
    "InferenceSession",
    "Model",
    "Node",
    "RunOptions",
    "SessionOptions",
    "Tensor",
    "Value",
    "infer_shapes",
    "kernel",
    "load",
    "save",
    "to_proto",
]

_EXPORTS = {
    "io": ("load", "save", "to_proto"),
    "ir": ("DType", "Graph", "Model", "Node", "Tensor", "Value"),
    "runtime.registry": ("kernel",),
    "session": ("GraphOptimizationLevel", "InferenceSession", "RunOptions", "SessionOptions"),
    "shapes": ("infer_shapes",),
}
_SUBMODULES = ("backend", "compat", "io", "ir", "passes", "rewrite", "runtime", "session", "testing")

if not TYPE_CHECKING:  # a visible __getattr__ would hide misspelt names from type checkers

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"graphopt.{name}")
        for module, names in _EXPORTS.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(f"graphopt.{module}"), name))
        raise AttributeError(f"module 'graphopt' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, *_SUBMODULES]
