"""The results for OpenVINO, in OpenVINO if it is installed."""

import importlib.util
import sys

import numpy as np
import pytest

import graphopt
from tests.quantizer import models
from tests.quantizer.models import CASES, SCHEMES

JOBS = [(case, scheme) for case in ("mlp", "tied", "untied") for scheme in SCHEMES] + [("convnet", "int8")]


def for_openvino(case, scheme):
    make, samples = CASES[case]
    return graphopt.quantize(make(), scheme=scheme, calibration=samples(6), target="openvino")


@pytest.mark.parametrize(("case", "scheme"), [*JOBS, ("convnet", "int4")])
def test_only_inputs_and_weights_are_quantized(case, scheme):
    result = for_openvino(case, scheme)
    assert models.error(CASES[case][0](), result, CASES[case][1](3, seed=500)) < (0.2 if scheme == "int4" else 0.04)
    for node in result.graph:
        assert node.op not in ("DynamicQuantizeLinear", "Sum")
        if node.op == "QuantizeLinear":
            assert {reader.op for user in node.output.users for reader in user.output.users} & {"Conv", "MatMul"}
        if node.op == "DequantizeLinear" and (block := node.get("block_size")):
            assert node.operands[0].shape[node.get("axis")] % block == 0


@pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="needs openvino")
@pytest.mark.parametrize(("case", "scheme"), JOBS)
def test_openvino_runs_every_layer_on_integers(case, scheme, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    import openvino

    graphopt.save(result := for_openvino(case, scheme), path := tmp_path / "model.onnx")
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    nodes = compiled.get_runtime_model().get_ordered_ops()
    layers = [
        node for node in nodes if node.get_rt_info()["layerType"].astype(str) in ("Convolution", "FullyConnected")
    ]
    assert layers and all(node.get_input_element_type(1).is_integral() for node in layers)
    assert scheme != "int8" or all(node.get_input_element_type(0).is_integral() for node in layers)
    feeds = next(iter(CASES[case][1](1, seed=500)))
    (want,) = models.session(result).run(None, feeds)
    assert np.linalg.norm(compiled(feeds)[0] - want) < 0.05 * np.linalg.norm(want)
