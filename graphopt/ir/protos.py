"""onnx's protobuf classes, loaded without importing the onnx package, which takes about a second.

The generated module needs only protobuf. Its C runtime keeps one class per message type, so these are the very
classes that `import onnx` gives, before or after.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from google.protobuf.internal import api_implementation

__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "SparseTensorProto",
    "TensorProto",
    "TrainingInfoProto",
    "TypeProto",
    "ValueInfoProto",
]


def _generated_module() -> ModuleType:
    package = importlib.util.find_spec("onnx")
    if "onnx" not in sys.modules and api_implementation.Type() == "upb" and package and package.origin:
        source = Path(package.origin).with_name("onnx_ml_pb2.py")
        spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", source)
        if source.exists() and spec and spec.loader:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return importlib.import_module("onnx")


if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        SparseTensorProto,
        TensorProto,
        TrainingInfoProto,
        TypeProto,
        ValueInfoProto,
    )
else:
    _module = _generated_module()
    globals().update({name: getattr(_module, name) for name in __all__})
