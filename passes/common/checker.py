"""onnx's full check, on a model of any size."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from graphopt.errors import one_line
from graphopt.ir import Model, Tensor, TensorType

if TYPE_CHECKING:
    from onnx import ModelProto

_WEIGHT_BYTES = 4096


def checker_error(model: Model) -> str | None:
    """The checker's error message for the model, if it has one."""
    return proto_objection(_without_weights(model).to_proto())


def proto_objection(proto: ModelProto | Path) -> str | None:
    """The same for a proto or a file, as it stands."""
    import onnx

    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as problem:
        header = onnx.load(proto, load_external_data=False) if isinstance(proto, Path) else proto
        return None if _is_newer_than_onnx(header) else one_line(problem)
    return None


def _is_newer_than_onnx(proto: ModelProto) -> bool:
    """The installed release cannot judge what came after it."""
    import onnx

    opsets = [entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")]
    return proto.ir_version > onnx.IR_VERSION or max(opsets, default=0) > onnx.defs.onnx_opset_version()


def _without_weights(model: Model) -> Model:
    """A copy with inputs in place of large constants, whose data the checker has no use for."""
    copy = model.copy()
    graph = copy.graph
    for value in [value for inner in graph.graphs() for value in inner.values()]:
        tensor = value.constant
        if type(tensor) is Tensor and tensor.nbytes > _WEIGHT_BYTES and not value.is_output:
            graph.replace_uses(value, graph.add_input("", TensorType(tensor.dtype, tensor.shape)))
            if value.producer is None:
                graph.remove_initializer(value)
            else:
                graph.remove(value.producer)
    return copy
