import numpy as np
import pytest

from graphopt.passes.weights import WEIGHTS
from graphopt.passes.weights.scaling import fold_into_earlier_weights
from tests.support import apply, assert_rewrites, assert_unchanged, build

NORMALIZE = "BatchNormalization <epsilon = 0.1> (t, gain, offset, mean, variance)"


def statistics(channels, dtype=np.float32):
    rng = np.random.default_rng(1)
    spans = {"gain": (-2, 2), "offset": (-1, 1), "mean": (-1, 1), "variance": (0.5, 2)}
    return {name: rng.uniform(*span, channels).astype(dtype) for name, span in spans.items()}


def image(body, result="?,?,?,?"):
    return f"(float[N,4,5,5] x) => (float[{result}] y) {{ {body} }}"


def matrix(body):
    return f"(float[N,4] x) => (float[?,?] y) {{ {body} }}"


def number(value):
    return np.float32(value)


@pytest.mark.parametrize(
    ("layer", "weight"),
    [
        ("Conv (x, w)", (6, 4, 3, 3)),
        ("Conv <group = 2, pads = [1,1,1,1]> (x, w, b)", (6, 2, 3, 3)),
        ("ConvTranspose (x, w, b)", (4, 6, 2, 2)),
        ("ConvTranspose <group = 2> (x, w)", (4, 3, 2, 2)),
    ],
)
def test_batch_normalization_folds_into_convolutions(layer, weight):
    text = image(f"t = {layer} y = {NORMALIZE}")
    assert_rewrites(WEIGHTS, text, [layer.split()[0]], w=weight, b=(6,), **statistics(6))


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize(
    ("layer", "weight"),
    [
        ("Gemm <alpha = 2.0, beta = 0.25, transB = 1> (x, w, b)", (3, 4)),
        ("Gemm (x, w, b)", (4, 3)),
        ("MatMul (x, w)", (4, 3)),
    ],
)
def test_batch_normalization_folds_into_products(layer, weight, opset):
    text = matrix(f"t = {layer} y = {NORMALIZE}")
    assert_rewrites(WEIGHTS, text, ["Gemm"], opset=opset, w=weight, b=(3,), **statistics(3))


def test_folding_keeps_the_names_of_the_result_and_the_weight():
    text = image(f"t = Conv (x, w) n = {NORMALIZE} y = Sigmoid (n)")
    result = assert_rewrites(WEIGHTS, text, ["Conv", "Sigmoid"], w=(6, 4, 1, 1), **statistics(6))
    conv = result.graph.nodes[0]
    assert (conv.output.name, conv.inputs[1].name) == ("n", "w")


@pytest.mark.parametrize("step", ["Mul (t, c)", "Div (t, c)", "Add (c, t)", "Sub (t, c)", "Sub (c, t)"])
@pytest.mark.parametrize("constant", [(), (4, 1, 1), (1, 4, 1, 1)])
@pytest.mark.parametrize(
    "layer", ["Conv (x, w, b)", "InstanceNormalization (x, g, b)", "BatchNormalization (x, g, b, b, g)"]
)
def test_steps_fold_into_the_layer_before(layer, constant, step):
    text = image(f"t = {layer} y = {step}")
    assert_rewrites(WEIGHTS, text, [layer.split()[0]], w=(4, 4, 3, 3), b=(4,), g=(4,), c=constant)


def test_steps_fold_into_layer_normalization():
    text = matrix("t = LayerNormalization (x, g) u = Mul (t, c) y = Add (u, d)")
    assert_rewrites(WEIGHTS, text, ["LayerNormalization"], g=(4,), c=(4,), d=(4,))


def test_a_scale_folds_into_an_embedding():
    text = "(int64[N] x) => (float[N,3] y) { t = Gather (w, x) y = Mul (t, c) }"
    assert_rewrites(fold_into_earlier_weights, text, ["Gather"], w=(5, 3), c=())


def test_a_scale_folds_into_a_matrix_on_the_left():
    text = "(float[N,4,2] x) => (float[N,3,2] y) { t = MatMul (w, x) y = Mul (t, c) }"
    assert_rewrites(WEIGHTS, text, ["MatMul"], w=(3, 4), c=(3, 1))


