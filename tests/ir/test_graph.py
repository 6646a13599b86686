"""Graph edits, and the ones that are refused."""

import networkx as nx
import numpy as np
import pytest

import graphopt
from graphopt.errors import GraphError
from graphopt.ir import DType, Graph, Node, Tensor, TensorType, Value

CHAIN = "g (float[2] x) => (float[2] y) { a = Neg(x)  b = Abs(a)  y = Relu(b) }"
BRANCHES = """g (bool c, float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
    a = Neg(x)
    y = If(c) <then_branch = yes () => (float[2] t) { s = Add(a, w)  t = Abs(s) },
               else_branch = no () => (float[2] e) { e = Exp(x) }>
}"""


def build(text):
    """The model, its graph, and every value by name."""
    model = graphopt.load(f'<ir_version: 10, opset_import: ["" : 21]> {text}'.encode())
    return model, model.graph, {value.name: value for graph in model.graph.graphs() for value in graph.values()}


def ops(nodes):
    return " ".join(node.op for node in nodes)


def test_a_value_knows_its_producer_and_its_users_at_any_depth():
    _, graph, v = build(BRANCHES)
    assert list(v["a"].users) == [v["s"].producer] and v["a"].sole_user is v["s"].producer
    assert v["x"].is_input and v["x"].sole_user is None and v["t"].is_output and not v["s"].is_output
    assert v["t"].graph.captures() == [v["a"], v["w"]] and v["t"].graph.owner is v["y"].producer
    assert v["t"].graph.sees(v["a"]) and not graph.sees(v["s"]) and not v["t"].graph.sees(v["e"])
    assert (ops(graph), ops(graph.walk())) == ("Neg If", "Neg If Add Abs Exp")


def test_replacing_uses_reaches_into_bodies():
    model, graph, v = build(BRANCHES)
    graph.replace_uses(v["a"], v["x"])
    graph.remove(v["a"].producer)
    model.check()
    assert v["s"].producer.inputs == (v["x"], v["w"]) and v["a"].graph is None


def test_the_replacement_of_an_output_takes_its_name():
    model, graph, v = build(CHAIN)
    graph.replace_uses(v["y"], v["b"])
    assert graph.outputs == (v["b"],) and v["b"].name == "y" and v["b"].declared == TensorType(DType.FLOAT, (2,))
    graph.replace_uses(v["b"], v["x"])
    model.check()
    assert (v["x"].name, graph.outputs[0].name, graph.outputs[0].producer.op) == ("x", "y", "Identity")


def test_a_body_returns_an_outer_value_through_an_identity():
    model, graph, v = build(BRANCHES)
    body = v["e"].graph
    graph.replace_uses(v["e"], v["a"])
    model.check()
    assert body.outputs[0].graph is body and body.outputs[0].producer.inputs == (v["a"],)


def test_a_node_can_be_put_behind_a_value():
    model, graph, v = build(CHAIN)
    graph.replace_uses(v["a"], graph.add_node("Exp", [v["a"]]).output)
    model.check()
    assert ops(graph) == "Neg Exp Abs Relu"


def test_a_new_constant_joins_the_graph_that_first_uses_it():
    model, graph, v = build(BRANCHES)
    graph.set_input(v["s"].producer, 1, one := Value.of(np.float32(1)))
    assert one.graph is v["s"].graph and not v["w"].users
    graph.move_initializer(one)
    graph.remove_initializer(v["w"])
    model.check()
    assert graph.initializers == (one,)


def test_removing_a_node_takes_its_bodies_along():
    model, graph, v = build(BRANCHES)
    graph.set_outputs([v["a"]])
    graph.remove(v["y"].producer)
    model.check()
    assert not v["w"].users and not v["s"].producer.alive and v["s"] not in graph.networkx()


def test_a_node_moves_out_of_its_body():
    model, graph, v = build(BRANCHES)
    graph.move(v["s"].producer, before=v["y"].producer)
    model.check()
    assert (ops(graph), len(graph), len(v["t"].graph)) == ("Neg Add If", 3, 1)


