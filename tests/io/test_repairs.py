"""Odd models that load anyway, and edited models that must come out valid."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphopt
from graphopt.errors import GraphError, GraphoptWarning, ModelError
from graphopt.ir import SparseTensor, Tensor, Value
from tests.io.models import op, parse, run, small, sparse, tensor

X = np.array([-1, 2], np.float32)
TRUE, FALSE = np.array(True), np.array(False)


def valid(model):
    model.check()
    onnx.checker.check_model(proto := model.to_proto(), full_check=True)
    return proto


def branches(then, other="r = Neg(x)", before="", after="", ir=10):
    return parse(
        f"""g (bool c, float[2] x) => (float[2] y) {{ {before}
            y = If(c) <then_branch = yes () => {then}, else_branch = no () => (float[2] r) {{ {other} }}>
            {after} }}""",
        opset=21 if ir > 3 else 9,
        ir=ir,
    )


def test_unsorted_nodes_are_sorted_and_the_others_keep_their_order():
    text = "g (float[2] x) => (float[2] y) { a = Neg(x)  y = Sum(a, b, c)  c = Abs(b)  b = Relu(x)  d = Exp(x) }"
    assert [node.output[0] for node in valid(graphopt.load(parse(text))).graph.node] == ["a", "b", "c", "y", "d"]


def test_sorting_sees_what_bodies_capture():
    model = graphopt.load(branches("(float[2] r) { r = Abs(s)  s = Neg(late) }", after="late = Relu(x)"))
    assert run(valid(model), c=TRUE, x=X)[0].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("(float[2] r) <float[2] w = {10, 20}> { r = Add(x, w) }", [9, 22]),
        ("(float[2] r) { w = Neg(x)  r = Add(x, w) }", [0, 0]),
        ("(float[2] r) { r = Add(x, w)  w = Neg(x) }", [0, 0]),
        ("(float[2] w) { w = Neg(w) }", [-1, -2]),
        ("(float[2] y) { y = Neg(w) }", [-1, -2]),
        ("(float[2] w) {}", [1, 2]),
    ],
    ids=["initializer", "output", "unsorted", "own input", "owner's output", "returned directly"],
)
def test_the_innermost_definition_of_a_name_wins(then, expected):
    proto = valid(graphopt.load(branches(then, "r = Mul(w, w)", before="w = Abs(x)")))
    assert run(proto, c=TRUE, x=X)[0].tolist() == expected
    assert run(proto, c=FALSE, x=X)[0].tolist() == [1, 4]


def test_a_function_may_return_its_input_or_one_value_twice():
    text = """g (float[2] x) => (float[2] a, float[2] b, float[2] c) { a, b, c = local.F(x) }
        <domain: "local", opset_import: ["" : 21]> F (p) => (p, q, q) { q = Neg(p) }"""
    results = run(valid(graphopt.load(parse(text, imports=', "local" : 1'))), x=X)
    assert [result.tolist() for result in results] == [[-1, 2], [1, -2], [1, -2]]


def test_the_initializers_of_a_function_become_constant_nodes():
    text = """g (float[2] x) => (float[2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["" : 21]> F (p) => (q) { q = Add(p, p) }"""
    model = graphopt.load(parse(text, imports=', "local" : 1'))
    body = model.functions["local", "F", ""].body
    body.set_input(body.nodes[0], 1, Value.of(np.float32(5)))
    assert run(valid(model), x=X)[0].tolist() == [4, 7]


def with_duplicates(dense=(), constant=(), thin=(), size=1):
    model = parse(f"g (float[{size}] x) => (float[{size}] y) {{ y = Add(x, w) }}")
    model.graph.initializer.extend(tensor("w", [number] * size) for number in dense)
    model.graph.sparse_initializer.extend(sparse("w", [number] * size, range(size), [size]) for number in thin)
    model.graph.node.extend(helper.make_node("Constant", [], ["w"], value_floats=[float(n)] * size) for n in constant)
    return model


@pytest.mark.parametrize("size", [1, 5000])
@pytest.mark.parametrize(
    ("places", "winner", "verdict"),
    [
        ({"dense": [1, 2, 3]}, 3, "3 times, with different"),
        ({"dense": [1, 1]}, 1, "2 times, with equal"),
        ({"dense": [1], "constant": [2]}, 2, "different"),
        ({"constant": [2, 3]}, 3, "different"),
        ({"dense": [1], "constant": [2], "thin": [3]}, 3, "different"),
        ({"dense": [4], "thin": [4]}, 4, "equal"),
    ],
)
def test_the_last_initializer_of_a_name_wins(places, winner, verdict, size):
    original = with_duplicates(**places, size=size)
    with pytest.warns(GraphoptWarning, match=f"'w'.*{verdict} contents") as caught:
        model = graphopt.load(original.SerializeToString())
    assert len(caught) == 1 and len(model.graph) == 1
    assert run(model.to_proto(), x=np.zeros(size, np.float32))[0].tolist() == [winner] * size
    with pytest.raises(ModelError, match=verdict):
        graphopt.load(original, strict=True)


def test_before_ir_4_initializers_are_constants_and_are_listed_as_inputs():
    model = graphopt.load(parse("g (float[2] w = {1, 2}, float[2] x) => (float[2] y) { y = Add(x, w) }", 9, ir=3))
    graph = model.graph
    assert [value.name for value in graph.inputs] == ["x"] and graph.initializers[0].constant
    graph.set_input(graph.nodes[0], 0, Value.of(X, name="new"))
    proto = valid(model)
    assert proto.ir_version == 3 and [given.name for given in proto.graph.input] == ["x", "w", "new"]


def test_the_ir_version_rises_when_initializers_need_it():
    model = graphopt.load(branches("(float[2] r) { r = Add(x, x) }", ir=3))
    body = model.graph.nodes[0].bodies[0]
    body.set_input(body.nodes[0], 1, Value.of(X))
    assert valid(model).ir_version == 4
    model.graph.add_initializer(SparseTensor(Tensor(X), Tensor([0, 3]), (4,)))
    assert (model.to_proto().ir_version, model.ir_version) == (6, 3)


def test_the_earliest_files_state_neither_opset_nor_attribute_kinds():
    original = parse("g (float[2] x) => (float[2] y) { y = LeakyRelu <alpha = 0.5> (x) }", ir=1)
    original.ClearField("opset_import")
    original.graph.node[0].attribute[0].ClearField("type")
    model = graphopt.load(original)
    assert model.opsets == {"": 1} and model.graph.nodes[0].attributes == {"alpha": 0.5}


def test_clashing_and_missing_names_are_made_valid_and_the_interface_keeps_its_own():
    model = graphopt.load(branches("(float[2] r) { r = Abs(a) }", before="a = Neg(x)  b = Neg(x)  y_1 = Neg(x)"))
    first, second, third, _ = model.graph.nodes
    first.output.name, second.output.name = "y", ""
    first.name = second.name = "twin"
    third.name = "twin_1"
    graph = valid(model).graph
    assert [node.output[0] for node in graph.node] == ["y_2", "_1", "y_1", "y"]
    assert [node.name for node in graph.node] == ["twin", "twin_2", "twin_1", ""]
    assert [attribute.g.output[0].name for attribute in graph.node[3].attribute] == ["r", "r"]


def test_two_interface_values_cannot_share_a_name():
    model = graphopt.load(small())
    model.graph.outputs[0].name = "x"
    with pytest.raises(GraphError, match="both named 'x'"):
        model.to_proto()


def test_an_omitted_output_is_named_once_it_is_used():
    model = graphopt.load(parse('g (float[2] x) => (float[2] y) { y, "" = Dropout(x) }'))
    assert model.to_proto().graph.node[0].output == ["y", ""]
    model.graph.add_node("Not", [model.graph.nodes[0].outputs[1]])
    assert all(valid(model).graph.node[0].output)


def test_bodies_without_declared_types_are_valid():
    model = graphopt.load(branches("(float[2] r) { r = Abs(x) }"))
    then, other = model.graph.nodes[0].bodies
    then.set_outputs([Value.of(X * 2)])
    other.outputs[0].declared, other.name = None, ""
    assert run(valid(model), c=TRUE, x=X)[0].tolist() == [-2, 4]


def test_a_stale_declaration_of_a_rewritten_initializer_is_dropped():
    original = parse("g (float[2] x) => (float[2] y) <float[2] w = {3, 3}> { y = Add(x, w) }")
    original.graph.value_info.append(helper.make_tensor_value_info("w", 1, [2]))
    model = graphopt.load(original)
    assert len(model.to_proto().graph.value_info) == 1
    model.graph.set_initializer(model.graph.initializers[0], Tensor(np.float32(3)))
    assert numpy_helper.to_array(valid(model).graph.initializer[0]).shape == ()


def test_dangling_annotations_are_dropped():
    original = small()
    original.graph.quantization_annotation.add(tensor_name="gone")
    parameters = original.graph.quantization_annotation.add(tensor_name="m").quant_parameter_tensor_names
    parameters.add(key="SCALE_TENSOR", value="bias")
    parameters.add(key="ZERO_POINT_TENSOR", value="gone")
    (kept,) = graphopt.load(original).to_proto().graph.quantization_annotation
    assert (kept.tensor_name, [entry.value for entry in kept.quant_parameter_tensor_names]) == ("m", ["bias"])


def test_a_long_reversed_chain_sorts_without_recursion():
    original = parse("g (float[2] v0) => (float[2] v5000) {}")
    original.graph.node.extend(op("Neg", f"v{index}", f"v{index + 1}") for index in reversed(range(5000)))
    assert graphopt.load(original).graph.nodes[0].output.name == "v1"


def test_a_model_from_before_opset_imports_is_saved_with_them():
    old = onnx.parser.parse_model("<ir_version: 2> g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert valid(graphopt.load(old)).ir_version == 3


@pytest.mark.parametrize(
    ("kind", "version"),
    [("float[2]", 3), ("seq(bfloat16[2])", 4), ("optional(float[2])", 8), ("float8e5m2[2]", 9), ("int4[2]", 10)],
)
def test_the_ir_version_rises_when_a_type_needs_it(kind, version):
    assert graphopt.load(parse(f"g ({kind} x) => ({kind} x) {{}}", ir=3)).to_proto().ir_version == version


def test_the_ir_version_rises_for_weights_that_an_edit_adds():
    model = graphopt.load(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", ir=8))
    model.graph.add_initializer(graphopt.Tensor([1], graphopt.DType.INT2), "w")
    assert model.to_proto().ir_version == 13


@pytest.mark.parametrize(
    ("header", "attributes", "version"), [("", "", 8), ("", "<a: int = 1>", 9), ('overload: "o",', "", 10)]
)
def test_the_ir_version_rises_for_functions(header, attributes, version):
    text = f"""g (float[2] x) => (float[2] y) {{ y = Relu(x) }}
        <domain: "local", {header} opset_import: ["" : 21]> F {attributes} (p) => (q) {{ q = Neg(p) }}"""
    assert valid(graphopt.load(parse(text, ir=7))).ir_version == version


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("Scaler<scale=[2.0], offset=[1.0]>", 5),
        ("LabelEncoder<keys_floats=[-1.0, 2.0], values_floats=[-4.0, 2.0]>", 5),
        (
            """TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0], nodes_nodeids=[0], nodes_featureids=[0],
            nodes_modes=["LEAF"], nodes_values=[0.0], nodes_truenodeids=[0], nodes_falsenodeids=[0], target_treeids=[0],
            target_nodeids=[0], target_ids=[0], target_weights=[2.0]>""",
            4,
        ),
    ],
)
def test_a_standard_domain_without_an_import_gets_the_newest_opset_that_fits(node, opset):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[2, 1] x) => (float[2, 1] y) {{ y = ai.onnx.ml.{node}(x) }}""")
    loaded, x = graphopt.load(model), X.reshape(2, 1)
    assert loaded.opsets["ai.onnx.ml"] == opset
    assert graphopt.InferenceSession(model).run(None, {"x": x})[0][1] == run(valid(loaded), x=x)[0][1] == 2
