"""Products, convolutions, pooling and normalizations."""

import itertools
import tracemalloc

import numpy as np
import pytest

from graphopt.runtime.kernels import convolution
from tests.runtime.kernels.direct_call import (
    Case,
    assert_gives,
    assert_matches_onnxruntime,
    counting,
    f32,
    floats,
    i64,
)

IMAGES = floats(2, 4, 7, 6)
X = floats(2, 3, 4)
SAME = [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]
PADDINGS = [{}, {"auto_pad": "VALID"}, {"pads": [1, 0, 2, 1]}, *SAME]
STEPS = [{}, {"strides": [2, 3]}, {"strides": [2, 1], "dilations": [2, 2]}]
GEOMETRIES = [{**pads, **steps} for pads in PADDINGS for steps in STEPS if not (pads in SAME and "dilations" in steps)]

PRODUCTS = [
    *(
        Case("MatMul", 9, floats(*a), floats(*b))
        for a, b in [((3,), (3,)), ((2, 1, 3), (3, 4)), ((3,), (2, 3, 4)), ((2, 2, 0), (0, 3)), ((0, 2, 3), (3, 1))]
    ),
    Case("MatMul", 9, np.full((2, 2), 2**20 + 1, np.int32), np.full((2, 2), 2**20, np.int32)),
    Case("MatMul", 13, floats(2, 300, dtype=np.float16), floats(300, 2, dtype=np.float16)),
    Case("Gemm", 7, floats(3, 2), floats(4, 3), floats(2, 1), transA=1, transB=1, alpha=0.5, beta=2.0),
    Case("Gemm", 11, floats(2, 3), floats(3, 1), f32(np.nan), beta=0.0),
    Case("Gemm", 13, floats(3), floats(3, 2), floats(2)),
    Case("Gemm", 13, floats(3), floats(1, 2), transA=1),
    Case("Gemm", 13, floats(2, 0), floats(0, 3), floats(3)),
    Case("Einsum", 12, X, floats(4, 5), floats(5), equation="...j, jk, k"),
    Case("Einsum", 12, floats(3, 2), equation="ba"),
    Case("Einsum", 12, counting(3, 3, dtype=np.int32), equation="ii->"),
    Case("Einsum", 12, floats(2, 1, 3), floats(2, 5, 3), equation="...i,...i->..."),
    Case("Det", 11, floats(3, 3)),
]
CONVOLUTIONS = [
    *(
        Case("Conv", 11, IMAGES, floats(*shape), floats(shape[0]), group=4 // shape[1], **geometry)
        for shape in [(3, 4, 3, 2), (6, 2, 1, 1), (8, 1, 3, 3)]
        for geometry in GEOMETRIES
    ),
    Case("Conv", 7, floats(1, 2, 20), floats(3, 2, 5), strides=[4]),
    Case("Conv", 7, floats(2, 2, 300), floats(4, 1, 1), strides=[2], group=2),
    Case("Conv", 7, floats(1, 2, 4, 5, 3), floats(3, 2, 2, 3, 1), pads=[1, 1, 0, 0, 1, 0]),
    Case("Conv", 11, floats(0, 4, 7, 6), floats(3, 4, 3, 3)),
    Case("Conv", 11, IMAGES.astype(np.float16), floats(3, 4, 3, 3, dtype=np.float16)),
    *(
        Case("ConvTranspose", 11, IMAGES, floats(4, 3, 3, 2), floats(3 * group), group=group, **geometry)
        for group in (1, 2)
        for geometry in [
            *GEOMETRIES,
            {"strides": [2, 2], "output_padding": [1, 0], "pads": [1, 0, 0, 1]},
            {"strides": [2, 2], "output_padding": [1, 1], "auto_pad": "SAME_UPPER"},
            {"strides": [2, 2], "output_shape": [14, 9]},
            {"strides": [2, 2], "output_shape": [16, 13]},
            {"strides": [2, 2], "output_shape": [14, 9], "auto_pad": "SAME_UPPER"},
        ]
    ),
    Case("ConvTranspose", 7, floats(1, 2, 5), floats(2, 1, 4), strides=[2]),
]
POOLS = [
    *(
        Case(op, 19, IMAGES, kernel_shape=[3, 2], ceil_mode=ceil, **geometry, **extra)
        for (op, extra), geometry, ceil in itertools.product(
            [
                ("MaxPool", {"outputs": 2}),
                ("AveragePool", {}),
                ("AveragePool", {"count_include_pad": 1}),
                ("LpPool", {"p": 3}),
            ],
            GEOMETRIES,
            (0, 1),
        )
    ),
    Case("MaxPool", 7, floats(1, 2, 9), kernel_shape=[3], strides=[2]),
    Case("MaxPool", 8, floats(2, 2, 3, 4, 5), kernel_shape=[2, 2, 2], storage_order=1, outputs=2),
    Case("MaxPool", 12, -counting(1, 1, 4, 4, dtype=np.int8) // 3, kernel_shape=[2, 2], pads=[1] * 4, outputs=2),
    Case("AveragePool", 7, floats(0, 2, 5), kernel_shape=[2]),
    Case("AveragePool", 11, floats(1, 2, 3), kernel_shape=[4], strides=[2]),
    *(Case(op, 7, X) for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")),
    Case("MaxUnpool", 9, floats(1, 1, 2), i64(1, 2).reshape(1, 1, 2), kernel_shape=[2], strides=[2]),
    Case(
        "MaxUnpool",
        11,
        floats(1, 1, 2, 1),
        i64(1, 7).reshape(1, 1, 2, 1),
        i64(1, 1, 5, 3),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
]


def batch_parameters(*shape):
    return floats(*shape), -floats(*shape), floats(*shape) / 2, np.abs(floats(*shape))


NORMALIZATIONS = [
    *(
        Case(op, opset, x, **axis)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset in (11, 13)
        for x, axis in [
            (X * 50, {}),
            (X, {"axis": 0}),
            (X, {"axis": -2}),
            (floats(2, 0), {}),
            (f32(1, 1, -np.inf)[None], {}),
        ]
    ),
    *(Case("BatchNormalization", opset, X, *batch_parameters(3)) for opset in (7, 9, 15)),
    Case("BatchNormalization", 7, X, *batch_parameters(3, 4), spatial=0),
    Case("BatchNormalization", 9, floats(5), *batch_parameters(1)),
    Case("BatchNormalization", 9, X, *batch_parameters(3), outputs=5),
    Case("BatchNormalization", 15, X, *batch_parameters(3), training_mode=1, momentum=0.5, outputs=3),
    Case("InstanceNormalization", 7, IMAGES, floats(4), -floats(4)),
    Case("GroupNormalization", 21, IMAGES, floats(4), -floats(4), num_groups=2),
    *(
        Case("LayerNormalization", 17, x, floats(4, dtype=x.dtype), outputs=3)
        for x in (X, X.astype(np.float16), floats(0, 4))
    ),
    Case("LayerNormalization", 17, X, floats(3, 4), floats(3, 4), axis=1),
    Case("RMSNormalization", 23, X, floats(4)),
    Case("MeanVarianceNormalization", 9, IMAGES),
    *(Case("LpNormalization", 7, f32(0, 0, 3, -4).reshape(2, 2), p=p) for p in (1, 2)),
    *(Case("LRN", 7, IMAGES, size=size, alpha=0.5) for size in (1, 3, 11)),
]
CASES = PRODUCTS + CONVOLUTIONS + POOLS + NORMALIZATIONS


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case):
    assert_matches_onnxruntime(case)


@pytest.mark.parametrize("scratch", [4, 400, 4000])
@pytest.mark.parametrize(("op", "shape"), [("Conv", (6, 2, 3, 2)), ("ConvTranspose", (4, 3, 3, 2))])
def test_convolution_in_blocks(monkeypatch, op, shape, scratch):
    monkeypatch.setattr(convolution, "HOST_SCRATCH_BYTES", scratch)
    assert_matches_onnxruntime(Case(op, 11, IMAGES, floats(*shape), group=2, pads=[1, 0, 2, 1]))


def test_convolution_does_not_unfold_a_large_image_at_once():
    case = Case("Conv", 11, floats(1, 2, 400, 400), floats(1, 2, 11, 11))  # 147 MB when unfolded
    tracemalloc.start()
    try:
        case.run()
        assert tracemalloc.get_traced_memory()[1] < 4 * convolution.HOST_SCRATCH_BYTES
    finally:
        tracemalloc.stop()


def test_same_padding_accounts_for_dilation():
    w = floats(3, 4, 3, 3)
    (expected,) = Case("Conv", 11, IMAGES, w, dilations=[2, 2], pads=[2] * 4).run_on_onnxruntime()
    assert_gives(Case("Conv", 11, IMAGES, w, dilations=[2, 2], auto_pad="SAME_UPPER"), expected)


def test_group_normalization_scales_by_group_at_opset_18():
    scale, bias = f32(2, 3), f32(1, -1)
    (expected,) = Case("GroupNormalization", 21, IMAGES, scale.repeat(2), bias.repeat(2), num_groups=2).run()
    assert_gives(Case("GroupNormalization", 18, IMAGES, scale, bias, num_groups=2), expected)


def test_layer_normalization_survives_a_large_mean():
    case = Case("LayerNormalization", 17, f32(1e6 - 1, 1e6 + 1), f32(1, 1), epsilon=0.0)
    assert_gives(case, f32(-1, 1))


def test_integer_gemm_is_exact():
    a = i64(2**60 + 1).reshape(1, 1)
    assert_gives(Case("Gemm", 13, a, np.ones_like(a), i64(1), alpha=2.0, beta=-1.0), 2 * a - 1)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Conv", 11, IMAGES, floats(3, 3, 1, 1)), "channels"),
        (Case("Conv", 11, IMAGES, floats(3, 4, 1, 1), strides=[0, 1]), "positive"),
        (Case("Conv", 11, IMAGES, floats(3, 4, 8, 1), strides=[2, 2]), "does not fit"),
        (Case("MaxPool", 12, IMAGES, kernel_shape=[2]), "2 spatial axes"),
        (Case("MaxPool", 12, IMAGES, kernel_shape=[2, 2], auto_pad="SAME"), "'SAME'"),
        (Case("BatchNormalization", 15, X, *batch_parameters(4)), "channels"),
        (Case("Softmax", 13, X, axis=3), "out of range"),
    ],
    ids=str,
)
def test_refuses(case, message):
    with pytest.raises(ValueError, match=message):
        case.run()
