import numpy as np
import pytest

import graphopt
from graphopt import DType, Tensor
from graphopt.errors import UsageError
from graphopt.ir import SparseTensor
from graphopt.reporting.cost import measure
from graphopt.reporting.summary import summarize
from graphopt.reporting.weights import parameters_by_type
from tests.support import build

HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]> '
FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]> '


@pytest.mark.parametrize(
    ("inputs", "call", "expected"),
    [
        ("float[2,4,8,8] a, float[6,2,3,3] b", "Conv<group=2, strides=[2,2]>(a, b)", 2 * 6 * 3 * 3 * 2 * 9),
        ("float[1,4,5,5] a, float[4,3,2,2] b", "ConvTranspose<strides=[2,2]>(a, b)", 4 * 25 * 3 * 4),
        ("float[7,1,3,4] a, float[2,4,5] b", "MatMul(a, b)", 7 * 2 * 3 * 4 * 5),
        ("float[4] a, float[4] b", "MatMul(a, b)", 4),
        ("float[4,3] a, float[5,4] b", "Gemm<transA=1, transB=1>(a, b)", 3 * 4 * 5),
        ("uint8[3,4] a, uint8[4,5] b", "MatMulInteger(a, b)", 3 * 4 * 5),
        ("float[2,3,4] a, float[1,4,5] b", 'Einsum<equation="...ij,...jk->...ik">(a, b)', 2 * 3 * 4 * 5),
        ("float[2,3] a, float[3,4] b, float[4,5] c", 'Einsum<equation="ij,jk,kl">(a, b, c)', 24 + 40),
        ("float[9,2,3] a, float[1,20,3] b, float[1,20,5] c", "LSTM<hidden_size=5>(a, b, c)", 18 * 20 * 8),
        ("float[1,4,3,8] a, float[1,2,5,8] b, float[1,2,5,6] c", "Attention(a, b, c)", 4 * 3 * 5 * (8 + 6)),
    ],
)
def test_products(inputs, call, expected):
    cost = measure(build(f"({inputs}) => (y) {{ y = {call} }}", opset=23))
    assert (cost.multiply_adds, cost.flops, cost.uncounted) == (expected, 2 * expected, [])


def test_bias_and_elementwise_work_are_flops_but_moves_are_not():
    text = "(float[3,4] x) => (y) { a = Gemm(x, w, b) c = Relu(a) y = Transpose(c) }"
    assert measure(build(text, w=(4, 5), b=(5,))).flops_by_operator == {"Gemm": 2 * 60 + 15, "Relu": 15}


def test_sizes_are_given_or_said_to_be_assumed():
    model = build("(float[batch,length,4] x, float[?] z) => (y) { y = MatMul(x, w) }", w=(4, 5))
    before = str(model)
    assert measure(model).assumed == {"batch": 1, "length": 128, "z[0]": 128}
    cost = measure(model, dims={"length": 7, "z[0]": 2})
    assert (cost.assumed, cost.multiply_adds, cost.input_types["z"]) == ({"batch": 1}, 140, "float[2]")
    assert measure(model, {"x": [2, 3, 4]}).multiply_adds == 120
    assert str(model) == before
    with pytest.raises(UsageError, match="did you mean 'batch'"):
        measure(model, dims={"bacth": 1})


def test_sizes_that_cannot_run():
    assert measure(build("(float[1,n] x) => (y) { y = MatMul(x, w) }", w=(224, 2))).assumed == {"n": 224}
    model = build("(float[1,n] x) => (y) { y = MatMul(x, w) }", w=(77, 2))
    assert "MatMul" in measure(model).problem
    with pytest.raises(UsageError, match="cannot run"):
        measure(model, dims={"n": 5})


def test_peak_memory_follows_lifetimes():
    chain = "(float[100] x) => (y) { a = Relu(x) b = Neg(a) c = Abs(b) y = Add(c, %s) }"
    assert measure(build(chain % "c")).peak_activation_bytes == 800
    assert measure(build(chain % "x")).peak_activation_bytes == 1200
    weights = build("(float[1,50] x) => (y) { t = Transpose(w) y = MatMul(x, t) }", w=(10, 50))
    assert measure(weights).peak_activation_bytes == 240


def test_a_body_keeps_what_it_captures_alive():
    model = build("""(float[100] x, bool c) => (y) { a = Relu(x) b = Neg(x) s = ReduceSum(b)
        y = If(c) <then_branch = t () => (p) { p = Add(a, s) }, else_branch = e () => (q) { q = Neg(a) }> }""")
    assert measure(model).peak_activation_bytes == 1201


