import re

import numpy as np
import pytest

from graphopt.passes.pipelines import DEFAULT
from graphopt.passes.shapes import constants, operands
from tests.support import assert_rewrites, assert_unchanged

END = 2**63 - 1
NUMBERS = {
    name: np.array([number])
    for name, number in {"zero": 0, "one": 1, "two": 2, "six": 6, "minus": -1, "end": END}.items()
}


def model(body, inputs="float[n, m, 6] x", rank=3):
    read = {name: index for name, index in (("n", "zero"), ("m", "one")) if re.search(rf"\b{name}\b", body)}
    sizes = " ".join(["s = Shape(x)", *(f"{name} = Gather(s, {index})" for name, index in read.items())])
    return f"({inputs}) => (float[{', '.join('?' * rank)}] y) {{ {sizes} {body} }}"


def rewritten(rule, text, ops, opset=18, **options):
    """The last node of the result."""
    result = assert_rewrites(rule, text, ops, opset=opset, **NUMBERS, **options)
    return result.graph.nodes[-1]


def test_static_sizes_become_constants():
    text = "(float[n, 6] x) => (int64[1] y) { s = Shape(x) g = Gather(s, one) y = Mul(g, two) }"
    assert assert_rewrites(constants.fold_known_contents, text, [], **NUMBERS).graph.outputs[0].ints == (12,)
    assert_unchanged(constants.fold_known_contents, text.replace("one", "zero"), **NUMBERS)


def test_a_size_is_never_minus_one():
    text = """(float[n, m] x, float[1] z) => (float[n, m] y) {
        s = Shape(x) e = Equal(s, minus) t = Where(e, one, s) y = Expand(z, t)
    }"""
    assert_rewrites(constants.RULES, text, ["Shape", "Expand"], **NUMBERS)


def test_shapes_settle_an_if():
    text = """(float[n, SIZE] x) => (float[?, ?] y) {
        s = Shape<start=1>(x) c = Greater(s, two)
        y = If(c) <then_branch = t() => (float[?, ?] a) { a = Neg(x) },
                   else_branch = e() => (float[?, ?] b) { b = Abs(x) }>
    }"""
    assert_rewrites(constants.fold_known_contents, text.replace("SIZE", "3"), ["Neg"], **NUMBERS)
    assert_unchanged(constants.fold_known_contents, text.replace("SIZE", "m"), **NUMBERS)


def test_arithmetic_that_changes_no_size_is_bypassed():
    text = "(float[n] x) => (float[?] y) { s = Shape(x) t = Max(s, zero) y = ConstantOfShape(t) }"
    assert_rewrites(constants.bypass_equal_contents, text, ["Shape", "ConstantOfShape"], **NUMBERS)
    assert_unchanged(constants.bypass_equal_contents, text.replace("zero", "one"), **NUMBERS)


@pytest.mark.parametrize(
    ("parts", "rank", "target"),
    [("n, m, two, three", 4, (0, 0, 2, 3)), ("k, six", 2, (-1, 6)), ("n, m, minus, two", 4, (0, 0, 3, 2))],
)
def test_reshape_gets_a_constant_target(parts, rank, target):
    body = f"{'k = Mul(n, m)' * ('k' in parts)} t = Concat<axis=0>({parts}) y = Reshape(x, t)"
    node = rewritten(operands.constant_reshape_target, model(body, rank=rank), ["Reshape"], three=np.array([3]))
    assert node.operands[1].ints == target


def test_a_minus_one_beside_a_size_that_may_be_zero_is_a_flatten():
    body = "k = Mul(m, six) t = Concat<axis=0>(n, k) y = Reshape<allowzero=1>(x, t)"
    rewritten(operands.constant_reshape_target, model(body, rank=2), ["Flatten"])


@pytest.mark.parametrize("parts", ["m, n, six", "n, k, two"])
def test_reshape_keeps_a_target_that_no_constant_matches_when_empty(parts):
    body = f"j = Mul(m, six) k = Div(j, two) t = Concat<axis=0>({parts}) y = Reshape<allowzero=1>(x, t)"
    assert_unchanged(operands.constant_reshape_target, model(body), **NUMBERS)


def test_expand_keeps_sizes_with_ones():
    text = model("t = Concat<axis=0>(two, n, m, six) y = Expand(x, t)", "float[n, m, 1] x", 4)
    assert rewritten(operands.constant_expand_target, text, ["Expand"]).operands[1].ints == (2, 1, 1, 6)
    assert_unchanged(operands.constant_expand_target, text.replace("n, m, six", "n, m, m"), **NUMBERS)


@pytest.mark.parametrize(
    ("body", "bounds"),
    [
        ("y = Slice(x, one, m, one)", [(1,), (END,)]),
        ("k = Min(m, two) y = Slice(x, zero, k, one)", [(0,), (2,)]),
        ("d = Sub(m, two) k = Max(d, zero) y = Slice(x, k, end, one)", [(-2,), (END,)]),
    ],
)
def test_slice_bounds_count_from_the_end(body, bounds):
    node = rewritten(operands.constant_slice_bounds, model(body), ["Slice"])
    assert [value.ints for value in node.operands[1:3]] == bounds


