import numpy as np

import graphopt
from tests.passes.tables import model_text, table_test
from tests.support import assert_same_results, build, ops

X, SQUARE = "float[N,2,3] x", "float[3,3] x"
S, B = "float[3]{1, 2, 3}", "float[3]{4, 5, 6}"
LAST, MIDDLE = "int64[1]{-1}", "int64[1]{1}"
AFFINE = f"g = Mul(n, {S}); y = Add(g, {B})"
CHANNEL_AFFINE = "g = Mul(n, float[2,1]{1, 2}); y = Add(g, float[2,1]{3, 4})"
LAYER_NORM = f"y = LayerNormalization<epsilon=0.01>(x, {S}, {B})"


def spread(axes=LAST, keep=1):
    mean = f"ReduceMean<keepdims={keep}>"
    return f"""m = {mean}(x, {axes}); c = Sub(x, m); p = Pow(c, float{{2}}); v = {mean}(p, {axes})
               e = Add(v, float{{0.01}}); r = Sqrt(e)"""


def standard(axes=LAST, keep=1):
    return f"{spread(axes, keep)}; n = Div(c, r)"


def old(text):
    """With the axes as attributes."""
    return text.replace(f", {LAST})", ")").replace("ReduceMean<", "ReduceMean<axes=[-1], ")


FLAX = f"""t = ReduceSum<keepdims=0>(x, {LAST}); a = Div(t, float{{3}}); q = Mul(x, x)
    u = ReduceSum<keepdims=0>(q, {LAST}); b = Mul(u, float{{0.33333334}}); aa = Mul(a, a); d = Sub(b, aa)
    v = Max(float{{0}}, d); k = Unsqueeze(v, {LAST}); e = Add(k, float{{0.01}}); r = Sqrt(e); i = Reciprocal(r)
    f = Mul(i, {S}); m = Unsqueeze(a, {LAST}); c = Sub(x, m); g = Mul(c, f); y = Add(g, {B})"""
KERAS = f"{spread()}; f = Div({S}, r); g = Mul(x, f); h = Mul(m, f); o = Sub({B}, h); y = Add(g, o)"
RMS = f"p = Mul(x, x); v = ReduceMean(p, {LAST}); e = Add(v, float{{0.01}}); r = Sqrt(e); i = Reciprocal(r); n = Mul(x, i)"
UNITS = "float[2]{1, 1}, float[2]{-0.0, -0.0}"
GROUPS = f"""a = Reshape(x, int64[3]{{0, 2, -1}}); n = InstanceNormalization(a, {UNITS}); b = Reshape(n, int64[3]{{2, 4, 3}})
    g = Mul(b, float[4,1]{{1, 2, 3, 4}}); y = Add(g, float[4,1]{{5, 6, 7, 8}})"""
WIDENED = "w = Cast<to=1>(x); n = RMSNormalization(w, float[3]{1, 1, 1}); h = Cast<to=10>(n); y = Mul(s, h)"

