import numpy as np

from graphopt.passes.shapes.branches import drop_failing_branch
from tests.support import assert_rewrites, assert_unchanged

SQUEEZE_IF_ONE = """(float[n, 4, t] x) => (float[?, ?] y) {
    s = Shape<start=2>(x) c = Equal(s, one)
    v = If(c) <then_branch = a() => (float[] p) { p = Squeeze(x, two) },
               else_branch = b() => (float[] q) { q = Neg(x) }>
    y = NEXT
}"""
CONSTANTS = {"one": np.array([1]), "two": np.array([2])}


def test_a_branch_whose_result_nothing_can_take_is_never_taken():
    text = SQUEEZE_IF_ONE.replace("NEXT", "Transpose<perm=[1, 0]>(v)")
    feeds = {"x": np.arange(8, dtype=np.float32).reshape(2, 4, 1)}
    assert_rewrites(drop_failing_branch, text, ["Squeeze", "Transpose"], feeds=feeds, **CONSTANTS)


def test_both_branches_stay_if_what_follows_takes_either():
    assert_unchanged(drop_failing_branch, SQUEEZE_IF_ONE.replace("NEXT", "Flatten(v)"), **CONSTANTS)


def test_a_failure_that_may_not_be_reached_settles_nothing():
    later = """If(d) <then_branch = f() => (float[?, ?] r) { r = Transpose<perm=[1, 0]>(v) },
                      else_branch = g() => (float[?, ?] w) { w = Flatten(v) }>"""
    text = SQUEEZE_IF_ONE.replace("NEXT", later).replace("t] x)", "t] x, bool d)")
    assert_unchanged(drop_failing_branch, text, **CONSTANTS)
