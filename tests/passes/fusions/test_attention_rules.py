import numpy as np
import onnx
import pytest

import graphopt
from graphopt.manager.pipeline import find_pass
from graphopt.optimizer import optimize_in_place
from graphopt.runtime.registry import find_kernel
from tests.passes.tables import model_text, table_test
from tests.support import assert_rewrites, assert_same_results, build, ops, random_feeds, run_onnxruntime

QKV = "float[2,2,3,4] q, float[2,2,3,4] k, float[2,2,3,4] v"
LOWEST = "-3.4028235e38"
PRODUCT = "t = Transpose<perm=[0, 1, 3, 2]>(k); p = MatMul(q, t)"
SCORES = f"{PRODUCT}; s = Mul(p, float{{0.25}})"
WEIGH = "w = Softmax(s); y = MatMul(w, v)"
FUSED = "y = Attention<scale=0.25>(q, k, v)"
CAUSAL = "y = Attention<scale=1.0, is_causal=1>(q, k, v)"
BIAS = "float[3,3]{1, 2, 3, 4, 5, 6, 7, 8, 9}"


def masked(mask, before=""):
    return f"{before}; {PRODUCT}; s = Add(p, {mask}); {WEIGH}"


def triangle(above, first=0):
    return f"float[3,3]{{{first}, {above}, {above}, 0, 0, {above}, 0, 0, 0}}"


def repeated(name, axis=2, target="2, 2, 2, 3, 4"):
    return f"""{name}u = Unsqueeze({name}, int64[1]{{{axis}}}); {name}e = Expand({name}u, int64[5]{{{target}}})
               {name}r = Reshape({name}e, int64[4]{{2, 4, 3, 4}})"""


def heads(name, source=None):
    return (
        f"{name}s = Reshape({source or name}, int64[4]{{0, 0, 2, 4}}); {name}h = Transpose<perm=[0, 2, 1, 3]>({name}s)"
    )


GROUPED = "float[2,4,3,4] q, float[2,2,3,4] k, float[2,2,3,4] v"
CACHED = f"{QKV}, float[2,2,5,4] pk, float[2,2,5,4] pv"
APPEND = "y2 = Concat<axis=2>(pk, k); y3 = Concat<axis=2>(pv, v)"
PACKED = "float[2,3,8] q, float[2,3,8] k, float[2,3,8] v"
SPLIT = f"{heads('q')}; {heads('k')}; {heads('v')}; a = Attention(qh, kh, vh); y = Transpose<perm=[0, 2, 1, 3]>(a)"

