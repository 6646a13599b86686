import json
import pickle
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import graphopt
from graphopt import GraphOptimizationLevel, InferenceSession, RunOptions, SessionOptions
from graphopt.errors import ModelError, UsageError
from graphopt.ops import default_registry
from graphopt.session import FeedError, RunError, RunStopped
from tests.session.models import floats, parse

AFFINE = """g (float[n, 2] x, float[2] bias = {1, 1}, float[1] unused) => (float[n, 2] y, float[?, ?] z)
    <float[2] w = {2, 3}> { same = Identity(x)  t = Mul(same, w)  y = Add(t, bias)  z = Neg(x) }"""
X = floats([1, 1])
LEVELS = [GraphOptimizationLevel.ORT_DISABLE_ALL, GraphOptimizationLevel.ORT_ENABLE_ALL]


@pytest.fixture(scope="module")
def affine():
    return InferenceSession(parse(AFFINE))


def test_every_kind_of_source(tmp_path):
    proto, path = parse(AFFINE), tmp_path / "model.onnx"
    onnx.save(proto, path)
    model = graphopt.load(path)
    before = str(model), model.graph.edits
    for source in (proto, proto.SerializeToString(), path, str(path), model):
        assert InferenceSession(source).run(["y"], {"x": X})[0].tolist() == [[3, 4]]
    assert (str(model), model.graph.edits) == before
    assert all(value.type is None for node in model.graph for value in node.outputs)


def test_outputs_come_in_the_order_asked(affine):
    for names, expected in [(None, "yz"), ([], "yz"), (("z", "y"), "zy"), (["z", "z"], "zz")]:
        firsts = [{3: "y", -1: "z"}[result[0, 0]] for result in affine.run(names, {"x": X})]
        assert "".join(firsts) == expected


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        ("y", {"x": X}, "must be a list"),
        (["t"], {"x": X}, "unknown output 't'"),
        (None, {"x": X, "bais": X}, "unknown input 'bais'; did you mean 'bias'"),
        (None, {}, "missing input 'x'"),
        (None, [X], "must be a dict"),
    ],
)
def test_wrong_names(affine, names, feeds, message):
    with pytest.raises(FeedError, match=message):
        affine.run(names, feeds)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[sum] y = Add(x, zero)", "Add node 'sum' needs inputs of one element type, but gets float.* and int64"),
        ("s = Shape(x)  y = Concat<axis = 0>(x, x, s)", "Concat node for 'y' needs inputs of one element type"),
        ("y = Shape(x)", "the output 'y' is declared as float.*, but is int64"),
        ("y = Gather(x, x)", "Gather node for 'y' cannot take a tensor of float.* for its input 'indices'"),
        (
            "y = If(c) <then_branch = a () => (float[2] p) { p = Mul(x, zero) },"
            " else_branch = b () => (float[2] q) { q = Neg(x) }>",
            "Mul node for 'p' needs inputs of one element type",
        ),
    ],
)
def test_wrong_element_types_are_refused_at_load(nodes, message, level):
    model = parse(f"g (float[2] x, bool c) => (float[?] y) <int64 zero = {{0}}> {{ {nodes} }}")
    with pytest.raises(ModelError, match=message):
        InferenceSession(model, SessionOptions(graph_optimization_level=level))


def test_arguments_of_the_wrong_kind(affine):
    with pytest.raises(FeedError, match="list of names"):
        affine.run(affine.get_outputs(), {"x": X})
    with pytest.raises(UsageError, match="RunOptions, not a dict"):
        affine.run(None, {"x": X}, {})
    with pytest.raises(UsageError, match="list is not an array"):
        affine.io_binding().bind_ortvalue_output("y", [1])


def test_a_default_can_be_overridden_for_one_run(affine):
    assert affine.run(["y"], {"x": X, "bias": floats(0, 0)})[0].tolist() == [[2, 3]]
    assert affine.run(["y"], {"x": X})[0].tolist() == [[3, 4]]


