import pytest

from graphopt.passes.weights.tables import precompute_table
from tests.support import assert_rewrites, assert_unchanged

CONSTANTS = {"w": (100, 3), "b": (1, 1, 3), "tall": (2, 3), "deep": (1, 1, 1, 3)}


def lookup(body, result="float[N,2,3] y"):
    return f"(int64[N,2] i, float[3] x) => ({result}) {{ e = Gather (w, i) {body} }}"


@pytest.mark.parametrize(
    ("body", "rest"),
    [
        ("a = Add (e, b) s = Sigmoid (a) y = Mul (a, s)", []),
        ("a = Tanh (e) y = Add (a, x)", ["Add"]),
        ("a = Tanh (e) s = Sigmoid (a) t = Add (s, x) y = Mul (a, t)", ["Sigmoid", "Add", "Mul"]),
    ],
)
def test_steps_move_into_the_table(body, rest):
    assert_rewrites(precompute_table, lookup(body), ["Gather", *rest], **CONSTANTS)


@pytest.mark.parametrize(
    "text",
    [
        lookup("y = Add (e, tall)"),
        lookup("y = Add (e, deep)", "float[1,N,2,3] y"),
        lookup("y = Cast <to = 11> (e)", "double[N,2,3] y"),
        lookup("y = Softmax (e)"),
        lookup("y = Tanh (e)", "float[N,2,3] y, float[N,2,3] e"),
        lookup("t = Tanh (e) y = Softmax (e)", "float[N,2,3] y, float[N,2,3] t"),
        lookup("y = Tanh (e) t = Transpose (w)", "float[N,2,3] y, float[3,100] t"),
    ],
)
def test_steps_that_stay(text):
    assert_unchanged(precompute_table, text, **CONSTANTS)