# fmt: off
test_attention = table_test([(*row, 23) for row in [
    ("fuse_attention", QKV, f"{SCORES}; {WEIGH}", FUSED),
    ("fuse_attention", QKV, f"""a = Mul(q, float{{0.5}}); t = Transpose<perm=[0, 1, 3, 2]>(k); b = Div(t, float{{2}})
                                s = MatMul(a, b); {WEIGH}""", FUSED),
    ("fuse_attention", QKV, f"""a = Reshape(k, int64[3]{{4, 3, 4}}); b = Transpose<perm=[0, 2, 1]>(a)
        t = Reshape(b, int64[4]{{2, 2, 4, 3}}); p = MatMul(q, t); s = Div(p, float{{4}}); {WEIGH}""", FUSED),
    ("fuse_attention", "float[2,2,3,4] q, float[2,1,3,4] k, float[2,1,3,4] v", f"{SCORES}; {WEIGH}", FUSED),
    ("fuse_attention", QKV, f"{PRODUCT}; d = Div(p, float{{4}}); h = Tanh(d); s = Mul(h, float{{2}}); {WEIGH}",
     "y = Attention<scale=0.5, softcap=2.0>(q, k, v)"),
    ("fuse_attention", f"{PACKED}", f"t = Transpose<perm=[0, 2, 1]>(k); s = MatMul(q, t); {WEIGH}",
     "y = Attention<scale=1.0, q_num_heads=1, kv_num_heads=1>(q, k, v)"),
    ("fuse_attention", QKV.replace("float", "float16"), f"{PRODUCT}; s = Cast<to=1>(p); f = Softmax(s); w = Cast<to=10>(f); y = MatMul(w, v)",
     "y = Attention<scale=1.0, softmax_precision=1>(q, k, v)"),
    ("fuse_attention", QKV, masked(BIAS), f"y = Attention<scale=1.0>(q, k, v, {BIAS})"),
    ("fuse_attention", QKV, masked(triangle("-inf")), CAUSAL),
    ("fuse_attention", QKV, masked(triangle(LOWEST)), CAUSAL),
    *(("fuse_attention", QKV, masked(mask), f"y = Attention<scale=1.0>(q, k, v, {mask})")
      for mask in (triangle(-100), triangle("-inf", first=1))),
    ("fuse_attention", QKV, masked(triangle("-inf", first="-inf")), None),
    ("fuse_attention", QKV, f"{SCORES}; {WEIGH}".replace("Softmax", "Softmax<axis=2>"), None),
    ("fuse_attention", QKV, f"{SCORES}; {WEIGH}".replace("0.25", "-0.25"), None),
    ("fuse_attention", QKV, f"{SCORES}; {WEIGH}; y2 = Neg(w)", None),
    ("fuse_attention", QKV, f"{SCORES}; {WEIGH}; y2 = Neg(p)", None),
    ("fuse_attention", QKV, f"{PRODUCT}; a = Add(p, {BIAS}); s = Mul(a, float{{2}}); {WEIGH}", None),
    ("fuse_attention", QKV, f"{SCORES}; f = Softmax(s); n = IsNaN(f); w = Where(n, float{{0}}, f); y = MatMul(w, v)", None),
    ("fuse_attention", f"{QKV}, bool[3,3] c", f"{PRODUCT}; s = Where(c, p, float{{{LOWEST}}}); {WEIGH}", None),
    ("fuse_attention", f"{QKV}, float[2,2,3,3] m", masked("m"), None),
    ("fuse_attention", QKV.replace("[2,", "[1,"), masked("float[2,1,1,1]{1, 2}"), None),
    *(("fuse_attention", inputs, f"{SCORES}; {WEIGH}".replace("float", inputs.split("[")[0]), None) for inputs in (
        QKV.replace("2,2,3,4] k", "1,2,3,4] k"), QKV.replace("2,2,3,4] q", "2,1,3,4] q"), QKV.replace("2,2,3,4] q", "2,2,L,4] q"),
        QKV.replace("2,2,", "1,1,"), QKV.replace("float", "double"))),
]])

test_attention_inputs = table_test([(*row, 23) for row in [
    ("absorb_attention_scale", QKV, "a = Mul(q, float{0.5}); y = Attention(a, k, v)", FUSED),
    ("absorb_attention_scale", QKV, "a = Mul(q, float{-0.5}); y = Attention(a, k, v)", None),
    ("absorb_attention_scale", QKV.replace("float", "float16"), "a = Mul(q, float16{31743}); y = Attention(a, k, v)", None),
    ("absorb_attention_scale", QKV.replace("float", "double"), "a = Div(q, double{3}); y = Attention(a, k, v)", None),
    ("pack_attention_heads", "float[1,1,1,1] q, float[1,1,1,0] v", "a = Attention(q, q, v); y = Transpose<perm=[0,2,1,3]>(a)", None),
    ("absorb_attention_scale", CACHED, "a = Mul(k, float{0.5}); y, y2, y3 = Attention(q, a, v, , pk, pv)", None),
    ("share_attention_heads", GROUPED, f"{repeated('k')}; {repeated('v')}; y = Attention(q, kr, vr)", "y = Attention(q, k, v)"),
    ("share_attention_heads", GROUPED, f"{repeated('k', 1)}; {repeated('v', 1)}; y = Attention(q, kr, vr)", None),
    ("share_attention_heads", GROUPED.replace("[2,2", "[1,2"), f"{repeated('k')}; {repeated('v')}; y = Attention(q, kr, vr)", None),
    ("absorb_attention_cache", CACHED, f"{APPEND}; y = Attention(q, y2, y3)", "y, y2, y3 = Attention(q, k, v, , pk, pv)"),
    ("absorb_attention_cache", CACHED, f"{APPEND}; y = Attention<is_causal=1>(q, y2, y3)", None),
    ("absorb_attention_cache", CACHED, f"{APPEND}; y = Attention(q, y2, y3); y4 = Neg(y2)", None),
    ("absorb_attention_cache", CACHED.replace("3,4] v", "4,4] v").replace("5,4] pv", "4,4] pv"), f"{APPEND}; y = Attention(q, y2, y3)", None),
    ("pack_attention_heads", PACKED, SPLIT, "a = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v); y = Reshape(a, int64[4]{0, 0, 2, 4})"),
    ("pack_attention_heads", PACKED, f"{SPLIT}; y2 = Neg(a)", None),
    ("pack_attention_heads", f"{PACKED}, float[2,2,3,4] c", SPLIT.replace("kh, vh)", "c, c)"), None),
]])

