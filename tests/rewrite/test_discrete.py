"""Rounding must not reach a discrete result: in rules, in folding, in sessions and in half precision."""

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.ir import Value
from graphopt.rewrite import P, explain, node_rule, rule
from graphopt.rewrite.discrete import Sensitivity
from graphopt.testing import verify
from tests.passes.tables import model_text
from tests.support import build, ops, parse, run_onnxruntime

X = {"x": np.arange(0, 64_000, 320, dtype=np.float32)}
FRAMES = "a = Div(x, float{16000}); f = Mul(a, float{50})"
ONE = "a = Div(x, float{16000}); all = Mul(a, float{50}); f = Gather(all, int64[1]{53})"
BODY = "body = b(int64 i, bool c, float[N] s) => (bool d, float[N] t, float[N] u) { d = Identity(c); %s }"
TRUE = "top = ReduceMax<keepdims = 0>(x); go = Cast<to = 9>(top)"

STRETCHES = {
    "floor": f"{FRAMES}; y = Floor(f)",
    "ceil": f"{FRAMES}; y = Ceil(f)",
    "round": f"{FRAMES}; h = Add(f, float{{0.5}}); y = Round(h)",
    "cast": f"{FRAMES}; y = Cast<to = 6>(f)",
    "cast_like": f"{FRAMES}; y = CastLike(f, int64{{0}})",
    "cast_to_bool": f"{FRAMES}; d = Sub(f, float{{53}}); y = Cast<to = 9>(d)",
    "mod": f"{FRAMES}; y = Mod<fmod = 1>(f, float{{1}})",
    "sign": f"{FRAMES}; d = Sub(f, float{{53}}); y = Sign(d)",
    "less": f"{FRAMES}; y = Less(f, float{{53}})",
    "equal": f"{FRAMES}; y = Equal(float{{53}}, f)",
    "nonzero": f"{FRAMES}; d = Sub(f, float{{53}}); y = NonZero(d)",
    "argmax": f"{FRAMES}; d = Min(f, float{{53}}); y = ArgMax(d)",
    "range": f"{ONE}; s = Squeeze(f); r = Range(s, float{{54}}, float{{1}}); y = Shape(r)",
    "resize": f'{ONE}; o = Slice(x, int64[1]{{0}}, int64[1]{{1}}); r = Resize(o, "", f); y = Shape(r)',
    "one_hot": f"{ONE}; y = OneHot(f, float{{60}}, float[2]{{0, 1}})",
    "moves": f"{FRAMES}; c = Concat<axis = 0>(f, x); p, q = Split<num_outputs = 2>(c); y = Floor(p)",
    "casts": f"{FRAMES}; d = Cast<to = 11>(f); n = Neg(d); y = Floor(n)",
    "where": f"{FRAMES}; m = IsNaN(x); w = Where(m, x, f); r = Relu(w); y = Floor(r)",
    "sequence": f"{FRAMES}; s = SplitToSequence(f); c = ConcatFromSequence<axis = 0>(s); y = Floor(c)",
    "terms": "t = Mul(x, float{0.001}); a = Add(t, float{0.1}); f = Add(a, float{0.58}); y = Floor(f)",
    "reciprocal": "r = Reciprocal(x); f = Mul(x, r); y = Less(f, float{1})",
    "captured": f"{FRAMES}; {TRUE}; y = If(go) <then_branch = t() => (float[N] p) {{ p = Floor(f) }},"
    "else_branch = e() => (float[N] q) { q = Neg(x) }>",
    "from_branch": f"{TRUE}; v = If(go) <then_branch = t() => (float[N] f) {{ {FRAMES} }},"
    "else_branch = e() => (float[N] q) { q = Neg(x) }>; y = Floor(v)",
    "into_loop": f'{FRAMES}; z, y = Loop(int64{{2}}, "", f) <{BODY % "t = Neg(s); u = Floor(s)"}>',
    "next_trip": 'z, y = Loop(int64{2}, "", x) <%s>'
    % (BODY % "a = Div(s, float{16000}); t = Mul(a, float{50}); u = Floor(s)"),
    "scanned": f"{FRAMES}; y = Scan(f) <num_scan_inputs = 1, body = b(float e) => (float u) {{ u = Floor(e) }}>",
    "from_scan": "v = Scan(x) <num_scan_inputs = 1, body = b(float e) => (float f) {"
    "a = Div(e, float{16000}); f = Mul(a, float{50}) }>; y = Floor(v)",
    "weights": "u = Unsqueeze(x, int64[1]{1}); m = MatMul(u, float[1, 1]{50}); f = Div(m, float{16000}); y = Floor(f)",
}


