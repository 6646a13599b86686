import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import graphopt
from graphopt.errors import GraphoptWarning, UnsupportedError, UsageError
from graphopt.runtime.devices.resolve import available_providers, resolve_providers
from graphopt.runtime.devices.transfer import DeviceError
from tests.runtime.devices.strict import StrictProvider
from tests.support import build

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
RELU = "(float[N] x) => (float[N] y) { y = Relu(x) }"
ABSENT_GPU = [("cuda", {"device_id": 4096})]


def names(*arguments, **keywords):
    return [provider.name for provider in resolve_providers(*arguments, **keywords)]


def test_names_and_order():
    assert names(None) == names([]) == names("cpu") == names([(CPU, {"arena_extend_strategy": "x"})]) == [CPU]
    assert names(["cuda"], must_run=False) == names([CUDA, CPU], must_run=False) == [CUDA, CPU]
    assert names(["cpu", "CUDA"], must_run=False) == [CPU, CUDA]
    with pytest.warns(GraphoptWarning, match="listed twice"):
        assert names(["cpu", CPU]) == [CPU]


def test_options():
    options = {"device_id": "1", "use_tf32": True, "cudnn_conv_algo_search": "HEURISTIC"}
    for request in (([(CUDA, options)],), ([CUDA], [options])):
        provider = resolve_providers(*request, must_run=False)[0]
        assert (provider.device.id, provider.options()["use_tf32"]) == (1, "1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([("cuda", {"device": 0})],), "did you mean 'device_id'"),
        (([("cuda", {"device_id": -1})],), "whole number"),
        ((["cuda", "cpu"], [{}]), "one dict for each provider"),
        (([("cuda", 0)],), "a provider is a name"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(UsageError, match=message):
        resolve_providers(*arguments)


@pytest.mark.parametrize(
    ("providers", "message"), [(ABSENT_GPU, f"{CUDA} is not available: .+"), (["cdua"], "did you mean 'cuda'")]
)
def test_a_missing_provider_is_a_warning_or_in_strict_mode_an_error(providers, message):
    with pytest.warns(GraphoptWarning, match=message) as caught:
        session = graphopt.InferenceSession(build(RELU), providers=providers)
    assert (session.get_providers(), caught[0].filename) == ([CPU], __file__)
    with pytest.raises(DeviceError, match=message):
        graphopt.InferenceSession(build(RELU), providers=providers, strict=True)


def test_onnxruntimes_switch_forbids_any_fallback():
    options = graphopt.SessionOptions(config={"session.disable_cpu_ep_fallback": "1"})
    graphopt.InferenceSession(build(RELU), options, [StrictProvider()])
    with pytest.raises(UnsupportedError, match=r"Relu node.*lacks Relu"):
        graphopt.InferenceSession(build(RELU), options, [StrictProvider(["Relu"])])
    with pytest.raises(DeviceError):
        graphopt.InferenceSession(build(RELU), options, ABSENT_GPU)


def test_a_third_party_provider(tmp_path, monkeypatch):
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    entries = "strict = tests.runtime.devices.strict:StrictProvider\nbroken = no_such_module:Provider\n"
    (info / "entry_points.txt").write_text(f"[graphopt.providers]\n{entries}")
    monkeypatch.syspath_prepend(tmp_path)

    assert available_providers()[-2:] == [StrictProvider.name, CPU]
    session = pickle.loads(pickle.dumps(graphopt.InferenceSession(build(RELU), providers=["strict"])))
    assert session.run(None, {"x": np.array([-1, 2], np.float32)})[0].tolist() == [0, 2]
    assert session.get_copy_stats().copies == 2
    session.set_providers(["cpu"])
    assert session.get_providers() == [CPU]
    with pytest.warns(GraphoptWarning, match="'broken' failed to load.*no_such_module"):
        assert names(["broken"]) == [CPU]


def test_placement_needs_no_cupy_and_a_cpu_session_loads_no_cuda_code():
    program = f"""
import sys, warnings
sys.modules["cupy"] = None
import graphopt
model = graphopt.load(b'<ir_version: 10, opset_import: ["" : 18]> g {RELU}')
graphopt.InferenceSession(model).run(None, dict(x=[1.0]))
assert "graphopt.runtime.cuda" not in sys.modules
from graphopt.passes.placement import explain_placement
print(explain_placement(model, ["cuda"]))
graphopt.InferenceSession(model, providers=["cuda"])
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, f"{CUDA}: 1 node"), done.stderr
    assert "CuPy is not installed" in done.stderr