TABLE = "float[2,2,3,4] x, float[2,1,3,2] f"
TABLES = "d = Concat<axis=3>(f, f); c = Cos(d); s = Sin(d)"
HALVES = "a, b = Split<axis=3, num_outputs=2>(x)"
ROTATE = f"{HALVES}; n = Neg(b); t = Concat<axis=3>(n, a); l = Mul(x, c); r = Mul(t, s); y = Add(l, r)"
CACHES = "float[2,2,3,4] x, float[2,1,3,2] c, float[2,1,3,2] s"
PAIRS = "ac = Mul(a, c); bs = Mul(b, s); re = Sub(ac, bs); bc = Mul(b, c); as = Mul(a, s); im = Add(as, bc)"
SQUEEZED = "cq = Squeeze(c, int64[1]{1}); sq = Squeeze(s, int64[1]{1})"
ALTERNATE = """a = Slice(x, int64[1]{0}, int64[1]{4}, int64[1]{3}, int64[1]{2})
               b = Slice(x, int64[1]{1}, int64[1]{4}, int64[1]{3}, int64[1]{2})"""
STACK = """ru = Unsqueeze(re, int64[1]{4}); iu = Unsqueeze(im, int64[1]{4}); j = Concat<axis=4>(ru, iu)
           y = Reshape(j, int64[4]{2, 2, 3, 4})"""
PARTIAL = "float[2,2,3,6] x, float[2,3,2] c"
PARTLY = "a, b = Split<axis=3>(x, int64[2]{4, 2}); r = RotaryEmbedding(a, c, c); y = Concat<axis=3>(r, b)"

test_rotary = table_test([(*row, 23) for row in [
    ("fuse_rotary_embedding", TABLE, f"{TABLES}; {ROTATE}", f"c = Cos(f); s = Sin(f); {SQUEEZED}; y = RotaryEmbedding(x, cq, sq)"),
    ("fuse_rotary_embedding", "float[2,2,3,4] x, float[2,1,3,4] c, float[2,1,3,4] s", ROTATE, None),
    ("fuse_rotary_embedding", "float[2,2,1,4] x", f"c = Cos(float[4]{{1, 2, 3, 4}}); s = Sin(float[4]{{1, 2, 1, 2}}); {ROTATE}", None),
    ("fuse_rotary_embedding", TABLE, f"{TABLES}; {ROTATE}".replace("Neg(b)", "Neg(a)").replace("(n, a)", "(n, b)"), None),
    ("fuse_rotary_embedding", TABLE.replace("2,1,3,2", "2,2,3,2"), f"{TABLES}; {ROTATE}", None),
    ("fuse_rotary_embedding", TABLE.replace("2,2,3,4", "1,2,3,4"), f"{TABLES}; {ROTATE}", None),
    ("fuse_rotated_pairs", CACHES, f"{HALVES}; {PAIRS}; y = Concat<axis=3>(re, im)", f"{SQUEEZED}; y = RotaryEmbedding(x, cq, sq)"),
    ("fuse_rotated_pairs", CACHES, f"{ALTERNATE}; {PAIRS}; {STACK}", f"{SQUEEZED}; y = RotaryEmbedding<interleaved=1>(x, cq, sq)"),
    ("fuse_rotated_pairs", CACHES, f"{ALTERNATE}; {PAIRS}; y = Concat<axis=3>(re, im)", None),
    ("fuse_rotated_pairs", CACHES, f"{HALVES}; {PAIRS}; {STACK}", None),
    ("fuse_rotated_pairs", CACHES, f"{HALVES}; {PAIRS}; y = Concat<axis=2>(re, im)", None),
    ("absorb_unrotated_features", PARTIAL, PARTLY, "y = RotaryEmbedding<rotary_embedding_dim=4>(x, c, c)"),
    ("absorb_unrotated_features", PARTIAL, PARTLY.replace("a, b =", "b, a =").replace("4, 2", "2, 4"), None),
]])
# fmt: on


def test_rotation_with_positions_before_heads():
    inputs = "float[2,3,2,4] x, float[2,3,1,2] c, float[2,3,1,2] s"
    text = model_text(inputs, f"{HALVES}; {PAIRS}; y = Concat<axis=3>(re, im)", 23)
    after = ["Squeeze", "Squeeze", "Reshape", "RotaryEmbedding", "Reshape"]
    assert_rewrites(find_pass("fuse_rotated_pairs"), text, after, opset=23)


