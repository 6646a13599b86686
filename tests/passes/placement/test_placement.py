import numpy as np
import pytest

import graphopt
from graphopt.passes.placement import InsertMemcpy, PlaceNodes, explain_placement
from graphopt.runtime.devices.locations import is_copy
from graphopt.shapes import infer_shapes
from tests.runtime.devices.harness import assert_matches_cpu
from tests.runtime.devices.strict import StrictProvider
from tests.support import build, random_feeds

W = (100, 100)


def placed(model, *lacks, feeds=None):
    """The model with its copies, once it has given the CPU's results and a second insertion has changed nothing."""
    providers = [StrictProvider(lacks)]
    assert_matches_cpu(providers[0], model, *(feeds or [random_feeds(model, 3)]))
    model = model.copy()
    infer_shapes(model)
    graphopt.PassManager([PlaceNodes(providers), InsertMemcpy(providers)]).run(model)
    model.check()
    edits = model.graph.edits
    graphopt.PassManager([InsertMemcpy(providers)]).run(model)
    assert model.graph.edits == edits
    return model


def layout(graph):
    """Operators on the host are in brackets, and copies are arrows."""
    arrows = {"MemcpyFromHost": "^", "MemcpyToHost": "v"}
    nodes = [node for node in graph if node.op != "Constant"]
    return " ".join(arrows.get(node.op) or (node.op if node.provider else f"[{node.op}]") for node in nodes)


def test_shape_arithmetic_stays_on_the_host_without_a_copy():
    model = build("""(float[N,4,6] x) => (float[N,24] y) <int64 zero={0}, int64[1] axis={0}, int64[1] rest={-1}> {
        s = Shape(x)
        n = Gather(s, zero)
        u = Unsqueeze(n, axis)
        c = Concat<axis=0>(u, rest)
        y = Reshape(x, c)
    }""")
    assert layout(placed(model).graph) == "Shape [Gather] [Unsqueeze] [Concat] Reshape"


def test_a_small_generated_value_that_steers_a_shape_is_made_on_the_host():
    model = build("""(float[N,1] x) => (float[N,N] y) <int64[2] two={2,2}> {
        s = Shape(x)
        r = Shape(s)
        ones = ConstantOfShape<value=int64[1]{1}>(r)
        e = Equal(s, ones)
        t = Where(e, two, s)
        y = Expand(x, t)
    }""")
    assert layout(placed(model).graph) == "Shape [Shape] [ConstantOfShape] [Equal] [Where] Expand"


def test_a_size_that_the_device_computes_comes_down_once():
    model = build("""(float[N,100] x) => (int64[K] r, float[N,K] y) <int64 one={1}, int64[1] axis={0}> {
        m = ReduceMax<keepdims=0>(x)
        k = Cast<to=7>(m)
        r = Range(one, k, one)
        n = Shape<end=1>(x)
        u = Unsqueeze(k, axis)
        s = Concat<axis=0>(n, u)
        y = ConstantOfShape(s)
    }""")
    assert layout(placed(model).graph) == "ReduceMax Cast v Range Shape [Unsqueeze] [Concat] ConstantOfShape"


def test_the_body_of_an_operator_that_is_no_control_flow_stays_on_the_host():
    model = build("""<ir_version: 10, opset_import: ["": 18, "custom": 1]> g (float[N] x) => (float[N] y) {
        y = custom.Map(x) <f = f (float[N] a) => (float[N] b) { b = Relu(a) }>
    }""")
    assert explain_placement(model, ["cuda"]).nodes[1].reason.startswith("it is part of custom::Map node")


def test_a_large_input_is_not_dragged_to_the_host_by_a_size():
    model = build("""(float[N,100] x) => (float[N,100] y) <int64 zero={0}> {
        s = Shape(x)
        n = Gather(s, zero)
        f = Cast<to=1>(n)
        y = Mul(x, f)
    }""")
    assert layout(placed(model).graph) == "Shape [Gather] [Cast] ^ Mul"


