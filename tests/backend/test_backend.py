import numpy as np
import onnx
import pytest

from graphopt import GraphoptError, backend
from tests.session.models import floats, parse

SPLIT = parse("g (float[2] x, float[2] y) => (float[2] sum, float[2] gap) { sum = Add(x, y) gap = Sub(x, y) }")


def test_inputs_go_by_position_or_by_name_and_so_do_results():
    prepared = backend.prepare(SPLIT)
    by_position = prepared.run([floats(3, 4), floats(1, 1)])
    by_name = backend.run_model(SPLIT, {"y": floats(1, 1), "x": floats(3, 4)})
    assert by_position[1].tolist() == by_name["gap"].tolist() == [2, 3]
    with pytest.raises(GraphoptError, match="3 inputs"):
        prepared.run([floats(1, 1)] * 3)


def test_run_node_follows_the_opset():
    x = np.zeros((1, 2, 2), np.float32)
    node = onnx.helper.make_node("Softmax", ["x"], ["y"])
    assert backend.run_node(node, [x])[0].flat[0] == 0.5
    assert backend.run_node(node, [x], opset_version=11)[0].flat[0] == 0.25


def test_run_node_with_omitted_and_repeated_inputs():
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert backend.run_node(node, [floats(1, 5), np.float32(2)]).y.tolist() == [1, 2]
    assert backend.run_node(onnx.helper.make_node("Mul", ["x", "x"], ["y"]), [floats(3)] * 2).y.tolist() == [9]


def test_devices_and_compatibility():
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    assert backend.is_compatible(SPLIT)
    assert not backend.is_compatible(parse("g (float[2] x) => (float[2] y) { y = custom.Odd(x) }"))
    with pytest.raises(GraphoptError, match="TPU"):
        backend.prepare(SPLIT, "TPU")
