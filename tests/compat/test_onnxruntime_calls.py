"""The same calls on onnxruntime and on the stand-in."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import graphopt
from graphopt import GraphoptError
from graphopt.compat import onnxruntime as stand_in
from graphopt.compat.onnxruntime import sessions
from tests.support import parse

WEIGHT = np.arange(1024, dtype=np.float32)
ZEROS = {"x": np.zeros(1024, np.float32)}
both = pytest.mark.parametrize("ort", [onnxruntime, stand_in], ids=["original", "stand_in"])


@pytest.fixture
def path(tmp_path):
    model = parse("(float[1024] x) => (float[1024] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    return tmp_path / "m.onnx"


@both
def test_the_folder_of_a_model_in_memory(ort, path):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    np.testing.assert_array_equal(ort.InferenceSession(path.read_bytes(), options).run(None, ZEROS)[0], WEIGHT)


@both
@pytest.mark.parametrize("source", [str, lambda path: path.read_bytes()], ids=["path", "bytes"])
@pytest.mark.parametrize("as_file", [False, True])
def test_supplied_weights_need_no_file(ort, path, source, as_file):
    path.with_name("m.data").unlink()
    options, weight = ort.SessionOptions(), WEIGHT + 7
    value, content = ort.OrtValue.ortvalue_from_numpy(weight), weight.tobytes()
    if as_file:
        options.add_external_initializers_from_files_in_memory(["m.data"], [content], [len(content)])
    else:
        options.add_external_initializers(["w"], [value])
    np.testing.assert_array_equal(ort.InferenceSession(source(path), options).run(None, ZEROS)[0], weight)


def test_supplied_weights_must_fit(path):
    options = stand_in.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["./m.data"], [WEIGHT], [100])
    with pytest.raises(GraphoptError, match="has 100 bytes, but needs 4096"):
        stand_in.InferenceSession(path, options)
    options.add_external_initializers(["w"], [WEIGHT[:3]])
    with pytest.raises(GraphoptError, match=r"'w' is a float\[1024\]"):
        stand_in.InferenceSession(path, options)


@both
def test_options_may_hold_the_initializers_of_other_models(ort, path):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(WEIGHT)
    options.add_initializer("elsewhere", value)
    np.testing.assert_array_equal(ort.InferenceSession(path, options).run(None, ZEROS)[0], WEIGHT)
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("absent")


@both
def test_the_optimized_model_has_its_data_under_the_name_given(ort, path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(path.with_name("out.onnx"))
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.bin")
    ort.InferenceSession(path, options)
    path.with_name("m.data").unlink()
    assert path.with_name("weights.bin").stat().st_size == WEIGHT.nbytes
    np.testing.assert_array_equal(onnxruntime.InferenceSession(path.with_name("out.onnx")).run(None, ZEROS)[0], WEIGHT)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("out.ort", {}),
        ("OUT.ORT", {}),
        ("out.onnx", {"session.save_model_format": "ORT"}),
        *[
            ("out.onnx", {"session.optimized_model_external_initializers_file_name": data})
            for data in ("m.data", "m.onnx", "out.onnx", "../out.data")
        ],
    ],
)
def test_a_file_that_would_be_wrong_is_not_written(path, name, config):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    options = stand_in.SessionOptions(optimized_model_filepath=path.with_name(name), config=config)
    with pytest.raises(GraphoptError, match=r"own format|ORT|source model|name of its own"):
        stand_in.InferenceSession(path, options)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_save_refuses_the_ort_suffix(path):
    with pytest.raises(GraphoptError, match="own format"):
        graphopt.save(graphopt.load(path), path.with_suffix(".ort"))


@both
def test_the_private_members_that_libraries_read(ort, path):
    session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert (session._model_path, session._model_bytes) == (str(path), None)
    assert (session._providers, session._provider_options) == (["CPUExecutionProvider"], {"CPUExecutionProvider": {}})
    assert [value.name for value in (*session._inputs_meta, *session._outputs_meta)] == ["x", "y"]
    assert session._model_meta.graph_name == "g" and session._sess_options.intra_op_num_threads == 0


def test_a_pickled_session_keeps_its_path(path):
    session = pickle.loads(pickle.dumps(stand_in.InferenceSession(path)))
    assert session._model_path == str(path) and session.run(None, ZEROS)[0][3] == 3


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_set_seed_repeats_the_draws_of_later_sessions(monkeypatch, level):
    monkeypatch.setattr(sessions, "_seed", None)
    model = parse("""<ir_version: 10, opset_import: ["": 18, "f": 1]>
        g (float[64] x) => (float[64] a, float[64] b, float[64] c, float[64] d) <float half = {0.5}, bool on = {1}> {
            a = f.Draw(x)  b = f.Draw(x)  c = RandomUniformLike(x)  d = Dropout(x, half, on)
        }
        <domain: "f", opset_import: ["": 18]> Draw (x) => (y) { y = RandomUniformLike(x) }""")

    def draws(seed):
        if seed is not None:
            stand_in.set_seed(seed)
        options = stand_in.SessionOptions(graph_optimization_level=stand_in.GraphOptimizationLevel[level])
        return [tuple(result) for result in stand_in.InferenceSession(model, options).run(None, {"x": [1] * 64})]

    assert len({*draws(None), *draws(None)}) == 8
    assert draws(1) == draws(1)
    assert len({*draws(1), *draws(2)}) == 8


@both
def test_a_binding_made_by_its_constructor(ort, path):
    session = ort.InferenceSession(path)
    binding = ort.IOBinding(session)
    binding.bind_output("y")
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.bind_cpu_input("x", ZEROS["x"])
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], WEIGHT)
    assert len(binding.get_outputs_as_ortvaluevector()) == 1


@both
def test_ort_values(ort):
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_DEVICE_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    source, target = (ort.OrtValue.ortvalue_from_shape_and_type([1024], np.float32) for _ in range(2))
    source.update_inplace(data=WEIGHT)
    target.update_inplace(source)
    np.testing.assert_array_equal(target.numpy(), WEIGHT)
    bits = np.ones(2, ml_dtypes.bfloat16).view(np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert (value.data_type(), value.data_ptr()) == ("tensor(bfloat16)", bits.ctypes.data)
    assert (memory.name, memory.device_id, ort.OrtArenaCfg({"max_mem": 5}).max_mem) == ("Cpu", 0, 5)
    assert [ort.OrtDevice.make(name, 0).device_type() for name in ("cpu", "cuda")] == [0, 1]


def test_providers_may_come_with_the_options(path):
    options = stand_in.SessionOptions()
    options.add_provider("Absent", {})
    assert options.has_providers()
    with pytest.warns(UserWarning, match="Absent"):
        stand_in.InferenceSession(path, options)
