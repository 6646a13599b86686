import numpy as np
import pytest

from graphopt.passes.control_flow import CONTROL_FLOW
from graphopt.passes.control_flow.trip_counts import remove_loop_without_trips
from tests.support import assert_rewrites, assert_same_results, assert_unchanged, build

CONSTANTS = """<bool yes = {1}, bool no = {0}, int64 zero = {0}, int64 one = {1}, int64 three = {3},
    int32 z = {0}, int32 u = {1}>"""


def loop(outputs, arguments, parameters, results, body, before="", returns="float[2] y"):
    return f"""(float[2] x, float[2] k, float[5,2] rows, int64 n) => ({returns}) {CONSTANTS} {{
        {before}
        {outputs} = Loop ({arguments}) <body = body (int64 i, bool go, {parameters}) => ({results}) {{ {body} }}>
    }}"""


def check(text, expected, *, opset=18, trips=(3, 1, 0)):
    """The rewritten Loop, once onnxruntime has agreed for several numbers of trips."""
    feeds = {"x": np.float32([1, -2]), "k": np.float32([0.5, 3]), "rows": np.arange(10, dtype=np.float32).reshape(5, 2)}
    result = assert_rewrites(CONTROL_FLOW, text, expected, opset=opset, feeds={**feeds, "n": np.array(trips[0])})
    for count in trips[1:]:
        assert_same_results(build(text, opset), result, {**feeds, "n": np.array(count)})
    return next((node for node in result.graph if node.bodies), None)


def test_an_invariant_value_is_captured():
    body = "t = Mul (v, w) w2 = Identity (w)"
    text = loop("s, kept", "n, yes, x, k", "float[2] v, float[2] w", "bool go, float[2] t, float[2] w2", body)
    text = text.replace("}>\n", "}>\n y = Add (s, kept)")
    assert len(check(text, ["Loop", "Mul", "Add"]).inputs) == 3


def test_an_invariant_value_that_is_also_stacked():
    text = loop(
        "w, y", 'n, "", k', "float[2] v", "bool go, float[2] t, float[2] v", "t = Identity (v)", "", "float[?,2] y"
    )
    assert len(check(text, ["Loop", "Identity"], trips=(2, 1)).inputs) == 2


def test_swapped_values_are_not_invariant():
    assert_unchanged(
        CONTROL_FLOW, loop("y, o", "n, yes, x, k", "float[2] v, float[2] w", "bool go, float[2] w, float[2] v", "")
    )


def test_unread_values_go():
    body = "t = Neg (v) w2 = Add (w, v) s = Exp (w)"
    text = loop(
        "y, o, p", "n, yes, x, k", "float[2] v, float[2] w", "bool go, float[2] t, float[2] w2, float[2] s", body
    )
    assert len(check(text, ["Loop", "Neg"]).outputs) == 1


def test_a_value_that_a_later_trip_reads_stays():
    body = "t = Add (v, w) w2 = Neg (w)"
    assert_unchanged(
        CONTROL_FLOW, loop("y, o", "n, yes, x, k", "float[2] v, float[2] w", "bool go, float[2] t, float[2] w2", body)
    )


@pytest.mark.parametrize(("start", "merges"), [("x", True), ("k", False)])
def test_equal_values_are_carried_once(start, merges):
    body = "t = Mul (v, w) t2 = Identity (t)"
    text = loop("y, o", f"n, yes, x, {start}", "float[2] v, float[2] w", "bool go, float[2] t, float[2] t2", body)
    if merges:
        assert len(check(text, ["Loop", "Mul"]).outputs) == 1
    else:
        assert_unchanged(CONTROL_FLOW, text)


def counting(arguments, body, condition="go", before="", counter="int32"):
    parameters, results = f"{counter} c, float[2] v", f"bool {condition}, {counter} d, float[2] t"
    return loop("o, y", arguments, parameters, results, f"r = Gather (rows, c) t = Add (v, r) {body}", before)


def test_a_counter_is_the_trip_number():
    check(counting("n, yes, z, x", "d = Add (c, u)"), ["Loop", "Gather", "Add"])
    assert_unchanged(CONTROL_FLOW, counting("n, yes, u, x", "d = Add (c, u)"))
    assert_unchanged(CONTROL_FLOW, counting("n, yes, z, x", "d = Add (c, c)"))


def test_a_counter_that_is_computed_with_is_cast():
    body = "d = Add (c, u) f = Cast <to = 1> (c) t = Add (v, f)"
    check(
        loop("o, y", "n, yes, z, x", "int32 c, float[2] v", "bool go, int32 d, float[2] t", body),
        ["Loop", "Cast", "Cast", "Add"],
    )


@pytest.mark.parametrize(("limit", "extra"), [('""', []), ("three", ["Min"])])
def test_while_becomes_a_trip_count(limit, extra):
    body = "d = Add (c, one) more = Less (d, n)"
    text = counting(f"{limit}, first, zero, x", body, "more", "first = Less (zero, n)", "int64")
    check(text, [*extra, "Loop", "Gather", "Add"], trips=(4, 1, 0, -1))