def test_a_scale_becomes_alpha_where_the_weight_is_computed():
    text = "(float[N,4] x, float[4,3] w) => (float[N,3] y) { t = Gemm (x, w, b) y = Mul (t, c) }"
    assert_rewrites(WEIGHTS, text, ["Gemm"], b=(3,), c=())


def test_the_attention_scale_folds_into_the_query():
    text = """(float[N,3,4] x, float[N,2,2,3] k) => (float[N,2,3,3] y) <int64[4] heads = {0,3,2,2}> {
        p = MatMul (x, w) q = Add (b, p) r = Reshape (q, heads) t = Transpose <perm = [0,2,1,3]> (r)
        s = MatMul (t, k) y = Div (s, c) }"""
    assert_rewrites(WEIGHTS, text, ["MatMul", "Add", "Reshape", "Transpose", "MatMul"], w=(4, 4), b=(4,), c=())


@pytest.mark.parametrize(
    ("between", "result", "constant"),
    [
        ("Transpose <perm = [0,2,3,1]> (t)", "?,?,?,?", (6,)),
        ("Relu (t)", "?,?,?,?", (6, 1, 1)),
        ("MaxPool <kernel_shape = [2,2]> (t)", "?,?,?,?", (6, 1, 1)),
        ("Reshape (t, split)", "?,?,?,?", (3, 1)),
        ("Reshape (t, split)", "?,?,?,?", (2, 1, 1)),
    ],
)
def test_a_scale_passes_what_it_commutes_with(between, result, constant):
    text = image(f"t = Conv (x, w) u = {between} y = Mul (u, c)", result)
    expected = ["Conv", between.split()[0]]
    assert_rewrites(WEIGHTS, text, expected, w=(6, 4, 1, 1), c=constant, split=np.array([0, 2, 3, 25]))


def test_a_shift_of_one_part_of_a_split_folds():
    text = """(float[N,4] x) => (float[N,2] y, float[N,4] z) <int64[2] sizes = {4,2}> {
        t = Gemm (x, w, b) z, u = Split <axis = 1> (t, sizes) y = Add (u, c) }"""
    assert_rewrites(WEIGHTS, text, ["Gemm", "Split"], w=(4, 6), b=(6,), c=())


def test_a_scale_folds_into_both_terms_of_a_sum():
    text = image("n = Neg (x) s = Conv (x, w) t = Conv (n, v) u = Add (s, t) y = Div (u, c)")
    assert_rewrites(WEIGHTS, text, ["Neg", "Conv", "Conv", "Add"], w=(2, 4, 1, 1), v=(2, 4, 1, 1), c=())


@pytest.mark.parametrize(
    ("body", "constant"),
    [
        ("t = Conv (x, w) y = Mul (t, c)", (5,)),
        ("t = Conv (x, w) y = Add (t, c)", (5, 5)),
        ("t = Conv (x, w) y = Div (c, t)", ()),
        ("t = Conv (x, w) u = Mul (t, c) y = Add (t, u)", ()),
        ("t = Conv (x, w) y = Mul (t, c)", number(np.inf)),
        ("t = Conv (x, w) y = Mul (t, c)", number(3e38)),
        ("t = Conv (x, w) y = Mul (t, c)", number(1e-44)),
        ("t = Conv (x, w) u = Relu (t) y = Mul (u, c)", number(-2)),
        ("t = Conv (x, w) u = Relu (t) y = Add (u, c)", ()),
        ("t = Conv (x, w) u = Sigmoid (t) y = Mul (u, c)", ()),
        ("t = Conv (x, w) u = MaxPool <kernel_shape = [2,2]> (t) y = Mul (u, c)", number(-2)),
        ("t = Conv (x, w) u = AveragePool <kernel_shape = [1,2], pads = [1,1,1,1]> (t) y = Add (u, c)", ()),
        ("t = Conv (x, w) u = MaxPool <kernel_shape=[2,2], pads=[1,1,1,1], dilations=[6,6]> (t) y = Add (u, c)", ()),
        (
            "t = Conv (x, w) u = AveragePool <kernel_shape = [2,2], pads = [1,1,1,1], count_include_pad = 1> (t)"
            "y = Add (u, c)",
            (),
        ),
        ("t = Conv (x, w, large) y = Sub (t, c)", number(1e7)),
    ],
)
def test_steps_that_do_not_fold_upstream(body, constant):
    assert_unchanged(WEIGHTS, image(body), w=(5, 4, 1, 1), c=constant, large=np.full(5, 1e7, np.float32))


