import onnx
import pytest

import graphopt
from graphopt.cli import main
from graphopt.cli.arguments import dynamic_axes, input_shapes, named_sizes
from tests.support import parse

BOTH = [("a", [1, 3]), ("b", [2, 4])]


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        *[(f"a:1,3{between}b:2,4", BOTH) for between in (" ", ";", ",", "; ", ", ", "\n  ")],
        (" a: 1, 3  b: 2, 4; ", BOTH),
        ("a:1x3,b:2x4", BOTH),
        ("a:[1, 3] b:(2, 4)", BOTH),
        ("a:0:1,N b:0:N", [("a:0", [1, "N"]), ("b:0", ["N"])]),
        ("a: onnx::Add_1:2 my input:3", [("a", []), ("onnx::Add_1", [2]), ("my input", [3])]),
        ("my input:0:batch size,3", [("my input:0", ["batch size", 3])]),
    ],
)
def test_several_shapes_in_one_word(text, parsed):
    assert input_shapes(text) == parsed


def test_several_assignments_in_one_word():
    assert named_sizes("a=1 b = 2,past + 1=3;") == [("a", 1), ("b", 2), ("past + 1", 3)]
    assert dynamic_axes("x:0=n,1=t y:0:0=batch size") == [("x", 0, "n"), ("x", 1, "t"), ("y:0", 0, "batch size")]


@pytest.mark.parametrize(
    "flags", [["--input-shape", "a:2 b:2"], ["--input-shapes", "a:2 b:2"], ["--input-shapes", "a:2", "b:2"]]
)
def test_each_input_gets_its_shape(flags, tmp_path):
    onnx.save(parse("(float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }"), path := str(tmp_path / "m.onnx"))
    assert main(["optimize", path, path, "-q", *flags]) == 0
    assert [value.declared.shape for value in graphopt.load(path).graph.inputs] == [(2,), (2,)]
