"""Reductions, running totals and sorting."""

import numpy as np
import pytest

from tests.runtime.kernels.direct_call import (
    Case,
    assert_gives,
    assert_matches_onnxruntime,
    counting,
    f32,
    floats,
    i64,
    scalar,
)

REDUCTIONS = ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
X = np.abs(floats(2, 3, 4))
INTEGERS = np.array([[-7, 2, 1], [5, 9, 3]], np.int32)
TIES = counting(3, 700) * 7 % 11
WITH_NAN = f32(1, np.nan, 3, np.nan, 0, 2, 2, 0, np.nan).reshape(3, 3)


def reduction_cases(op):
    yield Case(op, 7, X, axes=[0, 2], keepdims=0)
    yield Case(op, 11, X, axes=[-1])
    yield Case(op, 11, X, keepdims=0)
    yield Case(op, 18, X, i64(1, -2))
    yield Case(op, 18, X, i64(), noop_with_empty_axes=1)
    yield Case(op, 18, scalar(2, np.float32))
    yield Case(op, 18, X.astype(np.float16), i64(0))
    yield Case(op, 18, floats(2, 0, 3), i64(1), keepdims=0)
    yield Case(op, 18, floats(2, 0, 3), i64(2))
    yield Case(op, 18, f32(-np.inf, -np.inf, np.inf, 1).reshape(2, 2), i64(1))
    if "Log" not in op:
        yield Case(op, 18, INTEGERS, i64(1))
        yield Case(op, 18, np.full(3, 2**30 + 1, np.int32))


CASES = [
    *(case for op in REDUCTIONS for case in reduction_cases(f"Reduce{op}")),
    Case("ReduceMax", 20, INTEGERS > 2, i64(1)),
    *(Case(op, 13, i64(sign, sign, sign) * 2**62) for op in ("ReduceSum", "ReduceMean") for sign in (1, -1)),
    *(
        Case(op, 13, x, axis=axis, keepdims=0, select_last_index=last)
        for op in ("ArgMax", "ArgMin")
        for x, axis in [(TIES, -1), (INTEGERS, 0), (f32(1, 1), 0), (floats(0, 3), 1)]
        for last in (0, 1)
    ),
    Case("ArgMax", 7, X),
    *(
        Case("CumSum", 14, x, scalar(-1), exclusive=exclusive, reverse=reverse)
        for x in (INTEGERS, floats(2, 0), f32(1, np.inf, 2))
        for exclusive in (0, 1)
        for reverse in (0, 1)
    ),
    Case("TopK", 7, X, k=2, axis=1, outputs=2),
    Case("TopK", 10, X, i64(0), outputs=2),
    *(
        Case("TopK", 11, x, i64(k), largest=largest, outputs=2)
        for x, k in [(TIES, 100), (TIES, 700), (floats(600), 1), (i64(-(2**63), 0, 2**63 - 1), 3), (WITH_NAN, 2)]
        for largest in (0, 1)
    ),
    *(
        Case("Unique", 11, x, sorted=order, outputs=4, **axis)
        for x, axis in [
            (TIES, {}),
            (TIES[:, :30], {"axis": -1}),
            (floats(0), {}),
            (np.array([["b", "a"], ["a", "c"], ["b", "a"]], object), {"axis": 0}),
        ]
        for order in (0, 1)
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case):
    assert_matches_onnxruntime(case)


def test_integer_sum_is_exact_past_float64():
    assert_gives(Case("ReduceSum", 13, i64(2**60, 1, 1)), i64(2**60 + 2))


@pytest.mark.parametrize("extreme", ["Max", "Min"])
def test_nan_is_the_extreme_wherever_it_stands(extreme):
    assert_gives(Case(f"Reduce{extreme}", 18, WITH_NAN, i64(1), keepdims=0), f32(np.nan, np.nan, np.nan))
    assert_gives(Case(f"Arg{extreme}", 13, WITH_NAN, axis=1, keepdims=0), i64(1, 0, 2))


def test_a_sum_of_negative_zeros_is_negative():
    assert np.signbit(Case("ReduceSum", 13, f32(-0.0, -0.0)).run()[0]).all()


def test_float16_is_accumulated_in_float32():
    ones = np.ones((5000, 2), np.float16)
    assert_gives(Case("ReduceSum", 13, ones, i64(0), keepdims=0), np.full(2, 5000, np.float16))
    assert Case("CumSum", 14, ones, scalar(0)).run()[0][-1, 0] == 5000


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("ReduceSum", 13, X, i64(3)), "axis 3 is out of range"),
        (Case("ArgMax", 13, floats(0)), "empty"),
        (Case("TopK", 11, X, i64(5), outputs=2), "cannot take 5 of 4"),
    ],
    ids=str,
)
def test_refuses(case, message):
    with pytest.raises(ValueError, match=message):
        case.run()
