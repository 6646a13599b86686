import numpy as np
import onnx
import pytest

import graphopt
from graphopt.ir import DType
from graphopt.passes.legalize import is_unavoidable, narrow_types
from graphopt.shapes import infer_shapes
from tests.passes.opset.test_conversion import model_at
from tests.support import assert_same_results, ops, run_onnxruntime, structure


def narrowed(model, **options):
    result = model.copy()
    graphopt.PassManager([narrow_types.configured(**options)]).run(result)
    result.check()
    onnx.checker.check_model(result.to_proto(), full_check=True)
    return infer_shapes(result)


def still_wide(model):
    def is_wide(node, value):
        return value.dtype in (DType.INT64, DType.DOUBLE) and not is_unavoidable(node, value)

    return [node.op for node in model.graph.walk() if any(is_wide(node, v) for v in (*node.operands, *node.outputs))]


# fmt: off
PROVED = [
    ("float[N,4] x", "a = Cast<to=11>(x); b = Cast<to=1>(a); y = Pad(b, int64[2]{1, 1}, , int64[1]{0})"),
    ("float[4,3] w, int64[N] i", "a = Add(i, int64{1}); b = Unsqueeze(a, int64[1]{0}); y = Gather(w, b)"),
    ("float[N,M,4] x", """s = Shape(x); n = Gather(s, int64[1]{0}); m = Gather(s, int64[1]{1}); rows = Mul(n, m);
                          t = Concat<axis=0>(rows, int64[1]{4}); y = Reshape<allowzero=1>(x, t)"""),
    ("float[N,4] x", """y = Slice(x, int64[2]{1, -1}, int64[2]{9223372036854775807, -9223372036854775807},
                                  int64[2]{0, 1}, int64[2]{1, -1})"""),
    ("float[N,4] x", """s = Shape(x); n = Gather(s, int64{0}); r = Range(int64{0}, n, int64{1});
                        y = Less(r, int64{2})"""),
    ("bool[N,4] m", "a = Cast<to=7>(m); b = CumSum(a, int64{1}); y = Sub(b, int64{1})"),
    ("float[N,4] x", "a = ArgMax<axis=1>(x); b = Div(a, int64{2}); y = Cast<to=1>(b)"),
    ("float[N,4] x", "a = Cast<to=11>(x); b = Transpose(a); c = Mul(b, double{0.75}); y = Cast<to=1>(c)"),
]
UNPROVED = [
    ("int64[N] i", "y = Add(i, int64{1})"),
    ("int32[N] i", "a = Cast<to=7>(i); b = Mul(a, a); y = Div(b, int64{3})"),
    ("float[N] x", "a = Cast<to=11>(x); b = Mul(a, double{0.1}); c = Exp(b); y = Cast<to=1>(c)"),
]
NEVER = [
    ("int32[N] i", "a = Cast<to=7>(i); b = Mul(a, int64{6364136223846793005}); y = Div(b, int64{7})", "Div"),
    ("float[N] x", "a = Cast<to=11>(x); b = Mul(a, double{0.1}); c = Floor(b); y = Cast<to=1>(c)", "Mul"),
    ("double[N] x", "y = Mul(x, double{1e300})", "Mul"),
]
# fmt: on


@pytest.mark.parametrize(("inputs", "body"), PROVED)
def test_what_fits_is_narrowed_and_keeps_every_bit(inputs, body):
    model = model_at(18, inputs, body)
    result = narrowed(model)
    assert not still_wide(result)
    assert [value.declared for value in result.graph.outputs] == [value.declared for value in model.graph.outputs]
    assert_same_results(model, result)
    assert structure(narrowed(result)) == structure(result)


@pytest.mark.parametrize(("inputs", "body"), UNPROVED)
def test_the_rest_needs_the_option(inputs, body):
    model = model_at(18, inputs, body)
    assert structure(narrowed(model)) == structure(model)
    result = narrowed(model, assume_fits=True)
    assert not still_wide(result)
    assert_same_results(model, result)


@pytest.mark.parametrize(("inputs", "body", "op"), NEVER)
def test_oversized_constants_and_discrete_results_stay_even_then(inputs, body, op):
    assert op in still_wide(narrowed(model_at(18, inputs, body), assume_fits=True))


def test_an_index_in_a_branch_proves_nothing_outside():
    body = """y = Abs(i); y2 = If(c) <then_branch = t () => (float[N] a) { a = Gather(w, y) },
                                     else_branch = e () => (float[3] b) { b = Neg(w) }>"""
    model = model_at(18, "float[3] w, int64[N] i, bool c", body)
    feeds = {"w": np.ones(3, "f"), "i": np.int64([2**40]), "c": np.array(False)}
    assert_same_results(model, narrowed(model), feeds)


def test_the_interface_changes_on_request():
    model = model_at(18, "float[4,3] w, int64[N] i", "a = Gather(w, i); y = ArgMax<axis=1>(a); y2 = Neg(i)")
    result = narrowed(model, interface=True)
    assert [(value.name, value.dtype) for value in result.graph.outputs] == [("y", DType.INT32), ("y2", DType.INT32)]
    assert ops(result).count("Cast") == 1
    got = run_onnxruntime(result, {"w": np.eye(4, 3, dtype="f"), "i": np.int32([2, -3])})
    assert [array.tolist() for array in got] == [[[2], [1]], [-2, 3]]
