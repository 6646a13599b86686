"""Editing by hand: what each operation gives, and the mistakes that it catches."""

import random

import numpy as np
import onnx
import pytest

import graphopt
from graphopt import DType, InferenceSession, surgery
from graphopt.analysis import partition
from graphopt.cli.main import main
from graphopt.errors import GraphError
from graphopt.ir import TensorType
from graphopt.rewrite import P, find
from graphopt.testing import Verdict, verify
from graphopt.testing.examination import checker_problem
from graphopt.testing.generation.graphs import random_case

CHAIN = "(float[N, 2] x) => (float[N, 2] y) { [first] a = Neg(x) b = Exp(a) y = Add(a, b) }"
X = np.float32([[0, 1]])


def load(text=CHAIN, opset=21, functions=""):
    return graphopt.load(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> g {text} {functions}'.encode())


def run(model, **feeds):
    onnx.checker.check_model(model.to_proto(), full_check=True)
    return [result.tolist() for result in InferenceSession(model).run(None, feeds)]


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize(
    ("edit", "advice"),
    [
        (lambda g, op, x: g.add_node("Sofmax", [x]), "did you mean 'Softmax'"),
        (lambda g, op, x: g.add_node("relu", [x]), "'Relu'"),
        (lambda g, op, x: g.add_node("Softmax", [x], {"axes": 1}), "choose from 'axis'|did you mean 'axis'"),
        (lambda g, op, x: g.add_node("Squeeze", [x], {"axes": [0]}), "as input 1"),
        (lambda g, op, x: g.add_node("Attention", [x, x, x]), "needs opset 23"),
        (lambda g, op, x: g.add_node("Relu", ["x"]), r"graph\.value"),
        (lambda g, op, x: g.add_node("Relu", x), "are a list"),
        (lambda g, op, x: g.add_node("Relu", [g.node("first")]), r"\.output"),
        (lambda g, op, x: g.set_attributes(g.node("first"), {"alpha": 1.0}), "unknown attribute of Neg"),
        (lambda g, op, x: g.set_outputs(["a"]), r"graph\.value"),
        (lambda g, op, x: g.add_output(g.value("a"), "x"), "already has"),
        (lambda g, op, x: g.value("yy"), "did you mean 'y'"),
        (lambda g, op, x: g.node("frist"), "did you mean 'first'"),
        (lambda g, op, x: op.Sofmax(x), "did you mean 'Softmax'"),
        (lambda g, op, x: op.Softmax(x, axes=1), "did you mean 'axis'"),
        (lambda g, op, x: op.Add(x, np.ones(2)), "one element type"),
        (lambda g, op, x: op.MatMul(x, np.ones((3, 3), np.float32)), r"cannot run on float\[N, 2\] and float\[3, 3\]"),
        (lambda g, op, x: op.Reshape(x, ["M", -1]), "unknown size 'M'"),
        (lambda g, op, x: op.Cast(x, to="flaot32"), "did you mean 'float32'"),
        (lambda g, op, x: op.RMSNormalization(x, x), "opset, which is 21"),
    ],
)
def test_a_mistake_is_caught_at_the_edit(edit, advice):
    model = load()
    before = model.to_proto()
    with pytest.raises(GraphError, match=advice):
        edit(model.graph, model.builder(), model.graph.inputs[0])
    assert model.to_proto() == before


def test_a_runtimes_own_operator_in_the_default_domain_only_warns():
    graph = load().graph
    with pytest.warns(graphopt.GraphoptWarning, match="takes a domain"):
        assert graph.add_node("EfficientNMS_TRT", graph.inputs).alive


def test_arrays_and_numbers_are_operands_and_new_outputs_get_a_type():
    model = load()
    graph = model.graph
    doubled = graph.add_node("Mul", [graph.inputs[0], 2]).output
    graph.set_outputs([graph.add_node("Add", [doubled, np.float32([1, 2])], outputs=["z"]).output])
    graph.add_output(graph.value("a"))
    graph.add_output(graph.inputs[0], "copy")
    assert run(model, x=X) == [[[1, 4]], [[0, -1]], [[0, 1]]]
    assert [str(value.declared) for value in graphopt.load(model.to_proto()).graph.outputs] == ["float[N, 2]"] * 3


def test_an_output_whose_type_is_not_known_gives_a_warning():
    model = load()
    model.graph.add_output(model.graph.add_node("Mystery", model.graph.inputs, domain="acme").output, "z")
    with pytest.warns(graphopt.GraphoptWarning, match="'z' is saved without a type"):
        model.to_proto()


@pytest.mark.parametrize("dtype", ["float32", "float", np.float32, np.dtype("f4"), DType.FLOAT, 1])
def test_types_are_written_as_people_do(dtype):
    assert str(TensorType(dtype, ["N", np.int64(3)])) == "float[N, 3]"


def test_a_pattern_is_matched_outside_a_rule():
    model, inner = load(), P.var()
    (match,) = find(P.Exp(-inner), model)
    assert (match.root.output.name, match[inner].name) == ("b", "x")
    assert find(P.Exp(-inner), model, shared=False) == []


def test_a_body_is_built_with_the_builder():
    model = surgery.new_model()
    x, flag = model.graph.add_input("x", "float32[N, 2]"), model.graph.add_input("flag", "bool[]")
    branches = {name: graphopt.Graph(name, parent=model.graph) for name in ("then_branch", "else_branch")}
    for factor, body in enumerate(branches.values(), 2):
        body.add_output(model.builder(body).Mul(x, factor))
    model.graph.add_output(model.builder().If(flag, **branches), "y")
    assert run(model, x=X, flag=np.array(False)) == [[[0, 3]]]


def test_names_may_swap_and_an_inner_value_gives_way():
    model = load()
    surgery.rename(model, {"x": "y", "y": "a"})
    assert (names(model.graph.inputs), names(model.graph.outputs)) == (["y"], ["a"])
    assert run(model, y=X) == run(load(), x=X)
    with pytest.raises(GraphError, match="two values would be named 'a'"):
        surgery.rename(model, {"y": "a"})


@pytest.mark.parametrize(("value", "expected"), [("a", 1 + np.e), ("y", 3), ("x", np.exp(-1) - 1)])
def test_steps_are_inserted_after_a_value(value, expected):
    model = load()
    surgery.insert_after(model, value, lambda op, old: op.Add(op.Mul(old, 2), 1))
    assert names(model.graph.outputs) == ["y"]
    assert run(model, x=np.float32([[0, 0]]))[0][0][0] == pytest.approx(expected)


def test_steps_that_do_not_fit_leave_the_model_as_it_was():
    model = load()
    before = model.to_proto()
    with pytest.raises(GraphError, match=r"give float\[M, 3\], but 'x' is float\[N, 2\]"):
        surgery.preprocess(model, "x", "int32[M, 3]", lambda op, x: op.Add(op.Cast(x, to="float32"), 1))
    with pytest.raises(GraphError, match="by name"):
        surgery.postprocess(model, lambda op, y: op.Relu(y))
    assert model.to_proto() == before


def test_functions_that_differ_under_one_name_are_kept_apart():
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    outer = f"{header} Outer (x) => (y) {{ y = local.Inner(x) }} {header} Same (x) => (y) {{ y = Abs(x) }}"
    text = "(float[N, 2] x) => (float[N, 2] y) { a = local.Same(x) y = local.Outer(a) }"
    first, second = (load(text, 21, f"{outer} {header} Inner (x) => (y) {{ y = {op}(x) }}") for op in ("Exp", "Neg"))
    merged = surgery.merge(first, second)
    assert sorted(key[1] for key in merged.functions) == ["Inner", "Inner_1", "Outer", "Outer_1", "Same"]
    assert run(merged, x=np.float32([[0, 0]])) == [[[-1, -1]]]


def test_models_side_by_side_keep_their_sizes_apart():
    merged = surgery.merge(load(), load(opset=11), {})
    assert [f"{value.name} {value.declared}" for value in merged.graph.inputs] == ["x float[N, 2]", "x_1 float[N_1, 2]"]
    first, second = run(merged, x=X, x_1=np.vstack([X, X]))
    assert second == first * 2


def test_a_connection_of_other_types_is_refused():
    with pytest.raises(GraphError, match=r"'y' is float\[N, 2\], but the input 'x' takes int64\[N, 2\]"):
        surgery.merge(load(), load("(int64[N, 2] x) => (int64[N, 2] y) { y = Neg(x) }"))


def test_a_subgraph_is_copied():
    model = load()
    (copy,) = surgery.embed(model, surgery.extract(model, ["a"], ["b"]), ["x"])
    model.graph.set_outputs([copy])
    assert run(model, x=X)[0][0] == pytest.approx([1, np.e])


def test_only_a_convex_region_is_outlined():
    model = load()
    first, middle, last = model.graph.nodes
    with pytest.raises(GraphError, match="Exp node for 'b' lies between"):
        surgery.outline(model, [first, last], "Outer")
    surgery.outline(model, [middle, last], "Tail")
    assert [node.op for node in model.graph] == ["Neg", "local::Tail"]
    assert run(model, x=X) == run(load(), x=X)


def generated(seed):
    rng = random.Random(seed)
    case = random_case(seed, [rng.getrandbits(32) for _ in range(8)])
    if case is None or checker_problem(case.model):
        pytest.skip("it has a sparse initializer")
    return rng, case


@pytest.mark.parametrize("seed", range(40))
def test_outlining_any_partition_keeps_the_meaning(seed):
    rng, case = generated(seed)
    model = case.model.copy()
    refused = {node for node in model.graph if rng.random() < 0.3}
    for nodes in [
        region.nodes for region in partition(model.graph, lambda node: node not in refused) if region.outputs
    ]:
        surgery.outline(model, nodes, "Part")
    model.check()
    assert verify(case.model, model.to_proto(), case.feeds, exact=True).verdict is not Verdict.DIFFERENT


@pytest.mark.parametrize("seed", range(40))
def test_splitting_anywhere_and_merging_again_keeps_the_meaning(seed):
    rng, case = generated(seed)
    graph = case.model.graph
    inner = [value for node in graph for value in node.outputs if value.users and not value.is_output]
    try:
        first, second = surgery.split(case.model, rng.sample(inner, min(len(inner), 1)))
    except GraphError as problem:
        pytest.skip(str(problem))
    for feeds in case.feeds:
        found = dict(feeds)
        for part in (first, second):
            given = {name: found[name] for name in names(part.graph.inputs) if name in found}
            found |= dict(zip(names(part.graph.outputs), InferenceSession(part).run(None, given), strict=True))
        for name, expected in zip(names(graph.outputs), InferenceSession(case.model).run(None, feeds), strict=True):
            np.testing.assert_allclose(found[name], expected, rtol=1e-2, atol=1e-3)


def test_the_commands(tmp_path, capsys):
    source, front, back, joined = (str(tmp_path / f"{name}.onnx") for name in ("source", "front", "back", "joined"))
    graphopt.save(load(), source)
    assert main(["split", source, front, back, "--at", "b"]) == 0
    assert "gives  b float[N, 2]" in capsys.readouterr().out
    assert main(["merge", front, back, joined, "--connect", "b=b,x=x"]) == main(["verify", source, joined]) == 0
    assert main(["expose", joined, joined, "b"]) == main(["rename", joined, joined, "b=middle", "x=input"]) == 0
    model = graphopt.load(joined)
    assert (names(model.graph.inputs), names(model.graph.outputs)) == (["input"], ["y", "middle"])
    capsys.readouterr()
    assert main(["expose", source, str(tmp_path / "no.onnx"), "bb"]) == 2
    assert capsys.readouterr().err == "graphopt: error: unknown value 'bb'; did you mean 'b'?\n"
    assert not (tmp_path / "no.onnx").exists()
