import onnx
import pytest

import graphopt
from graphopt.targets.portability import is_portable
from tests.support import assert_same_results, build

PAIR = "(float[2] x) => ({0}(float[2]) y, {0}(float[2]) z) {{ y = {1}(x) z = {1}(x) }}"
HANDED_ON = """(float[2] x, int64 n) => (seq(float[2]) s, seq(float[2]) y, float[2] z)
<bool go = {1}, int64 one = {1}> {
    s = SequenceConstruct(x)
    y, z = Loop(%s, go, s, x) <body = b(int64 i, bool c, seq(float[2]) t, float[2] v)
        => (bool d, seq(float[2]) t, float[2] w) {
        d = Identity(c) w = Neg(v) }>
}"""
BOTH_BRANCHES = """(float[2] x, bool c) => (seq(float[2]) s, seq(float[2]) y) {
    s = SequenceConstruct(x)
    y = If(c) <then_branch = a() => (seq(float[2]) p) { p = SequenceConstruct(x) },
               else_branch = b() => (seq(float[2]) q) { q = SequenceConstruct(x) }>
}"""


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        (PAIR.format("seq", "SequenceConstruct"), 11),
        (PAIR.format("optional", "Optional"), 15),
        (HANDED_ON % "n", 13),
        (HANDED_ON % "one", 13),
        (BOTH_BRANCHES, 13),
    ],
    ids=["sequence", "optional", "loop", "single-trip", "if"],
)
def test_no_identity_is_formed_on_a_type_that_it_does_not_take_yet(text, opset):
    model = build(text, opset)
    result = graphopt.optimize(model.to_proto())
    onnx.checker.check_model(result, full_check=True)
    assert_same_results(model, result)


@pytest.mark.parametrize(("op", "last"), [("Swish", 24), ("GlobalLpPool", 21)])
def test_an_operator_is_not_portable_past_its_last_kernel(op, last):
    for opset in (last, last + 1):
        model = graphopt.infer_shapes(build(f"(float[1,1,2] x) => (float[1,1,?] y) {{ y = {op}(x) }}", opset))
        assert is_portable(model.graph.nodes[0]) == (opset == last)
