"""Less common forms on which rules must fire too. They also give `check_pass` a start in those branches."""

import numpy as np
import pytest

import graphopt
from graphopt.testing import assert_equivalent
from tests.passes.tables import model_text
from tests.support import build


def floats(*shape):
    numbers = ", ".join(f"{number:.2f}" for number in np.random.default_rng(shape).uniform(0.5, 1.5, shape).flat)
    return f"float[{','.join(map(str, shape))}]{{{numbers}}}"


def ints(*numbers):
    return f"int64[{len(numbers)}]{{{', '.join(map(str, numbers))}}}"


def cut(source, start, end, axis):
    return f"Slice({source}, {ints(start)}, {ints(end)}, {ints(axis)})"


def loop(inputs, carried, body, results):
    return f"Loop<body = b (int64 i, bool c, {carried}) => ({results}) {{ {body} }}>({inputs})"


IMAGE, MATRIX, HEADS = "float[1,2,4,4] x", "float[2,2] x", "float[2,2,2,2]"
CONV, PRODUCT = f"t = Conv(x, {floats(2, 2, 1, 1)})", f"t = MatMul(x, {floats(2, 2)})"
OTHER_PRODUCT = f"u = MatMul(z, {floats(2, 2)})"
POOL = "kernel_shape=[2, 2], strides=[2, 2]"
TABLES = f"{floats(1, 2, 1)}, {floats(1, 2, 1)}"
CACHES = ", ".join(f"{HEADS} {name}" for name in ("q", "k", "v", "pk", "pv"))