def layer(mask, scores="s = Add(p, m)", weigh="w = Softmax(s)", inputs="bool[N,1,1,N] c"):
    """Self-attention with dynamic sizes, the way that exporters write it."""
    body = f"""{mask}; kx = Sin(x); vx = Cos(x); {heads("q", "x")}; {heads("k", "kx")}; {heads("v", "vx")}
        t = Transpose<perm=[0, 1, 3, 2]>(kh); p = MatMul(qh, t); {scores}; {weigh}; a = MatMul(w, vh)
        b = Transpose<perm=[0, 2, 1, 3]>(a); y = Reshape(b, int64[3]{{0, 0, 8}})"""
    return build(model_text(f"float[N,N,8] x, {inputs}", body))


def fused(model):
    result = graphopt.optimize(model, opset=23)
    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert ops(result).count("Attention") == 1 and not {"Softmax", "Transpose"} & set(ops(result)), result
    assert not optimize_in_place(result.copy(), opset=23).changed
    return result


GUARDED = "f = Softmax(s); n = IsNaN(f); w = Where(n, float{0}, f)"


@pytest.mark.parametrize("hidden", [LOWEST, "-inf", "-10000"])
@pytest.mark.parametrize("weigh", ["w = Softmax(s)", GUARDED], ids=["plain", "guarded"])
@pytest.mark.parametrize("form", ["added", "filled", "given"])
def test_a_row_without_keys_comes_out_as_before(hidden, weigh, form):
    visible = np.array([[1, 1, 0], [0, 0, 0], [1, 1, 1]], bool).reshape(3, 1, 1, 3)
    if form == "given":
        model = layer("", weigh=weigh, inputs="float[N,1,1,N] m")
        extra = {"m": np.where(visible, 0, float(hidden)).astype(np.float32)}
    elif form == "added":
        model, extra = layer(f"m = Where(c, float{{0}}, float{{{hidden}}})", weigh=weigh), {"c": visible}
    else:
        model, extra = layer("", f"s = Where(c, p, float{{{hidden}}})", weigh), {"c": visible}
    if (form, hidden) == ("filled", "-10000"):  # it replaces the scores, where a mask would only shift them
        assert "Attention" not in ops(graphopt.optimize(model, opset=23))
        return
    feeds = {**random_feeds(model, 3), **extra}
    (expected,), (got,) = run_onnxruntime(model, feeds), run_onnxruntime(fused(model), feeds)
    np.testing.assert_allclose(got, expected, atol=2e-3 if hidden == "-10000" else 1e-5)


LENGTH = "z = Shape<start=1, end=2>(x); zz = Concat<axis=0>(z, z)"
COUNT = """z = Shape<start=1, end=2>(x); l = Squeeze(z); r = Range(int64{0}, l, int64{1})
           column = Unsqueeze(r, int64[1]{1})"""
HIDE = "m = Where(u, float{0}, float{-inf})"


@pytest.mark.parametrize(
    ("mask", "causal"),
    [
        (f"{LENGTH}; e = Expand(float{{-inf}}, zz); m = Trilu(e, int64{{1}})", True),
        (f"{LENGTH}; e = Expand(float{{-inf}}, zz); m = Trilu(e, int64{{2}})", False),
        (f"{LENGTH}; e = Expand(bool{{1}}, zz); u = Trilu<upper=0>(e); {HIDE}", True),
        (f"{LENGTH}; e = Expand(bool{{1}}, zz); u = Trilu(e); {HIDE}", False),
        (f"{COUNT}; u = LessOrEqual(r, column); {HIDE}", True),
        (f"{COUNT}; o = Greater(r, column); m = Where(o, float{{{LOWEST}}}, float{{0}})", True),
        (f"{COUNT}; u = LessOrEqual(column, r); {HIDE}", False),
        (f"{COUNT}; u = Less(r, column); {HIDE}", False),
        (f"{LENGTH}; u = Slice(bool[3,3]{{1, 0, 0, 1, 1, 0, 1, 1, 1}}, int64[2]{{0, 0}}, zz); {HIDE}", True),
    ],
)
def test_causal_masks_become_the_attribute(mask, causal):
    model = layer(mask)
    result = fused(model)
    assert [node.get("is_causal") for node in result.graph if node.op == "Attention"] == [causal]
    for size in (3, 1):
        assert_same_results(model, result, random_feeds(model, size))


