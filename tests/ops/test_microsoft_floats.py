"""The floating-point operators of com.microsoft, against onnxruntime on generated instances."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

import graphopt
from graphopt.errors import UnsupportedError
from graphopt.manager import PassManager
from graphopt.ops import Call, default_registry
from graphopt.passes.lowering.expansion import expand_operators

NAMES = """Attention BiasGelu EmbedLayerNormalization FastGelu FusedConv FusedGemm FusedMatMul Gelu GroupQueryAttention
    MultiHeadAttention QAttention QuickGelu RotaryEmbedding SkipLayerNormalization SkipSimplifiedLayerNormalization"""
OPS = ["SimplifiedLayerNormalization", *(f"com.microsoft::{name}" for name in NAMES.split())]


def sample(op, seed):
    return default_registry().find(op).sample(np.random.default_rng(seed))


def model_of(op, call, symbolic=False):
    """With `symbolic`, all sizes but the last of each input of floats are unknown."""
    domain, _, name = op.rpartition("::")
    names = ["" if array is None else f"x{slot}" for slot, array in enumerate(call.inputs)]
    feeds = {name: array for name, array in zip(names, call.inputs, strict=True) if name}
    inputs = []
    for key, array in feeds.items():
        free = symbolic * (array.ndim - (array.dtype not in (np.int32, np.int64)))
        shape = [None if axis < free else size for axis, size in enumerate(array.shape)]
        inputs.append(helper.make_tensor_value_info(key, numpy_helper.from_array(array).data_type, shape))
    outputs = [f"y{slot}" for slot in range(call.outputs)]
    node = helper.make_node(name, names, outputs, domain=domain, **call.settings)
    graph = helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=name) for name in outputs])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def judge(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def assert_agree(actual, expected, tolerance=1e-4):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("op", OPS)
def test_the_signature_is_onnxruntimes(op):
    domain, _, name = op.rpartition("::")
    theirs = next(each for each in get_all_operator_schema() if (each.domain, each.name) == (domain, name))
    ours = default_registry().find(op).schema
    allowed = {each.type_param_str: each.allowed_type_strs for each in theirs.type_constraints}
    for own, other in zip((*ours.inputs, *ours.outputs), (*theirs.inputs, *theirs.outputs), strict=True):
        assert own.optional == (other.option.name == "Optional")
        assert {f"tensor({each.name.lower()})" for each in own.dtypes} == {*allowed.get(other.typeStr, [other.typeStr])}
    assert {key: kind.name for key, kind in ours.attributes.items()} == {
        key: each.type.name for key, each in theirs.attributes.items()
    }
    assert ours.required == {key for key, each in theirs.attributes.items() if each.required}


@pytest.mark.parametrize("op", OPS)
def test_shapes_and_expansions_agree_with_onnxruntime(op):
    for seed in range(40 if "Attention" in op else 12):
        proto, feeds = model_of(op, sample(op, seed), symbolic=seed % 2)
        expected, model = judge(proto, feeds), graphopt.infer_shapes(graphopt.load(proto))
        for value, array in zip(model.graph.outputs, expected, strict=True):
            assert (value.dtype.numpy, value.rank) == (array.dtype, array.ndim)
            assert all(dim == size for dim, size in zip(value.shape, array.shape, strict=True) if isinstance(dim, int))
            value.declared = graphopt.ir.TensorType(
                value.dtype, tuple(map(graphopt.ir.dims.unknown, "abcde"))[: value.rank]
            )
        PassManager([expand_operators]).run(model)
        assert all(node.is_standard for node in model.graph)
        onnx.checker.check_model(model.to_proto(), full_check=True)
        assert_agree(judge(model.to_proto(), feeds), expected)


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("op", OPS)
def test_sessions_agree_with_onnxruntime(op, half):
    for seed in range(100, 102 if half else 104):
        call = sample(op, seed)
        proto, feeds = model_of(op, call, symbolic=seed % 2)
        expected = judge(proto, feeds)
        if half:
            call.inputs = [x.astype(np.float16) if x is not None and x.dtype == np.float32 else x for x in call.inputs]
            proto, feeds = model_of(op, call, symbolic=seed % 2)
        actual = graphopt.InferenceSession(proto).run(None, feeds)
        assert actual[0].dtype == (np.float16 if half else np.float32)
        assert_agree(
            [x.astype(np.float32) if x.dtype == np.float16 else x for x in actual], expected, 2e-2 if half else 1e-4
        )


@pytest.mark.parametrize(
    ("name", "setting", "reason"),
    [
        ("GroupQueryAttention", {"k_quant_type": "PER_BLOCK"}, "PER_BLOCK"),
        ("GroupQueryAttention", {"qk_output": 3}, "qk_output=3"),
        ("Attention", {"do_rotary": 1}, "do_rotary"),
        ("FusedConv", {"activation": "Cos"}, "'Cos'"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(name, setting, reason):
    call = sample(op := f"com.microsoft::{name}", 0)
    with pytest.raises(UnsupportedError, match=reason):
        graphopt.InferenceSession(model_of(op, Call(*call.inputs, outputs=call.outputs, **call.settings | setting))[0])
