"""What each method may claim, for rules and passes of every kind."""

import numpy as np
import pytest

import graphopt
from graphopt import PassManager, graph_pass
from graphopt.errors import GraphoptWarning
from graphopt.ir import DType, Tensor, Value
from graphopt.optimizer import optimize_in_place
from graphopt.rewrite import P, node_rule, rule
from graphopt.testing import NotEquivalent, Validator, check_pass
from graphopt.testing.validation import checker, running
from tests.support import build

x = P.var("x")


def validated(passes, model, **weights):
    model = build(model, **weights) if isinstance(model, str) else model
    PassManager(passes, instruments=[validator := Validator()], target="smallest").run(model)
    return validator.result


def kinds(found):
    return {str(kind) for kind in found.evidence}


TRANSPOSES = "(%s[%s,3,4] x) => (%s[?,?,?] y) { a = Transpose<perm=[1,0,2]>(x)  y = Transpose<perm=[0,2,1]>(a) }"
RESHAPES = """(float[N,M,6] x) => (float[?,?,?,?] y) <int64[2] last = {2,3}> {
    first = Shape<end=2>(x)  target = Concat<axis=0>(first, last)  y = Reshape(x, target) }"""
SCALED = "(float[N,4] x) => (float[?,?] y) <float c = {0.3}> { a = MatMul(x, w)  b = Relu(a)  y = Mul(b, c) }"


@pytest.mark.parametrize(
    ("name", "text", "evidence"),
    [
        (
            "merge_common_subexpressions",
            "(float[N] x) => (float[?] y) { a = Sin(x)  b = Sin(x)  y = Add(a, b) }",
            "identical",
        ),
        ("fold_constants", "(float[N] x) => (float[?] y) <float c = {2}> { a = Sqrt(c)  y = Add(x, a) }", "evaluation"),
        ("constant_reshape_target", RESHAPES, "solver"),
        ("cancel_involution", "(float[N] x) => (float[?] y) { a = Neg(x)  b = Neg(a)  y = Sin(b) }", "solver"),
        ("merge_transposes", TRANSPOSES % ("float", 2, "float"), "element ids"),
        ("merge_transposes", TRANSPOSES % ("bool", "N", "bool"), "element ids at some sizes"),
        ("fold_into_earlier_weights", SCALED, "tested"),
    ],
)
def test_the_evidence_is_named(name, text, evidence):
    found = validated([name], text, **({"w": (4, 4)} if "MatMul" in text else {}))
    assert found.rules == {name: {evidence: 1}}
    assert (found.proved, found.tested) == ((0, 1) if evidence == "tested" else (1, 0))


def test_without_z3_a_run_at_some_sizes_is_not_called_more(monkeypatch):
    monkeypatch.setattr(checker, "has_solver", lambda: False)
    assert kinds(validated(["constant_reshape_target"], RESHAPES)) == {"element ids at some sizes"}
    sizes = "(float[N] x) => (int64[1] y) <int64[1] z = {0}> { n = Shape(x)  m = Max(n, z)  y = Neg(m) }"
    found = validated(["bypass_equal_contents"], sizes)
    assert kinds(found) == {"tested"}
    assert "pip install 'graphopt[z3]'" in str(found)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16"])
def test_ids_tell_more_elements_apart_than_a_type_has_numbers(dtype):
    @rule(P.Gather(x, P.const()))
    def ignore_indices(m, op):
        return m[x]

    indices = np.arange(4096)
    indices[0] = 2048
    found = validated(
        [ignore_indices], f"({dtype}[4096] x) => ({dtype}[?] y) {{ a = Gather(x, i)  y = Identity(a) }}", i=indices
    )
    assert found.refuted == 1


def test_a_tolerance_does_not_hide_a_moved_element():
    @rule(P.Gather(x, P.const()), exact=False)
    def ignore_indices(m, op):
        return m[x]

    indices = np.arange(200_000)
    indices[-1] -= 1
    text = "(float[200000] x) => (float[?] y) { a = Gather(x, i)  y = Identity(a) }"
    assert validated([ignore_indices], text, i=indices).refuted == 1


def test_z3_finds_the_one_number_that_fails():
    @rule(P.Where(P.Equal(x, P.const()), P.const(), x))
    def never_equal(m, op):
        return m[x]

    text = """(float[N] x) => (float[?] y) <float c = {0.25}, float k = {30.75}, float z = {0}> {
        same = Equal(x, k)  a = Where(same, z, x)  y = Add(a, c) }"""
    assert set(validated([never_equal], text).refutations[0].counterexample.feeds["x"]) == {30.75}


def test_z3_finds_the_sizes_that_fail():
    @rule(P.Min(x, P.const()))
    def sizes_are_small(m, op):
        return m[x]

    text = "(float[N] x) => (int64[1] y) <int64[1] c = {1000000}> { n = Shape(x)  m = Min(n, c)  y = Neg(m) }"
    assert validated([sizes_are_small], text).refutations[0].counterexample.feeds["n"] > 1_000_000


