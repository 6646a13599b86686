import itertools

import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.kernels.one_node import OneNode, assert_same, f32, i64, normal, text, uniform_integers

IMAGE = normal(2, 3, 7, 10)
TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    *({"nearest_mode": rounding} for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
]
TARGETS = [
    (f32([1, 1, 2, 3]),),
    (f32([1, 1, 0.5, 0.7]),),
    (f32([1, 1, 1.7, 0.6]),),
    (None, i64([2, 3, 13, 4])),
    (None, i64([2, 3, 1, 25])),
]


@pytest.mark.parametrize(("transformation", "mode"), list(itertools.product(TRANSFORMATIONS, MODES)), ids=str)
def test_every_mode_and_transformation(transformation, mode):
    for target in TARGETS:
        case = OneNode("Resize", IMAGE, None, *target, coordinate_transformation_mode=transformation, **mode)
        case.assert_matches_onnxruntime(2e-5)


CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
CASES = [
    *(
        case
        for mode in ("nearest", "linear")
        for case in (
            OneNode("Upsample", IMAGE, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5]),
            OneNode("Upsample", IMAGE, f32([1, 1, 2.5, 3]), opset=9, mode=mode),
            OneNode("Resize", IMAGE, f32([1, 1, 0.6, 1.7]), opset=10, mode=mode),
            OneNode("Resize", IMAGE, f32([]), f32([]), i64([2, 3, 5, 5]), opset=11, mode=mode),
            OneNode(
                "Resize", IMAGE, f32([0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4]), None, i64([2, 3, 5, 6]), mode=mode, **CROP
            ),
            OneNode("Resize", IMAGE, None, f32([1, 1, 1.1, 1.05]), mode=mode),
            OneNode("Resize", IMAGE, None, f32([1, 1, 1.1, 2]), mode=mode),
            OneNode("Resize", IMAGE[:0], None, f32([1, 1, 2, 2]), mode=mode),
            OneNode("Resize", normal(1, 2, 3, 4, 5), None, f32([1, 1, 2, 0.5, 1.5]), mode=mode),
            OneNode("Resize", uniform_integers(np.uint8, 1, 2, 4, 4), None, f32([1, 1, 2, 2]), mode=mode),
            OneNode(
                "Resize", IMAGE, None, None, i64([5, 5]), axes=[3, 2], keep_aspect_ratio_policy="not_larger", mode=mode
            ),
        )
    ),
    OneNode(
        "Resize", IMAGE, f32([]), f32([1, 1, 2, 0.5]), opset=11, coordinate_transformation_mode="tf_half_pixel_for_nn"
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_old_versions_and_unusual_inputs(case):
    case.assert_matches_onnxruntime()


def test_nearest_moves_strings():
    assert_same(OneNode("Resize", text(["a", "b"]), None, f32([2])).run(), [text(["a", "a", "b", "b"])])


def test_a_flat_integer_image_stays_flat():
    (y,) = OneNode("Resize", np.full((3, 3), 255, np.uint8), None, None, i64([17, 19]), mode="linear").run()
    assert_same(y, np.full((17, 19), 255, np.uint8))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ((), "exactly one of"),
        ((f32([1, 1, 2, 2]), i64([2, 3, 4, 4])), "exactly one of"),
        ((f32([2, 2]),), "with 4 entries"),
        ((f32([1, 1, 0, 2]),), "not all positive"),
        ((None, i64([2, 3, -1, 4])), "cannot be resized"),
    ],
)
def test_bad_targets_are_refused(target, message):
    with pytest.raises(GraphoptError, match=message):
        OneNode("Resize", IMAGE, None, *target).run()
