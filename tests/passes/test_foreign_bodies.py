"""The body of an unknown operator keeps its names and declarations, and stays a model of its own."""

import pickle

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.passes.deploy.interface import forget_declared_sizes
from tests.support import parse, run_onnxruntime
from tests.traps import STANDARD_NAMES, load_trap
from tests.traps.test_traps import assert_outputs

pytestmark = pytest.mark.filterwarnings("ignore:.*initializer:graphopt.GraphoptWarning")

HEADER = '<ir_version: 8, opset_import: ["": 17, "my": 1]>'
KINDS = (
    "conv",
    "cse",
    "dropout",
    "function",
    "if_inline",
    "init",
    "input",
    "output",
    "qdq",
    "size",
    "sparse",
    "subgraph",
)
TRAPS = [name for name in STANDARD_NAMES if name.startswith(KINDS)]


def body_of(proto):
    return next(node for node in proto.graph.node if node.op_type == "Search").attribute[0].g


def with_sizes_forgotten(model):
    forget_declared_sizes(model.graph)
    return model


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize("name", TRAPS)
def test_a_body_that_repeats_its_model_keeps_its_interface_and_runs_alone(name):
    trap = load_trap(name)
    model = onnx.ModelProto.FromString(trap.model.SerializeToString())
    if model.ir_version < 4:
        model = graphopt.optimize(model, passes=[])
    model.opset_import.add(domain="my", version=1)
    model.graph.node.insert(0, onnx.helper.make_node("Search", [], ["found"], domain="my", step=model.graph))
    model.graph.output.append(onnx.helper.make_tensor_value_info("found", 1, [1]))
    before = body_of(graphopt.load(model).to_proto())
    result = graphopt.optimize(model)
    after = body_of(result)
    assert names(after.output) == names(trap.model.graph.output)
    assert (after.input, after.output) == (before.input, before.output)
    assert set(names(after.input)) <= set(names(trap.model.graph.input))
    alone = onnx.helper.make_model(after, ir_version=result.ir_version, opset_imports=result.opset_import)
    alone.functions.extend(result.functions)
    assert_outputs(lambda feeds: run_onnxruntime(alone, feeds), trap)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model,
        lambda model: model.copy(),
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: graphopt.optimize(model, opset=21, fp16=True),
        with_sizes_forgotten,
    ],
)
def test_outer_values_give_way(change):
    model = parse(f"""{HEADER} g (float[1, 4] x) => (float[1, 4] y, float[?] z) {{
        state = Relu(x)
        z = my.Search(state) <step = step (float[B, 4] x, float[B, 4] state) => (float[B, 4] y, float[B, 4] logits) {{
            inner = Add(x, state)  y = Tanh(inner)  logits = Neg(inner) }}>
        inner = Exp(state)  logits = Sin(inner)  y = Cos(logits) }}""")
    result = change(graphopt.load(model)).to_proto()
    body, original = body_of(result), body_of(model)
    assert (body.input, body.output) == (original.input, original.output)
    assert body.node[0].output == ["inner"]
    assert (names(result.graph.input), names(result.graph.output)) == (["x"], ["y", "z"])


def test_a_model_input_that_the_body_shadows_is_read_under_another_name():
    model = parse(f"""{HEADER} g (float[4] x) => (float[4] z) {{
        outer = Identity(x)
        z = my.Search(x) <step = step (float[4] x) => (float[4] y) {{ y = Sub(x, outer) }}> }}""")
    result = graphopt.optimize(model)
    (alias, _), (sub,) = result.graph.node, body_of(result).node
    assert (alias.op_type, alias.input) == ("Identity", ["x"])
    assert sub.input == ["x", alias.output[0]] and names(body_of(result).input) == ["x"]
    assert graphopt.optimize(result) == result


def test_a_body_keeps_its_own_weights():
    model = parse(f"""{HEADER} g (float[600] x) => (float[600] y, float[600] z) {{
        y = Add(x, w)  z = my.Search(x) <step = step (float[600] a) => (float[600] b) {{ b = Add(a, v) }}> }}""")
    for graph, name in ((model.graph, "w"), (body_of(model), "v")):
        graph.initializer.append(onnx.numpy_helper.from_array(np.arange(600, dtype=np.float32), name))
    assert names(body_of(graphopt.optimize(model)).initializer) == ["v"]
