"""Faults that generated models brought to light, each shrunk to the nodes that matter."""

import numpy as np
import pytest

import graphopt
from graphopt.runtime.samples.feeds import FeedSampler
from graphopt.testing import Case, assert_equivalent, verify
from graphopt.testing.examination import Examiner
from graphopt.testing.judges import Judge
from tests.passes.tables import model_text
from tests.support import build
from tests.testing.facts import false_fact

INF = np.inf

FAULTS = {
    "a tiny factor made a small weight zero, which lost the sign of the result": (
        18,
        "float[1,2,1] x",
        "t = Conv(x, float[1,2,1]{1.2, 1e-20}); y = Mul(t, float{4.7e-38})",
        {"x": [[[0], [-1]]]},
    ),
    "a factor moved ahead of an extreme one, whose product no longer overflowed": (
        18,
        "float[2] x",
        "n = LayerNormalization(x, float[2]{2, 2}); m = Mul(n, float{3e38}); y = Mul(m, float{0.25})",
        {"x": [-1, 1]},
    ),
    "two clamps with disjoint ranges became a Clip that let -0 through": (
        17,
        "float[1] x",
        "b = Clip(x, float{-3}, float{-1}); y = Relu(b)",
        {"x": [-0.0]},
    ),
    "a dead node counted as a saving in every plan for the sizes, and the rules never settled": (
        18,
        "float[N,1,M] x, float[3] f",
        "s = Shape(x); k = Cast<to=7>(f); y, unread = If<"
        "then_branch=t () => (int64[3] a, int64[3] b) { a = Identity(s); b = Identity(s) }, "
        "else_branch=e () => (int64[3] c, int64[3] d) { c = Mul(k, s); d = Sub(s, int64[3]{-2, 2, 5}) }>(bool{0})",
        {"x": [[[1]]], "f": [1, 2, 3]},
    ),
    "a second Add took the place of the Gemm's own term": (
        9,
        "float[1,2] x, float[1,2] r",
        "t = MatMul(x, float[2,2]{1, 2, 3, 4}); a = Add(t, r); y = Add(float[2]{0.1, 0.1}, a)",
        {"x": [[0, 1]], "r": [[-1, 1]]},
    ),
    "Attention gave zeros, not NaN, for scores of minus infinity that no mask made": (
        23,
        "float[1,1,1,1] q, float[1,1,1,2] k, float[1,1,2,1] v",
        "p = MatMul(q, k); w = Softmax(p); y = MatMul(w, v)",
        {"q": [[[[INF]]]], "k": [[[[-1, -2]]]], "v": [[[[1], [2]]]]},
    ),
    "a factor of zero went into the weights, and the zeros lost their signs": (
        21,
        "float[1,2,2] x",
        "a = InstanceNormalization(x, float[2]{1, 1}, float[2]{0.5, -0.5}); y = Mul(a, float{0})",
        {"x": [[[1, 2], [3, 5]]]},
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_it_stays_fixed(fault):
    opset, inputs, body, data = FAULTS[fault]
    model = build(model_text(inputs, body, opset), opset)
    case = Case(model, [{name: np.array(numbers, np.float32) for name, numbers in data.items()}])
    outcome = Examiner(graphopt.PassManager(["default"]).pipeline.parts).examine(case)
    assert not outcome.fault, outcome.detail


def test_a_mask_does_not_make_a_model_look_touchy():
    body = "a = Sub(float{1}, mask); b = Mul(a, float{-3e38}); c = Mul(x, float{%g}); d = Add(b, c); y = Softmax(d)"
    first, second = (build(model_text("float[N,8] x, float[N,8] mask", body % scale)) for scale in (1, 1.05))
    with pytest.raises(AssertionError, match=r"^different"):
        assert_equivalent(first, second)


def test_made_up_feeds_cover_a_one_hot_encoding():
    model = build("(int32[99,1] x) => (bool[99,70] y) { y = Equal(x, codes) }", codes=np.arange(70, dtype=np.int32))
    assert 60 < FeedSampler(model).sample()["x"].max() < 70


def test_a_split_whose_last_piece_would_be_negative_fails():
    """It used to give empty pieces, which belied the inferred shapes."""
    model = build("(float[N] x) => (float[?] a, float[?] b, float[?] c) { a, b, c = Split<num_outputs=3>(x) }")
    with pytest.raises(graphopt.GraphoptError, match="cannot split 1 elements"):
        graphopt.InferenceSession(model).run(None, {"x": np.ones(1, np.float32)})


@pytest.mark.parametrize("size", ["0", "W"])
def test_same_padding_leaves_an_empty_axis_empty(size):
    pool = 'y = AveragePool<kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER">(x)'
    model, feeds = build(f"(float[0,2,{size}] x) => (float[?,?,?] y) {{ {pool} }}"), {"x": np.zeros((0, 2, 0), "f")}
    assert graphopt.InferenceSession(model).run(None, feeds)[0].shape == (0, 2, 0)
    assert false_fact(Case(model, [feeds])) is None


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Upsample(x, float[4]{1, 1, 1000, 1000})"),
        (10, "y = Resize(x, float[4]{50, 50, 50, 50})"),
        (18, "y = Tile(x, int64[4]{50, 50, 50, 50})"),
        (18, "y = Expand(x, int64[4]{50, 50, 50, 50})"),
    ],
)
def test_a_generated_size_is_refused_before_it_fills_the_memory(opset, body):
    model = build(model_text("float[1,1,1,1] x", body, opset), opset)
    with pytest.raises(graphopt.GraphoptError, match="would be too large"):
        Judge(model, strict=True).run({"x": np.ones((1, 1, 1, 1), np.float32)})


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("k = Concat<axis=0>(x, x) y = Attention(k, x, x)", "batch is not broadcast"),
        ("y = DequantizeLinear<axis=0>(q, s, q)", "one zero point"),
        ("y = DequantizeLinear<axis=0, block_size=2>(q, blocks)", "rank of the data"),
        ("h = Cast<to=10>(x) y = MatMul(h, w)", "may overflow"),
        (
            "y = Scan<num_scan_inputs=1, body=b (float[] u, float[] i) => (float[] t) { t = Add(u, i) }>(s, x)",
            "changes its shape",
        ),
    ],
)
def test_a_run_that_only_our_kernels_define_is_no_case(body, why):
    constants = "int8[2] q = {1, 2}, float s = {1}, float[1,1] blocks = {1}, float16[1,1] w = {31743}"
    model = build(f"(float[1,1,1,1] x) => (float[] y) <{constants}> {{ {body} }}", 23)
    with pytest.raises(graphopt.GraphoptError, match=why):
        Judge(model, strict=True).run({"x": np.ones((1, 1, 1, 1), np.float32)})


def test_a_scalar_does_not_stand_for_what_an_operand_of_unknown_rank_stretches():
    model = build("(float[] x) => (float[] y) <bool c = {1}, float k = {2}> { y = Where(c, k, x) }")
    assert Judge(graphopt.optimize(model)).run({"x": np.zeros((2, 1), np.float32)})[0].tolist() == [[2], [2]]


def test_another_discrete_result_is_not_put_down_to_rounding():
    text = "(float[N] x) => (float[N] y) <float a = {%s}, float b = {%s}> { q = Div(x, a) p = Mul(q, b) y = Floor(p) }"
    feeds = [{"x": np.arange(200, dtype=np.float32)}]
    assert verify(build(text % (49, 49)), build(text % (1, 1)), feeds).verdict == "different"