STRETCH = """t = Concat<axis=0>(b, int64[2]{2, 2}, l, f); ku = Unsqueeze(k, int64[1]{2}); vu = Unsqueeze(v, int64[1]{2})
    ke = Expand(ku, t); ve = Expand(vu, t); h = Concat<axis=0>(b, int64[1]{4}, l, f); kr = Reshape(ke, h)
    vr = Reshape(ve, h)"""
ONE_BROADCAST = [[1 if axis == one else 3 for axis in range(6)] for one in range(7)]
CAUSAL_AS_M = "z = Shape<start=2>(m); e = Expand(float{-inf}, z); u = Trilu(e, int64{1})"


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("scores", ["s = Identity(p)", "s = Add(p, m)", f"{CAUSAL_AS_M}; s = Add(p, u)"])
def test_a_mask_that_is_broadcast_after_all_gives_the_same_or_fails(grouped, scores):
    sizes = "b = Shape<end=1>(k); l = Shape<start=3>(m); f = Shape<start=3>(q)"
    copies = f"{sizes}; {STRETCH}" if grouped else "kr = Identity(k); vr = Identity(v)"
    body = f"""{copies}; kt = Transpose<perm=[0, 1, 3, 2]>(kr); p = MatMul(q, kt); {scores}; w = Softmax(s)
        a = MatMul(w, vr); y = Transpose<perm=[0, 2, 1, 3]>(a)"""
    pairs = 2 if grouped else 4
    model = build(
        model_text(f"float[N,4,N,4] q, float[N,{pairs},N,4] k, float[N,{pairs},N,4] v, float[N,1,N,N] m", body)
    )
    result, rng = graphopt.optimize(model, opset=23), np.random.default_rng(0)
    assert "Attention" in ops(result)
    for batch, length, keys, masks, rows, columns in ONE_BROADCAST:
        shapes = (batch, 4, length, 4), *[(batch, pairs, keys, 4)] * 2, (masks, 1, rows, columns)
        feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in zip("qkvm", shapes, strict=True)}
        try:
            (expected,), (got,) = run_onnxruntime(model, feeds), run_onnxruntime(result, feeds)
        except Exception:
            assert 1 in (batch, length, keys, masks, rows, columns)
        else:
            np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)


def test_dynamic_sizes_wait_for_the_option():
    model = layer("m = Where(c, float{0}, float{-10000})")
    for options in ({}, {"opset": 23, "skip": ["assume_regular_attention"]}):
        result = model.copy()
        report = optimize_in_place(result, **options)
        assert "Attention" not in ops(result)
        saving = "--opset 23 could save about 10 more nodes, by forming Attention."
        assert report.hints == [f"{saving} The runtime must then have it: MNN 3.6 has no Attention."]
        assert_same_results(model, result)
    assert not optimize_in_place(model, opset=23).hints


def test_a_decoder_step_becomes_three_operators():
    def rotate(name):
        return f"""{name}a, {name}b = Split<axis=3, num_outputs=2>({name}h); {name}n = Neg({name}b)
            {name}t = Concat<axis=3>({name}n, {name}a); {name}l = Mul({name}h, c); {name}m = Mul({name}t, s)
            {name}o = Add({name}l, {name}m)"""

    def repeat(name):
        return f"""{name}u = Unsqueeze({name}, int64[1]{{2}}); {name}e = Expand({name}u, int64[5]{{1, 1, 2, 1, 1}})
            {name}r = Reshape({name}e, int64[4]{{0, 4, -1, 4}})"""

    body = f"""d = Concat<axis=2>(f, f); c = Cos(d); s = Sin(d); kx = Sin(x); vx = Cos(x); qx = Concat<axis=2>(x, x)
        qs = Reshape(qx, int64[4]{{0, 0, 4, 4}}); qh = Transpose<perm=[0, 2, 1, 3]>(qs); {heads("k", "kx")}
        {heads("v", "vx")}; {rotate("q")}; {rotate("k")}; y2 = Concat<axis=2>(pk, ko); y3 = Concat<axis=2>(pv, vh)
        {repeat("y2")}; {repeat("y3")}; t = Transpose<perm=[0, 1, 3, 2]>(y2r); p = MatMul(qo, t); w = Softmax(p)
        a = MatMul(w, y3r); b = Transpose<perm=[0, 2, 1, 3]>(a); y = Reshape(b, int64[3]{{0, 0, 16}})"""
    model = build(model_text("float[N,N,8] x, float[1,N,2] f, float[N,2,N,4] pk, float[N,2,N,4] pv", body))
    result = fused(model)
    assert ops(result).count("RotaryEmbedding") == 2 and "Reshape" not in ops(result)
    for size in (3, 1):
        assert_same_results(model, result, random_feeds(model, size))


