import numpy as np

from graphopt.passes.fusions import FUSIONS
from tests.passes.tables import model_text, table_test
from tests.support import assert_rewrites

X = "float[N,3] x"
XW = f"{X}, float[N,3] w"
ERF = "d = Div(x, float{1.4142135}); c = Erf(d)"
CUBIC = "p = Pow(x, float{3}); q = Mul(p, float{0.044715}); s = Add(x, q); d = Mul(s, float{0.7978846}); c = Tanh(d)"
FACTORED = """p = Mul(x, float{0.044715}); q = Mul(p, x); s = Add(q, float{1}); r = Mul(x, float{0.7978846})
              d = Mul(r, s); c = Tanh(d)"""
GATE = "g = Add(c, float{1}); m = Mul(x, g); y = Mul(m, float{0.5})"
GATES = (
    GATE,
    "g = Add(float{1}, c); h = Mul(x, float{0.5}); y = Mul(h, g)",
    "g = Add(c, float{1}); h = Div(g, float{2}); y = Mul(h, x)",
    "h = Mul(c, float{0.5}); g = Add(h, float{0.5}); y = Mul(x, g)",
)
SUMMED, PROJECT = "h = Mul(x, float{0.5}); g = Mul(h, c)", "y = MatMul(a, float[3,1]{1, 2, 3})"
RELU6 = "a = Add(x, float{3}); c = Clip(a, float{0}, float{6})"
SIXTH = "HardSigmoid<alpha=0.16666667, beta=0.5>(x)"
SOFTPLUS = "c = Greater(x, float{20}); s = Softplus(x); y = Where(c, x, s)"


def softmax(axes="int64[1]{1}", keep=1, top="x"):
    return f"m = ReduceMax<keepdims={keep}>({top}, {axes}); s = Sub(x, m); e = Exp(s); t = ReduceSum<keepdims={keep}>(e, {axes})"


OLD_SOFTMAX = "m = ReduceMax<axes={0}>(x); s = Sub(x, m); e = Exp(s); t = ReduceSum<axes={0}>(e); y = Div(e, t)"
JAX_SOFTMAX = """r = ReduceMax<keepdims=0>(x, int64[1]{1}); f = Max(float{-inf}, r); m = Unsqueeze(f, int64[1]{1})
    s = Sub(x, m); e = Exp(s); u = ReduceSum<keepdims=0>(e, int64[1]{1}); t = Unsqueeze(u, int64[1]{1}); y = Div(e, t)"""

# fmt: off
test_gelu = table_test([
    *(("fuse_gelu", X, f"{ERF}; {gate}", "y = Gelu(x)", 20) for gate in GATES),
    *(("fuse_gelu", X, f"{curve}; {GATE}", 'y = Gelu<approximate="tanh">(x)', 20) for curve in (CUBIC, FACTORED)),
    ("fuse_gelu", "float16[N,3] x",
     "d = Mul(x, float16{14760}); c = Erf(d); g = Add(c, float16{15360}); m = Mul(x, g); y = Mul(m, float16{14336})",
     "y = Gelu(x)", 20),
    ("fuse_gelu", X, f"{ERF}; {SUMMED}; a = Add(h, g); {PROJECT}", f"a = Gelu(x); {PROJECT}", 20),
    ("fuse_gelu", X, f"{ERF}; {SUMMED}; y = Add(h, g)", None, 20),
    ("fuse_gelu", X, f"{ERF}; {GATE}", None, 19),
    ("fuse_gelu", "double[N,3] x", f"{CUBIC}; {GATE}".replace("float", "double"), None, 20),
    *(("fuse_gelu", XW, body, None, 20) for body in (
        f"{ERF}; {GATE}".replace("1.4142135", "1.41"), f"{ERF}; {GATE}".replace("Mul(x, g)", "Mul(w, g)"),
        f"{ERF}; {GATE}".replace("Erf", "Tanh"), f"{CUBIC}; {GATE}".replace("float{3}", "float{2}"),
        f"{CUBIC}; {GATE}".replace("Pow(x", "Pow(w"), f"{ERF}; {GATE}; y2 = Neg(c)")),
])