def test_check_pass_uses_the_provers():
    @rule(P.Min(x, P.const()))
    def sizes_are_small(m, op):
        return m[x]

    text = "(float[N] x) => (int64[1] y) <int64[1] c = {1000000}> { n = Shape(x)  y = Min(n, c) }"
    with pytest.raises(NotEquivalent, match=r"(?s)on other inputs than the feeds.*Refuted: sizes_are_small"):
        check_pass(sizes_are_small, examples=[text], cases=0)
    assert check_pass("cancel_involution", cases=20).validation.proved > 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("remove_idle_rectifier", "(float[N] x) => (float[?] y) { e = Exp(x)  a = Abs(e)  y = Sin(a) }"),
        ("remove_added_zero", "(float[N] x) => (float[?] y) <float z = {0}> { a = Add(x, z)  n = Neg(a)  y = Cos(n) }"),
    ],
)
def test_the_nodes_around_a_rewrite_may_rule_out_its_counterexample(name, text):
    found = validated([name], text)
    assert (found.rewrites, found.verdict) == (1, "same")


def test_data_that_sets_a_size_stays_small(monkeypatch):
    @rule(P.Neg(P.Neg(P.Pad(x, pads := P.var()))))
    def only_pad(m, op):
        return op.Pad(m[x], m[pads])

    requests = []
    run = running.Judge.run
    monkeypatch.setattr(
        running.Judge, "run", lambda self, feeds, *rest: requests.append(feeds["p"]) or run(self, feeds, *rest)
    )
    text = "(float[N] x, int64[2] p) => (float[?] y) { a = Pad(x, p)  b = Neg(a)  y = Neg(b) }"
    assert validated([only_pad], text).tested == 1
    assert 1 < np.abs(requests).max() < 10


def test_a_branch_knows_its_condition():
    text = """(float[1] x, bool c) => (float[?] y) { y = If(c) <
        then_branch = t () => (float[?] a) { a = If(c) <
            then_branch = u () => (float[?] p) { p = Neg(x) }, else_branch = v () => (float[?] q) { q = Exp(x) }> },
        else_branch = e () => (float[?] b) { b = Abs(x) }> }"""
    assert validated(["settle_nested_condition"], text).rules == {"settle_nested_condition": {"tested": 1}}


def test_a_factor_may_move_to_the_other_operand_of_a_product():
    text = """(float[N,4] q, float[4,M] k) => (float[?,?] y) <float c = {0.3}, float d = {0.7}> {
        a = Mul(q, c)  b = Mul(k, d)  y = MatMul(a, b) }"""
    assert validated(["fold_into_later_weights"], text).rules == {"fold_into_later_weights": {"tested": 1}}


def scale_weights(factor):
    def edit(graph, node):
        layer = node.operands[0].producer.operands[0].producer
        graph.set_input(layer, 1, Value.of(layer.operands[1].array * np.float32(factor)))
        graph.replace_uses(node.output, node.operands[0])
        graph.remove(node)

    @node_rule("Mul", exact=False)
    def by_rule(node, rewriter):
        rewriter.begin(node)  # it does not even say that it edits the layer
        edit(node.graph, node)

    @graph_pass
    def by_pass(model):
        edit(model.graph, model.graph.nodes[-1])

    return by_rule, by_pass


@pytest.mark.parametrize("way", [0, 1], ids=["rule", "pass"])
@pytest.mark.parametrize(("factor", "evidence"), [(0.3, "tested"), (0.31, "refuted")])
def test_edits_in_place_are_checked(way, factor, evidence):
    assert kinds(validated([scale_weights(factor)[way]], SCALED, w=(4, 4))) == {evidence}


@pytest.mark.parametrize("way", [0, 1], ids=["rule", "pass"])
def test_a_second_consumer_that_an_edit_forgot_is_seen(way):
    text = SCALED.replace("(float[?,?] y)", "(float[?,?] y, float[?,?] z)").replace("b = Relu", "z = Sin(a)  b = Relu")
    assert kinds(validated([scale_weights(0.3)[way]], text, w=(4, 4))) == {"refuted"}


def test_a_pass_that_changes_a_weight_or_an_attribute_is_seen():
    def nudge(model):
        model.graph.set_initializer(model.graph.initializers[-1], Tensor(np.ones((4, 4), np.float32)))

    def other_axis(model):
        model.graph.set_attributes(model.graph.nodes[0], {"axis": 0})

    assert validated([nudge], SCALED, w=(4, 4)).refuted == 1
    assert validated([other_axis], "(float[N,4] x) => (float[?,?] y) { y = Softmax(x) }").refuted == 1