STACKED = "r = Reshape(x, int64[5]{0, 0, 3, 2, 4}); t = Transpose<perm=[2, 0, 3, 1, 4]>(r)"
HEADS_TOGETHER = "b = Transpose<perm=[0, 2, 1, 3]>(a); y = Reshape(b, int64[3]{0, 0, 8})"


@pytest.mark.parametrize(
    "split",
    [
        f"{STACKED}; q = Gather(t, int64{{1}}); k = Gather(t, int64{{0}}); v = Gather(t, int64{{-1}})",
        f"""{STACKED}; c, d, e = Split<num_outputs=3>(t); q = Squeeze(c, int64[1]{{0}}); k = Squeeze(d, int64[1]{{0}})
            v = Squeeze(e, int64[1]{{0}})""",
        """r = Reshape(x, int64[4]{0, 0, 6, 4}); t = Transpose<perm=[0, 2, 1, 3]>(r)
           q, k, v = Split<axis=1>(t, int64[3]{2, 2, 2})""",
    ],
)
def test_heads_out_of_one_projection(split):
    model = build(model_text("float[N,N,24] x", f"{split}; a = Attention(q, k, v); {HEADS_TOGETHER}", 23), 23)
    result = graphopt.optimize(model)
    assert ops(result) == ["Split", "Attention"]
    assert_same_results(model, result)


def test_heads_with_the_positions_first():
    body = """r = Reshape(x, int64[3]{3, -1, 4}); t = Transpose<perm=[1, 0, 2]>(r); q = Reshape(t, int64[4]{-1, 2, 3, 4})
        a = Attention(q, q, q); b = Transpose<perm=[2, 0, 1, 3]>(a); y = Reshape(b, int64[3]{0, 0, 8})"""
    model = build(model_text("float[3,N,8] x", body, 23), 23)
    result = graphopt.optimize(model)
    assert ops(result) == ["Transpose", "Attention", "Transpose"]
    assert_same_results(model, result)


def test_no_attention_where_onnxruntime_has_no_kernel():
    model = build(model_text(QKV, f"{SCORES}; {WEIGH}"))
    assert [("Attention" in ops(graphopt.optimize(model, opset=opset))) for opset in (22, 24, 25)] == [
        False,
        True,
        False,
    ]


def test_one_head_of_keys_and_values_is_packed_too():
    body = f"{heads('q')}; u = Unsqueeze(k, int64[1]{{1}}); a = Attention(qh, u, u); {HEADS_TOGETHER}"
    text = model_text("float[2,3,8] q, float[2,5,4] k", body, 23)
    assert_rewrites([find_pass("pack_attention_heads"), find_pass("layout")], text, ["Attention"], opset=23)


@pytest.mark.parametrize(("queries", "keys"), [(1, 3), (2, 4), (4, 2)])
def test_a_causal_mask_counts_from_the_top_left(queries, keys):
    inputs = f"float[2,2,{queries},4] q, float[2,2,{keys},4] k, float[2,2,{keys},4] v"
    mask = np.triu(np.full((queries, keys), -np.inf, np.float32), 1)
    text = model_text(f"{inputs}, float[{queries},{keys}] m", masked("m"), 23).replace(
        f", float[{queries},{keys}] m", ""
    )
    result = assert_rewrites(find_pass("fuse_attention"), text, ["Attention"], opset=23, m=mask)
    assert result.graph.nodes[0].get("is_causal")


def test_infinite_scores_give_nan_in_the_reference_kernel_too():
    model = graphopt.optimize(build(model_text(QKV, f"{SCORES}; {WEIGH}", 23), 23), target="smallest")
    feeds = dict.fromkeys("kv", np.ones((2, 2, 3, 4), np.float32)) | {"q": np.full((2, 2, 3, 4), -np.inf, np.float32)}
    assert ops(model) == ["Attention"]
    (node,) = model.graph.nodes
    with np.errstate(all="ignore"):
        result, *_ = find_kernel(node).bind(node, np)(*(feeds[name] for name in "qkv"))
    assert np.isnan(result).all()
