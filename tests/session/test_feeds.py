import numpy as np
import pytest

from graphopt import InferenceSession
from graphopt.session import FeedError
from tests.session.models import floats, parse


def echo(declared, given):
    return InferenceSession(parse(f"g ({declared} x) => ({declared} x) {{}}")).run(None, {"x": given})[0]


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        ("float[n, 2]", [[1, 2.5]], floats([1, 2.5])),
        ("float[n, 2]", [floats(1, 2)], floats([1, 2])),
        ("float[2]", np.array([1, 2], ">f4"), floats(1, 2)),
        ("float[2]", floats(1, 0, 2, 0)[::2], floats(1, 2)),
        ("float[2]", np.ma.array(floats(1, 2)), floats(1, 2)),
        ("float", 0.5, np.array(0.5, np.float32)),
        ("float", np.float64(0.5), np.array(0.5, np.float32)),
        ("int64", np.array([7]), np.array(7)),
        ("int64[1]", np.array([7], np.longlong), np.array([7])),
        ("int32[n]", range(2), np.array([0, 1], np.int32)),
        ("int32[n]", [], np.array([], np.int32)),
        ("uint64[1]", [2**64 - 1], np.array([2**64 - 1], np.uint64)),
        ("bool[2]", [1, False], np.array([True, False])),
        ("string[2]", ["a", b"b"], np.array(["a", "b"], object)),
        ("string[2]", np.array(["a", "é"]), np.array(["a", "é"], object)),
        ("string", "word", np.array("word", object)),
    ],
)
def test_accepted(declared, given, expected):
    np.testing.assert_array_equal(echo(declared, given), expected, strict=True)


@pytest.mark.parametrize(
    ("declared", "given", "message"),
    [
        ("float[2]", np.zeros(2), r"expects float\[2\], but was given float64\[2\]"),
        ("float[n, 2]", floats(1, 2), "rank must be 2"),
        ("float[n, 2]", floats([1, 2, 3]), "axis 1 must be 2"),
        ("float", floats(1, 2), "rank must be 0"),
        ("float[2]", None, "given none"),
        ("float[2]", {"a": 1}, "given a map"),
        ("float[2]", ["a", "b"], r"given string\[2\]"),
        ("float[2]", [None, 1], "NoneType"),
        ("float[2]", [1j, 1], "complex"),
        ("float[n, m]", [[1], [1, 2]], "inhomogeneous"),
        ("int64[1]", [1.5], "do not fit"),
        ("int8[1]", [300], "do not fit"),
        ("uint64[1]", [-1], "do not fit"),
        ("int64[1]", [2**63], "do not fit"),
        ("string[1]", [1], "holds"),
        ("string[1]", floats(1), "float32"),
        ("seq(float[1])", floats(1), "expects seq"),
        ("seq(float[1])", [np.zeros(1)], "float64"),
        ("map(int64, float)", {"a": 1.0}, "the key 'a'"),
    ],
)
def test_refused_by_name(declared, given, message):
    with pytest.raises(FeedError, match=f"input 'x' .*{message}"):
        echo(declared, given)


def test_a_wrong_type_is_refused_after_a_right_feed_of_that_shape():
    session = InferenceSession(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"))
    session.run(None, {"x": floats(1, 2)})
    with pytest.raises(FeedError, match="float64"):
        session.run(None, {"x": np.zeros(2)})


def test_sequences_maps_and_optionals():
    assert [item.tolist() for item in echo("seq(float[?])", ([1], floats(2, 3)))] == [[1], [2, 3]]
    assert echo("map(string, float)", {"a": 1}) == {"a": 1.0}
    session = InferenceSession(parse("g (optional(float[1]) x) => (bool y) { y = OptionalHasElement(x) }"))
    assert [session.run(None, feeds)[0].item() for feeds in ({}, {"x": None}, {"x": [1]})] == [False, False, True]