@pytest.mark.parametrize(("operator", "verdict"), [("Mul", "same"), ("Add", "different")])
def test_a_pass_that_builds_a_new_graph_is_checked(operator, verdict):
    text = "(float[N] x) => (float[?] y) { a = Sin(x)  b = %s(a, a)  y = Cos(b) }"

    def rebuild(model):
        model.graph = build(text % operator).graph

    assert validated([rebuild], text % "Mul").verdict == verdict


LOOP = """(float[2] x) => (float[2] y) <int64 n = {30}> {
    y = Loop(n, , x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
        d = Identity(c)  k = Sin(x)  u = Neg(s)  v = Neg(u)  t = Add(v, k) }> }"""


def test_rewrites_of_bodies_and_in_bodies_are_checked():
    @rule(P.Neg(x))
    def drop_sign(m, op):
        return m[x]

    found = validated(["default"], LOOP)
    assert found.rules["cancel_involution"] == {"solver": 1}
    assert found.rules["hoist_loop_invariants"] == {"tested": 1}
    assert validated([drop_sign], LOOP).refuted == 2


def test_inlining_and_opset_conversion_are_checked():
    text = """<ir_version: 10, opset_import: ["" : 11, "local" : 1]>
        g (float[4,3,2] x) => (float[?,?,?] y) { a = local.f(x)  b = local.f(a)  y = ReduceSum<axes=[1]>(b) }
        <domain: "local", opset_import: ["" : 11]> f (v) => (w) { u = Sin(v)  w = Add(u, v) }"""
    found = optimize_in_place(build(text), opset=18, validate=True).validation
    assert found.verdict == "same"
    assert {"inline_functions", "convert_opset"} <= found.rules.keys()

    def bump(model):
        model.opsets[""] = 18

    assert validated([bump], build("(float[N,3,2] x) => (float[?,?,?] y) { y = Softmax(x) }", opset=11)).refuted == 1


def test_two_random_draws_are_not_identical():
    @node_rule("RandomUniformLike")
    def draw_once(node, rewriter):
        rewriter.replace(node, {node.output: node.graph.nodes[0].output})

    text = "(float[N] x) => (float[?] y) { a = RandomUniformLike(x)  b = RandomUniformLike(x)  y = Sub(a, b) }"
    assert validated([draw_once], text).refuted == 1


def test_rewrites_that_are_alike_are_checked_once(monkeypatch):
    runs = []
    monkeypatch.setattr(
        running.ClaimRunner, "check", lambda self, check=running.ClaimRunner.check: runs.append(1) or check(self)
    )
    steps = "".join(f"a{i} = Transpose(v{i})  b{i} = Transpose(a{i})  v{i + 1} = Sin(b{i})  " for i in range(5))
    found = validated(["merge_transposes"], f"(float[N,3] v0) => (float[?,?] v5) {{ {steps} }}")
    assert (found.proved, len(runs)) == (5, 1)


def test_a_model_too_large_to_run_is_validated():
    text = """(float[1000000,1000000] x) => (float[?] y) <int64[3] s = {1000000,1000,1000}, int64[1] t = {-1}> {
        a = Neg(x)  b = Neg(a)  c = Reshape(b, s)  y = Reshape(c, t) }"""
    found = optimize_in_place(build(text), validate=True).validation
    assert found.proved == found.rewrites >= 2
    found = validated(["merge_transposes"], TRANSPOSES % ("float", 10**12, "float"))
    assert (found.verdict, found.gaps[0].reason) == ("no verdict", "its own nodes are too large to run")


def test_the_option_raises_warns_and_changes_nothing():
    @rule(P.Sin(x))
    def small_angles(m, op):
        return m[x]

    @node_rule("Cos")
    def to_unknown(node, rewriter):
        rewriter.begin(node)
        new = node.graph.add_node("Mystery", node.inputs, domain="vendor", before=node)
        node.graph.replace_uses(node.output, new.output)

    model = build(SCALED, w=(4, 4))
    assert graphopt.optimize(model, validate=True).to_proto() == graphopt.optimize(model).to_proto()
    with pytest.raises(NotEquivalent, match="Refuted: small_angles at Sin node"):
        graphopt.optimize(build(LOOP), plugins=[small_angles], validate=True)
    with pytest.warns(GraphoptWarning, match="1 neither.*Not checked: to_unknown.*Mystery"):
        graphopt.optimize(build("(float[N] x) => (float[?] y) { y = Cos(x) }"), plugins=[to_unknown], validate=True)


def test_jobs_that_change_the_interface_are_not_held_to_equality():
    model = build(SCALED, w=(4, 4))
    found = optimize_in_place(model, dims={"N": 2}, outputs=["b"], fp16=True, validate=True).validation
    assert found.verdict == "same"
    assert found.rules["to_float16"].keys() == {"tested"}
    assert any(value.initializer.dtype is DType.FLOAT16 for value in model.graph.initializers)
