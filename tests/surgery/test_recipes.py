"""Every model that the page of recipes writes passes onnx's full check, and computes what the recipe says."""

import contextlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.test_docs import ROOT, script_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("recipes")):
        exec(script_of(ROOT / "docs" / "surgery.md"), {})
        return Path.cwd()


def run(path, **feeds):
    return onnxruntime.InferenceSession(path).run(None, feeds)


def test_all_pass_the_full_check(folder):
    paths = list(folder.glob("*.onnx"))
    assert len(paths) == 7
    for path in paths:
        onnx.checker.check_model(path, full_check=True)


def test_the_steps_around_a_model(folder):
    image = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), np.uint8)
    x = (image / np.float32(255)).transpose(0, 3, 1, 2)
    assert [a.shape for a in run(folder / "detector.onnx", x=x)] == [(2, 64, 4), (2, 2, 64)]
    np.testing.assert_array_equal(run(folder / "end_to_end.onnx", image=image), run(folder / "with_nms.onnx", x=x))
    half = x.astype(np.float16)
    expected = run(folder / "detector.onnx", x=half.astype(np.float32))[0]
    np.testing.assert_array_equal(run(folder / "half_input.onnx", x=half)[0], expected)


def test_the_merged_branches(folder):
    x = np.float32([1, -2])
    np.testing.assert_allclose(run(folder / "merged.onnx", x=x, flag=np.array(True))[0], np.exp(-x), rtol=1e-6)
    assert run(folder / "merged.onnx", x=x, flag=np.array(False))[0].tolist() == [1, 2]


def test_the_halves_have_two_layers_each(folder):
    for name in ("front.onnx", "back.onnx"):
        assert [node.op_type for node in onnx.load(folder / name).graph.node].count("Softmax") == 2
