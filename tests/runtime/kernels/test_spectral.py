import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.kernels.one_node import OneNode, assert_same, f32, i64, normal

REAL, COMPLEX = normal(2, 12, 5, 1), normal(2, 12, 5, 2)


@pytest.mark.parametrize(
    "case",
    [
        OneNode("DFT", REAL, opset=17),
        OneNode("DFT", REAL),
        OneNode("DFT", REAL, i64(16), opset=17, onesided=1),
        OneNode("DFT", COMPLEX, i64(7), i64(-3)),
        OneNode("DFT", COMPLEX, opset=17, axis=2, inverse=1),
        OneNode("DFT", COMPLEX.astype(np.float64), None, i64(1), inverse=1),
        OneNode("STFT", normal(2, 50, 1), i64(7), normal(16)),
        OneNode("STFT", normal(2, 50), i64(7), normal(10), i64(10)),
        OneNode("STFT", normal(1, 50, 2), i64(20), None, i64(9), onesided=0),
        *(
            OneNode(op, i64(9), periodic=periodic, output_datatype=11)
            for op in ("HannWindow", "HammingWindow", "BlackmanWindow")
            for periodic in (0, 1)
        ),
        OneNode("MelWeightMatrix", i64(80), i64(400), i64(16000), f32(0), f32(8000)),
        OneNode("MelWeightMatrix", i64(23), i64(512), i64(22050), f32(125), f32(7600)),
    ],
    ids=str,
)
def test_results_equal_onnxruntime(case):
    case.assert_matches_onnxruntime(1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-2), (np.float64, 1e-12)])
def test_the_one_sided_inverse_undoes_the_transform(dtype, tolerance):
    x = REAL.astype(dtype)
    (spectrum,) = OneNode("DFT", x, onesided=1).run()
    assert_same(OneNode("DFT", spectrum, i64(5), onesided=1, inverse=1).run(), [x], tolerance)


def test_a_faint_bin_does_not_cancel_to_zero():
    (y,) = OneNode("STFT", f32([[1, 1e-9, -1, 0, 1e-9]]), i64(1), f32([0.3, 1, 0.3, 1, 1])).run()
    assert y[0, 0, 0, 0] == pytest.approx(2e-9, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (OneNode("DFT", COMPLEX, onesided=1), "needs a real signal"),
        (OneNode("DFT", COMPLEX, None, i64(-1)), "cannot be transformed"),
        (OneNode("STFT", normal(1, 8, 1), i64(0), normal(4)), "in steps of 0"),
        (OneNode("STFT", normal(1, 8, 1), i64(1), normal(4), i64(5)), "does not fit frames of 5"),
        (OneNode("MelWeightMatrix", i64(8), i64(16), i64(8000), f32(0), f32(9000)), "outside the spectrum"),
    ],
    ids=str,
)
def test_bad_operands_are_refused(case, message):
    with pytest.raises(GraphoptError, match=message):
        case.run()
