"""The `onnx.backend` interface. The module itself is a backend: `onnx.backend.test.BackendTest(graphopt.backend)`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from graphopt.errors import GraphoptError, UsageError
from graphopt.ir import DType
from graphopt.ir.schema import newest_opsets
from graphopt.runtime.devices.resolve import available_providers
from graphopt.session import FeedError, GraphOptimizationLevel, InferenceSession, SessionOptions
from graphopt.session.nested import record_type

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._inputs = [value.name for value in (*session.get_inputs(), *session.get_overridable_initializers())]
        self._outputs = [value.name for value in session.get_outputs()]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict by name, a list in the model's order, or one array. Results go by position or by name."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) > len(self._inputs):
                raise FeedError(f"{len(listed)} inputs were given to a model that has {len(self._inputs)}")
            inputs = dict(zip(self._inputs, listed, strict=False))
        return record_type(tuple(self._outputs))(self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and "CUDAExecutionProvider" in available_providers())

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, optimize=False)
        except GraphoptError:
            return False
        return True

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        *,
        optimize: bool = True,
        options: SessionOptions | None = None,
        **kwargs: Any,
    ) -> BackendRep:
        """`device` is `CPU`, `CUDA` or `CUDA:1`. Other keywords, which onnx's test runner passes, are ignored."""
        if not cls.supports_device(device):
            raise UsageError(f"the device {device!r} is not available")
        options = options.copy() if options else SessionOptions()
        if not optimize:
            options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
        kind, _, index = device.partition(":")
        providers = [("CUDAExecutionProvider", {"device_id": index or "0"})] if kind == "CUDA" else None
        return BackendRep(InferenceSession(model, options, providers, strict=True))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, at `opset_version` or else the newest. `inputs` has an entry for each input that is named."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise FeedError(f"{len(inputs)} inputs were given to a node that has {len(names)}")
            inputs = dict(zip(names, inputs, strict=True))
        declared = [onnx.helper.make_value_info(name, _type_of(value)) for name, value in inputs.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opsets = {node.domain: 1, **newest_opsets()}
        opsets[node.domain] = kwargs.pop("opset_version", opsets[node.domain])
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[onnx.helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.prepare(model, device, **{"optimize": False, **kwargs}).run(inputs)


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, list):
        return onnx.helper.make_sequence_type_proto(_tensor_type(value[0], shaped=False) if value else onnx.TypeProto())
    return onnx.TypeProto() if value is None or isinstance(value, dict) else _tensor_type(value, shaped=True)


def _tensor_type(value: Any, *, shaped: bool) -> onnx.TypeProto:
    array = np.asarray(value)
    return onnx.helper.make_tensor_type_proto(DType.of(array.dtype), array.shape if shaped else None)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
