"""The families of graphs, the search's steering, and shrinking."""

import sys

import pytest

import graphopt
from graphopt.manager.pipeline import resolve
from graphopt.rewrite import P, rule
from graphopt.testing import NotEquivalent, Verdict, check_pass, verify
from graphopt.testing.examination import is_valid
from graphopt.testing.generation.families import any_case
from graphopt.testing.generation.scope import Scope
from graphopt.testing.generation.vocabulary import Vocabulary
from tests.testing import guards, planted


@pytest.mark.parametrize(
    ("family", "operators"),
    [
        ("transformer", {"Softmax", "MatMul", "Erf", "ReduceMean"}),
        ("quantized", {"QuantizeLinear", "DequantizeLinear", "MatMulInteger"}),
        ("microsoft", set()),
    ],
)
def test_a_family_is_valid_and_optimized_rightly(family, operators):
    found = list(filter(None, (any_case(seed, [seed], Scope.of(families=[family])) for seed in range(12))))
    assert len(found) >= 10
    seen = {node.op for case in found for node in case.model.graph}
    assert operators <= seen
    assert any(op.startswith("com.microsoft::") for op in seen) == (family == "microsoft")
    for case in found:
        assert is_valid(case.model)
        assert verify(case.model, graphopt.optimize(case.model), case.feeds[:1]).verdict is not Verdict.DIFFERENT


def test_the_vocabulary_follows_names_and_helpers():
    assert planted.TILE in Vocabulary.of([planted.tiling_drops_the_remainder]).numbers
    assert Vocabulary.of([resolve(planted.misses_a_broadcast)]).operators == ["MatMul", "Mul"]


def test_a_debugger_keeps_its_tracer():
    def tracer(frame, event, argument):
        return None

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        check_pass("cancel_involution", cases=3)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    check_pass("cancel_involution", cases=3)
    assert sys.gettrace() is before


def test_too_little_evidence_fails():
    def fires_once(model):
        if not fired:
            fired.append(model.graph.add_node("Identity", model.graph.outputs[:1]))

    fired = []
    with pytest.raises(NotEquivalent, match=r"tested on only 1 of 12\d models"):
        check_pass(fires_once, examples="(float[2] x) => (float[2] y) { y = Relu(x) }", cases=40, operators=["Relu"])


def test_shrinking_lowers_ranks_and_renumbers_axes():
    text = (
        "(float[2, 3, 4, 5] x) => (float[2, 4, 3, 5] y) { t = Transpose<perm=[0, 2, 1, 3]>(x) y = Softmax<axis=2>(t) }"
    )
    x = P.var()
    wrong = rule(P.Softmax(x))(lambda m, op: op.LogSoftmax(m[x], **m.root.attributes))
    with pytest.raises(NotEquivalent) as failure:
        check_pass(wrong, examples=text, cases=0)
    assert [item.shape for item in failure.value.case.feeds[0].values()] == [(1,)]


def test_shrinking_finds_the_size_at_which_it_starts():
    text = "(float[3, 300] x) => (float[3, 300] y) { y = Softmax<axis=-1>(x) }"
    with pytest.raises(NotEquivalent, match=r"sizes=range\(65\)(.|\n)*float\[65\]"):
        check_pass(planted.alignment_pads_with_zeros, examples=text, cases=0)


def test_the_removal_of_a_guard_is_noticed_or_reported():
    board, findings = guards.Switchboard(), guards.Findings()
    with board.installed():
        guards.mutate_rule("squeezed_slice_to_gather", board, findings, set(), cases=60, examples=[])
        guards.mutate_rule("remove_repeated_operator", board, findings, set(), cases=60, examples=[])
    assert "algebra.neutral.remove_repeated_operator: the second one has an effect" in findings.noticed
    assert "unread  layout.slices.squeezed_slice_to_gather: it cuts the last axis" in guards.report(
        findings, board.guards, {}
    )