def stretch(name):
    return parse(model_text("float[N] x", STRETCHES[name]))


def assert_equal_results(found, model, feeds):
    for got, want in zip(found, run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("name", STRETCHES)
def test_optimizing_keeps_discrete_results(name, fp16):
    assert_equal_results(run_onnxruntime(graphopt.optimize(stretch(name), fp16=fp16), X), stretch(name), X)


@pytest.mark.parametrize("name", STRETCHES)
def test_each_stretch_is_rewritten_without_the_guard(name, monkeypatch):
    guarded = graphopt.optimize(stretch(name))
    monkeypatch.setattr(Sensitivity, "_update", lambda self: None)
    assert graphopt.optimize(stretch(name)) != guarded


@pytest.mark.parametrize("name", ["floor", "terms", "reciprocal", "next_trip"])
def test_a_session_keeps_discrete_results(name):
    assert_equal_results(graphopt.InferenceSession(stretch(name)).run(None, X), stretch(name), X)


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("l = Log(x); t = Log(float{2}); f = Div(l, t); y = Floor(f)", 2.0 ** np.arange(25)),
        ("f = Pow(float{10}, x); y = Cast<to = 7>(f)", np.arange(12)),
        ("f = Pow(x, float{4}); y = Cast<to = 7>(f)", np.arange(4097, 4117) * 1.1),
        ("p = Pow(x, float{-0.5}); f = Mul(p, float{16777216}); y = Floor(f)", np.arange(1, 30) / 30),
        ("h = HardSigmoid(x); f = Mul(h, float{16777216}); y = Floor(f)", np.arange(50) / 21),
    ],
    ids=["log", "power_of_ten", "fourth_power", "inverse_root", "hard_sigmoid"],
)
@pytest.mark.parametrize("jit", ["0", "1"])
def test_a_session_approximates_nothing_before_a_discrete_result(body, x, jit, monkeypatch):
    monkeypatch.setenv("GRAPHOPT_JIT", jit)
    model, feeds = parse(model_text("float[N] x", body)), {"x": x.astype(np.float32)}
    assert_equal_results(graphopt.InferenceSession(model).run(None, feeds), model, feeds)


@pytest.mark.parametrize(
    ("body", "after"),
    [
        (f"{FRAMES}; y = Neg(f)", ["Mul"]),
        (f"{FRAMES}; s = Sigmoid(f); y = Floor(s)", ["Mul", "Sigmoid", "Floor"]),
        (f"{FRAMES}; y = Cast<to = 11>(f)", ["Mul", "Cast"]),
        (f"{FRAMES}; y = Identity(f); y2 = Floor(x)", ["Mul", "Floor"]),
        ("r = Floor(x); a = Div(r, float{16000}); y = Mul(a, float{50})", ["Floor", "Mul"]),
        ("i = Cast<to = 7>(x); a = Mul(i, int64{2}); b = Mul(a, int64{3}); y = Less(b, i)", ["Cast", "Mul", "Less"]),
        ("p = Greater(x, float{0}); m = Mul(x, float{0.1}); y = Where(p, x, m)", ["LeakyRelu"]),
        ("c = Div(float{1}, float{3}); f = Mul(x, c); y = Floor(f)", ["Mul", "Floor"]),
        ("c = Pow(float{2}, float{10}); f = Mul(x, c); y = Floor(f)", ["Mul", "Floor"]),
        ("c = ReduceProd(float[2]{224, 3}); f = Mul(x, c); y = Floor(f)", ["Mul", "Floor"]),
        ("c = Log(float{2}); y = Mul(x, c)", ["Mul"]),
        ("c = Log(float{2}); f = Mul(x, c); y = Floor(f)", ["Log", "Mul", "Floor"]),
        ("c = Range(float{0}, float{2}, float{0.1}); f = Mul(c, float{10}); y = Floor(f)", ["Range", "Mul", "Floor"]),
    ],
)
def test_only_what_could_change_a_discrete_result_is_given_up(body, after):
    assert ops(graphopt.optimize(build(model_text("float[N] x", body)))) == after


