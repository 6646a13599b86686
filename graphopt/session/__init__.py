"""Optimize, place and run a model, behind onnxruntime's interface."""

from graphopt.runtime.executor import FeedError, KernelError, RunError, RunStopped
from graphopt.session.inference_session import InferenceSession
from graphopt.session.interface import ModelMetadata, NodeArg
from graphopt.session.io_binding import IOBinding
from graphopt.session.nested import Schema, flatten
from graphopt.session.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from graphopt.session.ort_value import OrtValue
from graphopt.session.planning import place

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "FeedError",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "KernelError",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunError",
    "RunOptions",
    "RunStopped",
    "Schema",
    "SessionOptions",
    "flatten",
    "place",
]