def test_a_constant_that_enlarges_the_result_stays():
    assert_unchanged(WEIGHTS, image("t = Conv (x, w) y = Mul (t, c)"), w=(1, 4, 1, 1), c=(3, 1, 1))
    assert_unchanged(WEIGHTS, image("t = Conv (x, w) y = Mul (t, c)", "?,?,?,?,?"), w=(3, 4, 1, 1), c=(1, 1, 1, 1, 1))


def test_a_shared_weight_is_not_copied():
    text = image("n = Neg (x) s = Conv (n, w) t = Conv (x, w) u = Mul (t, c) y = Max (s, u)")
    assert_unchanged(WEIGHTS, text, w=(16, 4, 3, 3), c=())


def test_an_overridable_weight_stays():
    text = "(float[N,4] x, float[4,3] w) => (float[N,3] y) { t = MatMul (x, w) y = Mul (t, c) }"
    assert_unchanged(WEIGHTS, text, w=(4, 3), c=())


def test_training_normalization_stays():
    text = image("t = Conv (x, w) y, m, v = BatchNormalization <training_mode = 1> (t, gain, offset, mean, variance)")
    assert_unchanged(WEIGHTS, text, w=(6, 4, 1, 1), **statistics(6))


@pytest.mark.parametrize(("weight", "folds"), [(1.0, True), (6e4, False), (1e-4, False)])
def test_half_precision_weights_stay_in_range(weight, folds):
    text = "(float16[1,1,2,2] x) => (float16[1,2,2,2] y) { t = Conv (x, w) y = Mul (t, c) }"
    factors = np.array([4, 0.01], np.float16).reshape(2, 1, 1)
    result, _ = apply(WEIGHTS, build(text, w=np.full((2, 1, 1, 1), weight, np.float16), c=factors))
    assert len(result.graph) == 2 - folds


def test_a_half_precision_weight_does_not_become_subnormal_even_without_rounding():
    text = "(float16[1,1,2] x) => (float16[1,1,2] y) { t = Conv (x, w) y = Mul (t, c) }"
    assert_unchanged(WEIGHTS, text, w=np.full((1, 1, 1), 2**-12, np.float16), c=np.array(2**-12, np.float16))


@pytest.mark.parametrize(
    ("step", "layer", "weight"),
    [
        ("Mul (x, c)", "Conv <pads = [1,1,1,1], group = 2> (u, w)", (6, 2, 3, 3)),
        ("Div (x, c)", "ConvTranspose <group = 2> (u, w)", (4, 3, 2, 2)),
        ("Sub (x, c)", "Conv <group = 2> (u, w)", (6, 2, 3, 3)),
        ("Add (x, c)", 'Conv <auto_pad = "SAME_UPPER"> (u, w)', (6, 4, 1, 1)),
        (NORMALIZE.replace("(t,", "(x,"), "Conv (u, w)", (6, 4, 2, 2)),
    ],
)
def test_steps_fold_into_the_convolution_after(step, layer, weight):
    text = image(f"u = {step} y = {layer}")
    assert_rewrites(WEIGHTS, text, [layer.split()[0]], w=weight, c=(4, 1, 1), **statistics(4))


def test_batch_normalization_folds_through_flatten_into_gemm():
    text = image(f"t = Sigmoid (x) n = {NORMALIZE} f = Flatten (n) y = Gemm <alpha = 0.5, transB = 1> (f, w)", "?,?")
    assert_rewrites(WEIGHTS, text, ["Sigmoid", "Flatten", "Gemm"], w=(3, 100), **statistics(4))


def test_a_shift_folds_into_the_add_after_a_matmul():
    text = "(float[N,2,4] x) => (float[N,2,3] y) { u = Sub (x, c) t = MatMul (u, w) y = Add (b, t) }"
    assert_rewrites(WEIGHTS, text, ["MatMul", "Add"], w=(4, 3), b=(3,), c=(4,))


