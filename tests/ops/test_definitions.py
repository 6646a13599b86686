"""One definition makes a plugin's operator work everywhere."""

import pickle
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import onnx
import pytest

import graphopt
from graphopt import DType, InferenceSession, Value
from graphopt.errors import UnsupportedError, UsageError
from graphopt.ir.schema import AttributeKind
from graphopt.ops import DefinitionError, Domain, Registry, Trait, TypeConstraint
from graphopt.rewrite import P, known, require, rule
from graphopt.runtime.executor import Executor

acme = Domain("acme")
T = Annotated[Value, TypeConstraint("T", DType.FLOAT, DType.FLOAT16)]
X = np.array([[1, -2, 3], [-4, 5, 6]], np.float32)


@acme.operator
def Doubled(op, x, bias=None, *, axis=0, scale=1.0):
    require(scale >= 0, "a negative scale is not implemented")
    joined = op.Mul(op.Concat(x, x, axis=axis), scale)
    return joined if bias is None else op.Add(joined, bias)


@acme.operator
def Smooth(op, x: T) -> tuple[T, T | None]:
    return op.Gelu(x), op.ReduceMax(x, axes=[known(x.rank) - 1], keepdims=0)


@acme.operator(traits=[Trait.RANDOM])
def Noisy(op, x):
    return op.Add(x, op.RandomUniformLike(x))


@acme.kernel(shapes=lambda node, context: [node.operands[0].shape])
def Rectified(xp, x: T, *, axes: Sequence[int] = ()) -> T:
    return graphopt.run_operator("LeakyRelu", x, xp=xp, alpha=0.5)


def load(text, *domains, opset=17):
    model = graphopt.load(f'<ir_version: 10, opset_import: ["" : {opset}, "acme" : 1]> g {text}'.encode())
    model.registry = Registry(domains or [acme])
    return model


def ops(model):
    return [node.op for node in model.graph]


def test_the_signature_is_the_functions():
    schema = Doubled.schema
    assert [(each.name, each.optional) for each in schema.inputs] == [("x", False), ("bias", True)]
    assert schema.attributes == {"axis": AttributeKind.INT, "scale": AttributeKind.FLOAT}
    assert [each.optional for each in Smooth.schema.outputs] == [False, True]
    assert Rectified.schema.attributes == {"axes": AttributeKind.INTS}


def test_symbolic_shapes_follow_from_the_expansion():
    model = graphopt.infer_shapes(load("(float[N, 3] x) => (y) { a = acme.Doubled(x) b, y = acme.Smooth(a) }"))
    (rows, _), doubled = model.graph.inputs[0].shape, model.graph.nodes[0].output
    assert (doubled.dtype, doubled.shape, model.graph.outputs[0].shape) == (DType.FLOAT, (2 * rows, 3), (2 * rows,))


def test_equal_nodes_merge_and_constant_ones_fold():
    model = load("""(float[N] x) => (float[M] y) <float[1] c = {3}> {
        a = acme.Doubled(x) b = acme.Doubled<axis = 0>(x) d = acme.Doubled<scale = 2.0>(c)
        y = Concat<axis = 0>(a, b, d) }""")
    result = graphopt.optimize(model)
    assert ops(result) == ["acme::Doubled", "Concat"]
    assert result.graph.nodes[1].inputs[2].array.tolist() == [6, 6]


def test_random_ones_stay_apart():
    model = load("(float[N] x) => (float[N] y) { a = acme.Noisy(x) b = acme.Noisy(x) y = Sub(a, b) }")
    assert ops(graphopt.optimize(model)).count("acme::Noisy") == 2


def test_an_expansion_that_draws_must_say_so():
    other = Domain("acme")
    other.operator(Noisy.expansion)
    with pytest.raises(DefinitionError, match=r"Trait\.RANDOM"):
        graphopt.infer_shapes(load("(float[N] x) => (float[N] y) { y = acme.Noisy(x) }", other))