def test_only_what_cannot_change_is_a_constant():
    text = "g (int64[1] d = {1}) => () <int64[2] w = {2, 3}> { k = Constant <value_floats = [0.5]> () }"
    _, graph, v = build(text)
    assert v["d"].constant is None and v["w"].ints == (2, 3) and v["k"].array.tolist() == [0.5]
    graph.freeze_input(v["d"])
    graph.set_initializer(v["w"], Tensor([7]))
    assert (v["d"].ints, graph.inputs, v["w"].ints, v["w"].shape) == ((1,), (), (7,), (1,))


def test_attributes_are_what_a_file_would_give_back():
    _, graph, v = build(CHAIN)
    node = graph.add_node("LeakyRelu", [v["x"]], {"alpha": 0.1})
    assert node.get("alpha") == float(np.float32(0.1))
    graph.set_attributes(node, {"alpha": None})
    assert not node.attributes and node.get("alpha") == pytest.approx(0.01)
    assert graph.add_node("Transpose", [v["x"]], {"perm": np.array([0])}).attributes == {"perm": (0,)}


def test_annotation_parameters_live_as_long_as_their_value():
    model, graph, v = build(CHAIN)
    graph.annotate(v["b"], {"SCALE_TENSOR": (scale := Value.of(np.float32(2)))})
    assert v["b"].quantization == {"SCALE_TENSOR": scale} and scale.users
    graph.replace_uses(v["b"], v["a"])
    graph.remove(v["b"].producer)
    model.check()
    assert not scale.users


