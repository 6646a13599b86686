"""Each scheme on each kind of model, judged by onnx's checker and by onnxruntime."""

import functools

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.errors import UnsupportedError, UsageError
from graphopt.quantizer import Outcome
from tests.quantizer import models
from tests.quantizer.models import CASES, SCHEMES, WIDTH, WORDS, as_onnxruntime_runs_it, error, normal, vectors
from tests.support import build, ops

BOUNDS = {"int8-dynamic": 0.03, "int8": 0.03, "int4": 0.15}
INTEGER_KERNELS = {
    "DynamicQuantizeMatMul",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "QLinearConv",
    "QLinearMatMul",
    "QGemm",
}
every_job = pytest.mark.parametrize(("case", "scheme"), [(case, scheme) for case in CASES for scheme in SCHEMES])


@functools.cache
def job(case, scheme, target=None):
    make, samples = CASES[case]
    outcome, data = Outcome(), None if scheme == "int8-dynamic" else samples()
    return make(), graphopt.quantize(make(), scheme=scheme, calibration=data, target=target, outcome=outcome), outcome


def stored(model):
    return [value.constant for graph in model.graph.graphs() for value in graph.initializers]


@every_job
def test_the_result_is_standard_small_and_close(case, scheme):
    original, result, outcome = job(case, scheme)
    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert all(node.is_standard for node in result.graph.walk())
    assert all(tensor.size < 1024 for tensor in stored(result) if tensor.dtype.is_float)
    measured = error(original, result, CASES[case][1](seed=500))
    assert 0 < measured < BOUNDS[scheme]
    assert scheme == "int8-dynamic" or measured / 2 < outcome.errors["y"] < measured * 2


@every_job
@pytest.mark.parametrize("target", [None, "onnxruntime"])
def test_onnxruntime_fuses_every_quantized_layer(case, scheme, target):
    _, result, _ = job(case, scheme, target) if target else job(case, scheme)
    nodes, constants = as_onnxruntime_runs_it(result)
    weights = ("DequantizeLinear", "Cast", "Transpose")
    assert [node.op_type for node in nodes if node.op_type in weights and node.input[0] in constants] == []
    products = ops(result).count("MatMulInteger") + sum(
        node.op in ("MatMul", "Conv") and node.operands[1].producer.op == "DequantizeLinear"
        for node in result.graph.walk()
        if node.op in ("MatMul", "Conv")
    )
    assert sum(node.op_type in INTEGER_KERNELS for node in nodes) == products > 0


def test_a_residual_network_stays_on_integers_from_layer_to_layer():
    nodes, _ = as_onnxruntime_runs_it(job("convnet", "int8")[1])
    kinds = [node.op_type for node in nodes]
    stretch = kinds[kinds.index("QLinearConv") : len(kinds) - kinds[::-1].index("QLinearConv")]
    assert set(stretch) == {"QLinearConv", "QLinearAdd", "MaxPool"}


def saturating_product(x, w):
    """uint8 times int8 as x86 does it without VNNI: each two products are added in a saturating int16."""
    products = np.pad(x.astype(int)[:, :, None] * w.astype(int), [(0, 0), (0, len(w) % 2), (0, 0)])
    return np.clip(products[:, ::2] + products[:, 1::2], -32768, 32767).sum(1)


def saturates(model):
    """On the worst inputs, and in several orders, since kernels pair the inputs of a convolution as they like."""
    rng = np.random.default_rng(0)
    matrices = [
        tensor.numpy() for tensor in stored(model) if tensor.dtype is graphopt.DType.INT8 and len(tensor.shape) > 1
    ]
    assert matrices
    for w in matrices:
        w = w if w.ndim == 2 else w.reshape(len(w), -1).T
        x = np.vstack([np.full(len(w), 255), rng.choice([0, 255], (3, len(w)))])
        for order in (np.arange(len(w)), rng.permutation(len(w)), np.argsort(w[:, 0])):
            if not np.array_equal(saturating_product(x, w[order]), x @ w[order].astype(int)):
                return True
    return False


