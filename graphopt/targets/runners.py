"""Other runtimes, as judges for `--verify`. Each function is called in a process of its own, in a scratch folder."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.io import load
from graphopt.ir import Array
from graphopt.targets.isolation import Isolated

Run = Callable[[Mapping[str, Array]], Sequence[Any]]


def _interface(path: str) -> tuple[list[str], list[str]]:
    graph = load(path).graph
    return [value.name for value in graph.inputs if value.initializer is None], [value.name for value in graph.outputs]


def _onnxruntime(path: str) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    session = importlib.import_module("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda feeds: list(session.run(None, dict(feeds)))


def _openvino(path: str) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then reports nothing
    compiled = (
        importlib.import_module("openvino").Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    )
    request, used = compiled.create_infer_request(), {name for port in compiled.inputs for name in port.names}
    return lambda feeds: list(request.infer({name: feeds[name] for name in used & feeds.keys()}).values())


def _opencv(path: str) -> Run:
    net, (_, outputs) = importlib.import_module("cv2").dnn.readNetFromONNX(path), _interface(path)

    def run(feeds: Mapping[str, Array]) -> Sequence[Any]:
        for name, value in feeds.items():
            net.setInput(value, name)
        return list(net.forward(outputs))

    return run


def _tract(path: str) -> Run:
    model, (inputs, _) = importlib.import_module("tract").onnx().load(path).into_model(), _interface(path)
    runnable = model.into_runnable()
    return lambda feeds: [value.to_numpy() for value in runnable.run([feeds[name] for name in inputs])]


def _mnn(path: str) -> Run:
    # The converter is called directly, since its command line uploads a log.
    arguments = ["mnnconvert", "-f", "ONNX", "--modelFile", path, "--MNNModel", "model.mnn", "--bizCode", "graphopt"]
    importlib.import_module("_tools").mnnconvert(arguments)
    if not os.path.exists("model.mnn"):
        raise RuntimeError("its converter writes no model")
    mnn, (inputs, outputs) = importlib.import_module("MNN"), _interface(path)
    manager, expr = mnn.nn.create_runtime_manager(({"backend": 0, "precision": "high"},)), mnn.expr
    net = mnn.nn.load_module_from_file("model.mnn", inputs, outputs, runtime_manager=manager)

    def variable(value: Array) -> Any:
        dtype, kind = (np.float32, expr.float) if value.dtype.kind == "f" else (np.int32, expr.int)
        return expr.const(value.astype(dtype), list(value.shape), expr.NCHW, kind)

    def run(feeds: Mapping[str, Array], keep_alive: object = manager) -> Sequence[Any]:
        results = [expr.convert(value, expr.NCHW) for value in net.forward([variable(feeds[name]) for name in inputs])]
        return [np.array(value.read()) for value in results]

    return run


ONNXRUNTIME = Isolated(f"{__name__}:_onnxruntime", package="onnxruntime")
OPENVINO = Isolated(f"{__name__}:_openvino", package="openvino")
OPENCV = Isolated(f"{__name__}:_opencv", package="cv2")
TRACT = Isolated(f"{__name__}:_tract", package="tract")
MNN = Isolated(f"{__name__}:_mnn", package="MNN")