@pytest.mark.parametrize(
    "body",
    [
        "y = Slice(x, one, n, one)",
        "k = Sub(m, two) y = Slice(x, k, end, one)",  # negative at m = 1, and then counted from the end
        "y = Slice(x, minus, m, one, minus)",
    ],
)
def test_slice_bounds_that_stay(body):
    assert_unchanged(operands.constant_slice_bounds, model(body), **NUMBERS)


def test_computed_slices_of_different_axes_merge():
    text = model("a = Slice(x, zero, m, zero) y = Slice(a, zero, n, one)")
    rewritten(operands.merge_computed_slices, text, ["Shape", "Gather", "Gather", "Concat", "Slice"])
    assert_unchanged(operands.merge_computed_slices, text.replace("n, one)", "n, zero)"), **NUMBERS)
    assert_unchanged(
        operands.merge_computed_slices, text.replace("n, one)", "n, none)"), none=np.zeros(0, np.int64), **NUMBERS
    )


@pytest.mark.parametrize("opset", [13, 18])
def test_equal_lengths_split_evenly(opset):
    body = "w = Concat<axis=0>(x, x) t = Concat<axis=0>(n, n) a, b = Split(w, t) y = Sub(a, b)"
    uneven = "k = Sub(n, one) t = Concat<axis=0>(k, one) a, b = Split(x, t) y = Sub(a, b)"
    rewritten(operands.split_evenly, model(body), ["Concat", "Split", "Sub"], opset)
    assert_unchanged(operands.split_evenly, model(uneven), opset=opset, **NUMBERS)


def test_resize_to_whole_multiples_gets_scales():
    text = model('t = Mul(s, factors) y = Resize<mode="linear">(x, "", "", t)', "float[n, m, h, w] x", 4)
    node = rewritten(operands.constant_resize_scales, text, ["Resize"], factors=np.array([1, 1, 2, 3]))
    assert node.inputs[2].array.tolist() == [1, 1, 2, 3]
    assert_unchanged(operands.constant_resize_scales, text, factors=np.array([2, 2, 2, 2]), **NUMBERS)
    assert_unchanged(
        operands.constant_resize_scales, text.replace("Mul", "Add"), **NUMBERS, factors=np.array([0, 0, 2, 3])
    )


def test_an_stft_signal_gets_the_axis_that_the_checker_wants():
    text = """(float[1, 8] x, int64[k] s) => (float[?, ?, ?, ?] y) {
        r = Reshape(x, s) f = Flatten(r) y = STFT(f, i, "", i)
    }"""
    feeds = {"x": np.arange(8, dtype=np.float32)[None], "s": np.array([1, 8])}
    ops = ["Reshape", "Flatten", "Unsqueeze", "STFT"]
    assert_rewrites(operands.complete_stft_signal, text, ops, feeds=feeds, i=np.int64(4))
    complete = '(float[1, 8, 1] x) => (float[?, ?, ?, ?] y) { f = Neg(x) y = STFT(f, i, "", i) }'
    assert_unchanged(operands.complete_stft_signal, complete, i=np.int64(4))


def test_an_stft_signal_gets_that_axis_where_the_views_before_it_cancel():
    text = """(float[1, 8] x, int64[k] s) => (float[?, ?, ?, ?] y) {
        r = Reshape(x, s) f = Flatten<axis=0>(r) y = STFT(f, i, "", i)
    }"""
    feeds = {"x": np.arange(8, dtype=np.float32)[None], "s": np.array([8])}
    assert_rewrites(DEFAULT, text, ["Unsqueeze", "STFT"], feeds=feeds, i=np.int64(4))


def test_a_reshape_of_the_last_axes_goes_into_a_computed_target():
    text = """(float[n, m] x, float[k, 6] rows) => (float[?, ?, ?, ?] y) {
        s = Shape(x) t = Concat<axis=0>(s, six) r = Reshape<allowzero=1>(rows, t) y = Reshape(r, target)
    }"""
    feeds = {"x": np.ones((2, 3), np.float32), "rows": np.arange(36, dtype=np.float32).reshape(6, 6)}
    ops = ["Shape", "Concat", "Reshape"]
    rewritten(operands.merge_computed_reshape, text, ops, feeds=feeds, target=np.array([0, 0, 2, 3]))
    assert_unchanged(operands.merge_computed_reshape, text, **NUMBERS, target=np.array([0, 1, -1, 6]))


def test_a_size_is_read_from_the_first_input_that_must_have_it():
    text = "(float[n, k] a, float[j, m] b) => (float[?, ?] y, int64[1] s) { y = MatMul(a, b) s = Shape<end=1>(b) }"
    assert_rewrites(constants.measure_first_input, text, text.replace("<end=1>(b)", "<start=1, end=2>(a)"))
    assert_unchanged(constants.measure_first_input, text.replace("MatMul", "Add"))
