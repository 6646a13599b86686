"""Transform, optimize and run ONNX models.

Names load on first use, so that `graphopt --help` and a usage error wait for no import.
"""

import importlib
from typing import TYPE_CHECKING

from graphopt.errors import GraphoptError, GraphoptWarning

if TYPE_CHECKING:
    from graphopt.compat.graphsurgeon import from_graphsurgeon, graphsurgeon_pass, to_graphsurgeon
    from graphopt.io import load, save
    from graphopt.ir import DType, Graph, Model, Node, Tensor, Value
    from graphopt.manager import Context, Fixpoint, Instrument, Pass, PassManager, Pipeline, Report, Target, graph_pass
    from graphopt.optimizer import optimize
    from graphopt.quantizer import quantize
    from graphopt.runtime.registry import kernel, run_operator
    from graphopt.session import GraphOptimizationLevel, InferenceSession, OrtValue, RunOptions, SessionOptions
    from graphopt.shapes import infer_shapes

__version__ = "0.1.0"
__all__ = [
    "Context",
    "DType",
    "Fixpoint",
    "Graph",
    "GraphOptimizationLevel",
    "GraphoptError",
    "GraphoptWarning",
    "InferenceSession",
    "Instrument",
    "Model",
    "Node",
    "OrtValue",
    "Pass",
    "PassManager",
    "Pipeline",
    "Report",
    "RunOptions",
    "SessionOptions",
    "Target",
    "Tensor",
    "Value",
    "from_graphsurgeon",
    "graph_pass",
    "graphsurgeon_pass",
    "infer_shapes",
    "kernel",
    "load",
    "optimize",
    "quantize",
    "run_operator",
    "save",
    "to_graphsurgeon",
]

_EXPORTS = {
    "compat.graphsurgeon": ("from_graphsurgeon", "graphsurgeon_pass", "to_graphsurgeon"),
    "io": ("load", "save"),
    "ir": ("DType", "Graph", "Model", "Node", "Tensor", "Value"),
    "manager": (
        "Context",
        "Fixpoint",
        "Instrument",
        "Pass",
        "PassManager",
        "Pipeline",
        "Report",
        "Target",
        "graph_pass",
    ),
    "optimizer": ("optimize",),
    "quantizer": ("quantize",),
    "runtime.registry": ("kernel", "run_operator"),
    "session": ("GraphOptimizationLevel", "InferenceSession", "OrtValue", "RunOptions", "SessionOptions"),
    "shapes": ("infer_shapes",),
}
_SUBMODULES = (
    "analysis",
    "backend",
    "compat",
    "io",
    "ir",
    "manager",
    "ops",
    "passes",
    "rewrite",
    "runtime",
    "session",
    "targets",
    "surgery",
    "testing",
)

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
