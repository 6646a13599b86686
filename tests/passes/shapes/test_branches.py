import numpy as np
import pytest

import graphopt
from graphopt.passes.pipelines import DEFAULT
from graphopt.passes.shapes.branches import avoid_ill_formed_body, drop_failing_branch
from tests.support import assert_rewrites, assert_same_results, assert_unchanged, build, ops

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


GUARDED = """(int64[2, 3] x, bool c, bool d) => (int64[] y) <int64[1] k = {7}> {
    seven = Abs(k) zero = Sub(k, k) minus = Neg(k)
    y = If(c) <then_branch = a() => (int64[] r) { STEP }, else_branch = b() => (int64[] q) { q = Neg(x) }>
}"""
BOTH_FAIL = """r = If(d) <then_branch = e() => (int64[] v) { v = Squeeze(x, seven) },
                          else_branch = f() => (int64[] w) { w = ReduceSum(x, seven) }>"""


@pytest.mark.parametrize(
    "step",
    [
        "r = Mod(x, zero)",
        "r = Slice(x, zero, seven, zero, zero)",
        "r = Tile(x, seven)",
        "r = Pad(x, seven)",
        "r = ConstantOfShape<value = int64[1] {1}>(minus)",
        BOTH_FAIL,
    ],
    ids=["mod", "slice", "tile", "pad", "fill", "nested"],
)
def test_a_branch_that_folding_shows_to_be_ill_formed_goes(step):
    model = build(GUARDED.replace("STEP", step))
    result = graphopt.optimize(model.copy())
    assert ops(result) == ["Neg"]
    assert_same_results(model, result, {"x": np.arange(6).reshape(2, 3), "c": np.array(False), "d": np.array(True)})


@pytest.mark.parametrize("stacked", ["float[2, 3]", "float[?, 3]"])
def test_an_ill_formed_loop_goes_though_its_stack_is_read(stacked):
    text = f"""(float[2, 3] x, int64 n, bool go) => (float[?, ?, ?] y) <int64[1] k = {{7}}> {{
        seven = Abs(k)
        y = Loop(n, go) <body = b(int64 i, bool c) => (bool d, {stacked} w) {{
            d = Identity(c) w = ReduceSum(x, seven)
        }}>
    }}"""
    assert_rewrites(DEFAULT, text, [], feeds={"x": np.ones((2, 3), np.float32), "n": np.array(0), "go": np.array(True)})


@pytest.mark.parametrize("length", ["2", "n"])
@pytest.mark.parametrize("stacked", ["float[3]", "float[]"])
@pytest.mark.parametrize("read", ["last", "all"])
def test_an_ill_formed_scan_goes(length, stacked, read):
    model = build(f"""(float[{length}, 3] x, float[3] start, bool c) => (float y) <int64[1] k = {{7}}> {{
        seven = Abs(k)
        z = If(c) <else_branch = b() => (float[] q) {{ q = ReduceSum<keepdims = 0>(x) }},
                   then_branch = a() => (float[] r) {{
            last, all = Scan(start, x) <num_scan_inputs = 1, scan_output_axes = [-1],
                body = s(float[3] state, float[3] row) => ({stacked} next, {stacked} w) {{
                    w = ReduceSum(row, seven) next = Add(state, w)
            }}>
            r = ReduceMax<keepdims = 0>({read})
        }}>
        y = ReduceMin<keepdims = 0>(z)
    }}""")
    result = graphopt.optimize(model.copy())
    assert "Scan" not in ops(result)
    feeds = {"x": np.ones((2, 3), np.float32), "start": np.ones(3, np.float32), "c": np.array(False)}
    assert_same_results(model, result, feeds)


def test_a_branch_that_can_run_stays():
    text = GUARDED.replace("STEP", "r = Div(x, seven)").replace("int64[] y", "int64[2, 3] y")
    assert_unchanged(avoid_ill_formed_body, text)


def test_an_empty_divisor_of_zeros_does_not_become_a_constant():
    model = build("""(int64[n] x) => (int64[n] y) {
        s = Shape(x) zeros = ConstantOfShape<value = int64[1] {0}>(s) y = Div(x, zeros)
    }""")
    assert_same_results(model, graphopt.optimize(model.copy()), {"x": np.zeros(0, np.int64)})