def test_the_interface_is_described_as_onnxruntime_does():
    model = parse("""g (float[n, 2] x, seq(int64[?]) s, optional(float[3]) o, map(string, float) m, float[] any,
        double k, float[1, 4] w = {1, 2, 3, 4}) => (float[a, ?] y, seq(int64[?]) t) { y = Neg(x) t = Identity(s) }""")
    model.graph.input[-1].type.tensor_type.shape.dim[0].dim_value = -1
    model.producer_name, model.doc_string, model.domain, model.model_version = "me", "what", "here", 7
    model.graph.doc_string = "how"
    onnx.helper.set_model_props(model, {"key": "value"})
    ours, theirs = InferenceSession(model), onnxruntime.InferenceSession(model.SerializeToString())
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        described = [[(v.name, v.type, v.shape) for v in getattr(session, method)()] for session in (ours, theirs)]
        assert described[0] == described[1]
    for field, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field)
    assert [value.rank for value in ours.get_inputs()[-2:]] == [None, 0]


@pytest.mark.parametrize("level", LEVELS)
def test_results_share_memory_with_nothing(level):
    text = """g (float[2] x, seq(float[2]) s, float[2] d = {5, 6}) => (float[2] x, float[2] w, float[2] d,
        float[2, 1] shaped, float[2, 2] spread, float[2] a, float[2] b, seq(float[2]) t)
        <float[2] w = {1, 2}, int64[2] column = {2, 1}, int64[2] square = {2, 2}> {
        shaped = Reshape(x, column)  spread = Expand(w, square)  a = Neg(x)  b = Identity(a)
        t = SequenceInsert(s, a) }"""
    session = InferenceSession(parse(text), SessionOptions(graph_optimization_level=level))
    feeds = {"x": floats(3, 4), "s": [floats(7, 8)]}
    seen = [feeds["x"], *feeds["s"]]
    for _ in range(4):
        *tensors, sequence = session.run(None, feeds)
        assert [tensor.ravel()[-1] for tensor in (*tensors, *sequence)] == [4, 2, 6, 4, 2, -4, -4, 8, -4]
        for result in (*tensors, *sequence):
            assert result.flags.c_contiguous and not any(np.shares_memory(result, other) for other in seen)
            result[...] = 0
            seen.append(result)
    assert feeds["x"].flags.writeable and len(feeds["s"]) == 1


def test_a_result_that_no_memory_holds_is_an_error_of_ours():
    model = parse("g (float[1] x, int64[2] shape) => (float[?, ?] y) { y = Expand(x, shape) }")
    session = InferenceSession(model, SessionOptions(config={"graphopt.jit": "0"}))
    with pytest.raises(RunError, match="not enough memory"):
        session.run(None, {"x": [1], "shape": [1 << 29, 1 << 29]})


def test_many_threads(affine):
    def work(number):
        return affine.run(["y"], {"x": np.full((number % 7 + 1, 2), number, np.float32)})[0][-1, 1] == 3 * number + 1

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(400)))


@pytest.mark.parametrize("level", LEVELS)
def test_the_optimized_model_is_written(tmp_path, level):
    options = SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(tmp_path / "out.onnx")
    InferenceSession(parse(AFFINE), options)
    assert ("Identity" in {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}) == (not level)


