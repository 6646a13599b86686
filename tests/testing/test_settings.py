"""The settings of `check_pass` and `cases`, and the waivers that a failure names."""

import math
import re

import pytest
from hypothesis import given, settings

from graphopt import DType, Target
from graphopt.errors import UsageError
from graphopt.rewrite import P, known, require, rule, setting
from graphopt.shapes import infer_shapes
from graphopt.testing import NotEquivalent, cases, check_pass
from graphopt.testing.generation.scope import axis_sizes, oddities
from tests.testing.test_cases import quick

x, scale, bias = P.var("x"), P.var("scale"), P.var("bias")
few = settings(quick, max_examples=15)


@rule(P.LayerNormalization(x, scale, P.maybe(bias)), exact=False, grows=True)
def expand_layer_normalization(m, op):
    require(len(m.root.outputs) == 1, "its statistics are used")
    rank = known(m[x].rank)
    axes = list(range(setting(m.root, "axis") % rank, rank))
    centered = op.Sub(m[x], op.ReduceMean(m[x], axes=axes))
    variance = op.ReduceMean(op.Mul(centered, centered), axes=axes)
    scaled = op.Mul(op.Div(centered, op.Sqrt(op.Add(variance, setting(m.root, "epsilon")))), m[scale])
    return op.Add(scaled, m[bias]) if bias in m else scaled


@rule(P.Gelu(x, approximate="none"), exact=False, grows=True)
def expand_gelu(m, op):
    return op.Mul(op.Mul(m[x], 0.5), op.Add(op.Erf(op.Div(m[x], math.sqrt(2))), 1))


@pytest.mark.parametrize("expansion", [expand_layer_normalization, expand_gelu])
def test_textbook_expansions_pass(expansion):
    assert check_pass(expansion, cases=100, types=["float"], tolerance=1e-3).agreed > 30


@rule(x + 0.0)
def drop_zero(m, op):
    return m[x]


@rule(x / 3)
def multiply_instead(m, op):
    require(m[x].dtype is DType.FLOAT, "it is no float")
    return op.Mul(m[x], 1 / 3)


@rule(x / 3, exact=False)
def multiply_roughly(m, op):
    require(m[x].dtype is DType.FLOAT, "it is no float")
    return op.Mul(m[x], 0.3333)


@rule(P.Not(P.Less(x, scale)))
def flip_comparison(m, op):
    return op.GreaterOrEqual(m[x], m[scale])


@rule(P.Mul(x / 2, 2), exact=False)
def cancel_halving(m, op):
    return m[x]


@pytest.mark.parametrize(
    ("wrong", "waiver"),
    [
        (drop_zero, "signed_zeros=False"),
        (multiply_instead, "exact=False"),
        (multiply_roughly, "tolerance=0.0002"),
        (flip_comparison, 'without=["nonfinite"]'),
        (cancel_halving, 'types=["float"]'),
    ],
)
def test_a_failure_names_the_setting_that_waives_it(wrong, waiver):
    with pytest.raises(NotEquivalent, match="waive it with .*" + re.escape(waiver)):
        check_pass(wrong)
    assert check_pass(wrong, cases=30, **eval(f"dict({waiver})")).agreed


def test_a_plain_fault_has_no_waiver():
    with pytest.raises(NotEquivalent) as failure:
        check_pass(rule(P.Relu(x))(lambda m, op: op.Abs(m[x])), types=["float"])
    assert "waive" not in str(failure.value)


def test_a_pass_must_keep_a_model_legal_on_the_target():
    def square_by_power(model):
        graph = model.graph
        for node in graph.nodes:
            if node.op == "Abs":
                graph.set_input(node, 0, graph.add_node("Neg", node.inputs, before=node).output)

    options = {"operators": ["Abs"], "types": ["float"], "cases": 10}
    check_pass(square_by_power, **options)
    with pytest.raises(NotEquivalent, match="illegal on npu: Neg is not supported"):
        check_pass(square_by_power, target=Target(name="npu", without_operators=["Neg"]), **options)


@few
@given(cases(types=["float16", "int16"], sizes=[1, 5, 7], opsets=[14, 19]))
def test_types_sizes_and_opsets_are_kept_to(case):
    assert case.model.graph.opset in (14, 19)
    assert all(axis_sizes(feeds) <= {1, 5, 7} for feeds in case.feeds)
    found = {value.dtype for value in infer_shapes(case.model.copy()).graph.values() if value.users}
    assert found <= {DType.FLOAT16, DType.INT16, DType.INT64, DType.BOOL, DType.UNDEFINED}


@few
@given(cases(without=["sparse", "overridable", "duplicate", "dead", "empty", "nonfinite", "extreme"]))
def test_oddities_can_be_left_out(case):
    assert oddities(case) == []


@few
@given(cases(target=Target(name="npu", max_rank=3, max_opset=13, dynamic_sizes=False)))
def test_cases_are_legal_on_a_target(case):
    assert case.model.graph.opset <= 13
    assert all(item.ndim <= 3 for feeds in case.feeds for item in feeds.values())
    assert all(isinstance(dim, int) for value in case.model.graph.inputs for dim in value.declared.shape)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": ["flaot"]}, "did you mean 'float'"),
        ({"types": []}, "`types` is empty"),
        ({"sizes": [-1]}, "whole numbers from 0"),
        ({"opsets": [3]}, "whole numbers from 7"),
        ({"without": "spars"}, "did you mean 'sparse'"),
        ({"families": ["quantised"]}, "did you mean 'quantized'"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        check_pass(drop_zero, **options)
