"""Compiles regions with OpenVINO, and runs them."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from graphopt import InferenceSession, Model, Node, save
from graphopt.errors import UnsupportedError, UsageError
from graphopt.providers.openvino.guard import Guard
from graphopt.providers.openvino.support import TARGET
from graphopt.runtime.provider import CompilingProvider, Step


class OpenVINOProvider(CompilingProvider):
    """Options are named as in onnxruntime. Its others are accepted, and have no effect."""

    name = "OpenVINOExecutionProvider"
    target = TARGET

    def __init__(self, *, device_type: str = "CPU", num_of_threads: int | str = 0, **others: object) -> None:
        if not str(num_of_threads).isdecimal():
            raise UsageError(f"num_of_threads must be a number from 0 up, not {num_of_threads!r}")
        self._device_type, self._threads = str(device_type).removesuffix("_FP32"), int(num_of_threads)

    def options(self) -> dict[str, str]:
        return {"device_type": self._device_type, "num_of_threads": str(self._threads)}

    def why_unavailable(self) -> str | None:
        if importlib.util.find_spec("openvino") is None:
            return "it needs the package openvino, which graphopt's extra of that name brings"
        if self._device_type == "CPU":
            return None
        devices = _core().available_devices
        known = {*devices, *(device.partition(".")[0] for device in devices)}
        return None if self._device_type in known else f"OpenVINO has only {', '.join(devices)} here"

    def refusal(self, node: Node) -> str | None:
        owner = node.graph.owner
        while owner is not None and owner.op == "If":
            owner = owner.graph.owner
        return "it is in a loop, which the CPU runs as a whole" if owner is not None else super().refusal(node)

    def compile(self, model: Model) -> Step:
        settings: dict[str, object] = {"INFERENCE_PRECISION_HINT": "f32"}  # its default may be bfloat16
        if self._threads and self._device_type == "CPU":
            settings["INFERENCE_NUM_THREADS"] = self._threads
        with tempfile.TemporaryDirectory() as folder:
            save(model, path := Path(folder, "region.onnx"))
            try:
                compiled = _core().compile_model(_core().read_model(path), self._device_type, settings)
            except RuntimeError as problem:
                raise UnsupportedError(str(problem).strip().splitlines()[-1]) from None
        return _CompiledRegion(model, compiled)


class _CompiledRegion:
    """Runs on graphopt's CPU path whatever feeds OpenVINO would get wrong, or fails on."""

    def __init__(self, model: Model, compiled: Any) -> None:
        self._model, self._compiled, self._guard = model, compiled, Guard(model)
        self._names = [value.name for value in model.graph.inputs]
        ports = {name: index for index, port in enumerate(compiled.inputs) for name in port.names}
        if not ports.keys() >= set(self._names) or len(compiled.outputs) != len(model.graph.outputs):
            raise UnsupportedError("OpenVINO changes its interface")
        self._ports = [ports[name] for name in self._names]
        self._idle_requests: list[Any] = []

    def __call__(self, *inputs: np.ndarray[Any, Any]) -> tuple[Any, ...]:
        results = self._infer(inputs) if self._guard.is_safe(inputs) else None
        if results is None:
            results = tuple(self._on_cpu.run(None, dict(zip(self._names, inputs, strict=True))))
        return results

    def _infer(self, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        try:
            request = self._idle_requests.pop()  # a request serves one thread at a time
        except IndexError:
            request = self._compiled.create_infer_request()
        try:
            request.infer(dict(zip(self._ports, inputs, strict=True)), share_outputs=True)
        except RuntimeError:
            return None
        results = tuple([tensor.data.copy() for tensor in request.output_tensors])
        self._idle_requests.append(request)
        return results

    @functools.cached_property
    def _on_cpu(self) -> InferenceSession:
        return InferenceSession(self._model)


@functools.cache
def _core() -> Any:
    """Importing OpenVINO reports to its maker, unless the package that does so cannot be imported."""
    modules: dict[str, Any] = sys.modules
    present = modules.get("openvino_telemetry")
    modules["openvino_telemetry"] = None
    try:
        core = importlib.import_module("openvino").Core()
    finally:
        del modules["openvino_telemetry"]
        if present is not None:
            modules["openvino_telemetry"] = present
    core.set_property({"ENABLE_MMAP": False})  # the file of a region is deleted once it is compiled
    return core