def test_a_lone_cheap_node_is_not_sent_across_and_back():
    text = "(float[N,100] x) => (float[N,100] y) { a = Sin(x) b = %s y = Sin(b) }"
    assert layout(placed(build(text % "Relu(a)"), "Sin").graph) == "[Sin] [Relu] [Sin]"
    assert layout(placed(build(text % "MatMul(a, w)", w=W), "Sin").graph) == "[Sin] ^ MatMul v [Sin]"
    assert layout(placed(build("(float[N] x) => (float[N] y) { y = Relu(x) }")).graph) == "Relu"


def test_nothing_is_uploaded_to_be_measured():
    model = build("(float[N,100] x) => (int64[2] y, int64 z) { a = Sin(x) y = Shape(a) z = Size(x) }")
    assert layout(placed(model, "Sin").graph) == "[Sin] [Shape] [Size]"


def test_one_copy_serves_all_readers_and_the_host_keeps_the_name():
    text = """(float[N,100] x) => (float[N,100] a, float[N,100] y) {
        a = MatMul(x, w)
        b = Sin(a)
        c = Sin(a)
        d = MatMul(b, w)
        y = Sum(a, b, c, d)
    }"""
    model = placed(build(text, w=W), "Sin")
    assert layout(model.graph) == "MatMul v [Sin] [Sin] ^ MatMul ^ Sum"
    download = model.graph.nodes[1]
    assert model.graph.outputs[0] is download.output
    assert (download.operands[0].name, download.output.name) == ("a_strict", "a")


def test_one_value_in_a_host_slot_and_a_device_slot_of_one_node():
    model = build("(int64[N] x) => (int64[N] y) { a = Neg(x) b = Neg(a) y = Reshape(b, b) }")
    graph = placed(model, feeds=[{"x": np.array([1])}]).graph
    assert layout(graph) == "Neg Neg v Reshape"
    assert [value.producer.op for value in graph.nodes[-1].inputs] == ["Neg", "MemcpyToHost"]


def test_a_constant_on_both_sides_is_duplicated_but_a_default_is_copied():
    body = "=> (float[100,100] y, float[100,100] z) { y = MatMul(x, w) z = Sin(w) }"
    model = placed(build(f"(float[100,100] x) {body}", w=W), "Sin")
    assert (layout(model.graph), len(model.graph.initializers)) == ("MatMul [Sin]", 2)

    overridable = build(f"(float[100,100] x, float[100,100] w) {body}", w=W)
    both = random_feeds(overridable, 1)
    model = placed(overridable, "Sin", feeds=[both, {"x": both["x"]}])
    assert (layout(model.graph), len(model.graph.initializers)) == ("^ MatMul [Sin]", 1)


BRANCHES = """(float[N,100] x, bool c) => (float[N,100] y) {
    a = MatMul(x, w)
    y = If(c) <
        then_branch = t () => (float[N,100] p) { p = Sin(a) },
        else_branch = e () => (float[N,100] q) { q = %s }
    >
}"""


def test_a_copy_that_one_branch_needs_is_made_in_that_branch():
    feeds = [{"x": np.ones((2, 100), np.float32), "c": np.array(flag)} for flag in (True, False)]
    graph = placed(build(BRANCHES % "MatMul(a, w)", w=W), "Sin", feeds=feeds).graph
    assert layout(graph) == "MatMul If"
    assert sorted(map(layout, graph.nodes[-1].bodies)) == ["MatMul", "v [Sin] ^"]
    assert layout(placed(build(BRANCHES % "Sin(a)", w=W), "Sin", feeds=feeds).graph) == "MatMul v [If]"


LOOP = """(float[N,100] x, int64 n) => (float[N,100] y, float[M,100] rows) <bool yes={1}> {
    s = Sin(w)
    y, rows = Loop(n, yes, x) <body = b (int64 i, bool go, float[N,100] h) => (bool on, float[N,100] g, float[100] r) {
        on = Identity(go)
        g = MatMul(h, s)
        r = Gather(s, i)
    }>
}"""


