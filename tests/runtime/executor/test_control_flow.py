"""If, Loop, Scan and SequenceMap, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest

import graphopt
from graphopt.errors import ModelError
from graphopt.runtime.executor import Executor, KernelError, RunStopped, WorkLimit, evaluate
from tests.session.models import floats, parse


def assert_same(text, feeds, opset=21):
    model = parse(text, opset)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    executor = Executor(graphopt.load(model))
    for _ in range(2):
        for result, wanted in zip(executor.run(feeds), expected, strict=True):
            for got, want in zip(result, wanted, strict=True) if isinstance(wanted, list) else [(result, wanted)]:
                assert type(got) is np.ndarray
                np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)


def loop(limit, condition):
    return f"""g (int64 n, bool c, float[2] x, float[2] step) => (float[2] y, float[?, 2] all, int64[?] trips) {{
        y, all, trips = Loop({limit}, {condition}, x) <body = b (int64 i, bool go, float[2] s)
            => (bool more, float[2] t, float[2] seen, int64 trip) <int64 three = {{3}}> {{
            t = Add(s, step)  more = Less(i, three)  seen = Identity(s)  trip = Identity(i) }}> }}"""


@pytest.mark.parametrize(("limit", "condition"), [("n", "c"), ("n", '""'), ('""', "c")])
@pytest.mark.parametrize(("n", "c"), [(2, True), (9, True), (0, True), (-1, True), (2, False)])
def test_loop(limit, condition, n, c):
    assert_same(loop(limit, condition), {"n": np.array(n), "c": np.array(c), "x": floats(1, 2), "step": floats(3, 4)})


@pytest.mark.parametrize("c", [True, False])
def test_captures_reach_through_two_levels(c):
    text = """g (bool c, int64 n, float[2] x) => (float[2] y) <float w = {2}> {
        near = Neg(x)
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[2] s) => (bool on, float[2] t) {
            on = Identity(go)
            t = If(c) <then_branch = p () => (float[2] u) { u = Mul(s, w) },
                       else_branch = q () => (float[2] v) { v = Sub(s, near) }> }> }"""
    assert_same(text, {"c": np.array(c), "n": np.array(3), "x": floats(1, 2)})


def test_a_trip_number_declared_as_a_vector_is_one():
    text = """g (int64 n) => (int64[?, 1] all) { all = Loop(n, "") <body = b (int64[1] i, bool[1] go)
        => (bool[1] on, int64[1] trip) { on = Identity(go) trip = Identity(i) }> }"""
    assert_same(text, {"n": np.array(2)})


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        "scan_input_directions = [1, 0], scan_output_directions = [1],",
        "scan_input_axes = [-1, 1], scan_output_axes = [-1],",
    ],
)
def test_scan(attributes):
    text = f"""g (float[3] s, float[3, 3] x, float[3, 3] z, float k) => (float[3] y, float[3, 3] all) {{
        y, all = Scan(s, x, z) <{attributes} num_scan_inputs = 2, body = b (float[3] t, float[3] p, float[3] q)
            => (float[3] u, float[3] seen) {{ m = Mul(t, p) u = Add(m, q) seen = Mul(u, k) }}> }}"""
    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    assert_same(text, {"s": floats(1, 2, 3), "x": x, "z": x.T - 4, "k": np.array(2, np.float32)})


@pytest.mark.parametrize("direction", [0, 1])
def test_scan_of_opset_8_pads_short_sequences(direction):
    text = f"""g (int64[2] lengths, float[2, 1] s, float[2, 3, 1] x) => (float[2, 1] y, float[2, 3, 1] all) {{
        y, all = Scan(lengths, s, x) <num_scan_inputs = 1, directions = [{direction}],
            body = b (float[1] t, float[1] p) => (float[1] u, float[1] seen) {{ u = Add(t, p) seen = Neg(u) }}> }}"""
    x = np.arange(6, dtype=np.float32).reshape(2, 3, 1)
    assert_same(text, {"lengths": np.array([2, 3]), "s": floats([1], [2]), "x": x}, opset=8)


def test_a_scan_over_scalars_or_over_nothing():
    text = """g (float s, float[n] x) => (float y, float[n] all) { y, all = Scan(s, x) <num_scan_inputs = 1,
        body = b (float t, float p) => (float u, float seen) { u = Add(t, p) seen = Identity(p) }> }"""
    start = np.array(1, np.float32)
    assert_same(text, {"s": start, "x": floats(1, 2)})
    total, seen = Executor(graphopt.load(parse(text))).run({"s": start, "x": floats()})
    assert (total, seen.shape, seen.dtype) == (1, (0,), np.float32)


def test_sequence_map():
    text = """g (seq(float[?]) xs, float[1] k, float[1] far) => (seq(float[?]) ys) { ys = SequenceMap(xs, k)
        <body = b (float[?] x, float[1] m) => (float[?] y) { t = Mul(x, m) y = Add(t, far) }> }"""
    assert_same(text, {"xs": [floats(1), floats(2, 3)], "k": floats(2), "far": floats(1)})


def test_a_failure_in_a_body_names_both_nodes():
    executor = Executor(graphopt.load(parse(loop("n", '""'))))
    with pytest.raises(KernelError, match=r"Add node for 't' failed on float32\[2\], float32\[3\].*inside Loop node"):
        executor.run({"n": np.array(1), "x": floats(1, 2), "step": floats(1, 2, 3)})


def test_a_body_of_the_wrong_arity_is_refused():
    text = """g (int64 n, float x) => (float y) { y = Loop(n, "", x) <body = b (int64 i, bool go)
        => (bool on, int64 t) { on = Identity(go) t = Identity(i) }> }"""
    with pytest.raises(ModelError, match="Loop node"):
        Executor(graphopt.load(parse(text)))


def test_a_constant_loop_is_evaluated_within_a_limit():
    def node(trips):
        text = f"""g () => (int64 y) <int64 n = {{{trips}}}, int64 zero = {{0}}> {{ y = Loop(n, "", zero) <body =
            b (int64 i, bool go, int64 s) => (bool go, int64 t) {{ t = Add(s, i) }}> }}"""
        return graphopt.load(parse(text)).graph.nodes[0]

    assert evaluate(node(5), [WorkLimit(100)]) == [10]
    with pytest.raises(RunStopped):
        evaluate(node(10**15), [WorkLimit(100)])
    with pytest.raises(RunStopped):
        evaluate(node(50), [WorkLimit(1000, elements=10)])
