import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

import graphopt
from graphopt.session import KernelError, place
from graphopt.testing import check_provider
from tests.providers.chips import model
from tests.runtime.devices.harness import assert_matches_cpu

NAME = "OpenVINOExecutionProvider"
IS_INSTALLED = importlib.util.find_spec("openvino") is not None
needs_openvino = pytest.mark.skipif(not IS_INSTALLED, reason="needs the extra openvino")

EMBEDDING = model(
    "(int64[N] ids) => (float[N, 2] y) <float[3, 2] table = {1, 2, 3, 4, 5, 6}>", "e = Gather(table, ids) y = Tanh(e)"
)


def placed_on(session):
    return [node.provider for node in session._executor.model.graph]


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("(double[N] x) => (double[N] y)", "y = Sin(x)"),
        ("(int64[N] x) => (int64[N] y)", "y = Mul(x, x)"),
        ("(int64[N] x) => (bool[N] y) <int64 k = {4294967296}>", "y = Less(x, k)"),
        ("(float[N] x) => (int32[N] y)", "y = Cast<to = 6>(x)"),
        (
            "(float[1, 1, N] x) => (float[1, 1, M] y)",
            "y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)",
        ),
        ("(float[2, 2] x) => (float y)", "y = Det(x)"),
    ],
)
def test_what_openvino_lacks_or_gets_wrong_is_placed_on_the_cpu(signature, body):
    assert [node.provider for node in place(model(signature, body), ["openvino"]).graph] == [""]


def test_placement_needs_no_openvino():
    assert {node.provider for node in place(EMBEDDING, ["openvino"]).graph} == {NAME}


@pytest.mark.skipif(IS_INSTALLED, reason="needs OpenVINO to be missing")
def test_without_the_package_a_session_says_so_and_goes_on():
    with pytest.warns(graphopt.GraphoptWarning, match="needs the package openvino"):
        assert graphopt.InferenceSession(EMBEDDING, providers=[NAME]).get_providers() == ["CPUExecutionProvider"]


def test_a_bad_option_is_refused():
    with pytest.raises(graphopt.GraphoptError, match="num_of_threads"):
        place(EMBEDDING, [("openvino", {"num_of_threads": "many"})])


@needs_openvino
def test_it_conforms():
    check_provider("openvino", cases=60, tolerance=1e-4, without=["nonfinite", "extreme"])


@needs_openvino
def test_regions_run_around_a_node_on_the_cpu():
    subject = model("(float[2, 2] x) => (float[2, 2] y)", "a = Tanh(x) d = Det(a) m = Mul(a, d) y = Relu(m)")
    session = assert_matches_cpu("openvino", subject, {"x": np.array([[1, -2], [3, 4]], np.float32)}, optimize=True)
    assert placed_on(session) == [NAME, "", NAME]
    assert all("_on_cpu" not in vars(step) for step in session._executor._planner._compiled.values())


@needs_openvino
def test_feeds_that_openvino_would_get_wrong_run_on_the_cpu():
    less = model("(int64[N] x, int64[N] z) => (bool[N] y)", "y = Less(x, z)")
    assert placed_on(assert_matches_cpu("openvino", less, {"x": np.array([2**40]), "z": np.array([2**40 + 1])})) == [
        NAME
    ]
    relu = model("(float[N] x) => (float[N] y)", "y = Relu(x)")
    assert_matches_cpu("openvino", relu, {"x": np.float32([np.nan, 1])}, {"x": np.float32([])})
    pool = model("(float[1, 2, H, 3] x) => (float[1, 2, ?, 1] y)", "y = MaxPool<kernel_shape = [2, 3]>(x)")
    assert_matches_cpu("openvino", pool, {"x": np.ones((1, 2, 1, 3), np.float32)})
    with pytest.raises(KernelError, match="Gather"):
        graphopt.InferenceSession(EMBEDDING, providers=[NAME]).run(None, {"ids": [3]})
    lookup = model("(int64[N] x, float[M] table) => (float[N] y)", "y = Gather(table, x)")
    with pytest.raises(KernelError, match="Gather"):
        graphopt.InferenceSession(lookup, providers=[NAME]).run(None, {"x": [2], "table": [1, 2]})


@needs_openvino
def test_a_default_can_be_overridden():
    subject = model("(float[N] x, float[1] k) => (float[N] y) <float[1] k = {2}>", "y = Mul(x, k)")
    x = np.float32([1, 2])
    assert_matches_cpu("openvino", subject, {"x": x}, {"x": x, "k": np.float32([3])})


@needs_openvino
def test_its_telemetry_is_never_imported(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was imported')")
    graphopt.save(EMBEDDING, tmp_path / "model.onnx")
    code = (
        "import graphopt, sys; graphopt.InferenceSession('model.onnx', providers=['openvino']); sys.modules['openvino']"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