REFUSED = {
    "cycle": lambda g, v: g.set_input(v["a"].producer, 0, v["y"]),
    "make a cycle": lambda g, v: g.replace_uses(v["w"], v["y"]),
    "not in scope": lambda g, v: g.add_node("Neg", [v["s"]]),
    "not in scope in graph 'no'": lambda g, v: g.set_input(v["e"].producer, 0, v["s"]),
    "'stray' is not in scope": lambda g, v: g.add_node("Neg", [Value("stray")]),
    "still used by Add": lambda g, v: g.remove(v["a"].producer),
    "still an output": lambda g, v: g.remove(v["y"].producer),
    "'w' is still used": lambda g, v: g.remove_initializer(v["w"]),
    "'x' is still used": lambda g, v: g.remove_input(v["x"]),
    "does not define": lambda g, v: v["e"].graph.set_outputs([v["a"]]),
    "behind one of its users": lambda g, v: g.move(v["a"].producer, g.add_node("Neg", [v["x"]])),
    "returns its result": lambda g, v: g.move(v["t"].producer, v["y"].producer),
    "out of scope for one of its users": lambda g, v: v["e"].graph.move_initializer(v["w"]),
    "cannot insert": lambda g, v: g.insert(v["a"].producer),
    "must be new": lambda g, v: g.add_node("Any", [], {"body": v["e"].graph}, domain="custom"),
    "not an initializer": lambda g, v: g.set_initializer(v["a"], Tensor(1)),
    "not an input with a default": lambda g, v: g.freeze_input(v["x"]),
    "not in this graph": lambda g, v: g.remove(Node(g, "Neg")),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_edit_that_would_break_the_graph_is_refused(message):
    model, graph, v = build(BRANCHES)
    with pytest.raises(GraphError, match=message):
        REFUSED[message](graph, v)
    model.check()
    assert ops(graph.walk()).startswith("Neg If Add Abs Exp")


def test_iteration_skips_removed_nodes_and_does_not_see_new_ones():
    _, graph, v = build("g (float x) => () { a = Neg(x)  b = Abs(x)  c = Exp(x) }")
    seen = []
    for node in graph:
        seen.append(node)
        graph.add_node("Relu", [v["x"]])
        if node.op == "Neg":
            graph.remove(v["b"].producer)
    assert (ops(seen), ops(graph)) == ("Neg Exp", "Neg Exp Relu Relu")


def test_order_survives_many_insertions_at_one_place():
    model, graph, v = build(CHAIN)
    front, behind = [v["b"].producer], []
    for _ in range(300):
        front.insert(0, graph.add_node("Exp", [v["x"]], before=front[0]))
        behind.append(graph.add_node("Exp", [v["x"]], before=v["y"].producer))
    model.check()
    assert graph.nodes[1:-1] == front + behind


def test_edits_are_counted_and_observed():
    class Log(list):
        changed = released = list.append

    _, graph, v = build(CHAIN)
    before = graph.edits
    with graph.observed_by(log := Log()):
        graph.set_input(v["b"].producer, 0, v["a"])
        assert graph.edits == before
        graph.set_input(v["b"].producer, 0, v["x"])
    graph.remove(v["a"].producer)
    assert graph.edits > before and log == [v["a"], v["b"].producer]


def test_the_networkx_view_is_live_bipartite_and_read_only():
    _, graph, v = build(BRANCHES)
    view = graph.networkx()
    assert nx.is_directed_acyclic_graph(view) and nx.has_path(view, v["w"], v["y"])
    assert all(isinstance(source, Node) != isinstance(target, Node) for source, target in view.edges)
    assert view.has_edge(v["y"], graph.add_node("Neg", [v["y"]]))
    with pytest.raises(nx.NetworkXError):
        view.remove_node(v["a"])


def test_a_copy_is_independent_and_shares_weights():
    model, graph, v = build(BRANCHES)
    twin, text = model.copy(), str(model)
    graph.replace_uses(v["a"], v["x"])
    twin.check()
    assert str(twin) == text != str(model) and twin.graph.initializers[0].initializer is v["w"].initializer


def test_the_check_finds_what_edits_cannot_cause():
    model, _, v = build(CHAIN)
    v["b"].producer._inputs = (v["x"],)
    with pytest.raises(GraphError, match="differ from its inputs"):
        model.check()
    (lonely := Graph(opsets={"": 21})).add_node("Add", [lonely.add_input("x", None)])
    with pytest.raises(GraphError, match="lacks its input 'B'"):
        graphopt.Model(lonely).check()


def test_the_text_form():
    model, graph, v = build(BRANCHES)
    graph.add_node("Transpose", [v["a"]], {"perm": [0]}, outputs=["a"])
    v["s"].name = "\x1b[2J"
    assert str(model).splitlines() == [
        "ir 10, opsets: ai.onnx 21",
        "graph g(c: bool[], x: float[2]) {",
        "  a = Neg(x)",
        "  y: float[2] = If(c)",
        "    then_branch() {",
        "      \\x1b[2J = Add(a, float[2]{1.0, 2.0})",
        "      t: float[2] = Abs(\\x1b[2J)",
        "      return t",
        "    }",
        "    else_branch() {",
        "      e: float[2] = Exp(x)",
        "      return e",
        "    }",
        "  a%1 = Transpose(a, perm=[0])",
        "  return y",
        "}",
    ]


def test_inputs_of_a_wide_node_are_replaced_one_by_one():
    graph = Graph(opsets={"": 18})
    x = graph.add_input("x", None)
    olds = [graph.add_node("Relu", [x]).output for _ in range(40)]
    wide = graph.add_node("Sum", olds * 2)
    graph.replace_uses(olds[0], olds[1])
    before = wide.inputs
    graph.replace_uses(olds[1], x)
    graph.replace_uses(olds[2], x)
    assert before == (olds[1], *olds[1:]) * 2
    assert wide.inputs == (x, x, x, *olds[3:]) * 2
    graph.set_inputs(wide, wide.inputs[::-1])
    graph.replace_uses(olds[3], x)
    assert wide.operands == (*olds[:3:-1], x, x, x, x) * 2
    graphopt.Model(graph).check()