# fmt: off
FORMS = [
    ("distribute_constant_factor", MATRIX, "a = Mul(x, float{0.5}); b = Add(a, float{1}); y = Mul(b, float{0.25})"),
    ("rejoin_pieces", "float[6,6] x", f"a = {cut('x', 0, 2, 0)}; b = {cut('x', 2, 4, 0)}; c = {cut('x', 4, 6, 0)}; y = Concat<axis=0>(a, b, c)"),
    ("remove_zero_bias", MATRIX, f"y = Gemm(x, {floats(2, 2)}, float[2]{{0, 0}})"),
    ("unflatten_product", "float[2,2,4] x", f"m = Reshape(x, {ints(4, 4)}); p = Gemm(m, {floats(4, 4)}); y = Reshape(p, {ints(2, 2, 4)})"),
    ("unflatten_product", "float[2,2,4] x", f"m = Reshape(x, {ints(4, 4)}); p = Gemm(m, {floats(4, 4)}, {floats(4)}); y = Reshape(p, {ints(2, 2, 4)})"),
    ("restore_leading_axes", "float[2,2,4] x", f"m = Reshape(x, {ints(4, 4)}); p = MatMul(m, {floats(4, 4)}); s = Softmax(p); y = Reshape(s, {ints(2, 2, 4)})"),
    ("precompute_table", "int64[2] x", f"t = Gather({floats(2, 2)}, x); a = Add(t, {floats(2)}); y = Relu(a)"),
    ("fold_into_earlier_weights", "int64[2] x", f"t = Gather({floats(2, 2)}, x); y = Mul(t, {floats(2)})"),
    ("fold_into_earlier_weights", IMAGE, f"{CONV}; p = AveragePool<{POOL}, pads=[1, 1, 1, 1]>(t); y = Add(p, float{{2}})"),
    ("fold_into_earlier_weights", "float[1,2,3,3] x", f"{CONV}; p = AveragePool<{POOL}>(t); y = Add(p, float{{2}})"),
    ("fold_into_earlier_weights", IMAGE, f"{CONV}; p = MaxPool<{POOL}>(t); y = Mul(p, float{{2}})"),
    ("fold_into_earlier_weights", MATRIX, f"{PRODUCT}; g = Gather<axis=1>(t, {ints(1, 0)}); y = Mul(g, float{{2}})"),
    ("fold_into_earlier_weights", MATRIX, f"{PRODUCT}; p = Transpose<perm=[1, 0]>(t); y = Mul(p, {floats(2, 1)})"),
    ("fold_into_earlier_weights", MATRIX, f"t = MatMul({floats(2, 2)}, x); y = Mul(t, float{{2}})"),
    ("fold_into_earlier_weights", MATRIX, f"t = Mul(x, {floats(2)}); a = Add(t, {floats(2)}); y = Mul(a, {floats(2)})"),
    ("fold_into_earlier_weights", f"{MATRIX}, float[2,2] z", f"{PRODUCT}; p = MatMul(t, z); y = Mul(p, float{{2}})"),
    ("fold_into_earlier_weights", f"{MATRIX}, float[2,2] z", f"{PRODUCT}; {OTHER_PRODUCT}; a = Add(t, u); y = Mul(a, {floats(2)})"),
    ("fold_into_earlier_weights", f"{MATRIX}, float[2,2] z", f"t = Gemm(x, {floats(2, 2)}, {floats(2)}); a = Add(z, t); y = Add(a, {floats(2)})"),
    ("fold_into_earlier_weights", IMAGE, f"t = GroupNormalization<num_groups=2>(x, {floats(2)}, {floats(2)}); y = Mul(t, {floats(2, 1, 1)})", 21),
    ("fold_into_later_weights", MATRIX, f"a = Mul(x, float{{2}}); r = PRelu(a, {floats(2, 2)}); y = MatMul(r, {floats(2, 2)})"),
    ("fold_into_later_weights", MATRIX, f"a = Mul(x, float{{2}}); y = Gemm(a, {floats(2, 2)}, {floats(2, 2)})"),
    ("absorb_affine_into_normalization", MATRIX, f"n = RMSNormalization(x, {floats(2)}); y = Mul(n, {floats(2)})", 23),
    ("absorb_attention_scale", CACHES, "a = Mul(q, float{0.5}); y = Attention(a, k, v, , pk, pv)", 23),
    ("absorb_unrotated_features", "float[1,2,2,4] x", f"a = {cut('x', 0, 2, 3)}; b = {cut('x', 2, 4, 3)}; r = RotaryEmbedding(a, {TABLES}); y = Concat<axis=3>(r, b)", 23),
    ("merge_sibling_projections", "float[1,2,3] x", "; ".join(f"y{n} = Conv(x, {floats(2, 2, 1).replace('}', f'{n}}}')})" for n in range(1, 5))),
    ("gather_grid", "float[2,2,2] x", "y = GatherND(x, int64[2,1]{1, 0})"),
    ("condition_is_true_inside", "int64 n, float[2] x", "y = " + loop("n, , x", "float[2] a", "d = Identity(c); f = Cast<to=1>(c); r = Add(a, f)", "bool d, float[2] r")),
    ("merge_common_subexpressions", IMAGE, f"y, i = MaxPool<{POOL}>(x); z, y2 = MaxPool<{POOL}>(x); y1 = Neg(z)"),
]
# fmt: on


@pytest.mark.parametrize("row", FORMS, ids=[row[0] for row in FORMS])
def test_it_fires_and_keeps_the_results(row):
    name, inputs, body, opset = (*row, 18)[:4]
    model = build(model_text(inputs, body, opset), opset)
    result = model.copy()
    assert graphopt.PassManager([name]).run(result).hits[name]
    assert_equivalent(model, result)


@pytest.mark.parametrize(("name", "trips"), [("remove_invariant_loop_values", 2), ("inline_single_trip", 1)])
def test_a_loop_that_hands_on_a_sequence(name, trips):
    body = "d = Identity(c) r = Neg(a)"
    text = f"""(seq(float[2]) s, float[2] x) => (seq(float[2]) t, float[2] y) <int64 n = {{{trips}}}> {{
        t, y = {loop("n, , s, x", "seq(float[2]) q, float[2] a", body, "bool d, seq(float[2]) q, float[2] r")}
    }}"""
    model = build(text)
    result = model.copy()
    assert graphopt.PassManager([name]).run(result).hits[name]
    assert_equivalent(model, result)
