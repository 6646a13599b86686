import random

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.errors import UsageError
from graphopt.passes.legalize import lower_ranks
from graphopt.shapes import infer_shapes
from tests.passes.opset.test_conversion import converted, model_at
from tests.support import assert_same_results, ops


def lowered(model, limit=4):
    result = model.copy()
    graphopt.PassManager([lower_ranks.configured(limit=limit)]).run(result)
    result.check()
    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert_same_results(model, result)
    return infer_shapes(result)


def too_high(model, limit=4):
    inner = (value for node in model.graph.walk() for value in node.outputs if not value.is_output)
    return [value for value in inner if value.rank is None or value.rank > limit]


X = "float[N,2,3,M,4] x"
# fmt: off
CASES = [
    (f"{X}, float[2,1,1,4] b", "a = Relu(x); c = Add(a, b); d = Less(c, float{0}); y = Where(d, c, b)"),
    (f"{X}, float[K,1,3,1,4] b", "a = Mul(x, b); y = Shape(a); y2 = Size(a); y3 = Clip(a, float{0})"),
    ("float[2,1,3,1,2,1] a, float[1,3,1,2,1,2] b", "c = Sub(a, b); y = Neg(c)"),
    (X, "a = Softmax<axis=2>(x); b = CumSum(a, int64{-2}); y = ArgMax<axis=1, keepdims=0>(b)"),
    (X, "a, b = Split<axis=2>(x, int64[2]{1, 2}); c = Concat<axis=2>(b, a, a); y, y2 = TopK(c, int64[1]{2})"),
    (X, "a = Slice(x, int64[2]{1, -1}, int64[2]{9, -9}, int64[2]{3, 2}, int64[2]{1, -1}); y = Flatten<axis=4>(a)"),
    (X, "a = Pad(x, int64[10]{0, 1, 0, 0, 2, 0, 0, 1, 0, 0}); y = Tile(a, int64[5]{1, 2, 1, 2, 1})"),
    (X, "a = Abs(x); y = ReduceSum(a, int64[2]{1, 3}); y2 = ReduceL2<keepdims=0>(a, int64[2]{1, 2})"),
    ("float[N,2,3,4] x, int64[M,2] i", "a = Gather<axis=1>(x, i); y = Gather<axis=3>(a, int64{-1})"),
    (f"{X}, float[4,2] w, float[2,1,2,3] v", "a = MatMul(x, w); b = MatMul(a, v); y = Relu(b)"),
    (f"{X}, float[4] s", "a = LayerNormalization(x, s); y = Trilu(a)"),
    ("float[N,2,M,4] x", """a = Unsqueeze(x, int64[1]{2}); b = Expand(a, int64[5]{1, 1, 3, 1, 1});
                            y = Reshape(b, int64[4]{0, 6, -1, 4})"""),
    ("float[N,L,24] x", """a = Reshape(x, int64[5]{0, 0, 3, 2, -1}); b = Transpose<perm=[2, 0, 3, 1, 4]>(a);
                           q, k, v = Split<num_outputs=3>(b); y = Squeeze(k, int64[1]{0}); y2 = Gather(b, int64{2})"""),
    ("float[N,4,6,2] x", """a = Reshape(x, int64[6]{-1, 2, 2, 3, 2, 2}); b = Transpose<perm=[0, 1, 3, 2, 4, 5]>(a);
                            y = Reshape(b, int64[3]{-1, 4, 2})"""),
    ("float[N,M,4] x", """s = Shape<end=2>(x); t = Concat<axis=0>(s, int64[3]{1, 2, 2}); a = Reshape(x, t);
                          o = ConstantOfShape(t); y = Sub(o, a)"""),
]
# fmt: on


@pytest.mark.parametrize(("inputs", "body"), CASES)
@pytest.mark.parametrize("opset", [11, 18])
def test_only_the_interface_keeps_its_rank(inputs, body, opset):
    """Before opset 14, an output that may be empty takes two nodes to get its shape."""
    high = too_high(lowered(converted(model_at(18, inputs, body), opset)))
    assert not [value for value in high if opset >= 14 or not value.sole_user.output.is_output]


@pytest.mark.parametrize("limit", [3, 4, 5])
def test_any_transpose(limit):
    rng = random.Random(limit)
    for _ in range(20):
        order = rng.sample(range(7), 7)
        model = model_at(14, "float[N,2,3,1,2,M,2] x", f"a = Transpose<perm={order}>(x); y = Neg(a)")
        assert not too_high(lowered(model, limit), limit)


@pytest.mark.parametrize("target", [[0, -1, 2, 1, 2], [-1, 0, 1, 2, 2], [3, 3, 2, 2, 1]])
def test_a_target_shape_that_is_known_only_at_run_time(target):
    body = "a = Reshape(x, t); b = Transpose<perm=[4, 1, 0, 3, 2]>(a); y = Flatten<axis=2>(b)"
    model = model_at(18, "float[N,M,4] x, int64[5] t", body)
    result = model.copy()
    graphopt.PassManager([lower_ranks]).run(result)
    assert not too_high(infer_shapes(result))
    assert_same_results(model, result, {"x": np.arange(36, dtype="f").reshape(3, 3, 4), "t": np.int64(target)})


def test_a_node_that_needs_its_axes_keeps_them():
    result = lowered(
        model_at(18, "float[1,1,3,3,3] x", "a = Neg(x); b = MaxPool<kernel_shape=[2, 2, 2]>(a); y = Abs(b)")
    )
    assert ops(result) == ["Reshape", "Neg", "Reshape", "MaxPool", "Reshape", "Abs", "Reshape"]


def test_a_limit_below_three_is_refused():
    with pytest.raises(UsageError, match="3 or more"):
        lowered(model_at(18, X, "y = Neg(x)"), 2)