# fmt: off
test_layer_normalization = table_test([
    *(("fuse_layer_normalization", X, body, LAYER_NORM) for body in (f"{standard()}; {AFFINE}", FLAX, KERAS)),
    ("fuse_layer_normalization", X, f"{standard()}; y = Neg(n)", "n = LayerNormalization<epsilon=0.01>(x, float[3]{1, 1, 1}); y = Neg(n)"),
    ("fuse_layer_normalization", f"{X}, float[3] s", f"{standard()}; g = Mul(s, n); y = Add(g, x)",
     "g = LayerNormalization<epsilon=0.01>(x, s); y = Add(g, x)"),
    ("fuse_layer_normalization", X, f"{standard(MIDDLE)}; {CHANNEL_AFFINE}",
     """t = Transpose<perm=[0, 2, 1]>(x); n = LayerNormalization<epsilon=0.01>(t, float[2]{1, 2}, float[2]{3, 4})
        y = Transpose<perm=[0, 2, 1]>(n)"""),
    ("fuse_layer_normalization", X, old(f"{standard()}; {AFFINE}"), None, 16),
    ("fuse_layer_normalization", SQUARE, f"{standard(keep=0)}; {AFFINE}", None),
    ("fuse_layer_normalization", "float[2,N] x", f"{standard()}; y = Neg(n)", None),
    ("fuse_layer_normalization", "double[N,3] x", f"{standard()}; {AFFINE}".replace("float", "double"), None),
    *(("fuse_layer_normalization", f"{X}, float[N,2,3] w", body, None) for body in (
        f"{standard()}; {CHANNEL_AFFINE}",
        f"{standard()}; {AFFINE}".replace("Div(c", "Div(x"),
        f"{standard()}; {AFFINE}".replace("Sub(x", "Sub(w"),
        f"{standard()}; {AFFINE}".replace(f"(p, {LAST}", f"(p, {MIDDLE}"),
        f"{standard()}; {AFFINE}".replace("float{2}", "float{4}"),
        f"{standard()}; {AFFINE}".replace("0.01", "-0.01"),
        f"{standard()}; {AFFINE}; y2 = Neg(r)",
        FLAX.replace("Div(t, float{3})", "Div(t, float{2})"), FLAX.replace("Max(float{0}", "Max(float{1}"),
        FLAX.replace("Mul(a, a)", "Mul(b, b)"), KERAS.replace("Mul(m, f)", "Mul(v, f)"))),
])

test_instance_normalization = table_test([
    ("fuse_instance_normalization", "float[N,2,L] x", f"{standard()}; {CHANNEL_AFFINE}", None),  # L may be 0
    ("layer_norm_as_instance_norm", "float[N,2,L] x", old(f"{standard()}; y = Neg(n)"), None, 16),
    ("fuse_instance_normalization", "float[N,2,5] x", f"{standard()}; {CHANNEL_AFFINE}",
     "y = InstanceNormalization<epsilon=0.01>(x, float[2]{1, 2}, float[2]{3, 4})"),
    ("fuse_instance_normalization", "float[N,2,5] x, float[N,2,1] s", f"{standard()}; y = Mul(n, s)",
     f"n = InstanceNormalization<epsilon=0.01>(x, {UNITS}); y = Mul(n, s)"),
    ("fuse_instance_normalization", X, FLAX,
     f"n = InstanceNormalization<epsilon=0.01>(x, {UNITS}); {AFFINE}"),
    ("fuse_instance_normalization", "float[N,3] x", KERAS,
     f"""u = Unsqueeze(x, {MIDDLE}); i = InstanceNormalization<epsilon=0.01>(u, float[1]{{1}}, float[1]{{-0.0}})
         n = Squeeze(i, {MIDDLE}); {AFFINE}"""),
    ("fuse_instance_normalization", X, f"{standard()}; {AFFINE}", None),
    ("fuse_instance_normalization", X, f"{RMS}; {CHANNEL_AFFINE}", None),
    ("layer_norm_as_instance_norm", X, old(f"{standard()}; {AFFINE}"), f"n = InstanceNormalization<epsilon=0.01>(x, {UNITS}); {AFFINE}", 16),
    ("layer_norm_as_instance_norm", X, old(f"{standard()}; {AFFINE}"), None, 17),
    ("layer_norm_as_instance_norm", SQUARE, old(f"{standard()}; {AFFINE}"), None, 16),
    ("instance_norm_to_layer_norm", X, f"n = InstanceNormalization<epsilon=0.01>(x, {UNITS}); {AFFINE}", LAYER_NORM),
    ("instance_norm_to_layer_norm", X, f"n = InstanceNormalization(x, {UNITS.replace('1, 1', '1, 2')}); {AFFINE}", None),
    ("instance_norm_to_layer_norm", X, f"n = InstanceNormalization(x, {UNITS.replace('-', '')}); {AFFINE}", None),
    ("instance_norm_to_layer_norm", X, f"n = InstanceNormalization(x, {UNITS}); {CHANNEL_AFFINE}", None),
])

test_rms_normalization = table_test([
    ("fuse_rms_normalization", X, f"{RMS}; {AFFINE}", f"g = RMSNormalization<epsilon=0.01>(x, {S}); y = Add(g, {B})", 23),
    ("fuse_rms_normalization", X, f"{RMS}; {AFFINE}", None, 22),
    *(("fuse_rms_normalization", f"{X}, float[N,2,3] w", f"{body}; {AFFINE}", None, 23) for body in (
        RMS.replace(LAST, MIDDLE), RMS.replace("Mul(x, i)", "Mul(w, i)"), RMS.replace("ReduceMean", "ReduceSum"))),
])

