import pytest

from graphopt.passes.weights.parallel import merge_parallel_gates
from graphopt.passes.weights.split_outputs import negation_into_shared_factor, share_work_between_pieces
from tests.support import assert_rewrites, assert_unchanged

ROTATION = """a$ = Mul ($, cos) l$, r$ = Split <axis = 2, num_outputs = 2> ($) n$ = Neg (r$)
    t$ = Concat <axis = 2> (n$, l$) b$ = Mul (t$, sin) y$ = Add (a$, b$)"""
STEPS = ["Mul", "Split", "Neg", "Concat", "Mul", "Add"]


def heads(query=ROTATION, key=ROTATION, tables="N,1,4", extra=""):
    return f"""(float[N,6,4] x, float[{tables}] cos, float[{tables}] sin)
        => (float[N,2,4] yq, float[N,2,4] yk, float[N,2,4] v {extra}) {{
        q, k, v = Split <axis = 1, num_outputs = 3> (x) {query.replace("$", "q")} {key.replace("$", "k")} }}"""


def test_query_and_key_are_rotated_together():
    result = assert_rewrites(share_work_between_pieces, heads(), ["Split", *STEPS, "Split"])
    assert result.graph.nodes[0].inputs[1].ints == (4, 2)


@pytest.mark.parametrize(
    "text",
    [
        heads(tables="N,2,4"),
        heads(key=ROTATION.replace("(n$, l$)", "(l$, n$)")),
        heads(key=ROTATION.replace("cos", "sin")),
        heads(extra=", float[N,2,4] tk"),
        heads(*[ROTATION.replace("axis = 2", "axis = 1")] * 2),
    ],
    ids=["tables differ by head", "other order", "other table", "a step is read", "cuts the same axis"],
)
def test_pieces_that_are_treated_apart(text):
    assert_unchanged(share_work_between_pieces, text)


def test_negations_move_into_a_shared_factor():
    text = heads().replace("v )", "yv)").replace(" }", f" {ROTATION.replace('$', 'v')} }}")
    result = assert_rewrites(
        negation_into_shared_factor,
        text,
        ["Split", "Mul", "Split", "Concat", "Mul", "Mul", "Add"] + ["Mul", "Split", "Concat", "Mul", "Add"] * 2,
    )
    assert len(result.graph.inputs[2].users) == 1


def test_a_negation_stays_where_the_factor_is_its_own():
    assert_unchanged(negation_into_shared_factor, heads(key="y$ = Abs ($)"))


def gates(sources, shape="N,4,1,1"):
    gate = "a# = Conv (@, w#, b#) r# = Relu (a#) c# = Conv (r#, v#) y# = Sigmoid (c#)"
    body = " ".join(gate.replace("#", str(index)).replace("@", source) for index, source in enumerate(sources))
    results = ", ".join(f"float[N,4,?,?] y{index}" for index in range(len(sources)))
    return f"(float[{shape}] x) => ({results}) {{ n = Neg (x) e = Exp (x) {body} }}"


WEIGHTS = {
    f"{name}{index}": shape
    for index in range(3)
    for name, shape in (("w", (2, 4, 1, 1)), ("b", (2,)), ("v", (4, 2, 1, 1)))
}


def test_parallel_gates_become_one():
    expected = ["Neg", "Exp", "Concat", "Conv", "Relu", "Conv", "Sigmoid", "Split"]
    assert_rewrites(merge_parallel_gates, gates(["x", "n", "e"]), expected, **WEIGHTS)


@pytest.mark.parametrize("text", [gates(["x", "n"]), gates(["x", "n", "y0"]), gates(["x", "n", "e"], "N,4,2,2")])
def test_gates_that_stay_apart(text):
    assert_unchanged(merge_parallel_gates, text, **WEIGHTS)
