"""One definition makes a plugin's operator work everywhere."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import pytest

import graphopt
from graphopt import DType, InferenceSession, Value
from graphopt.cli.main import main
from graphopt.errors import UnsupportedError, UsageError
from graphopt.ir.schema import AttributeKind
from graphopt.ops import Call, DefinitionError, Domain, Registry, Trait, TypeConstraint
from graphopt.reporting.cost import measure
from graphopt.rewrite import P, known, require, rule
from graphopt.runtime.executor import Executor
from graphopt.testing import NotEquivalent, assert_equivalent, check_operator, check_pass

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


def test_a_rule_on_a_plugins_operator_is_tested_on_generated_instances():
    sampled = Domain("sampled")

    def sample(rng):
        return Call(rng.standard_normal((2, 3), np.float32), np.float32([1, 2, 3]), scale=float(rng.integers(1, 3)))

    @sampled.operator(sample=sample)
    def Shifted(op, x, shift, *, scale=1.0):
        return op.Add(op.Mul(x, scale), shift)

    x, shift = P.var(), P.const()

    def without_scale(m, op):
        return op.Add(m[x], m[shift])

    check_pass(rule(P.op(Shifted, x, shift, scale=1.0))(without_scale), cases=30)
    with pytest.raises(NotEquivalent, match="changes the results"):
        check_pass(rule(P.op(Shifted, x, shift))(without_scale), cases=30)


def test_check_operator_finds_parts_that_are_missing_or_disagree():
    other = Domain("other")

    @other.kernel
    def Shapeless(x):
        return x

    @other.operator(shapes=lambda node, context: [node.operands[0].shape])
    def Summed(op, x: T) -> T:
        return op.ReduceSum(x, keepdims=0)

    @other.operator
    def Negated(op, x: T) -> T:
        return op.Neg(x)

    check_operator(Negated)
    Negated.kernel()(lambda x: x)
    for definition, problem in ((Shapeless, "lacks: shapes"), (Summed, "is inferred to give"), (Negated, "differ")):
        with pytest.raises(NotEquivalent, match=problem):
            check_operator(definition)


def test_costs_and_half_precision_follow_from_the_expansion():
    other = Domain("acme")

    @other.operator
    def Dense(op, x, w):
        return op.Relu(op.MatMul(x, w))

    @other.operator
    def Wide(op, x):
        return op.Mul(x, np.float32(2))

    weights = "<float[3, 2] w = {1, 2, 3, 4, 5, 6}>"
    model = load(f"(float[2, 3] x) => (float[2, 2] y) {weights} {{ a = acme.Dense(x, w) y = acme.Wide(a) }}", other)
    assert measure(model).multiply_adds == 12
    half = graphopt.optimize(model, fp16=True)
    assert [(node.op_type, node.operands[0].dtype.bits) for node in half.graph if node.domain] == [
        ("Dense", 16),
        ("Wide", 32),
    ]
    assert_equivalent(model, half, fp16=True)


def test_what_leads_to_a_discrete_result_inside_an_expansion_stays_exact():
    other = Domain("acme")

    @other.operator
    def Frames(op, x):
        return op.Floor(x)

    text = "(float[N] x) => (float[N] y) <float a = {0.3}, float b = {7}> { p = Mul(x, a) q = Mul(p, b) y = %s(q) }"
    assert ops(graphopt.optimize(load(text % "acme.Frames", other))) == ["Mul", "Mul", "acme::Frames"]
    assert ops(graphopt.optimize(load(text % "Tanh", other))) == ["Mul", "Tanh"]


def test_a_function_can_stay_a_call_and_still_has_shapes():
    text = b"""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        g (float[2, 3] x) => (float[?, ?] y, int64[2] s) { a = local.Twice(x) s = Shape(a) y = local.Minus(a) }
        <domain: "local", opset_import: ["" : 21]> Twice (x) => (y) { y = Concat<axis = 0>(x, x) }
        <domain: "local", opset_import: ["" : 21]> Minus (x) => (y) { y = Neg(x) }"""
    result = graphopt.optimize(text, keep_functions=["Twice"])
    assert ops(result) == ["local::Twice", "Neg"]
    assert result.graph.outputs[1].array.tolist() == [4, 3]
    with pytest.raises(UsageError, match="did you mean 'local::Twice'"):
        graphopt.optimize(text, keep_functions=["local::Twise"])


def test_every_command_takes_a_plugin(tmp_path, capsys):
    plugin = ["--plugin", str(Path(__file__).parents[2] / "examples/graphopt-example-plugin/src/graphopt_acme.py")]
    source, fused = str(tmp_path / "source.onnx"), str(tmp_path / "fused.onnx")
    text = "(float[1, 1, 4] x) => (float[1, 1, 3] y) <float[1, 1, 2] w = {1, -2}> { c = Conv(x, w) y = Relu(c) }"
    graphopt.save(load(text), source)
    assert main(["optimize", source, fused, "--verify", *plugin]) == 0
    assert ops(graphopt.load(fused)) == ["acme::ConvRelu"]
    commands = ["run", fused], ["bench", fused], ["verify", source, fused], ["diff", fused, fused], ["inspect", fused]
    assert [main([*command, *plugin]) for command in commands] == [0] * 5
    assert "Multiply-adds     6\n" in capsys.readouterr().out
