import itertools
import warnings

import numpy as np
import pytest

import graphopt
from graphopt.errors import RuleWarning
from graphopt.manager import Instrument, PassError
from graphopt.passes.cleanup.common_subexpressions import merge_common_subexpressions
from graphopt.passes.cleanup.no_ops import remove_identity
from graphopt.rewrite import P, RuleSet, Skip, explain, node_rule, rule
from tests.passes.tables import model_text
from tests.support import apply, assert_same_results, build, ops

x, w = P.var("x"), P.var("w")


@rule(0.5 * x * (1 + P.Erf(x / 2**0.5 | x * 0.5**0.5)), opset=20, exact=False)
def gelu(m, op):
    return op.Gelu(m[x])


def model(inputs, body, opset=20):
    return build(model_text(inputs, body, opset), opset)


def fired(current, subject):
    before = subject.to_proto()
    result = subject.copy()
    hits = graphopt.PassManager([current]).run(result).hits
    result.check()
    assert hits or result.to_proto() == before, "a refusal must leave no trace"
    return result if hits else None


def gelu_body(half="float{0.5}", kind="float", root="1.4142135", one="1"):
    return f"d = Div(x, {kind}{{{root}}}); e = Erf(d); s = Add(e, {kind}{{{one}}}); t = Mul(x, s); y = Mul(t, {half})"


@pytest.mark.parametrize("terms", list(itertools.permutations(["x", "s", "float{0.5}"])))
@pytest.mark.parametrize("outer", ["Mul(t, {})", "Mul({}, t)"])
@pytest.mark.parametrize("scaling", ["Div(x, float{1.4142135})", "Mul(float{0.70710677}, x)"])
def test_every_order_and_grouping_matches(terms, outer, scaling):
    product = f"t = Mul({terms[0]}, {terms[1]}); y = {outer.format(terms[2])}"
    body = f"d = {scaling}; e = Erf(d); s = Add(float{{1}}, e); {product}"
    original = model("float[N] x", body)
    result = fired(gelu, original)
    assert ops(result) == ["Gelu"]
    assert not result.graph.initializers
    assert_same_results(original, result)


def test_an_exact_rule_is_not_regrouped():
    product = rule((x * 2) * w)(lambda m, op: op.Add(m[x], m[w]))
    assert fired(product, model("float x, float w", "t = Mul(float{2}, x); y = Mul(w, t)"))
    assert not fired(product, model("float x, float w", "t = Mul(x, w); y = Mul(t, float{2})"))


def test_literals_are_rounded_to_the_tensors_type():
    bits = [str(np.float16(number).view(np.uint16)) for number in (0.5, 2**0.5, 1)]
    body = gelu_body(f"float16{{{bits[0]}}}", "float16", *bits[1:])
    assert ops(fired(gelu, model("float16[3] x", body))) == ["Gelu"]


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "reason"),
    [
        ("float[3] x", gelu_body(), 17, "needs opset 20"),
        ("float[3] x", gelu_body("float{0.6}"), 20, "expected 0.5"),
        ("float[3] x", gelu_body("float[1,1]{0.5}"), 20, "may enlarge"),
        ("float[3] x", gelu_body() + "; y2 = Neg(e)", 20, "'e' is also used elsewhere"),
        ("float[3] x", gelu_body().replace("e = Erf(d); s = Add(e", "y2 = Erf(d); s = Add(y2"), 20, "also an output"),
        ("float[3] x, float[3] w", gelu_body().replace("Div(x", "Div(w"), 20, "expected x to be"),
        ("float[3] x", "y = Neg(x)", 20, "no Mul node"),
    ],
)
def test_a_near_miss_is_left_alone_and_explained(inputs, body, opset, reason):
    subject = model(inputs, body, opset)
    assert not fired(gelu, subject)
    assert reason in str(explain(gelu, subject)).splitlines()[0]


def test_a_harmless_rank_on_a_literal_matches():
    assert fired(gelu, model("float[3] x", gelu_body("float[1]{0.5}")))


def test_an_overridable_initializer_is_no_constant():
    subject = build("(float[3] x, float one) => (float[3] y) <float one = {1}> { y = Mul(x, one) }")
    assert "overridable initializer 'one'" in str(explain(rule(x * 1)(lambda m, op: m[x]), subject))


