import itertools

import numpy as np
import pytest

from graphopt.passes.control_flow import CONTROL_FLOW
from tests.support import assert_rewrites, assert_same_results, assert_unchanged, build

NAMES = itertools.count()


def choice(condition, then, otherwise, count=1):
    """An If whose branches are given as text, in which `$0`, `$1` are the results and `$a`, `$b` other locals."""

    def branch(text):
        prefix = f"v{next(NAMES)}_"
        results = ", ".join(f"float[?] {prefix}{slot}" for slot in range(count))
        return f"branch () => ({results}) {{ {text.replace('$', prefix)} }}"

    return f"If ({condition}) <then_branch = {branch(then)}, else_branch = {branch(otherwise)}>"


def graph(body):
    return f"(float[3] x, bool c, bool d) => (float[?] y) {{ {body} }}"


def check(body, expected):
    text = graph(body)
    cases = itertools.product([True, False], repeat=2)
    feeds = [{"x": np.float32([1, -2, 3]), "c": np.array(c), "d": np.array(d)} for c, d in cases]
    result = assert_rewrites(CONTROL_FLOW, text, expected, feeds=feeds[0])
    for current in feeds[1:]:
        assert_same_results(build(text), result, current)
    return result


def simple(condition, value="x"):
    return choice(condition, f"$0 = Neg ({value})", f"$0 = Exp ({value})")


def test_a_negated_condition_swaps_the_branches():
    result = check(f"n = Not (c) y = {simple('n')}", ["If", "Exp", "Neg"])
    assert result.graph.nodes[0].get("then_branch").nodes[0].op == "Exp"


@pytest.mark.parametrize(("before", "outer"), [("", "c"), ("both = And (c, d)", "both")])
def test_a_nested_condition_is_settled(before, outer):
    body = f"{before} y = {choice(outer, '$0 = ' + simple('c'), '$0 = Abs (x)')}"
    check(body, [*["And"] * bool(before), "If", "Neg", "Abs"])


@pytest.mark.parametrize(("before", "outer"), [("", "d"), ("any = Or (c, d)", "any")])
def test_a_nested_condition_that_is_open(before, outer):
    assert_unchanged(CONTROL_FLOW, graph(f"{before} y = {choice(outer, '$0 = ' + simple('c'), '$0 = Abs (x)')}"))


def test_an_unread_output_goes():
    check(f"y, z = {choice('c', '$0 = Neg (x) $1 = Sin (x)', '$0 = Exp (x) $1 = Cos (x)', 2)}", ["If", "Neg", "Exp"])


def test_a_repeated_output_goes():
    pair = choice("c", "$0 = Neg (x) $1 = Identity ($0)", "$0 = Exp (x) $1 = Identity ($0)", 2)
    check(f"a, b = {pair} y = Mul (a, b)", ["If", "Neg", "Exp", "Mul"])


def test_equal_branches_need_no_if():
    work = "$k = Constant <value_float = 2.0> () $a = Mul (x, $k) $0 = Exp ($a)"
    check(f"y = {choice('c', work, work)}", ["Mul", "Exp"])


@pytest.mark.parametrize(
    ("then", "otherwise"),
    [
        ("$0 = LeakyRelu <alpha = 0.1> (x)", "$0 = LeakyRelu (x)"),
        ("$0 = RandomUniformLike (x)", "$0 = RandomUniformLike (x)"),
        (
            "$k = Constant <value_float = 0.0> () $0 = Mul (x, $k)",
            "$k = Constant <value_float = -0.0> () $0 = Mul (x, $k)",
        ),
        ("$a = Neg (x) $0 = Softmax ($a)", "$a = Exp (x) $0 = LogSoftmax ($a)"),
    ],
)
def test_branches_that_differ(then, otherwise):
    assert_unchanged(CONTROL_FLOW, graph(f"y = {choice('c', then, otherwise)}"))


def test_common_work_is_hoisted():
    check(f"y = {choice('c', '$a = Abs (x) $0 = Neg ($a)', '$a = Abs (x) $0 = Exp ($a)')}", ["Abs", "If", "Neg", "Exp"])


def test_a_common_tail_is_done_afterwards():
    tail = "$0 = Concat <axis = 0> ($a, x)"
    check(f"y = {choice('c', f'$a = Neg (x) {tail}', f'$a = Exp (x) {tail}')}", ["If", "Neg", "Exp", "Concat"])


def test_sibling_ifs_merge():
    second = choice("c", "$0 = Add (a, s)", "$0 = Mul (a, s)")
    check(f"a = {simple('c')} s = Sin (x) y = {second}", ["Sin", "If", "Neg", "Add", "Exp", "Mul"])


def test_ifs_with_work_between_them_stay_apart():
    assert_unchanged(CONTROL_FLOW, graph(f"a = {simple('c')} s = Sin (a) y = {simple('c', 's')}"))
    assert_unchanged(CONTROL_FLOW, graph(f"a = {simple('c')} y = {simple('d', 'a')}"))


def test_an_old_if_keeps_a_tail_that_evens_out_the_shapes():
    text = """(bool c, float[2,3] a, float[3,2] b) => (float[6] y) <int64[1] s = {6}> {
        y = If (c) <then_branch = t () => (float[6] p) { e = Exp (a) p = Reshape (e, s) },
                    else_branch = f () => (float[6] q) { n = Neg (b) q = Reshape (n, s) }>
    }"""
    assert_unchanged(CONTROL_FLOW, text, opset=10)
    assert_rewrites(CONTROL_FLOW, text, ["If", "Exp", "Neg", "Reshape"], opset=11)


def test_an_if_does_not_search_far_back_for_its_sibling():
    def text(steps):
        work = " ".join(f"s{step + 1} = Sin (s{step})" for step in range(steps))
        return f"a = {simple('c')} s0 = Cos (x) {work} b = {simple('c', f's{steps}')} y = Add (a, b)"

    check(text(2), ["Cos", "Sin", "Sin", "If", *["Neg"] * 2, *["Exp"] * 2, "Add"])
    assert_unchanged(CONTROL_FLOW, graph(text(70)))


def test_tails_that_read_one_value_are_done_afterwards():
    tails = "$0 = Softmax ($a) $1 = LogSoftmax ($a)"
    pair = choice("c", f"$a = Neg (x) {tails}", f"$a = Exp (x) {tails}", 2)
    check(f"a, b = {pair} y = Add (a, b)", ["If", "Neg", "LogSoftmax", "Exp", "LogSoftmax", "Softmax", "Add"])