@pytest.mark.parametrize("opset", [6, 11, 17, 23])
@pytest.mark.parametrize("run", [lambda m, x: InferenceSession(m).run(None, x), lambda m, x: Executor(m).run(x)])
def test_it_runs_at_any_opset(opset, run):
    text = "(float[N, 3] x) => (float[M] y) { a = acme.Doubled(x) r = acme.Rectified(a) unused, y = acme.Smooth(r) }"
    assert run(load(text, opset=opset), {"x": -abs(X)})[0].tolist() == [-0.5, -2, -0.5, -2]


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("acme.Doubled<shift = 1.0>(x)", "attribute 'shift'"),
        ("acme.Doubled<scale = 1>(x)", "'scale' to be of kind float"),
        ("acme.Doubled(x, x, x)", "3 inputs"),
        ("acme.Doubled<scale = -1.0>(x)", "negative scale"),
    ],
)
def test_what_is_not_implemented_is_kept_by_the_optimizer_and_refused_by_a_session(node, reason):
    model = load(f"(float[N] x) => (float[M] y) {{ y = {node} }}")
    assert ops(graphopt.optimize(model)) == ["acme::Doubled"]
    with pytest.raises(UnsupportedError, match=reason):
        InferenceSession(model)


def test_a_newer_version_of_the_domain_is_not_taken_for_this_one():
    model = load("(float[N] x) => (float[M] y) { y = acme.Doubled(x) }")
    model.opsets["acme"] = 2
    with pytest.raises(UnsupportedError, match="version 2"):
        InferenceSession(model)


def test_a_rule_brings_the_domain_along():
    x = P.var()

    @rule(P.Concat(x, x, axis=1))
    def form(m, op):
        return Doubled(op, m[x], axis=1)

    text = b'<ir_version: 10, opset_import: ["" : 21]> g (float[N, 3] x) => (float[N, 6] y) {y = Concat<axis=1>(x, x)}'
    result = graphopt.optimize(text, passes=[form])
    assert (ops(result), result.opsets) == (["acme::Doubled"], {"": 21, "acme": 1})
    onnx.checker.check_model(result.to_proto(), full_check=True)
    copy = pickle.loads(pickle.dumps(result))
    assert InferenceSession(copy).run(None, {"x": X})[0].tolist() == np.hstack([X, X]).tolist()


def test_patterns_and_builders_check_attributes():
    with pytest.raises(UsageError, match="did you mean 'scale'"):
        P.op(Doubled, scal=2.0)
    node = P.op(Doubled, P.var())

    @rule(node)
    def misspelt(m, op):
        return Doubled(op, m[node].inputs[0], axes=m[node].axis)

    with pytest.raises(graphopt.GraphoptError, match="did you mean 'axis'"):
        graphopt.optimize(load("(float[N] x) => (float[M] y) { y = acme.Doubled(x) }"), passes=[misspelt])


def test_a_fault_in_an_expansion_names_its_line():
    faulty = Domain("acme")

    @faulty.operator
    def Doubled(op, x):
        return op.Concat(x, x, axis=x.rnak)

    with pytest.raises(DefinitionError, match=r"acme::Doubled.* at line \d+: AttributeError"):
        graphopt.infer_shapes(load("(float[N] x) => (float[M] y) { y = acme.Doubled(x) }", faulty))


def test_an_endless_expansion_is_refused():
    endless = Domain("acme")

    @endless.operator(shapes=lambda node, context: [node.operands[0].shape])
    def Doubled(op, x: T) -> T:
        return Doubled(op, x)

    with pytest.raises(graphopt.GraphoptError, match="never ends"):
        InferenceSession(load("(float[N] x) => (float[M] y) { y = acme.Doubled(x) }", endless))


def test_a_schema_that_is_registered_with_onnx_is_picked_up():
    parameter = onnx.defs.OpSchema.FormalParameter
    alpha = onnx.defs.OpSchema.Attribute("alpha", onnx.helper.make_attribute("alpha", 2.0))
    signature = {"inputs": [parameter("x", "T")], "outputs": [parameter("y", "T")], "attributes": [alpha]}
    schema = onnx.defs.OpSchema("Registered", "acme", 1, type_constraints=[("T", ["tensor(float)"], "")], **signature)
    schema.set_type_and_shape_inference_function(lambda context: context.set_output_type(0, context.get_input_type(0)))
    onnx.defs.register_schema(schema)
    try:
        model = graphopt.infer_shapes(load("(float[N, 3] x) => (y) { y = acme.Registered(x) }"))
        assert model.graph.outputs[0].type == model.graph.inputs[0].type
        assert model.graph.nodes[0].get("alpha") == 2
    finally:
        onnx.defs.deregister_schema("Registered", 1, "acme")


def test_registries_are_separate():
    model = load("(float[N] x) => (float[M] y) { y = acme.Doubled(x) }")
    with pytest.raises(UnsupportedError, match="acme::Doubled"):
        InferenceSession(model.to_proto())