def test_free_dimensions_and_initializers_can_be_set():
    options = SessionOptions()
    options.add_free_dimension_override_by_name("n", 1)
    options.add_initializer("w", floats(10, 20))
    session = InferenceSession(parse(AFFINE), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [1, 2]
    assert session.run(["y"], {"x": X})[0].tolist() == [[11, 21]]
    with pytest.raises(FeedError, match="axis 0 must be 1"):
        session.run(None, {"x": floats([1, 1], [2, 2])})
    options.add_initializer("w", floats(1))
    with pytest.raises(UsageError, match="'w'"):
        InferenceSession(parse(AFFINE), options)


def test_a_dimension_can_be_fixed_by_its_denotation():
    model, options = parse(AFFINE), SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options.add_free_dimension_override_by_denotation("data_batch", 5)
    assert InferenceSession(model, options).get_inputs()[0].shape == [5, 2]


def test_every_plain_option_of_onnxruntime_is_accepted():
    for ours, theirs in [(SessionOptions(), onnxruntime.SessionOptions()), (RunOptions(), onnxruntime.RunOptions())]:
        for name, member in vars(type(theirs)).items():
            if isinstance(member, property):
                setattr(ours, name, getattr(ours, name))
    with pytest.raises(AttributeError):
        SessionOptions().intra_op_threads = 1


def test_an_endless_loop_can_be_terminated():
    text = """g (bool c, float x) => (float y) { y = Loop("", c, x) <body = b (int64 i, bool go, float s)
        => (bool on, float t) { on = Identity(go) t = Neg(s) }> }"""
    session, options = InferenceSession(parse(text)), RunOptions()
    assert session.run(None, {"c": False, "x": 1}, options)[0] == 1
    threading.Timer(0.02, setattr, (options, "terminate", True)).start()
    with pytest.raises(RunStopped):
        session.run(None, {"c": True, "x": 1}, options)


def test_run_async_reports_results_and_errors(affine):
    answers = queue.Queue()
    affine.run_async(["z"], {"x": X}, lambda *answer: answers.put(answer), "mine")
    (result,), data, error = answers.get(timeout=60)
    assert (result.tolist(), data, error) == ([[-1, -1]], "mine", "")
    affine.run_async(["z"], {}, lambda *answer: answers.put(answer), None)
    assert "missing input" in answers.get(timeout=60)[2]


def test_profiling_writes_a_chrome_trace(tmp_path):
    options = SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    session = InferenceSession(parse("g (int8[2] x) => (int8[2] y) { [flip] y = BitwiseNot(x) }"), options)
    session.run(None, {"x": [1, 2]})
    with open(session.end_profiling()) as file:
        run, step = json.load(file)
    assert (run["name"], step["name"], step["args"]["op_name"]) == ("model_run", "flip_kernel_time", "BitwiseNot")
    assert run["ts"] <= step["ts"] and step["dur"] <= run["dur"]
    assert session.end_profiling() == ""


@pytest.mark.parametrize("jit", ["0", "1"])
def test_a_watched_run_takes_the_same_kernels_as_a_plain_one(jit):
    text = """g (float[n, 64] x, float[64, 64] w) => (float[n, 64] y) {
        t = MatMul(x, w)  u = LogSoftmax(t)  y = MatMul(u, w) }"""
    session = InferenceSession(parse(text), SessionOptions(config={"graphopt.jit": jit}))
    feeds = dict(zip("xw", np.random.default_rng(0).standard_normal((2, 64, 64), np.float32), strict=True))
    (plain,) = session.run(None, feeds)
    profile = session.start_profiling()
    assert np.array_equal(session.run(None, feeds, RunOptions())[0], plain)
    assert len(profile.runs[0].steps) >= 2 and all(step.own > 0 for step in profile.runs[0].steps)


def test_an_unknown_provider_warns_and_falls_back():
    with pytest.warns(graphopt.GraphoptWarning, match="Abacus"):
        session = InferenceSession(parse(AFFINE), providers=["AbacusExecutionProvider"])
    session.set_providers([("CPUExecutionProvider", {})])
    assert session.get_providers() == list(session.get_provider_options()) == ["CPUExecutionProvider"]
    assert session.run(["z"], {"x": X})[0].tolist() == [[-1, -1]]


def test_a_custom_kernel(monkeypatch):
    monkeypatch.setitem(default_registry().kernels, "custom::Shift", {})

    @graphopt.kernel("Shift", domain="custom")
    def shift(x, *, by=1.0):
        return x + by

    session = InferenceSession(parse("g (float[1] x) => (float[1] y) { y = custom.Shift<by = 2.0>(x) }"))
    assert session(floats(1)).tolist() == [3]


def test_a_pickled_session_needs_no_file(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(parse(AFFINE), path)
    session = InferenceSession(path, SessionOptions(intra_op_num_threads=1, optimized_model_filepath=path))
    session(X)
    pickled = pickle.dumps(session)
    path.unlink()
    copy = pickle.loads(pickled)
    assert copy(X).y.tolist() == [[3, 4]] and not path.exists()
    assert copy.get_outputs() == session.get_outputs() and copy.get_session_options().intra_op_num_threads == 1


def test_an_ordinary_model_imports_nothing_slow(tmp_path):
    onnx.save(parse(AFFINE), tmp_path / "model.onnx")
    program = """import sys, graphopt
graphopt.InferenceSession("model.onnx").run(None, {"x": [[1, 1]]})
print(*{"onnx", "ml_dtypes", "rich", "hypothesis", "cupy"} & set(sys.modules))"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not done.stdout.strip()
