import numpy as np
import pytest

from graphopt.passes.shapes import fills, tables
from tests.support import assert_rewrites, assert_unchanged


def test_expanding_one_constant_is_a_constant_of_shape():
    text = "(float[n, m] x) => (float[?, ?] y) { s = Shape(x) y = Expand(c, s) }"
    assert_rewrites(fills.expand_to_constant_of_shape, text, ["Shape", "ConstantOfShape"], c=(1, 1))
    assert_unchanged(fills.expand_to_constant_of_shape, text, c=(3,))
    assert_unchanged(fills.expand_to_constant_of_shape, text.replace("[?, ?]", "[?, ?, ?]"), c=(1, 1, 1))


def test_functions_of_a_fill_are_computed_once():
    text = "(float[n] x) => (float[n] y) { s = Shape(x) z = ConstantOfShape(s) t = Neg(z) y = Exp(t) }"
    result = assert_rewrites(fills.RULES, text, ["Shape", "ConstantOfShape"])
    assert result.graph.nodes[1].get("value").numpy().tolist() == [1]
    assert_unchanged(fills.compute_on_fill, text.replace("Neg", "Softmax"))


def test_a_mask_of_ones_is_computed_once():
    text = """(float[n] x) => (float[?] y) {
        s = Shape(x) ones = ConstantOfShape<value = float[1] {1}>(s) t = Sub(c, ones)
        b = Cast<to=9>(t) y = Where(b, c, t)
    }"""
    assert_rewrites(fills.RULES, text, ["Shape", "ConstantOfShape"], c=np.float32(1))
    assert_unchanged(fills.RULES, text, c=(3,))


def test_a_slice_of_equal_indices_looks_up_one_row():
    text = """(float[n] x) => (float[?, 2] y) {
        s = Shape(x) cut = Slice(types, zero, s) all = Expand(cut, s) y = Gather(table, all)
    }"""
    weights = {"zero": np.array([0]), "table": (3, 2)}
    assert_rewrites(fills.RULES, text, ["Shape", "Concat", "Expand"], **weights, types=np.full(8, 1))
    assert_unchanged(fills.RULES, text, **weights, types=np.arange(8) % 2)
    assert_unchanged(
        fills.gather_one_row,
        text.replace("Expand(cut, s)", "ConstantOfShape<value = int64[1] {3}>(s)"),
        **weights,
        types=np.full(8, 1),
    )


def test_reversing_whole_sequences_is_a_slice():
    text = """(float[t, b, 2] x) => (float[t, b, 2] y) {
        length = Shape<end=1>(x) count = Shape<start=1, end=2>(x)
        all = Expand(length, count) y = ReverseSequence(x, all)
    }"""
    assert_rewrites(fills.reverse_whole_sequences, text, ["Slice"])
    assert_unchanged(fills.reverse_whole_sequences, text.replace("Expand(length", "Expand(count"))


LOOKUP = """(float[n] x) => (float[1, ?, 2] y) {
    s = Shape(x) cut = Slice(positions, zero, s, axis) y = Gather(table, cut)
}"""


def test_looking_up_sliced_positions_slices_the_table():
    weights = {"zero": np.array([0]), "axis": np.array([1]), "table": (4, 2), "positions": np.arange(4)[None]}
    assert_rewrites(tables.slice_table, LOOKUP, ["Shape", "Slice"], **weights)
    assert_unchanged(tables.slice_table, LOOKUP, **{**weights, "positions": np.array([[0, 1, 3, 2]])})
    assert_unchanged(tables.slice_table, LOOKUP, **{**weights, "axis": np.array([-1])})
    tied = LOOKUP.replace("y) {", "y, float[4, 2] z) { z = Mul(table, x)")
    assert_unchanged(tables.slice_table, tied, **weights)


def test_gathering_every_position_is_bypassed():
    text = """(float[n, m] x) => (float[?, ?] y) {
        s = Shape(x) k = Gather(s, zero) r = Range(zero, k, one) g = Gather(x, r) y = Neg(g)
    }"""
    numbers = {"zero": np.int64(0), "one": np.int64(1)}
    assert_rewrites(tables.remove_whole_gather, text, ["Neg"], **numbers)
    assert_unchanged(tables.remove_whole_gather, text.replace("Gather(s, zero)", "Gather(s, one)"), **numbers)


@pytest.mark.parametrize(("node", "rank"), [("Transpose(p)", "?, ?"), ("Unsqueeze(p, zero)", "?, ?, ?")])
def test_a_constant_is_arranged_before_it_is_padded(node, rank):
    text = f"""(float[n] x) => (float[{rank}] y) {{
        s = Shape(x) pads = Concat<axis=0>(s, zero, zero, one) p = Pad(table, pads) y = {node}
    }}"""
    weights = {"zero": np.array([0]), "one": np.array([1]), "table": (2, 3)}
    assert_rewrites(tables.arrange_before_padding, text, ["Shape", "Concat", "Gather", "Pad"], **weights)
    tied = text.replace("y) {", "y, float[2, 3] z) { z = Mul(table, x)")
    assert_unchanged(tables.arrange_before_padding, tied, **weights)
