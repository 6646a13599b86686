import numpy as np
import pytest

from graphopt.passes.weights import WEIGHTS
from tests.support import assert_rewrites, assert_unchanged

CONSTANTS = {"w": (3, 2, 3, 3), "low": np.float32(-np.inf), "one": np.float32(1), "axes": np.array([-1, 2])}
SPATIAL = [0, 0, 1, 0, 0, 0, 2, 1]
POOL = "kernel_shape = [3,3]"


def image(body):
    return f"(float[N,2,5,5] x) => (float[?,?,?,?] y) {{ {body} }}"


@pytest.mark.parametrize(
    ("before", "pads", "after"),
    [
        ("p = Pad (x, pads) y = Conv <pads = [1,1,0,0]> (p, w)", SPATIAL, "y = Conv <pads = [2,1,2,1]> (x, w)"),
        (
            'p = Pad (x, pads, "", axes) y = Conv <auto_pad = "VALID"> (p, w)',
            [1, 2, 3, 4],
            "y = Conv <pads = [2,1,4,3]> (x, w)",
        ),
        (
            f"p = Pad (x, pads) y = AveragePool <{POOL}> (p)",
            SPATIAL,
            f"y = AveragePool <{POOL}, pads = [1,0,2,1], count_include_pad = 1> (x)",
        ),
        (f"p = Pad (x, pads, low) y = MaxPool <{POOL}> (p)", SPATIAL, f"y = MaxPool <{POOL}, pads = [1,0,2,1]> (x)"),
        (
            f"r = Relu (x) p = Pad (r, pads) y = MaxPool <{POOL}> (p)",
            SPATIAL,
            f"r = Relu (x) y = MaxPool <{POOL}, pads = [1,0,2,1]> (r)",
        ),
    ],
)
def test_pad_folds(before, pads, after):
    assert_rewrites(WEIGHTS, image(before), image(after), pads=np.array(pads), **CONSTANTS)


def test_pad_with_attributes_folds():
    before = image(f"p = Pad <pads = {SPATIAL}> (x) y = Conv (p, w)")
    assert_rewrites(WEIGHTS, before, image("y = Conv <pads = [1,0,2,1]> (x, w)"), opset=10, w=(3, 2, 3, 3))


@pytest.mark.parametrize(
    ("body", "pads"),
    [
        ("p = Pad (x, pads, one) y = Conv (p, w)", SPATIAL),
        ('p = Pad <mode = "reflect"> (x, pads) y = Conv (p, w)', SPATIAL),
        ('p = Pad (x, pads) y = Conv <auto_pad = "SAME_UPPER"> (p, w)', SPATIAL),
        ("p = Pad (x, pads) y = Conv (p, w)", [0, 0, -1, 0, 0, 0, 1, 0]),
        ("p = Pad (x, pads) y = Conv (p, w)", [1, 0, 1, 0, 0, 0, 1, 0]),
        (f"p = Pad (x, pads) y = MaxPool <{POOL}> (p)", SPATIAL),
        (f"p = Pad (x, pads, low) y, i = MaxPool <{POOL}> (p)", SPATIAL),
        (f"p = Pad (x, pads, low) y = MaxPool <{POOL}, dilations = [2,2]> (p)", SPATIAL),
        (f"p = Pad (x, pads) y = AveragePool <{POOL}, pads = [0,1,0,0]> (p)", SPATIAL),
        (f"p = Pad (x, pads) y = AveragePool <{POOL}, ceil_mode = 1> (p)", SPATIAL),
        ("p = Pad (x, pads) y = AveragePool <kernel_shape = [2,2]> (p)", SPATIAL),
    ],
)
def test_pad_stays(body, pads):
    assert_unchanged(WEIGHTS, image(body), pads=np.array(pads), **CONSTANTS)


@pytest.mark.parametrize("pool", ["AveragePool", "MaxPool"])
def test_pad_stays_before_a_pool_if_its_axis_may_be_empty(pool):
    text = f"({{}} x) => (float[?,?,?,?] y) {{{{ p = Pad (x, pads, fill) y = {pool} <{POOL}> (p) }}}}"
    constants = {"pads": np.array([0, 0, 1, 0, 0, 0, 1, 0]), "fill": np.float32(-np.inf if pool == "MaxPool" else 0)}
    assert_unchanged(WEIGHTS, text.format("float[1,2,H,5]"), **constants)
    assert_rewrites(WEIGHTS, text.format("float[1,2,5,W]"), [pool], **constants)


def test_a_zero_bias_goes():
    zeros = np.zeros(3, np.float32)
    assert_rewrites(WEIGHTS, image("y = Conv (x, w, b)"), image("y = Conv (x, w)"), w=(3, 2, 3, 3), b=zeros)
    assert_unchanged(WEIGHTS, image("y = Conv (x, w, b)"), w=(3, 2, 3, 3), b=np.float32([0, 0, 1]))
    assert_unchanged(WEIGHTS, "(float[2,2] x) => (float[2,3] y) { y = Gemm (x, w, b) }", opset=9, w=(2, 3), b=zeros)


RECURRENT = """(float[4,2,3] x) => (float[4,1,2,2] y) <int64[3] size = {{1,2,2}}> {{
    h = {} y = LSTM <hidden_size = 2> (x, w, r, "", "", h, h) }}"""


@pytest.mark.parametrize("state", ["ConstantOfShape (size)", "Expand (zero, size)"])
def test_a_zero_state_goes(state):
    text = RECURRENT.format(state).replace("x) =>", "x, int64[3] size) =>")
    feeds = {"x": np.ones((4, 2, 3), np.float32)}
    assert_rewrites(WEIGHTS, text, ["LSTM"], feeds=feeds, w=(1, 8, 3), r=(1, 8, 2), zero=np.float32(0))


def test_another_state_stays():
    assert_unchanged(WEIGHTS, RECURRENT.format("Expand (one, size)"), w=(1, 8, 3), r=(1, 8, 2), one=np.float32(1))
