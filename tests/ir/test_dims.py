import itertools
import operator
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphopt.errors import UsageError
from graphopt.ir import dims

n, m = dims.unknown("n"), dims.unknown("m")
k = dims.unknown("k", -9, 9)
POINTS = list(itertools.product((0, 1, 2, 7, 64), (0, 1, 5), (-9, -1, 0, 4)))


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def symbolic_truncated(a, b):
    quotient = dims.divide_truncating(a, b)
    if quotient is None:
        raise ZeroDivisionError
    return quotient


OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "div": (symbolic_truncated, truncated),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
    "or": (dims.nonzero_or, lambda a, b: a or b),
    "==": (lambda a, b: dims.is_zero(a - b), lambda a, b: int(a == b)),
}

formulas = st.recursive(
    st.sampled_from(["n", "m", "k", -3, -1, 0, 1, 2, 3, 4, 6]),
    lambda inner: st.tuples(st.sampled_from(list(OPERATIONS)), inner, inner),
    max_leaves=8,
)


def compute(formula, leaves, side):
    if isinstance(formula, tuple):
        name, a, b = formula
        return OPERATIONS[name][side](compute(a, leaves, side), compute(b, leaves, side))
    return leaves.get(formula, formula)


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(formulas)
def test_an_expression_means_what_its_formula_does(formula):
    try:
        dim = compute(formula, {"n": n, "m": m, "k": k}, 0)
    except ZeroDivisionError:
        return
    assert pickle.loads(pickle.dumps(dim)) == dim
    for point in POINTS:
        try:
            expected = compute(formula, dict(zip("nmk", point, strict=True)), 1)
        except ZeroDivisionError:
            continue
        assert dims.evaluate(dim, dict(zip((n, m, k), point, strict=True))) == expected
        assert dims.lower_bound(dim) <= expected <= dims.upper_bound(dim)
        assert dims.may_equal(dim, expected)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (n + m, m + n),
        ((n + 1) * (n - 1), n * n - 1),
        (n - n, 0),
        (n * 12 // 4, n * 3),
        (n * m * 6 // (n * 2), m * 3),
        ((n * n - 1) // (n + 1), n - 1),
        (((n + 1) // 2 + 1) // 2, (n + 3) // 4),
        ((n * 4 + 3) % 2, 1),
        (dims.minimum(n, n + 4), n),
        (dims.maximum(n // 2, n), n),
        (dims.maximum(n - dims.minimum(n, 5), 0), n - dims.minimum(n, 5)),
        (dims.minimum(dims.minimum(n, 5), 3), dims.minimum(3, n)),
        (dims.broadcast(n, n), n),
        (dims.broadcast(n, 1), n),
        (dims.broadcast(n, 7), 7),
        (dims.broadcast(n * 2, m), n * 2),
        (dims.broadcast(dims.broadcast(n, m), n), dims.broadcast(m, n)),
        (dims.broadcast(n, dims.minimum(n, 512)), n),
        (dims.product([n, 2, m, 3]), m * n * 6),
    ],
    ids=str,
)
def test_equal_expressions_have_one_form(a, b):
    assert a == b
    assert hash(a) == hash(b)
    assert type(a) is type(b)


def test_what_may_differ_compares_unequal():
    assert dims.unknown("n") != n
    assert n // 2 * 2 != n
    assert dims.broadcast(n, m) not in (n, m, dims.maximum(n, m))
    assert dims.broadcast(n, dims.minimum(n, m)) != n
    assert dims.divide_exactly(n + 1, 2) is None


def test_only_declared_dimensions_have_labels():
    assert dims.named("batch") == dims.named("batch")
    assert dims.label_of(dims.named("batch")) == "batch"
    assert dims.label_of(n) is None
    assert dims.label_of(dims.named("batch") + 1) is None


def test_text():
    shown = [n + m, n * 12, 5 - n, -n, (n + 1) // 2 * 2, dims.minimum(n, 512)]
    assert list(map(str, shown)) == ["n + m", "n * 12", "5 - n", "-n", "((n + 1) // 2) * 2", "min(n, 512)"]


def test_a_product_of_many_sums_stays_small():
    result = dims.product(dims.unknown() + dims.unknown() for _ in range(64))
    assert len(result.terms) <= 256


def test_evaluating_names_the_missing_symbol():
    with pytest.raises(UsageError, match="no value is given for m"):
        dims.evaluate(n + m, {n: 1})
