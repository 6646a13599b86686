"""Arithmetic, logic, activations and casts, at the edges that onnx's node tests leave out."""

import math

import numpy as np
import pytest

from graphopt.ir import DType
from tests.runtime.kernels.direct_call import (
    SPECIALS,
    Case,
    assert_gives,
    assert_matches_onnxruntime,
    f32,
    floats,
    i64,
    scalar,
)

X = f32(*SPECIALS)
FINITE = X[np.isfinite(X)]
INT32 = np.array([0, 1, -1, 7, -7, 2**31 - 1, -(2**31)], np.int32)
DIVISORS = np.array([[1], [2], [-2], [7], [-3]], np.int32)
TEXT = np.array(["1", "-20", "9007199254740993", "100.5"], object)

MATH = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Round Sign Sin Sinh Sqrt Tan"
)
ACTIVATIONS = "Tanh Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Shrink Sigmoid Softplus Softsign"
UNARY = [*MATH.split(), *ACTIVATIONS.split(), "ThresholdedRelu", "IsNaN", "IsInf"]
BINARY = ["Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean", "Equal", "Less", "GreaterOrEqual"]

CASES = [
    *(
        Case(op, 20, x)
        for op in UNARY
        for x in (X, floats(), floats(0, 2), FINITE.astype(np.float16))[: 3 if op == "Celu" else 4]
    ),
    *(Case(op, 18, a, b) for op in BINARY for a, b in [(X, X[:, None]), (floats(), floats()), (floats(0, 1), X)]),
    *(Case(op, 7, INT32, INT32[:, None]) for op in ("Add", "Sub", "Mul", "Equal")),
    *(Case(op, 13, INT32) for op in ("Abs", "Neg", "Sign")),
    *(Case(op, 8, floats(3), floats(2, 1), floats()) for op in ("Max", "Min", "Sum", "Mean")),
    Case("Sum", 7, floats()),
    Case("Div", 14, INT32, DIVISORS),
    Case("Div", 14, scalar(200, np.uint8), scalar(7, np.uint8)),
    Case("Div", 14, scalar(-(2**62) - 1), scalar(3)),
    *(Case("Mod", 13, INT32, DIVISORS, fmod=fmod) for fmod in (0, 1)),
    Case("Mod", 10, X, X[:, None], fmod=1),
    *(Case("Pow", 15, X, scalar(y, np.float32)) for y in (2, 3, 0.5, -1, 0)),
    Case("Pow", 15, X, f32(2).reshape(1, 1)),
    Case("Pow", 15, X, i64(-3, 0, 5)[:, None]),
    Case("Pow", 15, i64(1, -1, 2, -3), i64(-3, -2, 0, 1, 5)[:, None]),
    Case("Pow", 15, i64(4, 10), f32(0.5, 2.5)),
    Case("Equal", 19, TEXT, scalar("1", object)),
    Case("Equal", 19, scalar("1", object), scalar("1", object)),
    Case("Not", 7, scalar(True, bool)),
    Case("Xor", 7, scalar(True, bool), scalar(True, bool)),
    Case("BitwiseNot", 18, scalar(5, np.uint8)),
    *(Case("BitShift", 11, scalar(200, np.uint8), scalar(3, np.uint8), direction=way) for way in ("LEFT", "RIGHT")),
    *(Case("IsInf", 10, X, detect_negative=a, detect_positive=b) for a, b in [(0, 0), (0, 1), (1, 0)]),
    Case("Relu", 14, INT32),
    *(Case("LeakyRelu", 7, FINITE, alpha=alpha) for alpha in (0.0, -1.0, 2.0)),
    Case("PRelu", 7, floats(2, 3, 3), floats(3)),
    Case("Shrink", 9, INT32[:5], bias=1.5, lambd=1.5),
    Case("Gelu", 20, FINITE, approximate="tanh"),
    Case("Clip", 7, X, min=-1.0),
    Case("Clip", 7, floats(), min=0.25, max=0.5),
    Case("Clip", 11, X),
    Case("Clip", 13, X, None, scalar(1, np.float32)),
    Case("Clip", 13, X, scalar(2, np.float32), scalar(1, np.float32)),
    Case("Clip", 13, X, scalar(np.nan, np.float32), scalar(np.nan, np.float32)),
    Case("Clip", 13, i64(2**62 + 1, -5), scalar(0)),
    Case("Clip", 13, X.astype(np.float16), scalar(0, np.float16)),
    *(Case("Cast", 13, INT32, to=to) for to in (DType.BOOL, DType.INT8, DType.UINT64, DType.FLOAT16, DType.STRING)),
    *(Case("Cast", 9, X, to=to) for to in (DType.BOOL, DType.FLOAT16, DType.DOUBLE, DType.STRING)),
    Case("Cast", 7, FINITE, to=DType.INT32),
    Case("Cast", 13, f32(0.1, 1e-9, 3e20), to=DType.STRING),
    Case("Cast", 13, scalar(True, bool), to=DType.STRING),
    Case("Cast", 13, scalar(1.5, np.float64), to=DType.STRING),
    *(Case("Cast", 13, TEXT, to=to) for to in (DType.INT64, DType.INT8, DType.BOOL, DType.FLOAT)),
    Case("Cast", 13, scalar("7", object), to=DType.INT32),
    Case("Cast", 13, np.array(["+INF", "-inf", "NaN", "1E8"], object), to=DType.DOUBLE),
    Case("CastLike", 15, floats(), i64()),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case):
    assert_matches_onnxruntime(case)


