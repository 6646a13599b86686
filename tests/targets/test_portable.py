"""Each case is a form that `smallest` makes, and that the default must not."""

import numpy as np
import pytest

import graphopt
from graphopt.optimizer import optimize_in_place
from graphopt.targets import BUILT_IN, find_target
from graphopt.targets.portable import TARGET
from tests.support import assert_same_results, build, ops

LAYER_NORM = """(float[N,5,8] x) => (float[N,5,8] y) <float e = {0.00001}, float two = {2}> {
    m = ReduceMean <axes = [-1]> (x) d = Sub (x, m) s = Pow (d, two) v = ReduceMean <axes = [-1]> (s)
    r = Add (v, e) q = Sqrt (r) n = Div (d, q) t = Mul (n, g) y = Add (t, b) }"""
HARD_SWISH = """(float[N,4,3,3] x) => (float[N,4,3,3] y) <float three = {3}, float zero = {0}, float six = {6}> {
    a = Add (x, three) c = Clip (a, zero, six) m = Mul (x, c) d = Div (m, six) y = Conv (d, w) }"""
RMS_NORM = """(float[N,8] x) => (float[N,8] y) <float e = {0.00001}, int64[1] last = {-1}> {
    s = Mul (x, x) v = ReduceMean (s, last) r = Add (v, e) q = Sqrt (r) n = Div (x, q) y = Mul (n, g) }"""
DENSE = "(float[N,128] x) => (float[N,64] y) { t = MatMul (x, w) y = Add (t, b) }"
SCALED = "(float[N,3,64] x) => (float[N,3,32] y) { t = MatMul (x, w) y = Mul (t, s) }"
SIBLINGS = """(float[N,3,64] x) => (float[N,3,32] p, float[N,3,32] q, float[N,3,32] r) {
    a = MatMul (x, u) p = Add (a, b) c = MatMul (x, v) q = Add (c, b) d = MatMul (x, w) r = Add (d, b) }"""
UNLIKE = np.geomspace(1e-3, 1, 32, dtype=np.float32)


def both(model):
    results = [graphopt.optimize(model, target=target) for target in (None, "smallest")]
    for result in results:
        assert_same_results(model, result)
    return [ops(result) for result in results]


@pytest.mark.parametrize(
    ("text", "opset", "weights", "formed"),
    [
        (LAYER_NORM, 13, {"g": (8,), "b": (8,)}, "InstanceNormalization"),
        (HARD_SWISH, 13, {"w": (4, 4, 1, 1)}, "HardSigmoid"),
        (RMS_NORM, 23, {"g": (8,)}, "RMSNormalization"),
        (DENSE, 18, {"w": (128, 64), "b": (64,)}, "Gemm"),
        (
            "(float[N,4] x, float[N,3] c) => (float[N,3] y) { t = MatMul (x, w) y = Add (t, c) }",
            18,
            {"w": (4, 3)},
            None,
        ),
        ("(float[N] x) => (bool[N] y) <float z = {0}> { e = Equal (x, z) y = Not (e) }", 18, {}, "Cast"),
    ],
)
def test_the_default_keeps_what_the_next_tool_looks_for(text, opset, weights, formed):
    model = build(text, opset, **weights)
    portable, smallest = both(model)
    assert portable == ops(model)
    assert formed is None or formed in smallest


def test_a_plain_dense_layer_is_still_a_gemm():
    model = build("(float[N,4] x) => (float[N,3] y) { t = MatMul (x, w) y = Add (t, b) }", w=(4, 3), b=(3,))
    assert both(model) == [["Gemm"], ["Gemm"]]


@pytest.mark.parametrize(("scale", "left"), [(UNLIKE, ["MatMul", "Mul"]), (np.float32(0.125), ["MatMul"])])
def test_a_scale_is_folded_only_if_the_weight_quantizes_as_well(scale, left):
    assert both(build(SCALED, w=(64, 32), s=scale)) == [left, ["MatMul"]]


def test_a_batch_normalization_is_always_folded():
    text = "(float[N,32,2,2] x) => (float[N,32,2,2] y) { t = Conv (x, w) y = BatchNormalization (t, s, b, b, b) }"
    assert both(build(text, w=(32, 32, 1, 1), s=UNLIKE, b=(32,))) == [["Conv"], ["Conv"]]


@pytest.mark.parametrize(("factor", "products"), [(1, 1), (10, 3)])
def test_siblings_are_merged_only_if_their_ranges_are_alike(factor, products):
    third = factor * np.random.default_rng(0).uniform(0.5, 1.5, (64, 32)).astype(np.float32)
    portable, smallest = both(build(SIBLINGS, u=(64, 32), v=(64, 32), w=third, b=(32,)))
    assert (portable.count("MatMul"), smallest.count("MatMul")) == (products, 1)


@pytest.mark.parametrize("passes", [["layer_norm_as_instance_norm"], ["fusions"], ["default", "fusions"]])
def test_a_rule_that_is_named_runs(passes):
    assert "InstanceNormalization" in ops(graphopt.optimize(build(LAYER_NORM, 13, g=(8,), b=(8,)), passes=passes))


def test_naming_the_default_pipeline_asks_for_no_rule():
    model = build(LAYER_NORM, 13, g=(8,), b=(8,))
    assert not graphopt.PassManager(["default"]).run(model).hits


def test_the_opset_option_asks_for_the_newest_operators():
    assert ops(graphopt.optimize(build(RMS_NORM, 23, g=(8,)), opset=23)) == ["RMSNormalization"]


def test_no_size_is_named_beside_a_slice_of_a_table():
    text = """(float[N,4] x) => (float[N,4] y) <int64[1] zero = {0}> {
        n = Shape <end = 1> (x) p = Slice (table, zero, n) a = Add (x, p) b = Sin (a) y = Cos (b) }"""
    model = build(text, table=(512, 4))
    graphopt.PassManager(["annotate_shapes"]).run(model)
    declared = [info.type.tensor_type.shape.dim for info in model.to_proto().graph.value_info]
    assert len(declared) == 4 and not any(size.dim_param for shape in declared for size in shape)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_target_takes_a_plain_model(name):
    model = build("(float[2,4] x) => (float[2,4] y) { a = Identity (x) y = Relu (a) }")
    optimize_in_place(model, target=name)
    assert ops(model) == ["Relu"] and find_target(name).name == name


def test_the_rules_that_it_leaves_out_exist():
    graphopt.PassManager([], skip=TARGET.skip)
