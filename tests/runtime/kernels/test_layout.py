"""Operators that make, move and pick elements without computing on them."""

import itertools

import numpy as np
import pytest

from graphopt.ir import DType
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

X = counting(2, 3, 4)
ROW = counting(5)
EMPTY = floats(0, 3, 4)
TEXT = np.array([["a", "b"], ["c", "d"]], object)
BOUNDS = [-(2**63), -7, -2, 0, 3, 7, 2**63 - 1]

CONSTANTS = [
    Case("Constant", 13, value_ints=[1, 2]),
    Case("Constant", 13, value_float=1.5),
    Case("Constant", 13, value_string="a"),
    Case("ConstantOfShape", 9, i64()),
    Case("ConstantOfShape", 9, i64(2, 0), value=i64(7)),
    Case("ConstantOfShape", 9, i64(2), value=i64(2**62 + 1)),
    *(Case("Range", 11, *map(scalar, bounds)) for bounds in [(0, 5, 1), (5, 0, 1), (5, -4, -3), (2**60, 2**60 + 3, 1)]),
    *(
        Case("Range", 11, *(scalar(x, np.float32) for x in bounds))
        for bounds in [(0, 1, 0.1), (0.1, 1, 0.3), (1, 2.2, 0.4), (1, 0, 1)]
    ),
    Case("Range", 11, *(scalar(x, np.int16) for x in (-30000, 30000, 20000))),
    *(Case("EyeLike", 9, floats(2, 3), k=k, dtype=DType.INT32) for k in (-5, -1, 2)),
    Case("Identity", 7, floats()),
    *(Case("Dropout", opset, X, outputs=2) for opset in (7, 10, 12)),
]
SHAPES = [
    Case("Shape", 7, floats()),
    *(Case("Shape", 15, X, start=start, end=end) for start, end in [(-9, 9), (2, 1), (0, 0), (-2, -1)]),
    Case("Size", 7, EMPTY),
    *(
        Case("Reshape", 7, x, shape)
        for x, shape in [
            (X, i64(0, -1)),
            (f32(1), i64()),
            (EMPTY, i64(-1, 2)),
        ]
    ),
    Case("Reshape", 14, EMPTY, i64(5, 0), allowzero=1),
    *(Case("Flatten", 11, x, axis=axis) for x, axis in [(X, 0), (X, 3), (X, -3), (EMPTY, 1), (floats(), 0)]),
    Case("Squeeze", 7, floats(1, 1)),
    Case("Squeeze", 11, floats(1, 2, 1), axes=[-1]),
    Case("Squeeze", 13, floats(1, 2, 1), i64()),
    Case("Unsqueeze", 11, X, axes=[-1, 0]),
    Case("Unsqueeze", 13, floats(), scalar(0)),
    Case("Transpose", 7, floats()),
    *(
        Case("Expand", 8, x, shape)
        for x, shape in [(X, i64()), (X, i64(2, 1, 1, 1)), (floats(1), i64(0)), (TEXT, i64(2, 1, 1))]
    ),
    *(Case("Tile", 7, x, repeats) for x, repeats in [(X, i64(2, 0, 1)), (floats(), i64()), (TEXT, i64(1, 2))]),
    Case("DepthToSpace", 7, counting(1, 8, 2, 3), blocksize=2),
    Case("SpaceToDepth", 7, counting(2, 2, 4, 6), blocksize=2),
]
SLICES = [
    Case("Concat", 7, EMPTY, X, axis=0),
    Case("Concat", 11, TEXT, TEXT, axis=-1),
    Case("Split", 7, X, axis=2, outputs=2),
    Case("Split", 11, X, axis=-1, split=[0, 3, 1], outputs=3),
    Case("Split", 18, ROW, num_outputs=3, outputs=3),
    Case("Split", 13, ROW),
    Case("Slice", 7, X, starts=[1, -9], ends=[9, -1]),
    Case("Slice", 13, floats(0), i64(-1), i64(-9), i64(0), i64(-1)),
    *(
        Case("Slice", 13, ROW, i64(start), i64(end), None, i64(step))
        for start, end, step in itertools.product(BOUNDS, BOUNDS, (2, -1))
    ),
    Case("ReverseSequence", 10, X, i64(0, 2), batch_axis=0, time_axis=1),
    Case("Pad", 7, X, pads=[0, 1, -1, 1, -1, 2], value=1.5),
    Case("Pad", 13, EMPTY, i64(1, 0, 0, 0, 0, 1)),
    *(
        Case("Pad", 19, X, pads, None, i64(-1, 1), mode=mode)
        for mode in ("constant", "edge", "reflect", "wrap")
        for pads in (i64(2, 1, 3, 0), i64(-1, 1, 2, -1))
    ),
    Case("Pad", 19, ROW, i64(7, 12), mode="wrap"),
    *(Case("Trilu", 14, X + 1, scalar(k), upper=upper) for k in (-9, -1, 2, 9) for upper in (0, 1)),
    Case("Trilu", 14, np.full((2, 2), np.nan, np.float32)),
]
INDEXING = [
    *(
        Case("Gather", 11, x, indices, axis=-1)
        for x in (X, ROW, TEXT, TEXT[0])
        for indices in (scalar(-1), i64(), i64(1, -2)[None])
    ),
    Case("Gather", 7, X, np.array([1], np.int32)),
    Case("GatherElements", 11, X, i64(-1, 0, 2, 1).reshape(1, 2, 2), axis=1),
    Case("GatherND", 11, X, i64(1, -1, 2)),
    Case("GatherND", 11, TEXT, i64(1, 0)),
    Case("GatherND", 11, X, i64().reshape(0, 2)),
    Case("GatherND", 12, X, i64(0, 1, 2, 3, -1, -2).reshape(2, 3, 1), batch_dims=2),
    Case("Scatter", 9, X, i64(1, 0).reshape(1, 2, 1), floats(1, 2, 1), axis=2),
    *(
        case
        for reduction in ("add", "mul", "max", "min")
        for case in (
            Case("ScatterElements", 18, ROW, i64(1, -4, 3, 1, 1, 0, 3), floats(7) * 4, reduction=reduction),
            Case("ScatterND", 18, X, i64(1, -1, 0, 0, 1, 2).reshape(3, 2), floats(3, 4) * 20, reduction=reduction),
        )
    ),
    Case("ScatterND", 11, TEXT, i64(1, 0), scalar("z", object)),
    Case("ScatterND", 16, X, i64().reshape(0, 1), EMPTY, reduction="add"),
    Case("Where", 9, scalar(True, bool), floats(), floats()),
    Case("Where", 16, np.array([True, False]), TEXT, scalar("z", object)),
    Case("OneHot", 11, i64(-1, 0, 3, -4), scalar(3), f32(2, 5), axis=0),
    Case("OneHot", 9, f32(1, 2), f32(3), f32(0, 1)),
    *(Case("NonZero", 9, x) for x in (floats(), EMPTY, f32(0, -0.0, np.nan, 1))),
    Case("Compress", 9, X, np.array([False, True, True])),
    Case("Compress", 11, X, np.array([True, False, True, True]), axis=-2),
]
CASES = CONSTANTS + SHAPES + SLICES + INDEXING


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case):
    assert_matches_onnxruntime(case)


