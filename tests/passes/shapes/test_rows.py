import numpy as np
import pytest

from graphopt.passes.shapes.rows import restore_leading_axes
from tests.support import assert_rewrites, assert_unchanged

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
