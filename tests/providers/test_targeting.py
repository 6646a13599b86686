"""A session asks its providers before it fuses or inlines."""

import numpy as np
import pytest

import graphopt
from graphopt.errors import UsageError
from graphopt.runtime.provider import Provider
from graphopt.targets import find_target
from tests.providers.chips import NodeChip, RegionChip, model
from tests.runtime.devices.harness import assert_matches_cpu

X = {"x": np.array([[1, -2], [0.5, 3]], np.float32)}
LAYER = "(float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, -1}"
DENSE_GELU = model(
    f"{LAYER}, float root = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}>",
    "p = MatMul(x, w) h = Add(p, b) d = Div(h, root) e = Erf(d) s = Add(e, one) m = Mul(h, s) y = Mul(m, half)",
)
FUNCTIONS = """
    <domain: "local", opset_import: ["" : 20]> Twice (a) => (c) { c = Add(a, a) }
    <domain: "local", opset_import: ["" : 20, "local" : 1]> Outer (a) => (c) { t = local.Twice(a) c = Sin(t) }"""


def ops(session):
    return [(node.op, node.provider) for node in session._executor.model.graph]


def test_nothing_is_fused_away_from_a_provider():
    assert [node.op for node in graphopt.InferenceSession(DENSE_GELU)._model.graph] == ["Gemm", "Gelu"]
    session = assert_matches_cpu(NodeChip("MatMul Add Div Erf Mul"), DENSE_GELU, X, optimize=True)
    assert {provider for _, provider in ops(session)} == {"NodeChip"}


def test_what_it_runs_and_what_it_could_not_run_anyway_is_fused():
    for operators, provider in ("MatMul Add Gemm", "NodeChip"), ("Sin", ""):
        assert ops(assert_matches_cpu(NodeChip(operators), DENSE_GELU, X, optimize=True))[0] == ("Gemm", provider)


def test_a_provider_after_the_cpu_is_not_asked():
    session = graphopt.InferenceSession(DENSE_GELU, providers=["cpu", NodeChip("MatMul Add")])
    assert [node.op for node in session._model.graph] == ["Gemm", "Gelu"]


class TargetChip(NodeChip):
    target = find_target("standard").extend("chip", operators=["MatMul", "Add", "Div", "Erf", "Mul"])
    refusal = Provider.refusal


def test_what_its_target_lacks_is_expanded_or_else_left_to_the_cpu():
    subject = model(f"{LAYER}>", "h = Gemm(x, w, b) g = Gelu(h) y = Sin(g)")
    session = assert_matches_cpu(TargetChip(""), subject, X, optimize=True)
    assert [provider for _, provider in ops(session)].count("") == 1 and ops(session)[0] == ("MatMul", "NodeChip")


def test_setting_a_provider_with_a_target_optimizes_again():
    session = graphopt.InferenceSession(DENSE_GELU)
    expected = session.run(None, X)
    session.set_providers([TargetChip("")])
    assert {provider for _, provider in ops(session)} == {"NodeChip"}
    np.testing.assert_allclose(session.run(None, X), expected, atol=1e-6)


def test_a_provider_must_say_what_it_takes():
    chip = TargetChip("")
    chip.target = None
    with pytest.raises(UsageError, match="needs a `target`, or a `refusal`"):
        graphopt.InferenceSession(DENSE_GELU, providers=[chip])


@pytest.mark.parametrize(("callee", "optimize"), [("Twice", False), ("Twice", True), ("Outer", True)])
def test_a_call_that_a_provider_accepts_is_bound_to_it(callee, optimize):
    chip, calls = NodeChip("local::Twice"), []
    chip.bind = lambda node: lambda a: calls.append(node.op) or 2 * a
    subject = model("(float[N, 2] x) => (float[N, 2] y)", f"y = local.{callee}(x)", functions=FUNCTIONS)
    assert_matches_cpu(chip, subject, X, optimize=optimize)
    assert calls == ["local::Twice"] * 3


def test_a_region_brings_the_functions_that_it_calls():
    chip = RegionChip("local::Outer Cos")
    subject = model("(float[N, 2] x) => (float[N, 2] y)", "a = local.Outer(x) y = Cos(a)", functions=FUNCTIONS)
    assert_matches_cpu(chip, subject, X, optimize=True)
    assert chip.compiled == ["Outer Cos"]