test_hard_gates = table_test([
    ("fuse_hard_sigmoid", X, f"{RELU6}; y = Div(c, float{{6}})", f"y = {SIXTH}"),
    ("fuse_hard_sigmoid", X, "m = Mul(x, float{0.2}); a = Add(m, float{0.5}); y = Clip(a, float{0}, float{1})", "y = HardSigmoid(x)"),
    ("fuse_hard_sigmoid", X, "a = Add(x, float{3}); m = Div(a, float{6}); y = Clip(m, float{0}, float{1})", f"y = {SIXTH}"),
    ("fuse_hard_sigmoid", X, f"{RELU6}; y = Div(c, float{{5}})", None),
    ("fuse_hard_sigmoid", X, f"{RELU6}; y = Div(c, float{{6}})".replace("{0}", "{-1}"), None),
    ("fuse_hard_sigmoid", X, "c = Clip(x, float{0}, float{6}); y = Div(c, float{6})", None),
    ("fuse_hard_sigmoid", X, "m = Mul(x, float{1e30}); y = Clip(m, float{0}, float{1})", None),
    ("fuse_hard_sigmoid", "int32[N,3] x", f"{RELU6}; y = Div(c, float{{6}})".replace("float", "int32"), None),
    ("fuse_gating_hard_sigmoid", X, f"{RELU6}; m = Mul(x, c); y = Div(m, float{{6}})", f"h = {SIXTH}; y = Mul(x, h)"),
    ("fuse_gating_hard_sigmoid", X, f"{RELU6}; m = Mul(x, c); y = Mul(m, float{{6}})", None),
    ("fuse_hard_swish", X, f"h = {SIXTH}; y = Mul(h, x)", "y = HardSwish(x)"),
    ("fuse_hard_swish", X, f"h = {SIXTH}; y = Mul(h, x)", None, 13),
    ("fuse_hard_swish", X, "h = HardSigmoid(x); y = Mul(h, x)", None),
])

test_other_activations = table_test([
    ("fuse_swish", X, "s = Sigmoid(x); y = Mul(x, s)", "y = Swish(x)", 24),
    ("fuse_swish", X, "m = Mul(x, float{1.702}); s = Sigmoid(m); y = Mul(s, x)", "y = Swish<alpha=1.702>(x)", 24),
    ("fuse_swish", XW, "s = Sigmoid(w); y = Mul(x, s)", None, 24),
    ("fuse_swish", X, "s = Sigmoid(x); y = Mul(x, s)", None, 23),
    ("fuse_swish", X, "s = Sigmoid(x); y = Mul(x, s)", None, 25),
    ("fuse_swish", "float[N,1,3] x", "c = Conv(x, float[1,1,1]{2}); s = Sigmoid(c); y = Mul(c, s)", None, 24),
    ("fuse_mish", X, "s = Softplus(x); t = Tanh(s); y = Mul(x, t)", "y = Mish(x)"),
    ("fuse_mish", XW, "s = Softplus(x); t = Tanh(s); y = Mul(w, t)", None),
    ("fuse_softplus", X, SOFTPLUS, "y = Softplus(x)"),
    ("fuse_softplus", X, SOFTPLUS.replace("20", "2"), None),
    ("fuse_softsign", X, "a = Abs(x); s = Add(a, float{1}); y = Div(x, s)", "y = Softsign(x)"),
    ("fuse_softsign", X, "a = Abs(x); s = Add(a, float{2}); y = Div(x, s)", None),
    ("fuse_leaky_relu", X, "m = Mul(x, float{0.25}); y = Max(m, x)", "y = LeakyRelu<alpha=0.25>(x)"),
    ("fuse_leaky_relu", X, "m = Mul(x, float{0.25}); c = Less(x, float{0}); y = Where(c, m, x)", "y = LeakyRelu<alpha=0.25>(x)"),
    ("fuse_leaky_relu", X, "m = Mul(x, float{2}); y = Max(m, x)", None),
])

test_softmax = table_test([
    ("fuse_softmax", X, f"{softmax()}; y = Div(e, t)", "y = Softmax<axis=1>(x)"),
    ("fuse_softmax", X, JAX_SOFTMAX, "y = Softmax<axis=1>(x)"),
    ("fuse_softmax", "float[N,3,2] x", OLD_SOFTMAX.format("[1, 2]"), "y = Softmax<axis=1>(x)", 11),
    ("fuse_softmax", "float[N,3,2] x", OLD_SOFTMAX.format("[1]"), None, 11),
    ("fuse_softmax", X, f"{softmax('int64[2]{0, 1}')}; y = Div(e, t)", None),
    ("fuse_softmax", "float[3,3] x", f"{softmax(keep=0)}; y = Div(e, t)", None),
    ("fuse_softmax", "float[2,3] x, float[2,3] w", f"{softmax(top='w')}; y = Div(e, t)", None),
    ("fuse_softmax", X, "e = Exp(x); t = ReduceSum(e, int64[1]{1}); y = Div(e, t)", None),
    ("fuse_log_softmax", X, f"{softmax()}; l = Log(t); y = Sub(s, l)", "y = LogSoftmax<axis=1>(x)"),
    ("fuse_log_softmax", X, f"{softmax().replace('Exp(s)', 'Exp(x)')}; l = Log(t); y = Sub(s, l)", None),
])
# fmt: on


def test_special_numbers_come_out_as_before():
    feeds = {"x": np.array([[np.inf, -np.inf, np.nan], [1e30, -1e30, 0], [-np.inf] * 3, [-np.inf, 0, 90]], np.float32)}
    for body, fused in (
        (f"{ERF}; {GATE}", "Gelu"),
        (f"{CUBIC}; {GATE}", "Gelu"),
        (f"{RELU6}; m = Mul(x, c); y = Div(m, float{{6}})", "HardSwish"),
        (SOFTPLUS, "Softplus"),
        (JAX_SOFTMAX, "Softmax"),
    ):
        assert_rewrites(FUSIONS, model_text(X, body, 20), [fused], opset=20, feeds=feeds)
