"""float16 must not round a constant for readers that stay float32, and `verify` must see it if that happens."""

import numpy as np
import pytest

import graphopt
from graphopt.testing import verify
from tests.passes.tables import model_text
from tests.support import build, run_onnxruntime

FREQUENCIES = (10_000 ** -(np.arange(32) / 32)).astype(np.float32).reshape(1, 32, 1)
EXPANDED = (
    "b = Shape<end = 1>(n); s = Concat<axis = 0>(b, int64[2]{1, 1}); e = Expand(w, s); u = Unsqueeze(n, int64[1]{1})"
)
ROTARY = f"{EXPANDED}; c = Cast<to = 1>(u); a = MatMul(e, c); y = Cos(a)"
ANGLES = np.arange(4096, dtype=np.float32)[:, None] * FREQUENCIES[0, :4, 0] * 0.99


def model_of(body, weight, dtype="int64"):
    text = model_text(f"{dtype}[B, T] n, float[{', '.join('?' * weight.ndim)}] w", body)
    return build(text.replace(f", float[{', '.join('?' * weight.ndim)}] w", "", 1), w=weight)


@pytest.mark.parametrize(
    ("body", "weight", "dtype"),
    [
        (ROTARY, FREQUENCIES, "int64"),
        (f"{EXPANDED}; a = MatMul(e, u); y = Cos(a)", FREQUENCIES, "float"),
        (f"{EXPANDED}; a = Mul(e, u); t = Concat<axis = 1>(a, a); y = Sin(t)", FREQUENCIES, "float"),
        (
            f"{EXPANDED}; c = Cast<to = 1>(u); h = Mul(e, float{{3}}); y = Mul(h, c); y2 = Shape(e)",
            FREQUENCIES,
            "int64",
        ),
        ('a = Einsum<equation = "bt,f->btf">(n, w); y = Sin(a)', FREQUENCIES.ravel(), "float"),
        ("a = Gather(w, n); y = Cos(a); y2 = Neg(a)", ANGLES, "int64"),
        ("a = Gather(w, n); t = Transpose(a); y = CumSum(t, int64{1})", ANGLES, "int64"),
    ],
    ids=["rotary", "float_positions", "product", "scaled", "einsum", "table_of_angles", "summed_table"],
)
def test_a_constant_keeps_its_digits(body, weight, dtype):
    model = model_of(body, weight, dtype)
    feeds = {"n": np.arange(4096)[None].astype(np.int64 if dtype == "int64" else np.float32)}
    found = run_onnxruntime(graphopt.optimize(model, fp16=True), feeds)
    np.testing.assert_allclose(found[0], run_onnxruntime(model, feeds)[0], 1e-6, 1e-6)


@pytest.mark.parametrize("body", ["y = Gather(w, n)", "e = Gather(w, n); s = Mul(e, e); y = Add(e, e); y2 = Neg(s)"])
def test_an_embedding_table_is_still_halved(body):
    result = graphopt.optimize(model_of(body, ANGLES / 4096), fp16=True)
    assert [str(value.dtype) for value in result.graph.initializers] == ["float16"]


FROM_SIZE = """t = Shape<start = 1>(n); k = Squeeze(t); r = Range(int64{0}, k, int64{1})
    c = Cast<to = 1>(r); a = Mul(w, c); y = Cos(a)"""


@pytest.mark.parametrize("body", [ROTARY, FROM_SIZE], ids=["given_positions", "counted_positions"])
def test_verify_sees_rounded_frequencies(body):
    model, rounded = model_of(body, FREQUENCIES), model_of(body, FREQUENCIES.astype(np.float16).astype(np.float32))
    assert verify(model, rounded, fp16=True).verdict == "different"
    assert verify(model, graphopt.optimize(model, fp16=True), fp16=True).verdict == "same"
