import numpy as np
import pytest

from graphopt.passes.weights import WEIGHTS
from tests.support import assert_rewrites, assert_unchanged


def graph(body, result="?,?"):
    return f"(float[3,4] x, float[3,5] r, float[4,3] k) => (float[{result}] y) {{ {body} }}"


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("t = MatMul (x, w) y = Add (b, t)", "y = Gemm (x, w, b)"),
        ("t = MatMul (x, w) y = Add (t, r)", "y = Gemm (x, w, r)"),
        ("t = MatMul (x, w) y = Sub (t, r)", "y = Gemm <beta = -1.0> (x, w, r)"),
        ("t = Transpose (k) u = MatMul (t, w) y = Add (u, b)", "y = Gemm <transA = 1> (k, w, b)"),
        ("t = Transpose (k) y = Gemm <transB = 1> (x, t, c)", "y = Gemm (x, k, c)"),
    ],
)
def test_products_become_gemm(before, after, opset):
    assert_rewrites(WEIGHTS, graph(before), graph(after), opset=opset, w=(4, 5), b=(5,), c=(3,))


def test_an_unused_beta_does_not_scale_the_new_addend():
    before = graph("t = Gemm <alpha = 2.0, beta = 3.0> (x, w) y = Add (t, r)")
    assert_rewrites(WEIGHTS, before, graph("y = Gemm <alpha = 2.0> (x, w, r)"), w=(4, 5))


def test_a_recurrent_cell_is_two_gemms():
    before = graph("s = MatMul (x, w) t = MatMul (r, v) u = Add (s, t) y = Add (u, b)")
    assert_rewrites(WEIGHTS, before, ["Gemm", "Gemm"], w=(4, 5), v=(5, 5), b=(5,))


def test_a_tied_weight_is_read_as_it_is():
    text = "(int64[N] i) => (float[N,300] y) {{ e = Gather (w, i) {} }}"
    before, after = text.format("t = Transpose (w) y = MatMul (e, t)"), text.format("y = Gemm <transB = 1> (e, w)")
    assert_rewrites(WEIGHTS, before, after, w=(300, 8))


def test_a_transposed_product_is_one_gemm():
    text = "(float[3,4] x, float[4,2] k) => (float[2,3] y) {{ {} }}"
    after = text.format("y = Gemm <transA = 1, transB = 1> (k, x)")
    assert_rewrites(WEIGHTS, text.format("t = MatMul (x, k) y = Transpose (t)"), after)


@pytest.mark.parametrize(
    "text",
    [
        "(float[2,3,4] x) => (float[2,3,5] y) { t = MatMul (x, w) y = Add (t, b) }",
        "(float[4] x) => (float[5] y) { t = MatMul (x, w) y = Add (t, b) }",
        "(float[1,4] x, float[3,5] r) => (float[3,5] y) { t = MatMul (x, w) y = Add (t, r) }",
        "(float[N,4] x, float[M,5] r) => (float[?,5] y) { t = MatMul (x, w) y = Add (t, r) }",
        "(float[3,4] x) => (float[3,5] y, float[3,5] t) { t = MatMul (x, w) y = Add (t, b) }",
        "(float[3,4] x) => (float[3,5] y) { t = MatMul (x, w) y = Add (t, t) }",
        "(float[3,4] x) => (float[5,3] y) { t = MatMul (x, w) y = Transpose (t) }",
        "(float[4,4] x) => (float[4,5] y) { t = Transpose <perm = [0,1]> (x) y = MatMul (t, w) }",
        "(int32[3,3] x) => (int32[3,3] y) { t = MatMul (x, x) y = Add (t, x) }",
        "(float[3,4] x) => (float[3,5] y) { d = DequantizeLinear (q, s) t = MatMul (x, d) y = Add (t, b) }",
    ],
)
def test_products_that_are_no_gemm(text):
    assert_unchanged(WEIGHTS, text, w=(4, 5), b=(5,), q=np.ones((4, 5), np.int8), s=())


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize(
    "body",
    [
        "t = Gemm (x, w, r) y = Add (t, b)",
        "t = Gemm (x, w, r) u = Gemm (x, w, t) y = Add (u, b)",
        "t = Gemm (x, k, c) y = Transpose (t)",
    ],
)
def test_an_addend_is_never_lost(body, opset):
    assert_unchanged(WEIGHTS, graph(body), opset=opset, w=(4, 5), b=(5,), c=(3,))


def test_a_bias_after_a_reshape_goes_into_the_gemm():
    text = graph("t = MatMul (x, w) u = Reshape (t, shape) y = Add (u, b)", "?,?,?")
    assert_rewrites(WEIGHTS, text, ["Gemm", "Reshape"], w=(4, 6), b=(6,), shape=np.array([1, 3, 6]))
    assert_unchanged(WEIGHTS, text, w=(4, 6), b=(3,), shape=np.array([2, 3, 3]))
