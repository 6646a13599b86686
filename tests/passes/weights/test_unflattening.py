import numpy as np
import pytest

import graphopt
from graphopt.passes.weights.unflattening import restore_leading_axes, unflatten_product
from tests.support import assert_rewrites, assert_unchanged, build, ops

HEADS = """(float[n, t, 4] x) => (float[?, ?, ?] a, float[?, ?, ?] b) {
    s = Shape<end=2>(x) back = Concat<axis=0>(s, three) m = Reshape(x, matrix)
    h = Gemm(m, w, bias) e = Softmax<axis=1>(h) p, q = Split<axis=1, num_outputs=2>(e)
    a = Reshape<allowzero=1>(p, back) b = Reshape<allowzero=1>(q, back)
}"""
WEIGHTS = {"three": np.array([3]), "matrix": np.array([-1, 4]), "w": (4, 6), "bias": (6,)}


def test_layers_work_on_the_tensor_itself():
    assert_rewrites(restore_leading_axes, HEADS, ["MatMul", "Add", "Softmax", "Split"], **WEIGHTS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Softmax<axis=1>", "Softmax<axis=0>"),
        ("Gemm(", "Gemm<alpha=2.0>("),
        ("(s, three)", "(three, s)"),
        ("b) {", "b, float[?, ?] h) {"),
    ],
    ids=["rows mix", "a scale", "other axes", "the matrix is an output"],
)
def test_matrices_that_stay(old, new):
    assert_unchanged(restore_leading_axes, HEADS.replace(old, new), **WEIGHTS)


def test_layers_that_become_gemms_stay_on_matrices():
    layers = " ".join(f"p{i} = MatMul(h{i}, w) a{i} = Add(p{i}, bias) h{i + 1} = Tanh(a{i})" for i in range(4))
    text = f"(float[n, 3, 4] x) => (float[?, ?, ?] y) {{ h0 = Reshape(x, matrix) {layers} y = Reshape(h4, back) }}"
    weights = {"matrix": np.array([-1, 4]), "back": np.array([-1, 3, 4]), "w": (4, 4), "bias": (4,)}
    assert_unchanged(restore_leading_axes, text, **weights)
    assert ops(graphopt.optimize(build(text, **weights))).count("Gemm") == 4


def test_a_product_is_unflattened_though_its_matrix_has_another_reader():
    text = """(float[2, 3, 4] x) => (float[2, 3, 5] y, float[6, 4] z) <int64[3] back = {2, 3, 5}> {
        m = Flatten<axis=2>(x) p = MatMul(m, w) y = Reshape(p, back) z = Neg(m)
    }"""
    assert_rewrites(unflatten_product, text, ["Flatten", "MatMul", "Neg"], w=(4, 5))
