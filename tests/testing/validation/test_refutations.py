"""Each planted bug is refuted on a model where it bites, and the rule as it stands is not."""

import numpy as np
import pytest

from graphopt import PassManager
from graphopt.testing import Validator, verify
from graphopt.testing.validation import checker
from tests.support import build
from tests.testing.planted import CHANGED_CONSTANTS, REMOVED_GUARDS, planted

PADDED = (
    "(float[N,2,5] x) => (float[?,?,?] y) <int64[6] p = {0,0,1,0,0,1}, float v = {%s}> { a = Pad(x, p, v)  y = %s }"
)
MODELS = {
    "remove_idle_transpose": "(float[3,3] x) => (float[?,?] y) { a = Transpose(x)  y = Sin(a) }",
    "remove_added_zero": "(float[N] x) => (float[?] y) <float z = {0}> { a = Add(x, z)  y = Reciprocal(a) }",
    "remove_repeated_operator": "(float[N] x) => (float[?] y) { a = Floor(x)  y = Abs(a) }",
    "merge_casts": "(int64[N] x) => (int32[?] y) { a = Cast<to=5>(x)  y = Cast<to=6>(a) }",
    "merge_constant_factors": """(int32[N] x) => (int32[?] y) <int32 p = {2}, int32 q = {4}> {
        a = Div(x, p)  y = Mul(a, q) }""",
    "negate_comparison": "(float[N] x, float[N] w) => (bool[?] y) { a = Less(x, w)  y = Not(a) }",
    "merge_reductions": """(int32[6,4,6] x) => (int32[?,?,?] y) <int64[1] p = {1}, int64[1] q = {0}> {
        a = ReduceMean(x, p)  y = ReduceMean(a, q) }""",
    "merge_gathers": """(float[3,3] x) => (float[?,?] y) <int64[3] p = {2,0,1}, int64[3] q = {1,0,2}> {
        a = Gather<axis=0>(x, p)  y = Gather<axis=1>(a, q) }""",
    "merge_slices": """(float[N] x) => (float[?] y)
        <int64[1] a = {2}, int64[1] b = {8}, int64[1] c = {3}, int64[1] zero = {0}, int64[1] back = {-1}> {
        s = Slice(x, zero, b, zero, a)  y = Slice(s, c, zero, zero, back) }""",
    "remove_idle_view": "(float[3,3] x) => (float[?,?] y) { a = Transpose(x)  y = Sin(a) }",
    "remove_empty_pad": "(float[4] x) => (float[?] y) <int64[2] p = {1,-1}> { a = Pad(x, p)  y = Sin(a) }",
    "pad_into_conv": PADDED % (1, "Conv(a, w)"),
    "pad_into_max_pool": PADDED % (0, "MaxPool<kernel_shape=[2]>(a)"),
    "sum_to_mean": """(float[N,4] x) => (float[?,?] y) <int64[1] p = {1}, float n = {5}> {
        a = ReduceSum(x, p)  y = Div(a, n) }""",
    "remove_neutral_operand": "(float[N] x) => (float[?] y) <float z = {-0.0}> { a = Sub(x, z)  y = Reciprocal(a) }",
    "remove_infinite_bound": "(float[N] x) => (float[?] y) <float z = {inf}> { a = Max(x, z)  y = Neg(a) }",
    "absorb_negated_term": "(float[N] x, float[N] v) => (float[?] y) <float c = {-2}> { a = Mul(v, c)  y = Add(x, a) }",
    "divide_directly": "(float[N] x, float[N] v) => (float[?] y) <float c = {-0.5}> { a = Pow(v, c)  y = Mul(x, a) }",
    "square_ignores_sign": "(float[N] x) => (float[?] y) <float c = {3}> { a = Neg(x)  y = Pow(a, c) }",
    "merge_clamps": "(float[N] x) => (float[?] y) <float c = {-1}> { a = Max(x, c)  y = Relu(a) }",
}
BUGS = {name: {"reason": reason} for name, reason in REMOVED_GUARDS}
BUGS |= {name: {"old": old, "new": new} for name, old, new in CHANGED_CONSTANTS}


def validated(item, name):
    text = MODELS[name]
    model = build(text, **({"w": (3, 2, 2)} if "Conv" in text else {}))
    PassManager([item], instruments=[validator := Validator()]).run(model)
    return validator.result


@pytest.mark.parametrize("has_solver", [True, False], ids=["z3", "without z3"])
@pytest.mark.parametrize("name", MODELS)
def test_a_planted_bug_is_refuted(name, has_solver, monkeypatch):
    monkeypatch.setattr(checker, "has_solver", lambda: has_solver)
    found = validated(planted(name, **BUGS[name]), name)
    assert found.verdict == "different", found
    assert found.refutations[0].rule == name
    assert found.refutations[0].counterexample.feeds
    assert validated(name, name).verdict == "same"


def test_the_feeds_of_a_counterexample_show_the_difference_on_the_models():
    before, after = build(MODELS["negate_comparison"]), build(MODELS["negate_comparison"])
    rule = planted("negate_comparison", **BUGS["negate_comparison"])
    PassManager([rule], instruments=[validator := Validator()]).run(after)
    feeds = validator.result.refutations[0].counterexample.feeds
    assert any(np.isnan(feed).any() for feed in feeds.values())
    assert verify(before, after, [dict(feeds)]).verdict == "different"
