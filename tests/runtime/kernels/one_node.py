"""Models of one node, run by graphopt's executor and by its judges."""

import zlib

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from graphopt.io import load
from graphopt.runtime.executor import Executor

ML = "ai.onnx.ml"


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, zlib.crc32(repr(shape).encode())]).standard_normal(shape), dtype)


def uniform_integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def text(values):
    return np.array(values, object)


def strided(x):
    """The same elements, in column-major order and with gaps."""
    return np.stack([x.T, x.T], axis=-1).copy()[..., 0].T


def _type_of(value):
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_of(value[0]))
    if isinstance(value, dict):
        key, item = next(iter(value.items()))
        kinds = {int: onnx.TensorProto.INT64, float: onnx.TensorProto.FLOAT, str: onnx.TensorProto.STRING}
        return helper.make_map_type_proto(kinds[type(key)], helper.make_tensor_type_proto(kinds[type(item)], []))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)


class OneNode:
    """An operator with the values of its inputs, None for an omitted one, and its attributes."""

    def __init__(self, op, *inputs, opset=22, domain="", outputs=1, **attributes):
        self.op, self.inputs, self.attributes = op, inputs, attributes
        self.opset, self.domain, self.outputs = opset, domain, outputs
        self.feeds = {f"x{slot}": value for slot, value in enumerate(inputs) if value is not None}

    def __str__(self):
        words = [value for value in self.attributes.values() if isinstance(value, str)]
        return "-".join([self.op, str(self.opset), *words])

    def model(self):
        inputs = ["" if value is None else f"x{slot}" for slot, value in enumerate(self.inputs)]
        outputs = [f"y{slot}" for slot in range(self.outputs)]
        attributes = {
            name: onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in self.attributes.items()
        }
        graph = helper.make_graph(
            [helper.make_node(self.op, inputs, outputs, domain=self.domain, **attributes)],
            "one_node",
            [helper.make_value_info(name, _type_of(value)) for name, value in self.feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs],
        )
        opsets = [helper.make_opsetid(*entry) for entry in {"": 22, self.domain: self.opset}.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self, layout=np.array):
        """graphopt's results. The inputs are read-only, so a kernel that writes to one fails."""
        feeds = {name: layout(value) if isinstance(value, np.ndarray) else value for name, value in self.feeds.items()}
        for value in feeds.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        return list(Executor(load(self.model())).run(feeds))

    def run_on_onnxruntime(self):
        return onnxruntime_session(self.model()).run(None, self.feeds)

    def assert_matches_onnxruntime(self, tolerance=1e-5):
        expected = self.run_on_onnxruntime()
        for layout in (np.array, strided):
            assert_same(self.run(layout), expected, tolerance)

    def assert_matches_reference(self, tolerance=1e-5):
        """For what onnxruntime does not run."""
        from onnx.reference import ReferenceEvaluator

        with np.errstate(all="ignore"):
            expected = ReferenceEvaluator(self.model()).run(None, self.feeds)
        assert_same(self.run(), expected, tolerance)


def onnxruntime_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_same(actual, expected, tolerance=0.0):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, tolerance)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_same(f32([actual[key] for key in expected]), f32(list(expected.values())), tolerance)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(actual, expected)