def test_reflection_repeats_past_the_far_end():
    assert_gives(Case("Pad", 19, ROW, i64(11, 6), mode="reflect"), np.pad(ROW, (11, 6), "reflect"))


def test_strings_are_padded_with_empty_text():
    assert_gives(Case("Pad", 13, TEXT[0], i64(1, 0)), np.array(["", "a", "b"], object))


def test_scatter_mean_neither_overflows_nor_truncates():
    case = Case("ScatterElements", 29, i64(2**63 - 1, -1), i64(0, 1), i64(2**63 - 3, -2), reduction="mean")
    assert_gives(case, i64(2**63 - 2, -2))


@pytest.mark.parametrize(
    "case",
    [
        Case("Gather", 13, X, i64(2)),
        Case("Gather", 13, X, scalar(-3)),
        Case("Gather", 13, EMPTY, i64(3), axis=1),
        Case("GatherElements", 13, ROW, i64(5)),
        Case("GatherND", 13, X, i64(0, 3)),
        Case("ScatterElements", 13, ROW, i64(-6), f32(1)),
        Case("ScatterND", 13, X, i64(0, 3), floats(4)),
        Case("TensorScatter", 24, X, X[:, :2], i64(0, 2)),
    ],
    ids=str,
)
def test_an_index_out_of_range_is_refused(case):
    with pytest.raises(IndexError):
        case.run()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Reshape", 14, X, i64(-2, 12)), "negative size"),
        (Case("Reshape", 14, ROW, i64(5, 0)), "copies an axis"),
        (Case("Unsqueeze", 13, ROW, i64(0, 0)), "repeat"),
        (Case("Split", 13, ROW, outputs=2), "cannot split 5"),
        (Case("Slice", 13, ROW, i64(0), i64(1), i64(0), i64(0)), "zero"),
        (Case("Concat", 13, f32(1), i64(1), axis=0), "differ"),
        (Case("Tile", 13, X, i64(2)), "cannot repeat"),
        (Case("Tile", 13, floats(2, 3), i64(2, 2**62)), "too many"),
        (Case("Pad", 13, ROW, i64(-3, -3)), "remove more"),
        (Case("Range", 11, scalar(0), scalar(1), scalar(0)), "zero"),
    ],
    ids=str,
)
def test_refuses(case, message):
    with pytest.raises(ValueError, match=message):
        case.run()
