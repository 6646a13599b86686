"""The strategy, and the properties that every model must have."""

import random

import pytest
from hypothesis import HealthCheck, find, given, settings

import graphopt
from graphopt.errors import UsageError
from graphopt.ir import SparseTensor
from graphopt.manager.pipeline import find_pass
from graphopt.testing import Verdict, cases, verify
from graphopt.testing.examination import is_valid
from graphopt.testing.generation.graphs import random_case
from graphopt.testing.judges import Judge
from tests.testing import fuzz
from tests.testing.facts import false_fact

quick = settings(
    max_examples=50, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@quick
@given(cases())
def test_a_case_is_valid_and_survives_a_round_trip(case):
    case.model.check()
    assert is_valid(case.model)
    for feeds in case.feeds:
        Judge(case.model, strict=True).run(feeds)
    proto = case.model.to_proto()
    again = graphopt.load(proto.SerializeToString())
    assert again.to_proto() == proto
    assert verify(case.model, again, case.feeds, exact=True).verdict is not Verdict.DIFFERENT


@quick
@given(cases())
def test_inferred_facts_hold_in_real_runs(case):
    assert false_fact(case) is None


@quick
@given(cases(["Relu", "Softmax"], opsets=[13]))
def test_operators_and_opsets_can_be_narrowed(case):
    assert {node.op for node in case.model.graph.walk()} <= {"Relu", "Softmax"}
    assert case.model.graph.opset == 13


def test_cases_come_from_a_pattern():
    rule = find_pass("merge_comparison_with_equal")
    case = find(
        cases(rule=rule), lambda case: graphopt.PassManager([rule]).run(case.model.copy()).changed, settings=quick
    )
    assert {"Equal", "Or"} < {node.op for node in case.model.graph}


def test_a_case_shrinks():
    def has_a_chain(case):
        return any(node.op == "Tanh" and user.op == "Neg" for node in case.model.graph for user in node.output.users)

    assert len(find(cases(["Tanh", "Neg", "Exp", "Abs"]), has_a_chain, settings=quick).model.graph) <= 3


def test_the_cases_cover_what_optimizers_get_wrong():
    seen, rng = set(), random.Random(0)
    for seed in range(300):
        case = random_case(seed, [rng.getrandbits(32) for _ in range(6)])
        seen.update(_features(case) if case else ())
    assert len([item for item in seen if item[0] == "op"]) >= 80
    assert len([item for item in seen if item[0] == "opset"]) >= 5
    assert len([item for item in seen if item[0] == "dtype"]) >= 6
    assert {("size", 0), ("size", 1), ("size", 3), ("captures", "If"), ("captures", "Loop")} <= seen
    assert {("initializer", kind) for kind in ("overridable", "sparse", "dead")} <= seen
    assert {("output", "is read"), ("shape", "computed")} <= seen


def _features(case):
    graph = case.model.graph
    yield "opset", graph.opset
    for node in graph.walk():
        yield "op", node.op
        yield from (("captures", node.op) for body in node.bodies if body.captures())
        if node.op == "Reshape" and node.inputs[1].constant is None:
            yield "shape", "computed"
    for value in graph.inputs:
        yield "dtype", value.declared.dtype
        dynamic = [axis for axis, dim in enumerate(value.declared.shape) if not isinstance(dim, int)]
        yield from (("size", feeds[value.name].shape[axis]) for feeds in case.feeds for axis in dynamic)
    for value in graph.initializers:
        kinds = {"overridable": value.is_input, "sparse": isinstance(value.initializer, SparseTensor)}
        yield from (("initializer", kind) for kind, holds in {**kinds, "dead": not value.users}.items() if holds)
    yield from (("output", "is read") for value in graph.outputs if len(value.users) > 1)


def test_an_unknown_operator_is_refused():
    with pytest.raises(UsageError, match="did you mean 'Relu'"):
        cases(["Rellu"])


def test_the_fuzzer_runs():
    fuzzer = fuzz.Fuzzer()
    assert [report for number in range(24) if (report := fuzz.examine(number, fuzzer, random_share=1))] == []
    assert fuzzer.tally["runs compared with onnxruntime"] > 24
