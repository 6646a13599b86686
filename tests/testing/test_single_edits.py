"""The stage of `check_pass` that tries every single edit of a hit."""

import itertools
import random

import pytest

from graphopt.rewrite import P, require, rule
from graphopt.testing import NotEquivalent, check_pass
from graphopt.testing.checking import example_cases
from graphopt.testing.examination import is_valid
from graphopt.testing.generation.families import any_case
from graphopt.testing.generation.scope import ANYTHING, Scope
from graphopt.testing.generation.single_edits import SingleEdits

LAYER = """(float[2,3] x) => (float[3,2] y) <float[3,3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}, int64[2] s = {3, 2}> {
    p = MatMul(x, w)  t = Softmax<axis=1>(p)  y = Reshape(t, s) }"""


def edits_of(case, scope=ANYTHING):
    edits = SingleEdits(random.Random(0), scope, ["Relu"])
    edits.note_hit(case, {("", 0, 0)})
    return edits


def test_each_place_is_edited_and_the_hit_stays_as_it_was():
    (case,) = example_cases(random.Random(0), LAYER, ANYTHING)
    before, found = str(case.model), list(edits_of(case))
    assert str(case.model) == before
    nodes = [node for edited in found for node in edited.model.graph.walk()]
    assert {node.op for node in nodes} >= {"Gemm", "LogSoftmax", "If", "Relu", "Identity"}
    assert {node.get("axis") for node in nodes if node.op == "Softmax"} >= {0, 1, -1, -2}
    assert {node.inputs[1].ints for node in nodes if node.op == "Reshape"} >= {(2, 3), (6,), (3, -1), (1, 3, 2), None}
    assert sum(is_valid(edited.model) for edited in found) > 0.95 * len(found)


def test_edits_keep_to_the_scope():
    scope = Scope.of(types=["float"], opsets=[21], without=["nonfinite", "extreme"])
    (case,) = example_cases(random.Random(0), LAYER, scope)
    found = list(edits_of(case, scope))
    assert found and all(len(scope.admitted(edited).feeds) == len(edited.feeds) for edited in found)


@pytest.mark.parametrize("seed", range(6))
def test_any_generated_case_can_be_edited(seed):
    case = any_case(seed, [seed, seed + 1], ANYTHING)
    assert len(list(itertools.islice(edits_of(case), 150))) > 20


def test_a_condition_on_one_setting_of_a_long_chain_is_found_out():
    x = P.var()
    steps = list(itertools.accumulate(range(6), lambda inner, _: P.Softmax(inner), initial=x))[1:]

    @rule(P.Neg(P.Neg(steps[-1])))
    def forgets_one_axis(m, op):
        require(m[x].rank == 2 and op.opset >= 13, "it is no matrix")
        require(all(m[step].axis == 1 for step in steps[1:]), "it is along another axis")
        return list(itertools.accumulate(steps, lambda inner, _: op.Softmax(inner, axis=1), initial=m[x]))[-1]

    chain = " ".join(f"v{n + 1} = Softmax<axis=1>(v{n})" for n in range(6))
    example = f"(float[2,3] v0) => (float[2,3] y) {{ {chain} n = Neg(v6) y = Neg(n) }}"
    with pytest.raises(NotEquivalent, match="changes the results"):
        check_pass(forgets_one_axis, examples=[example])
