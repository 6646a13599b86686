"""A kernel called directly, without an executor: on strided inputs, and as a device would call it."""

import numpy as np

from graphopt.ir import Graph
from graphopt.runtime.registry import find_kernel
from tests.runtime.kernels.one_node import OneNode, strided

SPECIALS = [0.0, -0.0, 1.0, -1.0, 0.5, -1.5, 2.5, 7.0, -30.0, 1e4, np.inf, -np.inf, np.nan]


def floats(*shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(shape).standard_normal(shape), dtype)


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def i64(*numbers):
    return np.array(numbers, np.int64)


def f32(*numbers):
    return np.array(numbers, np.float32)


def scalar(number, dtype=np.int64):
    return np.array(number, dtype)


class Case:
    def __init__(self, op, opset, *inputs, outputs=1, **attributes):
        self.op, self.opset, self.inputs, self.outputs, self.attributes = op, opset, inputs, outputs, attributes

    def __str__(self):
        inputs = ("none" if x is None else f"{x.dtype}{list(x.shape)}" for x in self.inputs)
        attributes = (f"{name}={value}" for name, value in self.attributes.items())
        return "-".join([self.op, str(self.opset), *inputs, *attributes]).replace(" ", "")

    def node(self):
        graph = Graph(opsets={"": self.opset})
        inputs = [None if x is None else graph.add_input(f"x{slot}", None) for slot, x in enumerate(self.inputs)]
        return graph.add_node(self.op, inputs, self.attributes, outputs=[f"y{slot}" for slot in range(self.outputs)])

    def run(self, layout=np.array, xp=np):
        """Our results. The inputs are read-only, so a kernel that writes to one fails."""
        inputs = [None if x is None else layout(x) for x in self.inputs]
        for x in inputs:
            if x is not None:
                x.flags.writeable = False
        node = self.node()
        with np.errstate(all="ignore"):
            results = find_kernel(node).bind(node, xp)(*inputs)
        return list(results[: self.outputs]) if isinstance(results, tuple) else [results]

    def run_on_onnxruntime(self):
        node = OneNode(self.op, *self.inputs, opset=self.opset, outputs=self.outputs, **self.attributes)
        return node.run_on_onnxruntime()


class OtherLibrary:
    """NumPy under another identity, so that kernels take the paths that they take on a device."""

    def __getattr__(self, name):
        return getattr(np, name)

    @staticmethod
    def power(x, y):
        """C's pow, without the square root that NumPy takes for a scalar exponent."""
        return np.power(*map(np.array, np.broadcast_arrays(x, y)))


def assert_same(actual, expected):
    assert type(actual) is np.ndarray
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        tolerance = {1: 0, 2: 2e-3, 4: 2e-5, 8: 1e-7}[expected.dtype.itemsize]
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_gives(case, *expected):
    for layout, xp in [(np.array, np), (strided, np), (np.array, OtherLibrary())]:
        for actual, wanted in zip(case.run(layout, xp), expected, strict=True):
            assert_same(actual, wanted)


def assert_matches_onnxruntime(case):
    assert_gives(case, *case.run_on_onnxruntime())