@pytest.mark.parametrize(("condition", "expected", "guesses"), [("c", 32, 1), ("never", 16, 0)])
def test_branches(condition, expected, guesses):
    model = build(
        f"""(float[1,4] x, bool c) => (y) <bool never = {{0}}> {{ y = If({condition}) <
            then_branch = t () => (p) {{ h = MatMul(x, w) p = MatMul(h, w) }},
            else_branch = e () => (q) {{ q = MatMul(x, w) }}> }}""",
        w=(4, 4),
    )
    cost = measure(model)
    assert (cost.multiply_adds, len(cost.control_flow)) == (expected, guesses)


@pytest.mark.parametrize(
    ("start", "condition", "turns", "guesses"),
    [
        ('five, ""', "Identity(c)", 5, 0),
        ("five, yes", "Identity(c)", 5, 0),
        ('n, ""', "Identity(c)", 1, 1),
        ('"", yes', "Less(j, five)", 5, 0),
        ("five, yes", "Less(j, n)", 5, 1),
    ],
)
def test_loops(start, condition, turns, guesses):
    model = build(
        f"""(float[1,4] x, int64 n) => (y) <int64 five = {{5}}, int64 one = {{1}}, bool yes = {{1}}> {{
            y = Loop({start}, x) <body = b (int64 i, bool c, float[1,4] s) => (bool d, float[1,4] t) {{
                j = Add(i, one) d = {condition} t = MatMul(s, w) }}> }}""",
        w=(4, 4),
    )
    cost = measure(model)
    assert (cost.multiply_adds, len(cost.control_flow)) == (16 * turns, guesses)


def test_scan():
    text = """(float[2,7,4] x) => (y) { y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [1],
        body = b (float[2,4] s) => (t) { t = MatMul(s, w) }> }"""
    assert measure(build(text, w=(4, 4))).multiply_adds == 7 * 32


def test_each_call_counts_at_its_own_shapes_and_stored_constants_once():
    model = build(f"""{HEADER} g (float[1,2] a, float[3,2] b) => (y, z) {{ y = local.f(a) z = local.f(b) }}
        {FUNCTION} f (x) => (y) {{ w = Constant<value = float[2,2] {{1, 0, 0, 1}}>() y = MatMul(x, w) }}""")
    assert (measure(model).multiply_adds, summarize(model).parameters) == (16, 4)


def test_what_cannot_be_counted_is_named():
    text = "g (float[4] x) => (y, z) { a = NonZero(x) y = Neg(a) z = local.Mystery(x) }"
    cost = measure(build(HEADER + text))
    assert {caveat.operator for caveat in cost.uncounted} == {"Neg", "local::Mystery"}
    assert cost.unsized_values == 3


def test_a_size_computed_in_floats_is_followed():
    model = build(
        """(float[n] x) => (y) <int64[1] zero = {0}> {
            s = Shape(x) f = Cast<to=1>(s) r = Sqrt(f) e = Cast<to=7>(r) p = Slice(x, zero, e) y = MatMul(p, p) }"""
    )
    assert measure(model, dims={"n": 49}).multiply_adds == 7


@pytest.mark.parametrize("name", ["FLOAT", "FLOAT16", "BFLOAT16", "COMPLEX64", "INT8", "INT4", "INT2", "FLOAT4E2M1"])
def test_zeros_of_each_type(name):
    model = build("(float x) => (float x) {}")
    model.graph.add_initializer(Tensor(np.array([0.0, -0.0, 1, -2, 0]).astype(DType[name].numpy)), "w")
    entry = parameters_by_type(model)[name.lower()]
    assert (entry.elements, entry.zeros) == (5, 3)


def test_large_and_sparse_weights_are_never_whole_in_memory(tmp_path, monkeypatch):
    model = build("(float x) => (float x) {}", w=np.arange(3 << 20, dtype=np.float32) % 4)
    model.graph.add_initializer(SparseTensor(Tensor([1.0, 0.0]), Tensor([3, 9]), (1 << 20, 1 << 20)), "s")
    graphopt.save(model, tmp_path / "m.onnx")
    model = graphopt.load(tmp_path / "m.onnx")
    monkeypatch.setattr(Tensor, "numpy", lambda self: np.zeros(self.shape) if self.size < 9 else 1 / 0)
    found = parameters_by_type(model)
    assert (found["float"].zeros, found["double"].zeros, found["double"].sparse_tensors) == (3 << 18, (1 << 40) - 1, 1)