def test_explain_names_matches_and_changes_nothing():
    subject = model("float[3] x", gelu_body())
    assert explain(gelu, subject).matches == ["Mul node for 'y'"]
    assert len(ops(subject)) == 5


@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        (lambda m, op: op.Cast(m[x], to=11), "the replacement is double"),
        (lambda m, op: op.Unsqueeze(m[x], axes=[0]), "has shape [1, 3]"),
        (lambda m, op: op.Abs(op.Abs(m[x])), "add nodes"),
        (lambda m, op: op.Swish(m[x]), "does not exist at the model's opset"),
        (lambda m, op: op.Not(m[x]), "does not take float"),
        (lambda m, op: op.Abs(m.root.output), "reads what it replaces"),
        (lambda m, op: op.Gather(np.zeros(5000, np.float32), [0, 1, 2]), "size budget"),
    ],
)
def test_a_bad_replacement_is_refused(replacement, reason):
    bad, subject = rule(P.Neg(x))(replacement), model("float[3] x", "y = Neg(x)")
    assert not fired(bad, subject)
    assert reason in str(explain(bad, subject))


def test_no_operator_is_formed_for_a_type_without_a_kernel():
    to_erf = rule(P.Neg(x))(lambda m, op: op.Celu(m[x]) if m[x].dtype.bits == 32 else op.Tan(m[x]))
    assert fired(to_erf, model("float[3] x", "y = Neg(x)"))
    assert "no kernel" in str(explain(to_erf, model("bfloat16[3] x", "y = Neg(x)", 22)))


def test_dropping_a_broadcast_takes_a_proof():
    first = rule(P.Sub(x, w))(lambda m, op: op.Neg(m[x]))
    assert fired(first, model("float[N,3] x, float[3] w", "y = Sub(x, w)"))
    assert not fired(first, model("float[N] x, float[N] w", "y = Sub(x, w)"))


@pytest.mark.parametrize(("opset", "body"), [(11, "y = Squeeze<axes=[0]>(x)"), (18, "y = Squeeze(x, int64[1]{0})")])
def test_settings_read_and_write_alike_at_any_opset(opset, body):
    squeeze = P.Squeeze(x, axes=[0])
    summing = rule(squeeze)(lambda m, op: op.ReduceSum(m[x], axes=m[squeeze].axes, keepdims=0))
    original = model("float[1,3] x", body, opset)
    assert_same_results(original, fired(summing, original))


def test_attribute_defaults_apply():
    leaky = P.LeakyRelu(x, alpha=0.01)
    assert fired(rule(leaky)(lambda m, op: op.Relu(m[x])), model("float[3] x", "y = LeakyRelu(x)"))


def test_a_refusal_moves_on_to_the_next_operand_order():
    @rule(x + w)
    def keep_b(m, op):
        if m[x].name != "b":
            raise Skip("the other way round")
        return op.Neg(m[x])

    assert fired(keep_b, model("float a, float b", "y = Add(a, b)")).graph.nodes[0].inputs[0].name == "b"


def test_misspelt_names_are_errors_when_the_pattern_is_written():
    with pytest.raises(AttributeError, match="did you mean 'Transpose'"):
        P.Transpos(x)
    with pytest.raises(graphopt.GraphoptError, match="did you mean 'perm'"):
        P.Transpose(x, prem=[1, 0])


def test_rules_that_undo_each_other_are_named():
    @rule(P.Sin(x))
    def there(m, op):
        return op.Cos(m[x])

    @rule(P.Cos(x))
    def back(m, op):
        return op.Sin(m[x])

    with pytest.warns(graphopt.GraphoptWarning, match="still firing: (there, back|back, there)"):
        apply(RuleSet([there, back]), model("float x", "y = Sin(x)"))


def broken(m, op):
    raise KeyError("oops")


def test_a_users_rule_that_raises_names_itself_and_the_node():
    with pytest.raises(PassError, match="pass 'broken' failed at Sin node for 'y': KeyError"):
        apply(rule(P.Sin(x))(broken), model("float x", "y = Sin(x)"))


def test_a_builtin_rule_that_raises_is_skipped_with_a_warning(monkeypatch):
    monkeypatch.setattr(broken, "__module__", "graphopt.passes.somewhere")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result, _ = apply(rule(P.Sin(x))(broken), model("float x", "a = Identity(x); y = Sin(a)"))
    assert ops(result) == ["Sin"]
    assert caught[0].category is RuleWarning and "'broken'" in str(caught[0].message)


