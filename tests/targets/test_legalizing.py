import json

import numpy as np
import onnx
import pytest

import graphopt
from graphopt import DType
from graphopt.cli import main
from graphopt.errors import UnsupportedError, UsageError
from graphopt.optimizer import optimize_in_place
from graphopt.rewrite import P, rule
from graphopt.targets import find_target
from tests.support import assert_same_results, build, ops, run_onnxruntime

PORTABLE = find_target("portable")
CHIP = """without_operators = ["LayerNormalization", "Erf", "Gelu"]
without_types = ["int64"]
max_rank = 4
"""
VISION_TRANSFORMER = """(float[N,3,8,8] image) => (float[N,2] y)
    <int64[3] rows = {0,8,4}, int64[5] heads = {0,5,3,2,4}, int64[3] merged = {0,5,8}, int64[2] rest = {1,1},
     int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}, float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    c = Conv <strides = [4,4]> (image, patches) f = Reshape (c, rows) t = Transpose <perm = [0,2,1]> (f)
    n = Shape <end = 1> (image) size = Concat <axis = 0> (n, rest) tokens = Expand (token, size)
    x = Concat <axis = 1> (tokens, t) h = LayerNormalization (x, g, b)
    p = MatMul (h, qkv) r = Reshape (p, heads) s = Transpose <perm = [2,0,3,1,4]> (r)
    q = Gather (s, i0) k = Gather (s, i1) v = Gather (s, i2) kt = Transpose <perm = [0,1,3,2]> (k)
    scores = MatMul (q, kt) w = Softmax (scores) a = MatMul (w, v) at = Transpose <perm = [0,2,1,3]> (a)
    m = Reshape (at, merged) z = Add (x, m) u = LayerNormalization (z, g, b)
    d = Div (u, root) e = Erf (d) gate = Add (e, one) gated = Mul (u, gate) act = Mul (gated, half)
    first = Gather <axis = 1> (act, i0) y = MatMul (first, head) }"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chip.toml").write_text(CHIP)
    return tmp_path


def test_a_vision_transformer_meets_a_small_chip():
    rng = np.random.default_rng(0)
    shapes = {"patches": (8, 3, 4, 4), "token": (1, 1, 8), "g": (8,), "b": (8,), "qkv": (8, 24), "head": (8, 2)}
    weights = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    model = build(VISION_TRANSFORMER, 20, **weights)
    result = graphopt.optimize(model, target="chip.toml")
    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert_same_results(model, result)
    assert not {"LayerNormalization", "Erf", "Gelu"} & set(ops(result))
    for node in graphopt.infer_shapes(result).graph:
        assert all(value.rank <= 4 for value in node.outputs)
        assert node.op in ("Shape", "Cast") or node.output.dtype is not DType.INT64
    assert ops(graphopt.optimize(result, target="chip.toml")) == ops(result)


def test_what_the_target_lacks_may_be_fused_into_what_it_has():
    text = """(float[N] x) => (float[N] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        d = Div (x, root) e = Erf (d) a = Add (e, one) m = Mul (x, a) y = Mul (m, half) }"""
    target = PORTABLE.extend("chip", without_operators=["Erf"])
    assert ops(graphopt.optimize(build(text, 20), target=target)) == ["Gelu"]


def test_the_opset_is_lowered_and_nothing_is_fused_back():
    model = build("(float[N,4] x) => (float[N,4] y) { n = LayerNormalization (x, g) y = Gelu (n) }", 20, g=(4,))
    target = PORTABLE.extend("old", max_opset=11)
    result = graphopt.optimize(model, target=target)
    assert result.graph.opset == 11
    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert_same_results(model, result)
    with pytest.raises(UsageError, match="takes no opset above 11"):
        graphopt.optimize(model, target=target, opset=20)


def test_what_stays_illegal_is_listed_and_nothing_is_written(folder, capsys):
    graphopt.save(build("(float[N,3,3] x) => (float[N] y) { d = Det (x) y = Neg (d) }"), "in.onnx")
    (folder / "chip.toml").write_text('operators = ["Neg"]')
    listing = "Det is not supported, and it has no expansion:\n  Det node for 'd'\n"
    assert main(["optimize", "in.onnx", "out.onnx", "--target", "chip.toml"]) == 2
    assert capsys.readouterr().err.startswith(listing) and not (folder / "out.onnx").exists()
    assert main(["inspect", "in.onnx", "--target", "chip.toml"]) == 0
    assert capsys.readouterr().out.endswith(listing)
    reports = ["--report", "r.json", "--report", "r.html"]
    assert main(["optimize", "in.onnx", "out.onnx", "--target", "chip.toml", "--allow-illegal", *reports]) == 0
    assert listing in capsys.readouterr().err and (folder / "out.onnx").exists()
    assert [item["node"] for item in json.loads((folder / "r.json").read_text())["illegal"]] == ["Det node for 'd'"]
    assert "Illegal on chip" in (folder / "r.html").read_text()


def test_the_interface_is_narrowed_only_on_request():
    model = build(
        "(int64[N] x) => (float[N,3] y, int64[N] z) { y = Gather (w, x) z = ArgMax <axis = 1, keepdims = 0> (y) }",
        w=(4, 3),
    )
    with pytest.raises(UnsupportedError, match="--narrow-interface"):
        graphopt.optimize(model, target="chip.toml")
    graphopt.save(model, "in.onnx")
    assert main(["optimize", "in.onnx", "out.onnx", "--target", "chip.toml", "--narrow-interface", "--verify"]) == 0
    result, indices = graphopt.load("out.onnx"), np.array([3, 0])
    assert ops(result) == ["Gather", "ArgMax", "Cast"]
    _, found = run_onnxruntime(result, {"x": indices.astype(np.int32)})
    np.testing.assert_array_equal(found, run_onnxruntime(model, {"x": indices})[1].astype(np.int32), strict=True)


def test_what_may_not_fit_needs_the_option():
    model = build("(float[N] x) => (float[N] y) { i = Cast <to = 7> (x) m = Mul (i, i) y = Cast <to = 1> (m) }")
    with pytest.raises(UnsupportedError, match="--assume-fits"):
        graphopt.optimize(model, target="chip.toml")
    assert_same_results(model, graphopt.optimize(model, target="chip.toml", assume_fits=True))


def test_standard_leaves_no_other_domain():
    header = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>'
    model = build(f"{header} g (float[N,4] x) => (float[N,4] y) {{ y = com.microsoft.FastGelu (x) }}")
    result = graphopt.optimize(model, target="standard")
    assert [entry.domain for entry in result.to_proto().opset_import] == [""]
    assert_same_results(model, result)


def test_standard_refuses_an_operator_that_has_no_definition():
    model = build(
        '<ir_version: 10, opset_import: ["" : 18, "acme" : 1]> g (float[N] x) => (float[N] y) { y = acme.F (x) }'
    )
    with pytest.raises(UnsupportedError, match="acme::F is not supported"):
        graphopt.optimize(model, target="standard")


@pytest.mark.parametrize(
    ("target", "text", "reason"),
    [
        ("webnn", "(float[N] x) => (float[N] y) { y = Relu (x) }", "dynamic sizes"),
        ("webnn", "(float[2,3] x, int64[1] a) => (float[2,1] y) { y = ReduceMax (x, a) }", "a computed 'axes'"),
        ("webnn", "(int32[2,2] x) => (int32[2,2] y) { y = MatMul (x, x) }", "MatMul on int32"),
        ("webnn", "(int16[2] x) => (int16[2] y) { y = Sign (x) }", "int16"),
        ("tensorrt", "(int64[2,2] x) => (int64[2,2] y) { y = MatMul (x, x) }", "MatMul on int64"),
        ("tensorrt", "(int8[2] x) => (int8[2] y) { y = Add (x, x) }", "Add on int8"),
        ("tensorrt", "(int32[2] x) => (int32[2] y) { y = BitwiseAnd (x, x) }", "BitwiseAnd"),
        (
            "tensorrt",
            "(int8[2] x) => (float[2] y) <float s = {2}, int8 z = {3}> { y = DequantizeLinear (x, s, z) }",
            None,
        ),
    ],
)
def test_the_published_tables_are_applied(target, text, reason):
    model = build(text)
    assert find_target(target).why_illegal(graphopt.infer_shapes(model).graph.nodes[0])
    if reason:
        assert any(
            reason in item.reason for item in optimize_in_place(model, target=target, allow_illegal=True).illegal
        )


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("tensorrt", "(bool[2,3] x) => (int64[2,N] y) { y = NonZero (x) }"),
        ("tensorrt", "(bool[3] x, bool[3] z) => (bool[3] y) { y = Equal (x, z) }"),
        ("tensorrt", "(int64[9] x) => (int64[9] y) <int64 a = {1}, int64 b = {2}> { y = Clip (x, a, b) }"),
        ("webnn", "(bool[1,3] x) => (bool[2,3] y) <int64[2] s = {2,3}> { y = Expand (x, s) }"),
        ("webnn", "(uint8[2,3] x) => (uint8[3,2] y) { y = Transpose (x) }"),
        ("webnn", "(bool[3] c, uint8[3] x, uint8[3] z) => (uint8[3] y) { y = Where (c, x, z) }"),
        ("webnn", "(int8[4] x) => (int8[2] y, int8[2] z) { y, z = Split <num_outputs = 2> (x) }"),
    ],
)
def test_an_operator_that_lacks_a_type_is_written_another_way(target, text):
    model = build(text)
    assert find_target(target).why_illegal(graphopt.infer_shapes(model).graph.nodes[0])
    assert_same_results(model, graphopt.optimize(model, target=target))


def test_webnn_gets_no_zero_in_a_reshape():
    model = build("(float[2,3,4] x) => (float[2,12] y) <int64[2] s = {0,12}> { y = Reshape (x, s) }")
    assert graphopt.optimize(model, target="webnn").graph.nodes[0].operands[1].ints == (2, 12)


x = P.var()


@rule(P.LeakyRelu(x, alpha=0.5), exact=False)
def spell_out(m, op):
    return op.Max(m[x], op.Mul(m[x], 0.5))


spell_out.grows = True


@graphopt.graph_pass
def spell_out_all(model, context):
    spell_out.run(model, context)


@pytest.mark.parametrize("plugin", [spell_out, spell_out_all])
def test_a_plugin_that_fights_a_built_in_rule_is_an_error(plugin):
    model = build("(float[N] x) => (float[N] y) { y = LeakyRelu <alpha = 0.5> (x) }")
    with pytest.raises(UsageError, match=f"'{plugin.name}' takes out LeakyRelu.*'fuse_leaky_relu' forms it again"):
        graphopt.optimize(model, plugins=[plugin])
    for way_out in ({"skip": ["fuse_leaky_relu"]}, {"target": PORTABLE.extend("chip", without_operators="LeakyRelu")}):
        assert ops(graphopt.optimize(model, plugins=[plugin], **way_out)) == ["Mul", "Max"]


def test_new_operators_are_listed(folder, capsys):
    graphopt.save(build("(float[N] x) => (float[N] y) <float h = {0.5}> { m = Mul (x, h) y = Max (x, m) }"), "in.onnx")
    assert main(["optimize", "in.onnx", "out.onnx", "--report", "r.json"]) == 0
    assert "Operators that the model did not have: LeakyRelu." in capsys.readouterr().out
    assert json.loads((folder / "r.json").read_text())["new_operators"] == ["LeakyRelu"]