@pytest.mark.parametrize(
    ("case", "scheme"), [("mlp", "int8"), ("convnet", "int8"), ("tied", "int8"), ("mlp", "int8-dynamic")]
)
def test_processors_without_vnni_do_not_saturate(case, scheme):
    assert not saturates(job(case, scheme)[1])
    make, samples = CASES[case]
    assert saturates(graphopt.quantize(make(), scheme=scheme, calibration=samples(), full_range=True))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("head", ["t = Transpose(table) y = MatMul(n2, t)", "y = MatMul(n2, copy)"])
def test_a_tied_table_is_stored_once(scheme, head):
    result = graphopt.quantize(models.transformer(head), scheme=scheme, calibration=models.sentences(3))
    assert [tensor.dtype for tensor in stored(result) if tensor.size == WORDS * WIDTH] == [graphopt.DType.INT8]


@pytest.mark.parametrize("case", ["tied", "untied"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_lookup_reads_integers(case, scheme):
    result = job(case, scheme)[1]
    tables = [node.operands[0].constant for node in result.graph if node.op == "Gather"]
    assert all(table is not None for table in tables)
    largest = max(tables, key=lambda table: table.nbytes)
    assert largest.nbytes == WORDS * WIDTH // (2 if (case, scheme) == ("untied", "int4") else 1)


@pytest.mark.parametrize("shape", [(), (5,), (0, 3)])
@pytest.mark.parametrize("scheme", ["int8-dynamic", "int4"])
def test_lookups_of_any_rank(shape, scheme):
    sizes = "[" + ",".join("NM"[: len(shape)]) + "]" if shape else ""
    table = normal(1, WORDS, WIDTH)
    model = build(f"(int64{sizes} i) => (float[{sizes[1:-1]}{',' * bool(shape)}64] y) {{ y = Gather(t, i) }}", t=table)
    ids = np.random.default_rng(0).integers(-WORDS, WORDS, shape)
    (rows,) = models.session(graphopt.quantize(model, scheme=scheme)).run(None, {"i": np.asarray(ids)})
    np.testing.assert_allclose(rows, table[ids], atol=0.06 if scheme == "int4" else 0.005, strict=True)


def test_tables_of_angles_and_of_indices_stay_float():
    angles = np.arange(WORDS)[:, None] * np.geomspace(1, 1e-3, WIDTH)
    model = build(
        """(int64[N] i, float[N,64] x) => (float[N,64] y, int64[N,64] k) {
            c = Gather(cosines, i) r = Mul(x, c) y = MatMul(r, w) f = Gather(whole, i) k = Cast<to=7>(f) }""",
        cosines=np.cos(angles).astype(np.float32),
        whole=np.rint(normal(1, WORDS, WIDTH, gain=1000)),
        w=normal(2, WIDTH, WIDTH),
    )
    graphopt.quantize(model, scheme="int4", outcome=(outcome := Outcome()))
    assert [layer.operator for layer in outcome.layers] == ["MatMul"]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent_layers(scheme, op, gates):
    model = build(
        f'(float[T,2,64] x) => (float[T,2,2,32] y) {{ y = {op}<hidden_size=32, direction="bidirectional">(x, w, r) }}',
        14,
        w=normal(1, 2, gates * 32, WIDTH, gain=0.1),
        r=normal(2, 2, gates * 32, 32, gain=0.1),
    )
    samples = vectors(3, (5, 2, WIDTH))
    result = graphopt.quantize(model, scheme=scheme, calibration=samples)
    assert all(tensor.size <= 128 for tensor in stored(result) if tensor.dtype.is_float)
    assert [node.op_type for node in as_onnxruntime_runs_it(result)[0]] == [op]
    assert 0 < error(model, result, samples) < 0.02


@pytest.mark.parametrize("scheme", SCHEMES)
def test_half_precision_models_and_transposed_convolutions(scheme):
    model = build(
        """(float16[N,8,16] x) => (float16[N,8,64] y) {
            a = ConvTranspose<strides=[2]>(x, w1) b = Relu(a) c = Conv(b, w2) y = MatMul(c, w3) }""",
        w1=normal(1, 8, 16, 2).astype(np.float16),
        w2=normal(2, 8, 16, 1).astype(np.float16),
        w3=normal(3, 32, WIDTH).astype(np.float16),
    )
    samples = [{"x": feeds["x"].astype(np.float16)} for feeds in vectors(6, (4, 8, 16))]
    result = graphopt.quantize(model, scheme=scheme, calibration=samples, outcome=(outcome := Outcome()))
    assert len(outcome.layers) == 3 and 0 < error(model, result, samples) < BOUNDS[scheme]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_shared_weights_odd_sizes_and_zeros(scheme):
    w = normal(1, 70, 70)
    w[:, 5], w[:32, 6] = 0, 0
    model = build(
        "(float[N,70] x) => (float[N,70] y) { a = MatMul(x, w) b = Relu(a) y = Gemm<transA=0>(b, w, x) }", w=w
    )
    samples = [*vectors(6, (16, 70)), {"x": np.zeros((3, 70), np.float32)}, {"x": np.zeros((0, 70), np.float32)}]
    result = graphopt.quantize(model, scheme=scheme, calibration=samples)
    assert sum(tensor.size == w.size for tensor in stored(result)) == 1
    assert 0 < error(model, result, samples[:-1]) < BOUNDS[scheme]
    assert sum(node.op_type in INTEGER_KERNELS for node in as_onnxruntime_runs_it(result)[0]) == 2


def test_the_bias_of_a_nearly_silent_channel_does_not_overflow():
    w = normal(1, 8, 4, 3, 3)
    w[2] *= 1e-12
    model = build("(float[N,4,H,W] x) => (float[N,8,A,B] y) { y = Conv(x, w, b) }", w=w, b=np.full(8, 3, np.float32))
    result = graphopt.quantize(model, calibration=models.images())
    (y,) = models.session(result).run(None, models.images()[0])
    np.testing.assert_allclose(y[:, 2], 3, atol=0.1)


def test_a_layer_that_no_sample_reaches_keeps_its_float_input():
    samples = [feeds | {"flag": np.array(True)} for feeds in models.loop_feeds()]
    result = graphopt.quantize(models.looping(), calibration=samples)
    assert ops(result).count("QuantizeLinear") == 2
    assert error(models.looping(), result, models.loop_feeds(seed=500)) < 0.03


def test_one_large_row_does_not_spoil_the_others_in_dynamic_quantization():
    original, result, _ = job("mlp", "int8-dynamic")
    x = vectors(1)[0]["x"]
    x[0] *= 1000
    want, got = (models.session(model).run(None, {"x": x})[0][1:] for model in (original, result))
    assert np.linalg.norm(got - want) < 0.03 * np.linalg.norm(want)


@pytest.mark.parametrize("case", ["mlp", "convnet", "tied"])
@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_tensorrt_gets_signed_integers_around_zero(case, scheme):
    original, result, _ = job(case, scheme, "tensorrt")
    assert error(original, result, CASES[case][1](seed=500)) < 1.5 * BOUNDS[scheme]
    for node in result.graph:
        if node.op.endswith("QuantizeLinear") or node.op == "DequantizeLinear":
            zero = node.input(2)
            assert zero is None or (not zero.dtype.is_unsigned and not zero.array.any())
            assert node.get("block_size", 0) in (0, 64)
        if node.op == "Conv":
            assert node.operands[1].producer.op == "DequantizeLinear"
            assert node.input(2) is None or node.input(2).constant.dtype.is_float


def test_tensorrt_gets_a_quantized_shortcut_and_float_outputs():
    result = job("convnet", "int8", "tensorrt")[1]
    residual = next(node for node in result.graph if node.op == "Add")
    assert sorted(value.producer.op for value in residual.operands) == ["Conv", "DequantizeLinear"]
    with pytest.raises(UsageError, match="tensorrt has no dynamic quantization"):
        job("mlp", "int8-dynamic", "tensorrt")


@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (lambda: build("(float[2] x) => (float[2] y) { y = Relu(x) }"), {}, "no Conv, MatMul"),
        (lambda: job("mlp", "int8")[1], {}, "quantized already"),
        (models.mlp, {"exclude": ["MatMul"]}, "all are excluded"),
    ],
)
def test_a_model_without_layers_is_refused(make, options, reason):
    with pytest.raises(UnsupportedError, match=reason):
        graphopt.quantize(make(), **options)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_weight_that_two_branches_share_is_stored_once_and_fused_in_each(scheme):
    model = build(
        """(float[N,64] x, bool flag) => (float[N,64] y) {
            y = If(flag) <then_branch = yes () => (float[N,64] p) { p = MatMul(x, w) },
                          else_branch = no () => (float[N,64] r) { s = Sin(x) q = MatMul(s, w) r = Cos(q) }> }""",
        w=normal(1, WIDTH, WIDTH),
    )
    samples = [{name: feeds[name] for name in ("x", "flag")} for feeds in models.loop_feeds()]
    result = graphopt.quantize(model, scheme=scheme, calibration=samples)
    assert sum(tensor.size == WIDTH * WIDTH for tensor in stored(result)) == 1
    assert sum(node.op_type in INTEGER_KERNELS for node in as_onnxruntime_runs_it(result)[0]) == 2
    assert error(model, result, samples) < BOUNDS[scheme]


