"""The quantized operators of com.microsoft and the old ones of the default domain, with onnxruntime as the judge."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphopt
from graphopt.ops import default_registry
from graphopt.shapes import infer_shapes
from tests.support import apply, run_onnxruntime

FED = {
    "MatMulNBits": [0],
    "MatMulBnb4": [0],
    "GatherBlockQuantized": [1],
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
