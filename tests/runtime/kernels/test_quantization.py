import ml_dtypes
import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.kernels.one_node import OneNode, assert_same, f32, i64, normal, uniform_integers

u8, i8 = np.uint8, np.int8
EDGES = f32([0.25, 0.75, -0.25, -0.75, 1e10, -1e10, np.inf, -np.inf, 63.75])


def zero(value, dtype):
    return np.array(value, dtype)


def qlinear(op, x, w, w_scale, w_zero, *bias, **attributes):
    operands = x, f32(0.02), zero(3, x.dtype), w, w_scale, w_zero, f32(0.7), zero(5, x.dtype)
    return OneNode(op, *operands, *bias, **attributes)


CASES = [
    *(OneNode("QuantizeLinear", EDGES, f32(0.5), zero(3, dtype)) for dtype in (u8, i8, np.uint16, np.int16)),
    OneNode("QuantizeLinear", f32(2.6), f32(0.5), opset=10),
    OneNode("QuantizeLinear", normal(0, 3), f32([1]), opset=13),
    OneNode("QuantizeLinear", normal(2, 3, 4), f32([0.1, 0.2, 0.3]), zero([1, -2, 3], i8), opset=13, axis=-2),
    OneNode("QuantizeLinear", normal(3, 5), abs(normal(3, 3)) / 9, uniform_integers(i8, 3, 3), axis=1, block_size=2),
    OneNode("QuantizeLinear", normal(500, dtype=np.float16), np.array(0.013, np.float16), zero(0, i8), opset=19),
    OneNode("DequantizeLinear", zero(7, u8), f32(0.5), zero(9, u8), opset=10),
    OneNode("DequantizeLinear", uniform_integers(np.int32, 4), f32([1, 2, 3, 4]), opset=13, axis=0),
    OneNode(
        "DequantizeLinear", uniform_integers(i8, 5, 2), normal(2, 2), uniform_integers(i8, 2, 2), axis=0, block_size=3
    ),
    OneNode("DequantizeLinear", uniform_integers(i8, 9), np.array(0.3, np.float16), zero(-128, i8)),
    *(
        OneNode("DynamicQuantizeLinear", x, outputs=3)
        for x in (normal(40, 50), abs(normal(9)), -abs(normal(9)), f32([0, 0]), f32(3), normal(0, 2))
    ),
    OneNode("MatMulInteger", uniform_integers(u8, 2, 3, 700), uniform_integers(u8, 700, 5), zero(7, u8), zero(250, u8)),
    OneNode(
        "MatMulInteger", uniform_integers(u8, 3, 9), uniform_integers(u8, 9, 5), zero(7, u8), uniform_integers(u8, 5)
    ),
    OneNode("MatMulInteger", uniform_integers(u8, 2, 1, 3, 9), uniform_integers(u8, 4, 9, 5)),
    OneNode("MatMulInteger", uniform_integers(u8, 9), uniform_integers(u8, 2, 9, 5), zero(1, u8), zero(2, u8)),
    OneNode("MatMulInteger", uniform_integers(u8, 3, 9), uniform_integers(u8, 9)),
    OneNode("MatMulInteger", uniform_integers(u8, 0, 9), uniform_integers(u8, 9, 2)),
    OneNode(
        "ConvInteger",
        uniform_integers(u8, 2, 80, 5, 6),
        uniform_integers(u8, 4, 40, 3, 3),
        zero(200, u8),
        zero(3, u8),
        group=2,
        pads=[1, 0, 2, 1],
        strides=[2, 1],
    ),
    qlinear(
        "QLinearMatMul",
        uniform_integers(u8, 2, 3, 9),
        uniform_integers(u8, 9, 2),
        f32([0.01, 0.02]),
        zero([99, 130], u8),
    ),
    qlinear(
        "QLinearConv",
        uniform_integers(u8, 1, 3, 8),
        uniform_integers(u8, 2, 3, 3),
        f32([0.01, 0.02]),
        zero([120, 120], u8),
        np.array([500, -900], np.int32),
        auto_pad="SAME_UPPER",
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_results_equal_onnxruntime_exactly(case):
    case.assert_matches_onnxruntime(0)


@pytest.mark.parametrize("depth", [0, 1, 513, 4099, 40_000])
@pytest.mark.parametrize(("dtype", "extreme"), [(u8, 255), (i8, -127)])
def test_integer_products_are_exact_and_wrap(depth, dtype, extreme):
    a, b = np.full((2, depth), 255, u8), np.full((depth, 3), extreme, dtype)
    a_zero, b_zero = zero([0, 2], u8), zero([0, 1, 127], dtype)
    expected = (a - i64(a_zero)[:, None]) @ (b - i64(b_zero))
    assert_same(OneNode("MatMulInteger", a, b, a_zero, b_zero).run(), [expected.astype(np.int32)])


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (ml_dtypes.int4, [-8, 2, 7]),
        (ml_dtypes.uint2, [0, 2, 3]),
        (ml_dtypes.float8_e4m3fn, [-448, 2.5, 448]),
        (ml_dtypes.float4_e2m1fn, [-6, 2, 6]),
    ],
)
def test_narrow_types_saturate(dtype, expected):
    (y,) = OneNode("QuantizeLinear", f32([-1e6, 5, 1e6]), f32(2), zero(0, dtype), opset=25).run()
    assert_same(y, np.array(expected, dtype))
    assert_same(OneNode("DequantizeLinear", y, f32(2), opset=25).run(), [2 * f32(expected)])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (OneNode("QuantizeLinear", normal(2, 3), f32([1, 2])), "needs 1 or 3 scales"),
        (OneNode("QuantizeLinear", normal(2, 6), normal(2, 2), block_size=2), "blocks of 2 need"),
        (OneNode("QuantizeLinear", normal(2), f32(1), zero(0, u8), output_dtype=3), "the zero point is uint8"),
        (OneNode("MatMulInteger", zero([[1, 2]], u8), zero([[1, 2]], u8)), "cannot be multiplied"),
    ],
    ids=str,
)
def test_bad_operands_are_refused(case, message):
    with pytest.raises(GraphoptError, match=message):
        case.run()