def test_while_with_a_small_float_bound():
    body = "d = Add (c, u) f = Cast <to = 1> (d) more = Less (f, b)"
    check(counting('"", yes, z, x', body, "more", "b = Constant <value_float = 3.0> ()"), ["Loop", "Gather", "Add"])


@pytest.mark.parametrize(
    ("first", "test"),
    [
        ("first = Identity (yes)", "more = Less (d, n)"),
        ("first = Less (zero, n)", "more = Less (c, n)"),
        ("first = Less (zero, n)", "m = Sub (n, c) more = Less (d, m)"),
        ("first = Less (zero, n) b = Cast <to = 1> (n)", "f = Cast <to = 1> (d) more = Less (f, b)"),
    ],
)
def test_conditions_that_are_no_trip_count(first, test):
    text = counting('"", first, zero, x', f"d = Add (c, one) {test}", "more", first, "int64")
    assert_unchanged([rule for rule in CONTROL_FLOW.parts if rule.name == "while_to_trip_count"], text)


def test_the_condition_is_true_inside():
    check(loop("y", "n, yes, x", "float[2] v", "bool g, float[2] t", "g = Identity (go) t = Neg (v)"), ["Loop", "Neg"])


@pytest.mark.parametrize("arguments", ["zero, yes, x", "n, no, x"])
def test_a_loop_without_trips_goes(arguments):
    check(loop("y", arguments, "float[2] v", "bool go, float[2] t", "t = Neg (v)"), ["Identity"])


def test_a_loop_without_trips_stacks_nothing():
    def text(step):
        return loop("o, y", "zero, yes, x", "float[2] v", f"bool go, float[2] t, {step} s", body, "", "float[?,?] y")

    body = "t = Neg (v) s = Exp (v)"
    check(text("float[2]"), [])
    body = "t = Neg (v) e = Cast <to = 9> (v) s = Compress (x, e)"
    assert_unchanged(remove_loop_without_trips, text("float[?]"))


@pytest.mark.parametrize("opset", [11, 18])
def test_a_single_trip_is_inlined(opset):
    body, returns = "r = Gather (rows, i) t = Add (v, r) s = Neg (t)", "float[2] y, float[1,2] p"
    text = loop("y, p", "one, yes, x", "float[2] v", "bool go, float[2] t, float[2] s", body, "", returns)
    check(text, ["Gather", "Add", "Neg", "Unsqueeze"], opset=opset)


def test_a_single_trip_whose_number_two_nested_bodies_read():
    body = """p = Less (zero, n) t = If (p) <then_branch = a () => (float[2] q) { q = Gather (rows, i) },
                  else_branch = b () => (float[2] r) { j = Add (i, n) r = Gather (rows, j) }>"""
    text = loop("y", "one, yes, x", "float[2] v", "bool go, float[2] t", body)
    check(text, ["Less", "If", "Gather", "Add", "Gather"])


def test_a_trip_that_may_not_happen_is_not_inlined():
    assert_unchanged(
        CONTROL_FLOW, loop("y", "one, c, x", "float[2] v", "bool go, float[2] t", "t = Neg (v)", "c = Less (zero, n)")
    )


def test_invariant_work_is_hoisted():
    def text(limit, work):
        return loop("y", f"{limit}, yes, x", "float[2] v", "bool go, float[2] t", f"{work} t = Add (v, e)")

    check(text("three", "a = Exp (k) e = Neg (a)"), ["Exp", "Neg", "Loop", "Add"])
    check(text("n", "e = Cast <to = 1> (n)"), ["Cast", "Loop", "Add"])
    assert_unchanged(CONTROL_FLOW, text("n", "e = Gather (rows, n)"))
    assert_unchanged(CONTROL_FLOW, text("three", "e = RandomUniformLike (k)"))


def test_a_scan_loses_what_it_does_not_need():
    text = """(float[2] x, float[2] k, float[5,2] rows, int64 n) => (float[2,5] y) {
        f, g, p, y = Scan (x, k, rows, rows) <num_scan_inputs = 2, scan_input_directions = [0,1],
            scan_output_axes = [0,1], body = body (float[2] v, float[2] w, float[2] a, float[2] b)
            => (float[2] t, float[2] u, float[2] s, float[2] r) {
                u = Identity (w) t = Add (v, b) s = Exp (a) e = Neg (w) r = Mul (t, e) }>
    }"""
    scan = check(text, ["Neg", "Scan", "Add", "Mul"])
    assert (len(scan.inputs), len(scan.outputs), scan.get("scan_input_directions")) == (2, 2, (1,))


def test_stale_declarations_do_not_become_errors():
    body = "t = Mul (v, w) w2 = Identity (w)"
    text = loop(
        "y, o", "n, yes, x, k", "float[3] v, float[3] w", "bool go, float[3] t, float[3] w2", body, "", "float[?] y"
    )
    assert_unchanged(CONTROL_FLOW, text)
    check(
        loop(
            "y, o",
            "one, yes, x",
            "float[3] v",
            "bool go, float[3] t, float[3] s",
            "s = Neg (v) t = Exp (s)",
            "",
            "float[?] y",
        ),
        ["Neg", "Exp"],
    )
