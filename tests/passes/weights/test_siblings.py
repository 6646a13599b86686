import numpy as np
import pytest

from graphopt.manager.budget import weight_bytes
from graphopt.passes.weights.siblings import merge_sibling_projections as merge
from tests.support import assert_rewrites, assert_unchanged, build


def three(body, source="N,2,64", result="?,?,?"):
    """`body` once for each of three siblings, with `$` for its number."""
    results = ", ".join(f"float[{result}] y{index}" for index in range(3))
    return f"(float[{source}] x) => ({results}) {{ {' '.join(body.replace('$', str(index)) for index in range(3))} }}"


def constants(weight, vector=(-1,), widths=(5, 6, 7)):
    def shaped(shape, width):
        return tuple(width if size == -1 else size for size in shape)

    pairs = enumerate(widths)
    return {f"{n}{i}": shaped(shape, width) for i, width in pairs for n, shape in (("w", weight), ("b", vector))}


def test_matmuls_merge_with_their_biases():
    text = three("t$ = MatMul (x, w$) y$ = Add (b$, t$)").replace(
        "t1 = MatMul (x, w1) y1 = Add (b1, t1)", "y1 = MatMul (x, w1)"
    )
    assert_rewrites(merge, text, ["MatMul", "Add", "Split"], **constants((64, -1)))


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    ("layer", "weight", "source", "result"),
    [
        ("Gemm <transB = 1, alpha = 2.0>", (-1, 64), "N,64", "?,?"),
        ("Gemm", (4, -1), "1,4", "?,?"),
        ("Conv <pads = [1,1]>", (-1, 32, 3), "N,32,4", "?,?,?"),
    ],
)
def test_layers_merge_where_their_results_are_reshaped(layer, weight, source, result, opset):
    text = three(f"t$ = {layer} (x, w$, b$) y$ = Flatten <axis = 0> (t$)", source, "?,?")
    assert_rewrites(merge, text, [layer.split()[0], "Split", *["Flatten"] * 3], opset=opset, **constants(weight))


@pytest.mark.parametrize("per_channel", [True, False])
def test_dynamically_quantized_products_merge(per_channel):
    body = """p$ = MatMulInteger (q, w$, z, z$) f$ = Cast <to = 1> (p$) m$ = Mul (s, s$) t$ = Mul (f$, m$)
        y$ = Add (b$, t$)"""
    text = three(body).replace("{ ", "{ q, s, z = DynamicQuantizeLinear (x) ", 1)
    rng, weights = np.random.default_rng(0), {}
    for index in range(3):
        vector = (4,) * per_channel
        weights |= {f"w{index}": rng.integers(-50, 50, (64, 4), np.int8), f"z{index}": np.full(vector, index, np.int8)}
        weights |= {f"s{index}": vector, f"b{index}": (4,)}
    expected = ["DynamicQuantizeLinear", "MatMulInteger", "Cast", "Mul", "Mul", "Add", "Split"]
    assert_rewrites(merge, text, expected, **weights)


LAYER = """a# = MatMul (@, w0) c# = Add (a#, b0) d# = MatMul (@, w1) e# = Add (d#, b1)
    f# = MatMul (@, w2) g# = Add (f#, b2) h# = Max (c#, e#, g#)"""


def layer(number, source):
    return LAYER.replace("#", str(number)).replace("@", source)


def test_shared_weights_are_merged_once_for_all_layers():
    text = f"(float[N,2,64] x) => (float[N,2,64] h2) {{ {layer(1, 'x')} t = Tanh (h1) {layer(2, 't')} }}"
    weights = constants((64, -1), widths=(64, 64, 64))
    block = ["MatMul", "Add", "Split", "Max"]
    result = assert_rewrites(merge, text, [*block, "Tanh", *block], **weights)
    assert weight_bytes(result) < weight_bytes(build(text, **weights)) + 100


def test_a_weight_that_another_node_reads_is_not_copied():
    text = f"(float[N,2,64] x) => (float[N,2,64] y) {{ {layer(1, 'x')} y = MatMul (h1, w0) }}"
    assert_unchanged(merge, text, **constants((64, -1), widths=(64, 64, 64)))


@pytest.mark.parametrize(
    ("text", "weight"),
    [
        (three("y$ = MatMul (x, w$)"), (64, -1)),
        (three("t$ = MatMul (x, w$) y$ = Add (t$, b$)", "N,2,4"), (4, -1)),
        (three("t$ = Conv (x, w$) y$ = Flatten (t$)", "N,64,2,2", "?,?"), (-1, 64, 1, 1)),
        (three("t$ = Conv <pads = [$,0]> (x, w$) y$ = Flatten (t$)", "N,64,2", "?,?"), (-1, 64, 1)),
        (three("t$ = Gemm <alpha = $.5> (x, w$) y$ = Flatten (t$)", "N,64", "?,?"), (64, -1)),
    ],
    ids=["saves one node", "copy outweighs", "images", "other padding", "other alpha"],
)
def test_siblings_that_stay_apart(text, weight):
    assert_unchanged(merge, text, **constants(weight))
