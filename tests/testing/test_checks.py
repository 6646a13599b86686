import numpy as np
import pytest

import graphopt
from graphopt.errors import UsageError
from graphopt.ir import TensorType
from graphopt.rewrite import P, require, rule
from graphopt.testing import Case, NotEquivalent, Verdict, assert_equivalent, check_pass, verify
from tests.support import build

x = P.var("x")


def model(body, result="float[N,4]", **weights):
    return build(f"(float[N,4] x) => ({result} y) {{ {body.replace(';', ' ')} }}", **weights)


def constant(number):
    return np.float32(number)


@pytest.mark.parametrize("judge", ["graphopt", "onnxruntime"])
def test_rounding_passes_and_a_small_error_does_not(judge):
    divided = model("y = Div(x, c)", c=constant(3))
    assert_equivalent(divided, model("y = Mul(x, c)", c=constant(1 / 3)), judge=judge)
    with pytest.raises(AssertionError, match=r"different: output 'y' is (.|\n)*graphopt.load"):
        assert_equivalent(divided, model("y = Mul(x, c)", c=constant(0.3333)), judge=judge)


def test_exact_means_bits():
    pair = model("y = Div(x, c)", c=constant(3)), model("y = Mul(x, c)", c=constant(1 / 3))
    assert verify(*pair, exact=True).verdict is Verdict.DIFFERENT
    zeros = {"x": np.full((1, 4), -0.0, np.float32)}
    result = verify(model("y = Add(x, c)", c=constant(0)), model("y = Identity(x)"), zeros, exact=True)
    assert "-0.0 instead of 0.0" in result.reason


def test_a_huge_element_does_not_hide_an_error_in_the_others():
    feeds = {"x": np.array([[1, 2, 3, -3e38]], np.float32)}
    other = model("y = Mul(x, c)", c=np.array([1.01, 1, 1, 1], np.float32))
    assert verify(model("y = Identity(x)"), other, feeds).verdict is Verdict.DIFFERENT


def test_the_first_diverging_tensor_is_named():
    first, second = (model("a = Exp(x); b = Mul(a, c); d = Tanh(b); y = Neg(d)", c=constant(c)) for c in (1, 1.05))
    assert verify(first, second).diverges_at.startswith("'b', from Mul")


def test_a_touchy_model_gets_no_verdict():
    first = model("a = Div(x, c); b = Mul(a, k); y = Sin(b)", c=constant(3), k=constant(1e8))
    second = model("a = Mul(x, c); b = Mul(a, k); y = Sin(b)", c=constant(1 / 3), k=constant(1e8))
    result = verify(first, second)
    assert result.verdict is Verdict.NO_VERDICT
    assert result.outputs[0].sensitivity > 0.1
    assert verify(first, first).verdict is Verdict.SAME
    with pytest.raises(AssertionError, match="no verdict"):
        assert_equivalent(first, second)


def test_agreeing_on_nan_proves_nothing():
    spoilt = model("y = Add(x, c)", c=constant(np.nan))
    assert verify(spoilt, spoilt).reason == "every output was NaN or empty"


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ("(float[N,4] z) => (float[N,4] y) { y = Neg(z) }", "the inputs are ['z'] instead of ['x']"),
        ("(float[1,4] x) => (float[1,4] y) { y = Neg(x) }", "input 'x' is float[1, 4] instead of float[N, 4]"),
        ("(float[N,4] x) => (double[N,4] y) { y = Cast<to=11>(x) }", "output 'y' is double"),
        ("(float[N,4] x) => (float[N,4] y) { y = Transpose(x) }", "float32[4, 1] instead of float32[1, 4]"),
        ("(float[N,4] x) => (float[N,4] y) <int64[2] s = {1, 4}> { a = Reshape(x, s) y = Neg(a) }", "fails where"),
    ],
)
def test_interfaces_shapes_and_failures_count(other, reason):
    result = verify(model("y = Neg(x)"), build(other))
    assert result.verdict is Verdict.DIFFERENT
    assert reason in result.reason


