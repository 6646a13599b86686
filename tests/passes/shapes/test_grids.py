import numpy as np
import pytest

from graphopt.passes.shapes import grids
from tests.support import assert_rewrites, assert_unchanged

CONSTANTS = {"zero": np.int64(0), "step": np.int64(1), "second": np.array([1]), "last": np.array([-1])}

GRID = """
    s = Shape(x) n = Gather(s, zero) rows = Range(START, n, step) column = Unsqueeze(rows, second)
    both = Max(column, picks) grid = Shape(both)
    e0 = Expand(column, grid) u0 = Unsqueeze(e0, last) e1 = Expand(picks, grid) u1 = Unsqueeze(e1, last)
    indices = Concat<axis=-1>(u0, u1)
"""
MEASURED = ["Shape", "Gather", "Range"]


def gather(start="zero", grid=GRID):
    return f"(float[n, 5] x) => (float[?, ?] y) {{ {grid.replace('START', start)} y = GatherND(x, indices) }}"


def scatter(updates, start="zero", attributes=""):
    grid = GRID.replace("START", start)
    return f"(float[n, 5] x) => (float[n, 5] y) {{ {grid} {updates} y = ScatterND{attributes}(x, indices, u) }}"


def test_gathering_a_grid_is_a_gather_for_each_axis_not_taken_whole():
    assert_rewrites(grids.gather_grid, gather(), ["Gather"], **CONSTANTS, picks=np.array([4, -5, 2]))
    text = gather("step")
    assert_rewrites(grids.gather_grid, text, [*MEASURED, "Gather", "Gather"], **CONSTANTS, picks=np.array([4, 0]))


def test_an_index_that_an_empty_grid_would_hide_keeps_gather_nd():
    assert_unchanged(grids.gather_grid, gather(), **CONSTANTS, picks=np.array([4, 5]))


@pytest.mark.parametrize("grid", [GRID.replace("(u0, u1)", "(u1, u0)"), GRID.replace("(u0, u1)", "(u0, u0)")])
def test_transposed_and_diagonal_indices_are_no_grid(grid):
    assert_unchanged(grids.gather_grid, gather(grid=grid), **CONSTANTS, picks=np.array([0, 1]))


FILL = "u = ConstantOfShape<value = float[1] {VALUE}>(grid)"
DATA = "g = Gather<axis=1>(x, picks) u = Exp(g)"


@pytest.mark.parametrize(
    ("updates", "picks", "ops"),
    [
        (FILL.replace("VALUE", "2.5"), [0, -1], ["Where"]),
        (DATA, [-1], ["Gather", "Exp", "Slice", "Concat"]),
        (DATA, [1, 2], ["Gather", "Exp", "Slice", "Slice", "Concat"]),
        (DATA, [0, 1, 2, 3, 4], ["Gather", "Exp"]),
    ],
)
def test_scattering_whole_slices(updates, picks, ops):
    assert_rewrites(grids.scatter_grid, scatter(updates), ops, **CONSTANTS, picks=np.array(picks))


@pytest.mark.parametrize(
    ("text", "picks"),
    [
        (scatter(DATA), [0, 2]),
        (scatter(DATA, attributes='<reduction="add">'), [0]),
        (scatter(FILL.replace("VALUE", "2.5"), start="step"), [0]),
        (scatter(FILL.replace("VALUE", "2.5")), [5]),
        (scatter(FILL.replace("VALUE", "-0.0")), [0, 2]),
    ],
    ids=["a gap", "accumulating", "not all rows", "out of range", "negative zero"],
)
def test_scatters_that_stay(text, picks):
    assert_unchanged(grids.scatter_grid, text, **CONSTANTS, picks=np.array(picks))


def test_an_overwritten_scatter_goes():
    text = """(float[4] x, float[2] a, float[2] b) => (float[4] y) { t = ScatterND(x, i, a) y = ScatterND(t, i, b) }"""
    places = {"i": np.array([[0], [2]]), "j": np.array([[0], [1]])}
    assert_rewrites(grids.skip_overwritten_scatter, text, ["ScatterND"], **places)
    assert_unchanged(grids.skip_overwritten_scatter, text.replace("(t, i", "(t, j"), **places)
    assert_unchanged(grids.skip_overwritten_scatter, text.replace("ND(t", 'ND<reduction="add">(t'), **places)


def test_masked_constants_merge():
    text = "(float[n, 3] x) => (float[n, 3] y) { t = Where(p, a, x) y = Where(q, b, t) }"
    masks = {"p": np.array([True, True, False]), "q": np.array([False, True, False])}
    assert_rewrites(grids.merge_masked_constants, text, ["Where"], **masks, a=np.float32(1), b=np.float32(2))
    assert_unchanged(grids.merge_masked_constants, text.replace("p, a, x", "p, x, a"), **masks, a=(1,), b=(1,))
