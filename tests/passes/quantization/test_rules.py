"""The rules for models that are quantized already."""

import ml_dtypes
import numpy as np
import pytest

from graphopt.passes.quantization.rules import (
    QUANTIZED,
    cancel_transposes_across_quantization,
    fold_into_integer_weight,
    remove_repeated_quantization,
)
from graphopt.testing import check_pass
from tests.support import assert_rewrites, assert_unchanged, build

CODES = np.random.default_rng(0).integers(-8, 8, (4, 6))
CONSTANTS = {
    "w": CODES.astype(np.int8),
    "nibbles": CODES.astype(ml_dtypes.int4),
    "floats": CODES.astype(np.float32) / 7,
    "s": np.float32(0.1),
    "other": np.float32(0.2),
    "z": np.int8(3),
    "zero": np.int8(0),
    "unsigned": np.uint8(3),
    "s4": np.float32([0.1, 0.2, 0.3, 0.4]),
    "z4": np.int8([0, 1, 2, 3]),
    "blocks": np.arange(1, 13, dtype=np.float32).reshape(2, 6),
    "first": np.int64([0]),
    "two": np.int64([2]),
    "cube": np.int64([4, 2, 3]),
    "turned": np.int64([6, 4]),
    "twice": np.int64([0, 1, 2, 3, 0]),
}
DQ, Q = "DequantizeLinear", "QuantizeLinear"


def text(body, rank=2):
    return f"(float[4,4] x) => (float[{','.join('?' * rank)}] y) {{ {body} }}"


def used(body):
    return {
        name: data
        for name, data in CONSTANTS.items()
        if name in body.replace(",", " ").replace("(", " ").replace(")", " ").split()
    }


@pytest.mark.parametrize(
    ("body", "rank", "after"),
    [
        (f"d = {DQ}(w, s, z) t = Transpose(d) y = MatMul(t, x)", 2, [DQ, "MatMul"]),
        (f"d = {DQ}<axis=0>(w, s4, z4) y = Transpose(d)", 2, [DQ]),
        (f"d = {DQ}<axis=0, block_size=2>(nibbles, blocks) y = Transpose(d)", 2, [DQ]),
        (f"d = {DQ}<axis=-2>(w, s4, z4) y = Unsqueeze(d, first)", 3, [DQ]),
        (f"d = {DQ}<axis=0>(w, s4) y = Reshape(d, cube)", 3, [DQ]),
        (f"d = {DQ}(w, s) y = Reshape(d, turned)", 2, [DQ]),
        (f"d = {DQ}(w, s, z) y = Slice(d, first, two)", 2, [DQ]),
        (f"d = {DQ}(w, s, z) y = Gather(d, two)", 2, [DQ]),
        (f"q = {Q}<axis=0>(floats, s4, z4) d = {DQ}<axis=0>(q, s4, z4) y = Transpose(d)", 2, [Q, DQ]),
        (f"d = {DQ}<axis=0>(w, s4) y = Reshape(d, turned)", 2, None),
        (f"d = {DQ}<axis=0>(w, s4) y = Slice(d, first, two)", 2, None),
        (f"d = {DQ}(w, s) y = Gather(d, twice)", 2, None),
        (f"d = {DQ}(w, s) t = Transpose(d) y = MatMul(t, d)", 2, None),
        (f"q = {Q}(x, s) d = {DQ}(q, s) y = Transpose(d)", 2, None),
    ],
)
def test_folding_into_a_weight(body, rank, after):
    check(fold_into_integer_weight, body, after, rank)


@pytest.mark.parametrize(
    ("body", "after"),
    [
        (f"t = Transpose(x) q = {Q}(t, s, z) d = {DQ}(q, s, z) y = Transpose(d)", [Q, DQ]),
        (f"t = Transpose(x) q = {Q}<axis=0>(t, s4, z4) d = {DQ}<axis=0>(q, s4, z4) y = Transpose(d)", [Q, DQ]),
        (f"q = {Q}(x, s, z) t = Transpose(q) d = {DQ}(t, s4, z4) y = Transpose(d)", [Q, DQ]),
        (f"t = Transpose<perm=[0,1]>(x) q = {Q}(t, s, z) d = {DQ}(q, s, z) y = Transpose(d)", None),
        (f"t = Transpose(x) q = {Q}(t, s, z) d = {DQ}(q, s, z) u = Transpose(d) y = Add(u, d)", None),
    ],
)
def test_cancelling_transposes(body, after):
    check(cancel_transposes_across_quantization, body, after)


@pytest.mark.parametrize(
    ("first", "second", "repeats"),
    [
        ("(@, s, z)", "(@, s, z)", True),
        ("<axis=1>(@, s4, z4)", "<axis=-1>(@, s4, z4)", True),
        ("(@, s)", "(@, s)", True),
        ("(@, s, z)", "(@, other, z)", False),
        ("(@, s, z)", "(@, s, zero)", False),
        ("(@, s, z)", "(@, s, unsigned)", False),
        ("<axis=0>(@, s4, z4)", "<axis=1>(@, s4, z4)", False),
    ],
)
def test_a_repeated_pair(first, second, repeats):
    steps = [("a", Q, first, "x"), ("b", DQ, first, "a"), ("c", Q, second, "b"), ("y", DQ, second, "c")]
    body = " ".join(f"{result} = {op}{call.replace('@', source)}" for result, op, call, source in steps)
    check(remove_repeated_quantization, body, [Q, DQ] if repeats else None)


def check(rule, body, after, rank=2):
    if after is None:
        assert_unchanged(rule, text(body, rank), opset=21, **used(body))
    else:
        assert_rewrites(rule, text(body, rank), after, opset=21, **used(body))


def test_on_generated_models():
    bodies = [
        f"d = {DQ}<axis=0>(w, s4, z4) t = Transpose(d) y = MatMul(t, x)",
        f"t = Transpose(x) q = {Q}<axis=0>(t, s4, z4) d = {DQ}<axis=0>(q, s4, z4) y = Transpose(d)",
        f"a = {Q}(x, s, z) b = {DQ}(a, s, z) c = {Q}(b, s, z) y = {DQ}(c, s, z)",
    ]
    check_pass(QUANTIZED, examples=[build(text(body), 21, **used(body)) for body in bodies], cases=60)
