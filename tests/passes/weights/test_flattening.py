import itertools

import numpy as np
import pytest

import graphopt
from graphopt.passes.weights import WEIGHTS
from tests.support import assert_rewrites, assert_same_results, assert_unchanged, build, ops

WEIGHTED = {"w": (4, 4), "b": (1, 1, 4), "g": (4,), "heads": np.array([0, 0, 2, 2]), "whole": np.array([0, 0, 4])}


def dense(count, source="x"):
    """Layers with a bias and a residual, from `source` to `h<count>`."""
    names = [source, *(f"h{index + 1}" for index in range(count))]
    return " ".join(
        f"p{new} = MatMul ({old}, w) q{new} = Add (p{new}, b) r{new} = Tanh (q{new}) {new} = Add (r{new}, {old})"
        for old, new in itertools.pairwise(names)
    )


@pytest.mark.parametrize(
    ("shape", "opset", "extra"),
    [
        ("N,3,4", 11, []),
        ("1,N,4", 18, []),
        ("N,M,4", 18, ["Shape", "Concat"]),
        ("N,M,4", 14, ["Shape", "Slice", "Concat"]),
    ],
)
def test_dense_layers_run_on_matrices(shape, opset, extra):
    text = f"(float[{shape}] x) => (float[{shape}] h6) {{ {dense(6)} }}"
    expected = ["Reshape", *extra, *["Gemm", "Tanh", "Add"] * 6, "Reshape"]
    result = assert_rewrites(WEIGHTS, text, expected, opset=opset, **WEIGHTED)
    assert [value.name for value in result.graph.outputs] == ["h6"]


@pytest.mark.parametrize(
    "between",
    [
        "t = LayerNormalization <axis = 2> (x, g)",
        "t = Softmax <axis = 2> (x)",
        "k = Constant <value_ints = [2]> () m = ReduceMean (x, k) t = Sub (x, m)",
        "u, v = Split <axis = 2, num_outputs = 2> (x) t = Concat <axis = -1> (v, u)",
        "t = Softmax <axis = 1> (x)",
        "u = Reshape (x, heads) v = Transpose <perm = [0,1,3,2]> (u) t = Reshape (v, whole)",
        "k = Constant <value_ints = [1]> () m = ReduceMean (x, k) t = Sub (x, m)",
    ],
)
def test_any_work_may_lie_between_the_layers(between):
    first = dense(6, "s").replace("h", "e").replace("Tane", "Tanh")
    text = (
        f"(float[N,M,4] s) => (float[N,M,4] h6, float[N,M,4] e2) {{ {first} x = Neg (e6) {between} {dense(6, 't')} }}"
    )
    model = build(text, **WEIGHTED)
    result = graphopt.optimize(model, target="smallest")
    assert ops(result).count("Gemm") == 12
    assert_same_results(model, result)
    for shape in [(2, 0, 4), (0, 2, 4)] if "Reshape" in between else []:
        assert_same_results(model, result, {"s": np.zeros(shape, np.float32)})
    assert ops(graphopt.optimize(result, target="smallest")) == ops(result)


def test_flattening_must_pay():
    assert_unchanged(WEIGHTS, f"(float[N,3,4] x) => (float[N,3,4] h2) {{ {dense(2)} }}", **WEIGHTED)


def test_two_dynamic_axes_need_allowzero():
    assert_unchanged(WEIGHTS, f"(float[N,M,4] x) => (float[N,M,4] h8) {{ {dense(8)} }}", opset=13, **WEIGHTED)


def between_reshapes(layer, target="[2,3,4]"):
    return f"""(float[2,3,4] x) => (float[?,?,?] y) <int64[2] flat = {{6,4}}, int64[3] back = {{{target[1:-1]}}}> {{
        m = Reshape (x, flat) t = {layer} y = Reshape (t, back) }}"""


def test_a_lone_product_needs_no_reshapes():
    assert_rewrites(WEIGHTS, between_reshapes("MatMul (m, w)"), ["MatMul"], **WEIGHTED)
    assert_rewrites(WEIGHTS, between_reshapes("Gemm (m, w, g)"), ["MatMul", "Add"], **WEIGHTED)


@pytest.mark.parametrize(
    "text",
    [
        between_reshapes("Gemm <transB = 1> (m, w)"),
        between_reshapes("Gemm <alpha = 2.0> (m, w)"),
        between_reshapes("Gemm (m, w, tall)"),
        between_reshapes("MatMul (m, w)", "[3,2,4]"),
    ],
)
def test_reshapes_that_a_product_needs(text):
    assert_unchanged(WEIGHTS, text, tall=(6, 4), **WEIGHTED)


def between_unit_axes(layer, axis):
    return f"""(float[N,2,6] x) => (float[?,?,?] y) <int64[1] axis = {{{axis}}}> {{
        u = Unsqueeze (x, axis) t = {layer} y = Squeeze (t, axis) }}"""


@pytest.mark.parametrize(
    ("layer", "axis", "weight"),
    [
        ("Conv <pads = [0,1,0,2], strides = [1,2]> (u, w)", 2, (3, 2, 1, 3)),
        ("ConvTranspose <strides = [2,1]> (u, w)", 3, (2, 3, 3, 1)),
        ("MaxPool <kernel_shape = [2,1]> (u)", 3, ()),
    ],
)
def test_a_unit_axis_is_dropped(layer, axis, weight):
    assert_rewrites(WEIGHTS, between_unit_axes(layer, axis), [layer.split()[0]], w=weight)


def test_a_unit_axis_that_is_padded_stays():
    assert_unchanged(WEIGHTS, between_unit_axes("Conv <pads = [1,0,1,0]> (u, w)", 2), w=(3, 2, 3, 3))


def test_a_wide_convolution_stays_an_image():
    assert_unchanged(WEIGHTS, between_unit_axes("Conv <pads = [0,20,0,20]> (u, w)", 2), w=(3, 2, 1, 31))


def test_the_gemms_form_in_the_same_run():
    """Nodes deep in the stretch keep their inputs, so no edit queues them."""
    layers = " ".join(f"p{i} = MatMul(h{i}, w) q{i} = Add(p{i}, g) h{i + 1} = Tanh(q{i})" for i in range(6))
    model = build(f"(float[N,3,4] h0) => (float[N,3,4] h6) {{ {layers} }}", **WEIGHTED)
    graphopt.PassManager([WEIGHTS]).run(model)
    assert ops(model).count("Gemm") == 6
