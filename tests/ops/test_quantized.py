"""The quantized operators of com.microsoft and the old ones of the default domain, with onnxruntime as the judge."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import graphopt
from graphopt import DType
from graphopt.errors import GraphoptError
from graphopt.ops import Call, default_registry
from graphopt.shapes import infer_shapes
from tests.support import apply, build, ops, run_onnxruntime

FED = {
    "MatMulNBits": [0],
    "MatMulBnb4": [0],
    "GatherBlockQuantized": [1],
    "DynamicQuantizeLSTM": [0, 4, 5, 6],
    "QLinearAdd": [0, 3],
    "QLinearMul": [0, 3],
    "QLinearWhere": [0, 1, 4],
    "QLinearConcat": [2, 5],
    **{name: [0] for name in ("QGemm", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")},
    **{f"QLinear{name}": [0] for name in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")},
    **{name: [0] for name in ("QuantizeLinear", "DequantizeLinear")},
    **{name: [0] for name in ("Affine", "Crop", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh")},
}
"""The inputs that are no constants in a usual model."""


def definition(name):
    return default_registry().find(f"com.microsoft::{name}") or default_registry().find(name)


def one_node(name, call, fed, *, symbolic=False):
    """A model, and its feeds."""
    domain = definition(name).domain.name
    arrays = {f"x{slot}": np.asarray(item) for slot, item in enumerate(call.inputs) if item is not None}
    feeds = {key: array for key, array in arrays.items() if int(key[1:]) in fed and array.dtype.isbuiltin == 1}
    names = [f"x{slot}" * (item is not None) for slot, item in enumerate(call.inputs)]
    outputs = [f"y{slot}" for slot in range(call.outputs)]
    inputs = [
        helper.make_tensor_value_info(
            key,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [f"{key}_{axis}" for axis in range(array.ndim)] if symbolic else array.shape,
        )
        for key, array in feeds.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(name, names, outputs, domain=domain, **call.settings)],
        "g",
        inputs,
        [onnx.ValueInfoProto(name=output) for output in outputs],
        [numpy_helper.from_array(array, key) for key, array in arrays.items() if key not in feeds],
    )
    opsets = [helper.make_opsetid("", 13 if domain else 9), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11), feeds


def assert_close(got, want):
    for actual, expected in zip(got, want, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        gap = np.abs(actual.astype(float) - expected.astype(float))
        if expected.dtype.kind == "f":
            bound = 5e-3 if expected.dtype == np.float16 else 2e-5
            assert gap.max(initial=0) <= bound * max(1, np.abs(expected).max(initial=0))
        else:  # a tie may round the other way
            assert gap.max(initial=0) <= 1
            assert gap.sum() <= 1 + gap.size / 20


def check(proto, feeds):
    """Inference, the expansion and the executor all agree with onnxruntime. Returns the expanded model."""
    want = run_onnxruntime(proto, feeds)
    model = infer_shapes(graphopt.load(proto))
    for value, declared, array in zip(model.graph.outputs, proto.graph.output, want, strict=True):
        assert (value.dtype.numpy, value.rank) == (array.dtype, array.ndim)
        assert all(size == real for size, real in zip(value.shape, array.shape, strict=True) if isinstance(size, int))
        declared.type.CopyFrom(helper.make_tensor_type_proto(value.dtype, [None] * array.ndim))
    expanded, _ = apply(["expand_operators"], graphopt.load(proto))
    assert all(node.is_standard for node in expanded.graph.walk())
    onnx.checker.check_model(expanded.to_proto(), full_check=True)
    assert_close(run_onnxruntime(expanded, feeds), want)
    options = graphopt.SessionOptions()
    options.add_session_config_entry("graphopt.jit", "0")
    assert_close(graphopt.InferenceSession(proto.SerializeToString(), options).run(None, feeds), want)
    return expanded


@pytest.mark.parametrize("name", FED)
def test_generated_instances_agree_with_onnxruntime(name):
    for seed in range(24 if name in ("MatMulNBits", "GatherBlockQuantized", "QLinearAveragePool") else 9):
        call = definition(name).sample(np.random.default_rng(seed))
        fed = range(len(call.inputs)) if seed % 3 == 2 else FED[name]
        try:
            check(*one_node(name, call, fed, symbolic=seed % 3 == 1))
        except Exception as problem:
            problem.add_note(f"seed {seed}: {call.settings}, {[x is None or (x.dtype, x.shape) for x in call.inputs]}")
            raise


RNG = np.random.default_rng(0)
A = RNG.standard_normal((2, 3, 64), np.float32)
PACKED = RNG.integers(0, 256, (512, 2, 16), np.uint8)
SCALES = RNG.uniform(0.01, 0.1, (512, 2)).astype(np.float32)
SIZES = {"K": 64, "N": 512, "block_size": 32}
HEADER = '<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]> g '
PRODUCT = "com.microsoft.MatMulNBits<K=64, N=512, block_size=32>"


def stored_bytes(model):
    return sum(value.initializer.nbytes for value in model.graph.initializers)


def fused_by_onnxruntime(model, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(model.to_proto().SerializeToString(), options)
    return [node.op_type for node in onnx.load(path).graph.node]


def test_a_weight_stays_packed_in_the_form_that_onnxruntime_fuses(tmp_path):
    expanded = check(*one_node("MatMulNBits", Call(A, PACKED, SCALES, **SIZES), [0]))
    assert stored_bytes(expanded) == PACKED.nbytes + SCALES.nbytes
    expanded = graphopt.optimize(expanded)
    assert ops(expanded) == ["DequantizeLinear", "MatMul"]
    assert expanded.graph.nodes[0].inputs[0].constant.dtype is DType.INT4
    assert fused_by_onnxruntime(expanded, tmp_path / "fused.onnx") == ["MatMulNBits"]


def test_a_tied_table_is_stored_once(tmp_path):
    model = build(
        f"""{HEADER}(int64[b, s] ids) => (float[b, s, 512] y) {{
            table = Reshape(w, shape)
            x = com.microsoft.GatherBlockQuantized<block_size=32>(table, ids, scales)
            y = {PRODUCT}(x, w, scales)
        }}""",
        w=PACKED,
        scales=SCALES,
        shape=np.array([512, 32]),
    )
    feeds = {"ids": np.array([[5, -1, 511]])}
    expanded = graphopt.optimize(apply(["expand_operators"], model)[0])
    sizes = [value.initializer.nbytes for value in expanded.graph.initializers]
    assert [size for size in sizes if size > SCALES.nbytes] == [PACKED.nbytes]
    assert "MatMulNBits" in fused_by_onnxruntime(expanded, tmp_path / "fused.onnx")
    for got in (run_onnxruntime(expanded, feeds), graphopt.InferenceSession(model).run(None, feeds)):
        assert_close(got, run_onnxruntime(model, feeds))


def test_equal_nodes_merge_and_their_sizes_fold():
    model = build(
        f"""{HEADER}(float[b, 64] x) => (float[b, 512] y, int64[1] n) {{
            p = {PRODUCT}(x, w, scales)
            q = {PRODUCT}(x, w, scales)
            y = Add(p, q)
            n = Shape<start=1>(q)
        }}""",
        w=PACKED,
        scales=SCALES,
    )
    assert ops(graphopt.optimize(model)) == ["com.microsoft::MatMulNBits", "Add"]


@pytest.mark.parametrize("name", ["QuantizeLinear", "DequantizeLinear"])
def test_quantizing_a_constant_is_not_folded(name):
    proto, _ = one_node(name, definition(name).sample(np.random.default_rng(0)), [])
    assert ops(graphopt.optimize(graphopt.load(proto))) == [f"com.microsoft::{name}"]


@pytest.mark.parametrize("dtype", [DType.INT4, DType.UINT4, DType.INT32])
def test_rarer_types_dequantize(dtype):
    check(*one_node("DequantizeLinear", Call(np.arange(7).astype(dtype.numpy), np.float32(0.3)), []))


def test_packed_zero_points_count_beside_g_idx():
    """onnxruntime ignores them there, so the judge is the same product without g_idx."""
    zero_points, blocks = RNG.integers(0, 256, (512, 1), np.uint8), np.arange(64, dtype=np.int32) // 32
    plain, grouped = (
        one_node("MatMulNBits", Call(A, PACKED, SCALES, zero_points, g_idx, **SIZES), [0]) for g_idx in (None, blocks)
    )
    assert_close(
        graphopt.InferenceSession(grouped[0].SerializeToString()).run(None, grouped[1]), run_onnxruntime(*plain)
    )


def test_an_empty_weight_gives_the_bias():
    check(*one_node("MatMulNBits", Call(A, PACKED[:0], SCALES[:0], None, None, SCALES[:, 0], **SIZES), [0]))


def test_an_empty_lookup():
    call = Call(PACKED.reshape(512, 32), np.zeros((2, 0), np.int64), SCALES, block_size=32)
    check(*one_node("GatherBlockQuantized", call, [1], symbolic=True))


@pytest.mark.parametrize(
    ("name", "call", "reason"),
    [
        ("MatMulNBits", Call(A, PACKED, SCALES, weight_prepacked=1, **SIZES), "weight_prepacked"),
        ("MatMulNBits", Call(A, PACKED, SCALES, bits=3, **SIZES), "bits=3"),
        ("MatMulNBits", Call(A, PACKED[:5], SCALES, **SIZES), "shape of B"),
        ("MatMulBnb4", Call(A, PACKED.ravel(), SCALES.ravel(), quant_type=2, **SIZES), "quant_type=2"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(name, call, reason):
    proto, _ = one_node(name, call, [0])
    with pytest.raises(GraphoptError, match=reason):
        graphopt.InferenceSession(proto.SerializeToString())
