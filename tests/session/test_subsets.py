"""A run that asks for some outputs relies on nothing that only the others force."""

import pickle

import numpy as np
import pytest

from graphopt import GraphOptimizationLevel, InferenceSession, SessionOptions
from tests.support import build


def ones(*shape):
    return np.ones(shape, np.float32)


CASES = {
    "equal sizes": (
        """(float[N, 3] a, float[M, 3] b) => (float[N, 6] other, int64[2] y)
        { other = Concat<axis=1>(a, b)  y = Shape(b) }""",
        {"b": ones(4, 3)},
        [4, 3],
    ),
    "equal sizes, with the other input fed": (
        """(float[N, 3] a, float[M, 3] b) => (float[N, 6] other, int64[2] y)
        { other = Concat<axis=1>(a, b)  s = Shape(a)  t = Shape(b)  y = Sub(t, s) }""",
        {"a": ones(1, 3), "b": ones(4, 3)},
        [3, 0],
    ),
    "a size that a weight fixes": (
        """(float[N, K] a) => (float[N, 2] other, int64[2] y) <float[1, 2] w = {1, 2}>
        { other = MatMul(a, w)  y = Shape(a) }""",
        {"a": ones(2, 5)},
        [2, 5],
    ),
    "a lower bound": (
        """(float[N] a) => (float other, int64[1] y) <int64 i = {2}, int64[1] zero = {0}, int64[1] three = {3}>
        { other = Gather(a, i)  head = Slice(a, zero, three)  y = Shape(head) }""",
        {"a": ones(1)},
        [1],
    ),
    "a size that depends on the data": (
        """(float[4] a) => (int64[2, 2] other, int64 y) <int64[1, 2] row = {0, 0}>
        { found = NonZero(a)  other = Concat<axis=0>(found, row)  y = Size(found) }""",
        {"a": ones(4)},
        4,
    ),
    "a size that only folding reveals": (
        """(float[N] a) => (float[2, 2] other, int64 y) <float[2] f = {4, 4}>
        { r = Sqrt(f)  s = Cast<to=7>(r)  other = Reshape(a, s)  y = Size(a) }""",
        {"a": ones(7)},
        7,
    ),
    "Ifs that merge": (
        """(bool c, float[2] a, float[2] b) => (float[2] other, float[2] y) {
        other = If(c) <then_branch = t () => (float[2] p) { p = Sin(a) },
                       else_branch = e () => (float[2] q) { q = Cos(a) }>
        y = If(c) <then_branch = t () => (float[2] r) { r = Neg(b) },
                   else_branch = e () => (float[2] s) { s = Abs(b) }> }""",
        {"c": np.array(True), "b": ones(2)},
        [-1, -1],
    ),
}


@pytest.mark.parametrize("level", [GraphOptimizationLevel.ORT_ENABLE_ALL, GraphOptimizationLevel.ORT_DISABLE_ALL])
@pytest.mark.parametrize(("text", "feeds", "expected"), CASES.values(), ids=CASES)
def test_an_output_is_right_where_the_other_would_fail(text, feeds, expected, level):
    session = InferenceSession(build(text), SessionOptions(graph_optimization_level=level))
    assert session.run(["y"], feeds)[0].tolist() == expected
    assert pickle.loads(pickle.dumps(session)).as_function("y")(**feeds).tolist() == expected
    binding = session.io_binding()
    for name, item in feeds.items():
        binding.bind_cpu_input(name, item)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == expected


HEADS = "(float[N, 256] x) => (float[N, 256] hidden, float[N, 256] head) { hidden = MatMul(x, w)  head = Tanh(hidden) }"


def test_outputs_share_one_model_where_the_skipped_nodes_force_nothing():
    session = InferenceSession(build(HEADS, w=(256, 256)))
    assert session._plan(["hidden"])[0] is session._plan(["head"])[0] is session._plan(None)[0]


def test_a_pickle_holds_each_weight_once():
    assert len(pickle.dumps(InferenceSession(build(HEADS, w=(256, 256))))) < 1.1 * 256 * 256 * 4


def test_the_saved_model_keeps_all_outputs(tmp_path):
    text, feeds, _ = CASES["equal sizes"]
    path = tmp_path / "optimized.onnx"
    InferenceSession(build(text), SessionOptions(optimized_model_filepath=path)).run(["y"], feeds)
    assert len(InferenceSession(path).get_outputs()) == 2