@pytest.mark.parametrize("middle", ["Conv", "ConvTranspose"])
def test_onnxruntime_does_not_quantize_a_float_layer_between_integer_ones(middle):
    model = build(
        f"""(float[N,4,H,W] x) => (float[N,8,H,W] y) {{
            a = Conv(x, w1) [middle] b = {middle}(a, w2, b2) c = Relu(b) y = Conv(c, w3) }}""",
        w1=normal(1, 8, 4, 1, 1),
        w2=normal(2, 8, 8, 1, 1),
        b2=normal(3, 8),
        w3=normal(4, 8, 8, 1, 1),
    )
    exclude = ["middle"] if middle == "Conv" else []
    result = graphopt.quantize(model, calibration=models.images(), exclude=exclude, skip=["weights"])
    nodes, constants = as_onnxruntime_runs_it(result)
    assert [node.op_type for node in nodes].count("QLinearConv") == 2
    assert not any(node.op_type == "DequantizeLinear" and node.input[0] in constants for node in nodes)
    assert error(model, result, models.images()) < 0.03


@pytest.mark.parametrize("scheme", ["int8-dynamic", "int8"])
def test_onnxruntime_gets_its_own_integer_lstm(scheme):
    model = build(
        """(float[T,2,64] x) => (float[2,2,32] y) {
            all, y = LSTM<hidden_size=32, direction="bidirectional">(x, w, r, b) }""",
        14,
        w=normal(1, 2, 128, WIDTH, gain=0.05),
        r=normal(2, 2, 128, 32, gain=0.1),
        b=normal(3, 2, 256, gain=0.1),
    )
    samples, outcome = vectors(3, (5, 2, WIDTH)), Outcome()
    result = graphopt.quantize(model, scheme=scheme, calibration=samples, target="onnxruntime", outcome=outcome)
    assert ops(result) == ["com.microsoft::DynamicQuantizeLSTM"]
    assert all(-64 <= value.array.min() <= value.array.max() <= 63 for value in result.graph.nodes[0].inputs[1:3])
    assert 0 < error(model, result, samples) < 0.03 and 0 < outcome.errors["y"] < 0.03