test_parameters = table_test([
    ("absorb_affine_into_normalization", X, f"n = LayerNormalization(x, {S}); g = Mul(n, float{{2}}); y = Add(g, {B})",
     f"y = LayerNormalization(x, float[3]{{2, 4, 6}}, {B})"),
    ("absorb_affine_into_normalization", X, f"n = InstanceNormalization(x, {UNITS}); {CHANNEL_AFFINE}",
     "y = InstanceNormalization(x, float[2]{1, 2}, float[2]{3, 4})"),
    ("absorb_affine_into_normalization", X, f"n = InstanceNormalization(x, {UNITS}); {AFFINE}", None),
    ("absorb_affine_into_normalization", X, f"n = LayerNormalization(x, {S}); y = Mul(n, float{{3e38}})", None),
    ("absorb_affine_into_normalization", X, f"n = LayerNormalization(x, {S}, float[3]{{1e9, 0, 0}}); y = Add(n, float{{-1e9}})", None),
    ("absorb_affine_into_normalization", X, "n = LayerNormalization(x, float[3]{1e38, 1, 1}); y = Mul(n, float{2})", None),
    ("fuse_layer_normalization", X, f"{spread()}; f = Div(float[3]{{3e38, 1, 1}}, r); g = Mul(x, f); h = Mul(m, f); o = Sub({B}, h); y = Add(g, o)", None),
    ("layer_norm_as_instance_norm", "float[2,2,3] x", standard().replace("keepdims=1", "axes=[-1]").replace(f", {LAST}", "") + "; y = Mul(n, float[2,1]{3e38, 1})", None, 16),
    ("fuse_group_normalization", "float[2,4,3] x", GROUPS.replace("{1, 2, 3, 4}", "{3e38, 2, 3, 4}"), None, 21),
    ("absorb_affine_into_normalization", X, f"n = RMSNormalization(x, {S}); y = Add(n, {B})", None, 23),
    ("absorb_casts_into_normalization", "float16[N,3] x, float16[3] s", WIDENED, "y = RMSNormalization(x, s)", 23),
    ("absorb_casts_into_normalization", "float16[N,3] x, float16[3] s", WIDENED.replace("1, 1, 1", "1, 1, 2"), None, 23),
    ("absorb_casts_into_normalization", "float16[2,3] x, float16[2,1] s", WIDENED, None, 23),
    ("fuse_group_normalization", "float[2,4,3] x", GROUPS,
     "y = GroupNormalization<num_groups=2>(x, float[4]{1, 2, 3, 4}, float[4]{5, 6, 7, 8})", 21),
    ("fuse_group_normalization", "float[2,4,3] x", GROUPS.replace("{1, 1}", "{1, 2}"), None, 21),
    ("fuse_group_normalization", "float[2,4,3] x", GROUPS.replace("{0, 2, -1}", "{1, 2, -1}"), None, 21),
    ("fuse_group_normalization", "float[2,4,3] x", GROUPS, None, 20),
])
# fmt: on


def test_instance_normalization_with_a_dynamic_number_of_channels():
    model = build(model_text("float[N,C,3] x", old(KERAS), 13), 13)
    result = graphopt.optimize(model, target="smallest")
    assert "InstanceNormalization" in ops(result)
    assert_same_results(model, result)


def test_a_later_opset_brings_layer_normalization_back():
    model = build(model_text("float[N,L,3] x", old(f"{standard()}; {AFFINE}"), 11), 11)
    plain = graphopt.optimize(model, target="smallest")
    assert ops(plain)[-3:] == ["InstanceNormalization", "Mul", "Add"]
    for shape in ((2, 0, 3), (0, 2, 3), (2, 5, 3)):
        assert_same_results(model, plain, {"x": np.random.default_rng(0).random(shape, np.float32)})
    assert ops(graphopt.optimize(plain, opset=17)) == ["LayerNormalization"]