def test_a_default_that_was_taken_for_a_constant_is_noticed():
    text = "(float[4] x, float w) => (float[4] y) <float w = {1}> { y = %s }"
    assert verify(build(text % "Mul(x, w)"), build(text % "Identity(x)")).verdict is Verdict.DIFFERENT


def test_random_draws_are_compared_and_stay_separate():
    both = model("a = RandomNormalLike(x); b = RandomNormalLike(x); y = Sub(a, b)")
    assert_equivalent(both, graphopt.optimize(both))
    assert verify(both, model("a = RandomNormalLike(x); y = Sub(a, a)")).verdict is Verdict.DIFFERENT


def test_an_unknown_operator_gets_no_verdict():
    text = '<ir_version: 10, opset_import: ["" : 18, "my" : 1]> g (float[4] x) => (float[4] y) { y = my.Op(x) }'
    result = verify(build(text), build(text))
    assert result.verdict is Verdict.NO_VERDICT
    assert "my::Op" in result.reason


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"z": np.zeros((1, 4), np.float32)}, "unknown input 'z'"),
        ({"x": np.zeros((1, 4))}, "was given float64"),
        ({"x": np.zeros((1, 5), np.float32)}, "axis 1 must be 4"),
        ({}, "missing input 'x'"),
        ([], "one or more"),
    ],
)
def test_bad_feeds_are_refused(feeds, message):
    with pytest.raises(UsageError, match=message):
        verify(model("y = Neg(x)"), model("y = Neg(x)"), feeds)


@rule(P.Neg(P.Neg(x)))
def cancel(m, op):
    return m[x]


def test_a_check_is_repeatable_and_says_what_it_tested():
    summary = check_pass(cancel, cases=30)
    assert summary == check_pass(cancel, cases=30)
    assert summary.cases == 30 > summary.fired >= summary.agreed == summary.proved > 10
    assert check_pass(cancel, cases=20, judge="onnxruntime").proved


def test_a_rule_that_never_fires_fails():
    @rule(P.Relu(x))
    def shy(m, op):
        require(False, "it is never the right time")

    with pytest.raises(NotEquivalent, match=r"shy never fired(.|\n)*never the right time"):
        check_pass(shy, cases=5, examples=["(float[2] x) => (float[2] y) { y = Relu(x) }"])
    with pytest.raises(NotEquivalent, match="shy never fired"):
        check_pass([cancel, shy], cases=20)


def test_a_check_on_nothing_but_nan_fails():
    case = Case(model("a = Neg(x); b = Neg(a); y = Exp(b)"), [{"x": np.full((1, 4), np.nan, np.float32)}])
    with pytest.raises(NotEquivalent, match="nothing was tested"):
        check_pass(cancel, examples=[case], cases=0)


def test_a_false_claim_of_exactness_fails():
    def divide(m, op):
        require(m[x].dtype is graphopt.DType.FLOAT, "it is no float")
        return op.Mul(m[x], 1 / 3)

    check_pass(rule(x / 3, exact=False)(divide), cases=40)
    with pytest.raises(NotEquivalent, match="declared exact"):
        check_pass(rule(x / 3)(divide))


def rename_output(model):
    model.graph.outputs[0].name += "_new"


def crash(model):
    raise KeyError("oops")


def misdeclare(model):
    output = model.graph.outputs[0]
    output.declared = TensorType(output.declared.dtype, (7,) * 6)


@pytest.mark.parametrize(
    ("function", "message"),
    [(rename_output, "changes the interface"), (crash, "raises.*oops"), (misdeclare, "gives an invalid model")],
)
def test_other_faults_of_a_pass(function, message):
    with pytest.raises(NotEquivalent, match=message):
        check_pass(function, operators=["Relu"])