def test_transposes_still_cancel_around_a_stretch():
    body = "t = Transpose(x); a = Mul(t, float{0.1}); f = Floor(a); y = Transpose(f)"
    assert ops(graphopt.optimize(build(model_text("float[N, M] x", body)))) == ["Mul", "Floor"]


@pytest.mark.parametrize("call", ["y = local.Whole(f)", "g = local.Same(f) y = Floor(g)"])
def test_a_stretch_leads_through_a_function_call(call):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[N] x) => (float[N] y) <float rate = {{16000}}, float fps = {{50}}> {{
            a = Div(x, rate) f = Mul(a, fps) {call}
        }}
        <domain: "local", opset_import: ["": 18, "local": 1]> Whole (v) => (w) {{ u = local.Same(v) w = Floor(u) }}
        <domain: "local", opset_import: ["": 18]> Same (v) => (w) {{ w = Abs(v) }}""")
    result = graphopt.optimize(model, skip=["inline_functions"])
    assert_equal_results(run_onnxruntime(result, X), model, X)


x, c = P.var("x"), P.const("c")


@rule(x / c, exact=False)
def multiply_instead(m, op):
    return op.Mul(m[x], np.asarray(1 / m.array(c)))


@rule(P.Floor(x / c) * 2, exact=False)
def multiply_inside_floor(m, op):
    return op.Mul(op.Floor(op.Mul(m[x], np.asarray(1 / m.array(c)))), 2)


@node_rule("Div", exact=False)
def edit_the_divisor(node, rewriter):
    if node.inputs[1].array != 49:
        rewriter.begin(node)
        node.graph.set_input(node, 1, Value.of(np.float32(49)))


@pytest.mark.parametrize("plugin", [multiply_instead, multiply_inside_floor, edit_the_divisor], ids=lambda r: r.name)
def test_the_engine_guards_a_rule_that_knows_nothing_of_it(plugin):
    model = build(model_text("float[N] x", "q = Div(x, float{49.00001}); f = Floor(q); y = Mul(f, float{2})"))
    assert not graphopt.PassManager([plugin]).run(model).hits


def test_explain_gives_the_reason():
    assert "discrete result" in str(explain(multiply_instead, graphopt.load(stretch("floor"))))


def test_values_that_an_edit_brings_into_a_stretch_are_sensitive():
    model = build("(float[N] x) => (float[N] y, float[N] z) { a = Neg(x) z = Abs(a) b = Sigmoid(x) y = Floor(b) }")
    negation, _, _, floor = model.graph.nodes
    sensitive = Sensitivity(model)
    with model.graph.observed_by(sensitive):
        assert negation.output not in sensitive
        model.graph.set_input(floor, 0, model.graph.outputs[1])
        assert negation.output in sensitive


def test_verify_does_not_take_another_discrete_result_for_rounding():
    merged = parse(model_text("float[N] x", "f = Mul(x, float{0.003125}); y = Floor(f)"))
    assert verify(stretch("floor"), merged, X).verdict == "different"
