"""Sampling, detection and image operators."""

import io
import itertools
import sys

import numpy as np
import pytest
from PIL import Image

from graphopt.errors import GraphoptError
from tests.runtime.kernels.one_node import OneNode, assert_same, f32, i64, normal, text, uniform_integers

IMAGE = normal(2, 4, 6, 7)
REGIONS = f32([[0, 0, 6, 5], [1.3, 2.2, 3.1, 9], [-4, -3, 2, 2], [3, 3, 3, 3], [20, 20, 30, 30]])
OWNERS = i64([0, 1, 1, 0, 1])
BOXES, SCORES = normal(2, 60, 4), normal(2, 3, 60).round(1)

CASES = [
    *(
        OneNode("GridSample", IMAGE, 1.5 * normal(2, 5, 8, 2), mode=mode, padding_mode=padding, align_corners=align)
        for mode, padding, align in itertools.product(
            ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1]
        )
    ),
    OneNode("GridSample", IMAGE, normal(2, 3, 3, 2), opset=16, mode="bicubic"),
    OneNode("GridSample", IMAGE, normal(2, 3, 3, 2), opset=16),
    OneNode("GridSample", IMAGE, normal(2, 0, 3, 2)),
    OneNode("GridSample", normal(1, 2, 3, 1, 5), normal(1, 2, 3, 4, 3), padding_mode="reflection"),
    *(OneNode("AffineGrid", normal(2, 2, 3), i64([2, 1, 3, 5]), align_corners=align) for align in (0, 1)),
    OneNode("AffineGrid", normal(2, 3, 4), i64([2, 1, 2, 3, 4])),
    OneNode(
        "DeformConv",
        IMAGE,
        normal(6, 2, 2, 3),
        2 * normal(2, 24, 4, 4),
        normal(6),
        normal(2, 12, 4, 4),
        group=2,
        offset_group=2,
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 1, 1],
    ),
    *(
        OneNode("RoiAlign", IMAGE, REGIONS, OWNERS, opset=opset, mode=mode, output_height=2, output_width=3, **options)
        for opset, mode in itertools.product([10, 16], ["avg", "max"])
        for options in ({}, {"sampling_ratio": 2, "spatial_scale": 0.5})
    ),
    OneNode("RoiAlign", IMAGE, REGIONS[:0], OWNERS[:0], opset=16),
    *(
        OneNode("MaxRoiPool", IMAGE, f32(np.c_[OWNERS, REGIONS]), opset=7, pooled_shape=[2, 3], spatial_scale=scale)
        for scale in (1.0, 0.5)
    ),
    OneNode("NonMaxSuppression", BOXES, SCORES, i64([50]), f32([0.2]), f32([0.0]), opset=10),
    OneNode("NonMaxSuppression", abs(BOXES), SCORES, i64(7), f32(0.1), center_point_box=1),
    OneNode("NonMaxSuppression", BOXES, SCORES),
    OneNode("NonMaxSuppression", BOXES[:, :0], SCORES[..., :0], i64(7)),
    OneNode("Col2Im", normal(2, 12, 16), i64([6, 7]), i64([2, 3]), strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 1]),
    OneNode("CenterCropPad", IMAGE, i64([10, 3]), axes=[-1, 2]),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_results_equal_onnxruntime(case):
    case.assert_matches_onnxruntime(5e-5)


def test_strings_are_padded_with_empty_ones():
    assert_same(OneNode("CenterCropPad", text(["a"]), i64([4])).run(), [text(["", "a", "", ""])])


def encoded(pixels, file_format):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, file_format)
    return np.frombuffer(file.getvalue(), np.uint8)


def test_a_gray_image_is_decoded_to_three_channels():
    pixels = uniform_integers(np.uint8, 4, 5)
    assert_same(OneNode("ImageDecoder", encoded(pixels, "PNG")).run(), [np.dstack([pixels] * 3)])


def test_an_image_that_cannot_be_decoded_is_empty():
    pixels = uniform_integers(np.uint8, 40, 50, 3)
    for data in (encoded(pixels, "PNG")[:200], encoded(pixels, "GIF"), pixels.ravel()):
        assert OneNode("ImageDecoder", data).run()[0].shape == (0, 0, 3)


def test_decoding_without_pillow_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(GraphoptError, match="pip install pillow"):
        OneNode("ImageDecoder", np.zeros(3, np.uint8)).run()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (OneNode("GridSample", IMAGE, normal(2, 3, 3, 3)), "does not fit"),
        (OneNode("RoiAlign", IMAGE, REGIONS, -OWNERS), "outside the batch"),
        (OneNode("NonMaxSuppression", BOXES, SCORES, i64(1), f32(2)), "between 0 and 1"),
        (OneNode("Col2Im", normal(1, 4, 5), i64([3, 3]), i64([2, 2])), "does not hold 4 blocks"),
    ],
    ids=str,
)
def test_bad_operands_are_refused(case, message):
    with pytest.raises(GraphoptError, match=message):
        case.run()