ZEROS = f32(0.0, -0.0)


@pytest.mark.parametrize(
    "case",
    [
        *(
            Case(op, 20, ZEROS)
            for op in ["Abs", "Neg", "Relu", "LeakyRelu", "Sqrt", "Erf", "Round", "Sign", "Gelu", "Elu"]
        ),
        Case("Clip", 13, ZEROS, scalar(0, np.float32), scalar(6, np.float32)),
        Case("Pow", 15, ZEROS, scalar(0.5, np.float32)),
        Case("Selu", 22, ZEROS),
        Case("Celu", 12, ZEROS),
        Case("PRelu", 16, ZEROS, f32(0.5)),
        Case("Sum", 13, ZEROS, ZEROS),
    ],
    ids=str,
)
def test_sign_of_zero(case):
    np.testing.assert_array_equal(np.signbit(case.run()[0]), np.signbit(case.run_on_onnxruntime()[0]))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 4e-7), (np.float64, 5e-16)])
def test_erf_is_accurate_over_the_whole_range(dtype, tolerance):
    sizes = np.concatenate([np.linspace(0, 7, 20001), np.geomspace(1e-30, 1e30, 2001), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    (y,) = Case("Erf", 13, x).run()
    np.testing.assert_allclose(y, [math.erf(number) for number in x.tolist()], rtol=tolerance)
    assert np.nanmax(np.abs(y)) == 1


@pytest.mark.parametrize("op", [*UNARY[:-2], "Swish", "Expm1", "Log1p"])
def test_bfloat16_is_computed_in_float32_and_rounded_once(op):
    bfloat16 = DType.BFLOAT16.numpy
    x = floats(50).astype(bfloat16)
    (narrow,), (wide,) = Case(op, 29, x).run(), Case(op, 29, x.astype(np.float32)).run()
    assert narrow.dtype == bfloat16
    np.testing.assert_array_equal(narrow.astype(np.float32), wide.astype(bfloat16).astype(np.float32))


def test_integer_power_is_exact_past_float64():
    assert_gives(Case("Pow", 15, scalar(3), scalar(39)), scalar(3**39))


def test_a_square_is_the_product_whatever_the_shape_of_the_exponent():
    x = np.float32([-1.2819816, 0.7488882])
    np.testing.assert_array_equal(Case("Pow", 15, x, np.full((3, 2), 2, np.float32)).run()[0], [x * x] * 3)


def test_broadcast_axis_before_opset_7():
    a, b = floats(2, 3, 4), floats(3)
    assert_gives(Case("Add", 6, a, b, broadcast=1, axis=1), a + b[:, None])


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"round_mode": "up"}, [0, 127, 128, 128, 254, 255]),
        ({"round_mode": "down"}, [0, 127, 127, 127, 254, 255]),
        ({"round_mode": "nearest", "saturate": 0}, [255, 127, 127, 128, 255, 255]),
    ],
)
def test_cast_to_e8m0(attributes, expected):
    (y,) = Case("Cast", 24, f32(0, 1, 1.25, 1.5, np.inf, np.nan), to=DType.FLOAT8E8M0, **attributes).run()
    assert y.view(np.uint8).tolist() == expected


@pytest.mark.parametrize(
    ("x", "to", "expected"),
    [
        (i64(1000, -1000), DType.FLOAT8E4M3FN, [448, -448]),
        (scalar(np.inf, np.float16), DType.FLOAT8E5M2, 57344),
        (scalar(100, np.float32), DType.FLOAT4E2M1, 6),
        (f32(1.75, -2.75), DType.INT4, [2, -3]),
        (i64(9, -9), DType.INT4, [-7, 7]),
    ],
)
def test_cast_to_a_narrow_type(x, to, expected):
    (y,) = Case("Cast", 25, x, to=to).run()
    assert type(y) is np.ndarray and y.dtype == to.numpy
    assert y.astype(np.float32).tolist() == expected


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Add", 14, f32(1), i64(1)), "float32 and int64 differ"),
        (Case("Div", 14, i64(1), i64(0)), "division by zero"),
        (Case("Mod", 13, i64(1), i64(0)), "division by zero"),
        (Case("Gelu", 20, f32(1), approximate="fast"), "'fast'"),
        (Case("SwiGLU", 28, f32(1, 2), f32(1)), "differ in shape"),
        (Case("Cast", 13, scalar("one", object), to=DType.INT32), "'one' is not an integer"),
        (Case("BitCast", 26, f32(1), to=DType.INT64), "differ in width"),
    ],
    ids=str,
)
def test_refuses(case, message):
    with pytest.raises(ValueError, match=message):
        case.run()