def test_a_loop_keeps_its_state_on_the_device_and_a_capture_is_copied_before_it():
    model = build(LOOP, w=W)
    feeds = [{"x": np.ones((2, 100), np.float32) / 1000, "n": np.array(trips)} for trips in (0, 3)]
    graph = placed(model, "Sin", feeds=feeds).graph
    assert (layout(graph), layout(graph.nodes[-1].bodies[0])) == ("[Sin] ^ Loop", "[Identity] MatMul Gather")
    stats = assert_matches_cpu(StrictProvider(["Sin"]), model, feeds[1]).get_copy_stats()
    assert (stats.uploads, stats.downloads, stats.synchronizations) == (2, 2, 1)


def test_placing_again_gives_the_same_graph():
    model = placed(build(BRANCHES % "MatMul(a, w)", w=W), "Sin")
    providers, before = [StrictProvider(["Sin"])], str(model)
    graphopt.PassManager([PlaceNodes(providers), InsertMemcpy(providers)]).run(model)
    assert str(model) == before


def test_the_first_provider_that_takes_a_node_gets_it():
    model = build("(float[N] x) => (float[N] y) { y = Relu(x) }")
    assert explain_placement(model, ["cpu", "cuda"]).nodes[0].provider == "CPUExecutionProvider"
    assert explain_placement(model, ["cuda", "cpu"]).nodes[0].provider == "CUDAExecutionProvider"


def test_the_report_has_a_reason_for_every_cpu_node_and_every_copy():
    text = """(float[N,100] x) => (string[N,100] y) { ["first\x1b[2J"] a = MatMul(x, w) y = Cast<to=8>(a) }"""
    report = explain_placement(build(text, w=W), ["cuda"])
    data = report.to_dict()
    assert (data["copies"], data["counts"]) == (1, {"CUDAExecutionProvider": 1, "CPUExecutionProvider": 1})
    assert data["nodes"][1]["reason"] == "CUDAExecutionProvider: no kernel for Cast on string"
    assert data["copy_nodes"][0]["value"] == "a"
    assert "needed on the host by Cast node for 'y'" in data["copy_nodes"][0]["reason"]
    assert "\x1b" not in str(report)
    assert "no kernel for Cast on string" in str(report)


@pytest.mark.parametrize("shape", ["deep", "wide"])
def test_large_graphs(shape):
    size = 3000
    if shape == "deep":
        nodes = [f"v{i + 1} = {'Sin' if i % 7 == 0 else 'Neg'}(v{i})" for i in range(size)] + [f"y = Neg(v{size})"]
    else:
        nodes = ["s = Neg(v0)", *(f"v{i + 1} = Sin(s)" for i in range(size))]
        nodes.append(f"y = Concat<axis=0>({', '.join(f'v{i + 1}' for i in range(size))})")
    model = build(f"(float[N] v0) => (float[M] y) {{ {' '.join(nodes)} }}")
    infer_shapes(model)
    providers = [StrictProvider(["Sin"])]
    graphopt.PassManager([PlaceNodes(providers), InsertMemcpy(providers)]).run(model)
    assert sum(map(is_copy, model.graph)) == (2 * (size // 7) if shape == "deep" else 0)


@pytest.mark.parametrize("passes", [(PlaceNodes, InsertMemcpy), (InsertMemcpy,), (PlaceNodes, InsertMemcpy) * 2])
def test_the_passes_need_no_preparation(passes):
    model = build("""(float[N, 64] x, float[64, 64] w) => (float[?] y) {
        a = MatMul(x, w)  b = Unique(a)  c = Softmax(b)  y = Mul(c, b) }""")
    expected = infer_shapes(model.copy())
    graphopt.PassManager([PlaceNodes(["cuda", "cpu"]), InsertMemcpy(["cuda", "cpu"])]).run(expected)
    graphopt.PassManager([make(["cuda", "cpu"]) for make in passes]).run(model)
    assert layout(model.graph) == layout(expected.graph) and "MatMul v [Unique]" in layout(model.graph)