def test_a_scale_passes_a_rectifier_and_a_concat_downstream():
    text = image("u = Div (x, c) r = LeakyRelu (u) k = Concat <axis = 1> (x, r) y = Conv (k, w)")
    assert_rewrites(WEIGHTS, text, ["LeakyRelu", "Concat", "Conv"], w=(2, 8, 1, 1), c=())


@pytest.mark.parametrize(
    ("body", "constant"),
    [
        ("u = Add (x, c) y = Conv <pads = [1,1,1,1]> (u, w)", ()),
        ('u = Add (x, c) y = Conv <auto_pad = "SAME_UPPER"> (u, w)', ()),
        ("u = Add (x, c) y = ConvTranspose (u, w)", ()),
        ("u = Sub (x, c) y = Conv (u, w)", number(1e6)),
        ("u = Mul (x, c) y = Conv (u, w)", number(1e20)),
        ("u = Mul (x, c) t = Conv <pads = [1,1,1,1]> (u, w) y = Add (t, u)", ()),
        ("u = Mul (x, c) y = InstanceNormalization (u, g, g)", ()),
        ("e = Erf (x) p = Add (e, g1) m = Mul (x, p) u = Mul (m, c) y = Conv (u, w)", number(0.5)),
        ("s = Sqrt (x) d = Div (x, s) u = Mul (d, c) y = Conv (u, w)", (4, 1, 1)),
    ],
)
def test_steps_that_do_not_fold_downstream(body, constant):
    assert_unchanged(WEIGHTS, image(body), w=(4, 4, 3, 3), c=constant, g=(4,), g1=number(1))


@pytest.mark.parametrize("body", ["t = Mul (x, c) y = Add (t, d)", "t = Sub (x, c) y = Div (t, d)"])
def test_scale_and_shift_become_batch_normalization(body):
    assert_rewrites(WEIGHTS, image(body), ["BatchNormalization"], c=(4, 1, 1), d=(1, 4, 1, 1))


def test_scale_and_shift_that_stay_apart():
    body = "t = Mul (x, c) y = Add (t, d)"
    assert_unchanged(WEIGHTS, image(body), c=(5,), d=(5,))
    assert_unchanged(WEIGHTS, image(body), c=(), d=())
    assert_unchanged(WEIGHTS, matrix(body), c=(4,), d=(4,))
    assert_unchanged(WEIGHTS, f"(float[N,4,1,1] x) => (float[N,4,1,1] y) {{ {body} }}", c=(4, 1, 1), d=(4, 1, 1))


def test_scales_on_both_factors_of_a_product_become_one():
    text = "(float[N,2,3] q, float[N,3,2] k) => (float[N,2,2] y) { a = Mul (q, c) b = Mul (k, c) y = MatMul (a, b) }"
    assert_rewrites(WEIGHTS, text, ["Mul", "MatMul"], c=number(0.3))


def rotated(extra="", last="Add (a, b)"):
    return f"""(float[N,4] x, float[N,4] cos, float[N,4] sin) => (float[N,4] y) {{
        q = MatMul (x, w) a = Mul (q, cos) l, r = Split <axis = 1, num_outputs = 2> (q) n = Neg (r)
        t = Concat <axis = 1> (n, l) b = Mul (t, sin) {extra} s = {last} y = Mul (s, c) }}"""


def test_a_scale_passes_a_rotary_embedding():
    assert_rewrites(WEIGHTS, rotated(), ["MatMul", "Mul", "Split", "Neg", "Concat", "Mul", "Add"], w=(4, 4), c=())


@pytest.mark.parametrize(
    "text",
    [
        rotated("e = Mul (b, q)", "Add (a, e)"),
        rotated("e = Mul (b, b)", "Add (a, e)"),
        rotated("e = Add (b, x)", "Add (a, e)"),
        rotated("e = Tanh (b)", "Add (a, e)"),
        rotated().replace("y = Mul (s, c)", "u = Mul (s, c) y = Max (u, t)"),
    ],
)
def test_a_scale_stays_behind_forks_that_are_not_linear(text):
    assert_unchanged(WEIGHTS, text, w=(4, 4), c=())


def test_a_shift_of_zero_forms_no_batch_normalization():
    zeros = np.full((4, 1, 1), -0.0, np.float32)
    assert_unchanged(WEIGHTS, image("t = Mul (x, c) y = Add (t, d)"), c=(4, 1, 1), d=zeros)