def test_an_instrument_can_veto_a_rewrite():
    class OnlyOne(Instrument):
        seen = 0

        def allows(self, rewrite):
            self.seen += 1
            return self.seen == 1

    subject = model("float x", "a = Identity(x); b = Identity(a); y = Neg(b)")
    report = graphopt.PassManager(["remove_identity"], instruments=[OnlyOne()]).run(subject)
    assert (ops(subject), report.hits) == (["Identity", "Neg"], {"remove_identity": 1})


def test_one_run_reaches_the_end_of_a_chain():
    swaps = "; ".join(f"v{i + 1} = Transpose(v{i})" for i in range(40))
    result, report = apply(graphopt.passes.pipelines.REWRITE, model("float[2,3] v0", f"{swaps}; y = Neg(v40)"))
    assert ops(result) == ["Neg"]
    assert report.hits["merge_transposes"] == 20


def test_a_replacement_keeps_the_names():
    subject = build("(float[3] x) => (float[3] y) { [first] a = Sin(x) [last] y = Neg(a) }")
    (node, _) = fired(rule(P.Sin(x))(lambda m, op: op.Cos(m[x])), subject).graph.nodes
    assert (node.name, node.output.name) == ("first", "a")


@pytest.mark.parametrize(("saves", "expected"), [(0, ["Abs"]), (1, ["Abs"]), (2, None)])
def test_a_node_rule_replaces_several_nodes_if_that_saves_enough(saves, expected):
    @node_rule("Abs")
    def skip_negation(node, rewriter):
        if (inner := node.inputs[0].producer) and inner.op == "Neg":
            op = rewriter.builder(node)
            rewriter.replace(node, {node.output: op.Abs(inner.inputs[0])}, op, matched=[inner], saves=saves)

    result = fired(skip_negation, model("float[3] x", "a = Neg(x); y = Abs(a)"))
    assert (result and ops(result)) == expected


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: node_rule("Tranpose"), "did you mean 'Transpose'"),
        (lambda: node_rule(print), "names of operators"),
        (lambda: rule(print), "takes a pattern"),
        (lambda: rule(x)(print), "must end in an operator"),
        (lambda: explain(gelu, "model.onnx"), "takes a graphopt.Model"),
    ],
)
def test_a_misdeclared_rule_is_refused_at_once(declare, message):
    with pytest.raises(graphopt.GraphoptError, match=message):
        declare()


def test_the_nodes_that_a_rule_announces_are_visited_again():
    visits = []

    @node_rule("Relu")
    def note(node, rewriter):
        visits.append(node.output.name)

    @node_rule("Neg")
    def rename(node, rewriter):
        rewriter.begin(node, [node, node.graph.value("a").producer])
        replacement = node.graph.add_node("Abs", node.inputs, before=node)
        node.graph.supersede(node.output, replacement.output)

    assert fired(RuleSet([note, rename]), model("float[N] x", "a = Relu(x); b = Exp(a); y = Neg(b)"))
    assert visits == ["a", "a"]


@pytest.mark.parametrize("others", [0, 1, 6])
def test_a_duplicate_is_found_that_appears_after_its_original_was_visited(others):
    extra = [f"o{index} = LeakyRelu <alpha = {index + 1}.0> (a); " for index in range(others)]
    terms = "".join(f", o{index}" for index in range(others))
    body = f"a = Relu(x); b = Exp(a); {''.join(extra)}i = Identity(a); c = Exp(i); y = Sum(b, c{terms})"
    result = fired(RuleSet([merge_common_subexpressions, remove_identity]), model("float[N] x", body))
    assert [node.op for node in result.graph].count("Exp") == 1


def test_when_filters_roots_before_the_function_runs():
    seen = []

    @rule(P.Relu(x), when=lambda root: root.output.rank == 1)
    def drop_relu(m, op):
        seen.append(m[x].name)
        return m[x]

    source = model("float[2] a, float[2, 2] b", "p = Relu(a) q = Relu(b) y = Add(p, q)")
    assert [miss.reason for miss in explain(drop_relu, source).misses] == ["the rule's `when` is false"]
    seen.clear()
    assert ops(apply(drop_relu, source)[0]) == ["Relu", "Add"]
    assert seen == ["a"]
