import numpy as np
import pytest

import graphopt
from graphopt.passes.folding import fold_constants
from tests.passes.tables import model_text, table_test
from tests.support import apply, assert_same_results, build, ops

X = "float[3] x"
IF = "y = If({}) <then_branch = t () => (float[3] a) {{ a = {} }}, else_branch = e () => (float[3] b) {{ b = {} }}>"

test_rules = table_test(
    [
        ("remove_identity", X, "a = Neg(x); y = Identity(a)", "y = Neg(x)"),
        ("remove_identity", X, "y = Identity(x)", None),
        ("remove_identity", X, "y = Neg(x); y2 = Identity(y)", None),
        ("remove_identity", f"{X}, bool c", IF.format("c", "Identity(x)", "Neg(x)"), None),
        ("remove_dropout", X, "a = Dropout(x, float{0.5}, bool{0}); y = Neg(a)", "y = Neg(x)"),
        ("remove_dropout", X, "y = Dropout(x, float{0.5}, bool{1})", None),
        ("remove_dropout", X, "y, y2 = Dropout(x)", None),
        ("inline_constant_if", X, IF.format("bool{0}", "Abs(x)", "Neg(x)"), "y = Neg(x)"),
        ("inline_constant_if", f"{X}, bool c", IF.format("c", "Abs(x)", "Neg(x)"), None),
        (
            "merge_common_subexpressions",
            X,
            "a = Add(x, float{1}); b = Add(float{1}, x); y = Mul(a, b)",
            "a = Add(x, float{1}); y = Mul(a, a)",
        ),
        (
            "merge_common_subexpressions",
            X,
            "a = Elu(x); b = Elu<alpha=1.0>(x); y = Mul(a, b)",
            "a = Elu(x); y = Mul(a, a)",
        ),
        ("merge_common_subexpressions", X, "a = Sub(x, float{1}); b = Sub(float{1}, x); y = Mul(a, b)", None),
        ("merge_common_subexpressions", X, "a = RandomNormalLike(x); b = RandomNormalLike(x); y = Sub(a, b)", None),
        ("fold_constants", X, "a = Add(float{1}, float{2}); y = Mul(x, a)", "y = Mul(x, float{3})"),
        ("fold_constants", X, "a = DequantizeLinear(int8{1}, float{2}); y = Mul(x, a)", None),
        ("fold_constants", X, "a = Gather(float[2]{1, 2}, int64{5}); y = Mul(x, a)", None),
        ("fold_constants", X, "a = ConstantOfShape(int64[2]{9000, 3}); y = Mul(x, a)", None),
        (
            "fold_constants",
            X,
            "a = Expand(float{1}, int64[1]{9000}); b = ReduceSum(a); y = Mul(x, b)",
            "y = Mul(x, float[1]{9000})",
        ),
    ]
)


def filled(*sizes):
    fills = [f"a{i} = Expand(float{{{i}}}, int64[1]{{{size}}}); y{i} = Add(x, a{i})" for i, size in enumerate(sizes)]
    return build(model_text("float x", "; ".join(fills)))


@pytest.mark.parametrize(("sizes", "left"), [((500, 500), 0), ((600, 600), 2), ((600, 90000), 1)])
def test_folding_draws_on_one_budget_and_a_second_run_adds_nothing(sizes, left):
    result, _ = apply(fold_constants, filled(*sizes))
    assert ops(result).count("Expand") == left
    assert not apply(fold_constants, result)[1].changed


def test_a_size_that_depends_on_the_data_is_found_by_folding():
    model = build("(int64 x) => (int64[1,?] y) { at = NonZero(w) y = Add(at, x) }", w=np.ones(100, bool))
    assert ops(apply(fold_constants, model)[0]) == ["Add"]


def test_the_budget_can_be_set():
    assert "Expand" not in ops(graphopt.optimize(filled(90000), size_budget=1 << 20))


def test_a_shared_weight_is_not_copied_but_may_be_divided():
    tied = build("(float[60,60] x) => (float[60,60] y) { t = Transpose(w) y = Sum(x, w, t) }", w=(60, 60))
    assert ops(apply(fold_constants, tied)[0]) == ["Transpose", "Sum"]
    halves = "a = Slice(w, int64[1]{0}, int64[1]{30}); b = Slice(w, int64[1]{30}, int64[1]{60}); y = Sum(x, a, b)"
    text = model_text("float[30,600] x, float[60,600] w", halves).replace(", float[60,600] w", "")
    assert ops(apply(fold_constants, build(text, w=(60, 600)))[0]) == ["Sum"]


@pytest.mark.parametrize(("trips", "left"), [(5, ["Mul"]), (10**12, ["Loop", "Add", "Mul"])])
def test_a_constant_loop_is_folded_within_a_limit(trips, left):
    model = build(f"""(float x) => (float y) <int64 n = {{{trips}}}, float one = {{1}}, bool go = {{1}}> {{
        s = Loop(n, go, one) <body = b (int64 i, bool c, float v) => (bool c, float d) {{ d = Add(v, v) }}>
        y = Mul(x, s) }}""")
    assert ops(apply(fold_constants, model)[0]) == left


def test_a_vast_constant_is_never_computed():
    body = "a = ConstantOfShape(int64[2]{1000000, 1000000}); b = ReduceSum(a); y = Mul(x, b)"
    assert ops(apply(fold_constants, build(model_text(X, body)))[0]) == ["ConstantOfShape", "ReduceSum", "Mul"]


def test_dead_nodes_go_at_every_depth():
    body = "d = Exp(x); " + IF.format("c", "Neg(x)\n e = Sin(d)", "Abs(x)")
    assert ops(apply("remove_dead_nodes", build(model_text(f"{X}, bool c", body)))[0]) == ["If", "Neg", "Abs"]


FUNCTIONS = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
    g (float[2,3] x) => (float[2,3] y) {{ a = local.Outer<slope = 0.5>(x) y = local.Outer(a) }}
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    Outer <slope> (p) => (q) {{ q = local.Inner<a: float = @slope>(p) }}
    <domain: "local", opset_import: ["" : {}]>
    Inner <a: float = 0.25> (p) => (q) {{ q = LeakyRelu<alpha: float = @a>(p) }}"""


def test_functions_are_inlined_with_their_attributes():
    result, _ = apply("inline_functions", build(FUNCTIONS.format(17)))
    assert [(node.op, node.get("alpha")) for node in result.graph] == [("LeakyRelu", 0.5), ("LeakyRelu", 0.25)]
    assert (result.functions, result.opsets) == ({}, {"": 18})
    assert_same_results(build(FUNCTIONS.format(18)), result, {"x": -np.ones((2, 3), np.float32)})


def test_a_function_of_another_operator_version_stays_a_call():
    result, _ = apply("inline_functions", build(FUNCTIONS.format(12)))
    assert ops(result) == ["local::Inner"] * 2
    assert [function.name for function in result.functions.values()] == ["Inner"]
