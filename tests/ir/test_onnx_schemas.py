"""An installed onnx that is older than our table is not asked about what came after it."""

import onnx

from graphopt.ir import TensorType
from graphopt.ir.onnx_schemas import installed_schema
from graphopt.passes.common.checker import checker_error
from tests.support import build


def test_an_earlier_version_of_an_operator_does_not_stand_in(monkeypatch):
    (node,) = build("(float[2,2] x) => (float[2,2] y) { y = Softmax(x) }", 13).graph
    assert installed_schema(node).since_version == 13
    earlier = onnx.defs.get_schema("Softmax", 11)
    monkeypatch.setattr(onnx.defs, "get_schema", lambda *_: earlier)
    assert installed_schema(node) is None


def test_the_checker_has_no_say_on_a_later_opset(monkeypatch):
    model = build("(float[2] x) => (float[2] y) { y = Gelu(x) }", 20)
    model.graph.outputs[0].declared = TensorType("float32", [3])
    assert checker_error(model)
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 19)
    assert checker_error(model) is None
