import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.errors import RuleWarning
from graphopt.ir import DType, Graph, Model, Node, TensorType, Value, dims
from graphopt.shapes import Inference
from tests.shapes.judge import assert_facts_hold
from tests.support import build, parse, run_onnxruntime


def facts(text, opset=18, **weights):
    """The values of an inferred model, by name."""
    model = graphopt.infer_shapes(build(text, opset, **weights))
    return {value.name: value for graph in model.graph.graphs() for value in graph.values()}


def shape_of(body, inputs="float[n, m] x", opset=18, **weights):
    shape = facts(f"({inputs}) => (float[] y) {{ {body} }}", opset, **weights)["y"].shape
    return None if shape is None else ", ".join(map(str, shape))


def ints(*numbers):
    return np.array(numbers, np.int64)


def test_a_shared_name_proves_nothing():
    v = facts("(float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    assert v["y"].shape not in (v["a"].shape, v["b"].shape)
    assert str(v["y"].type) == "float[broadcast(n, b[0])]"


def test_declared_intermediates_and_outputs_are_not_believed():
    v = facts("(float[n, 4] x) => (float[1, 4] y) <float[1, 4] t> { t = Relu(x) y = Neg(t) }")
    assert v["t"].shape == v["y"].shape == v["x"].shape


@pytest.mark.parametrize(
    ("node", "axes"), [("MatMul(a, b)", (1, 0)), ("Concat<axis=0>(a, b)", (1, 1)), ("Gemm<transB=1>(a, b)", (1, 1))]
)
def test_the_graph_forces_sizes_to_agree_also_for_earlier_values(node, axes):
    v = facts(f"(float[p, q] a, float[r, s] b) => (float[] y, float[] z) {{ z = Relu(b) y = {node} }}")
    assert v["a"].shape[axes[0]] == v["z"].shape[axes[1]]


def test_a_dead_node_forces_nothing():
    v = facts("(float[p, q] a, float[r, s] b) => (float[] y) { dead = MatMul(a, b) y = Relu(a) }")
    assert v["a"].shape[1] != v["b"].shape[0]


def test_what_a_branch_forces_stays_inside():
    v = facts("""(bool c, float[p, q] a, float[4, 4] b) => (float[] y) {
        y = If(c) <then_branch = t() => (float[] u) { u = MatMul(a, b) },
                   else_branch = e() => (float[] w) { w = Neg(a) }>
    }""")
    assert v["a"].shape[1] != 4
    assert v["y"].shape[0] == v["a"].shape[0]
    assert v["y"].shape[1] not in (4, v["a"].shape[1])


def test_a_convolution_bounds_its_input():
    v = facts("(float[n, 1, t] x) => (float[] y) { y = Conv<strides=[2]>(x, w) }", w=(3, 1, 5))
    assert [dims.lower_bound(size) for size in v["x"].shape] == [0, 1, 5]
    assert str(v["y"].type) == "float[n, 3, (t + 1) // 2 - 2]"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Flatten<axis=0>(x)", "1, n * m"),
        ("y = Concat<axis=0>(x, x)", "n * 2, m"),
        ("y = Slice(x, zero, five, one)", "n, min(m, 5)"),
        ("y = Slice(x, minus, far, one)", "n, min(m, 1)"),
        ("s = Shape(x) y = ConstantOfShape(s)", "n, m"),
        ("s = Shape(x) r = Cast<to=6>(s) p = ReduceProd(r) q = Cast<to=7>(p) y = Reshape(x, q)", "n * m"),
        ("s = Shape(x) e = Equal(s, minus) w = Where(e, one, s) y = Expand(x, w)", "n, m"),
        ("s = Shape<start=1>(x) k = Squeeze(s) r = Range(start, k, step) y = Cast<to=1>(r)", "(m + 1) // 2"),
    ],
)
def test_sizes_are_expressions(body, expected):
    weights = {"zero": ints(0), "one": ints(1), "five": ints(5), "minus": ints(-1), "far": ints(2**63 - 1)}
    assert shape_of(body, **weights, start=np.int64(0), step=np.int64(2)) == expected


def test_a_computed_zero_in_a_reshape_copies_a_size():
    body = "s = Shape(x) t = Gather(s, order) y = Reshape{}(x, t)"
    assert shape_of(body.format(""), order=ints(1, 0)) == "nonzero_or(m, n), nonzero_or(n, m)"
    assert shape_of(body.format("<allowzero=1>"), order=ints(1, 0)) == "m, n"


def test_a_minus_one_beside_a_literal_zero_gives_equalities_but_no_bounds():
    v = facts(
        """(float[n, 6] x, float[k, 3] z) => (float[] y) {
            s = Shape<end=1>(z) t = Concat<axis=0>(s, rest) r = Reshape<allowzero=1>(x, t) y = MatMul(r, w)
        }""",
        rest=ints(-1),
        w=(6, 2),
    )
    assert v["x"].shape[0] == v["z"].shape[0]
    assert dims.lower_bound(v["x"].shape[0]) == 0


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        ("y = Cast<to=6>(s)", True),
        ("t = Cast<to=3>(s) y = Cast<to=6>(t)", False),
        ("t = Cast<to=1>(s) y = Cast<to=6>(t)", False),
        ("t = Cast<to=6>(s) u = Mul(t, huge) y = Div(u, huge)", False),
    ],
)
def test_contents_are_lost_where_they_could_overflow_or_round(body, kept):
    v = facts(f"(float[n] x) => (int32[1] y) {{ s = Shape(x) {body} }}", huge=np.int32(1 << 30))
    assert (v["y"].contents == v["x"].shape) is kept


def test_arithmetic_on_data_may_overflow():
    v = facts("(int64[1] x) => (int64[1] y) { t = Add(x, x) y = Div(t, two) }", two=ints(2))
    assert v["y"].contents != v["x"].contents


def test_a_size_compares_with_a_small_float_exactly():
    text = "(float[n, 3] x) => (bool[1] y) { s = Shape<end=1>(x) f = Cast<to=1>(s) y = Less(bound, f) }"
    assert facts(text, bound=np.float32(-1))["y"].ints == (1,)
    assert facts(text, bound=np.float32(0))["y"].ints is None


def test_two_uses_of_one_unknown_list_agree():
    v = facts("(int64[2] s) => (float[] a, float[] b) { a = ConstantOfShape(s) b = Expand(one, s) }", one=np.float32(1))
    assert v["a"].shape == v["b"].shape


LOOP = """(int64 trips, float[n, 2] x) => (float[] grown, float[] kept, float[] steps) {
    grown, kept, steps = Loop(trips, "", x, x) <body = b(int64 i, bool c, float[1, 2] g, float[1, 2] k)
        => (bool c2, float[] g2, float[] k2, float[] step) {
        c2 = Identity(c) g2 = Concat<axis=0>(g, x) k2 = Relu(k) step = ReduceSum<keepdims=0>(g, zero)
    }>
}"""


def test_loop_states_are_widened_only_where_they_change():
    v = facts(LOOP, zero=ints(0))
    assert v["kept"].shape == v["k"].shape == v["x"].shape
    assert len({v[name].shape[0] for name in ("x", "g", "g2", "grown")}) == 4
    assert v["grown"].shape[1] == 2
    assert v["steps"].shape == (dims.maximum(v["trips"].contents[0], 0), 2)


def test_bounds_from_a_first_guess_about_a_loop_do_not_last():
    text = LOOP.replace("float[n, 2] x", "float[1, 2] x").replace("k2 = Relu(k)", "k2 = Relu(k) z = NonZero(g)")
    assert dims.upper_bound(facts(text, zero=ints(0))["z"].shape[1]) > 2


def test_each_call_of_a_function_has_its_own_facts():
    v = facts("""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[n, 3] x) => (float[] a, float[] b, int64[] p, int64[] q) {
            a, p = local.Twice<axis=0>(x) z = Neg(x) b, q = local.Twice(z)
        }
        <domain: "local", opset_import: ["" : 18]>
        Twice <axis: int = 1> (t) => (u, w) { u = Concat<axis: int = @axis>(t, t) w = NonZero(t) }""")
    assert (str(v["a"].type), str(v["b"].type)) == ("float[n * 2, 3]", "float[n, 6]")
    assert v["p"].shape[0] == 2
    assert v["p"].shape != v["q"].shape


def test_behind_an_unknown_operator_only_type_and_rank_are_taken():
    v = facts("""<ir_version: 10, opset_import: ["" : 18, "vendor" : 1]>
        g (float[n] x) => (float[] y) <float[7, n] t> { t = vendor.Thing(x) y = Transpose(t) }""")
    assert (v["y"].dtype, v["y"].shape) == (DType.FLOAT, v["t"].shape[::-1])
    assert not {7, *v["x"].shape} & set(v["t"].shape)


def test_elements_of_a_sequence_need_not_agree():
    v = facts(
        "(seq(float[n, 3]) s) => (float[] a, float[] b) { a = SequenceAt(s, i) b = SequenceAt(s, j) }",
        i=np.int64(0),
        j=np.int64(1),
    )
    assert v["a"].shape[1] == 3
    assert v["a"].shape != v["b"].shape


def test_a_sparse_weight_has_a_dense_type():
    proto = parse("(float[n, 1] x) => (float[] y) { y = Add(x, w) }")
    values, indices = onnx.numpy_helper.from_array(np.ones(1, np.float32), "w"), onnx.numpy_helper.from_array(ints(2))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    assert str(graphopt.infer_shapes(graphopt.load(proto)).graph.outputs[0].type) == "float[n, 4]"


@pytest.mark.parametrize("node", ["Transpose<perm=[5, 0]>(x)", "Concat<axis=9>(x, x)", "Reshape(x, bad)", "Add(x, w)"])
def test_an_ill_formed_node_has_no_shape(node):
    assert shape_of(f"y = {node}", "float[2, 3] x", bad=ints(5, -1), w=(4,)) is None


def test_inferring_a_node_again_changes_nothing():
    model = build(LOOP.replace("k2 = Relu(k)", "k2 = Relu(k) z = NonZero(k) s = Shape(z)"), zero=ints(0))
    inference = Inference(model)
    inference.run()
    assert [value for node in model.graph.walk() for value in inference.infer(node)] == []


def test_a_staged_node_forces_nothing():
    model = build("(float[p, q] a, float[r, s] b) => (float[] y) { y = Relu(b) }")
    inference = Inference(model)
    inference.run()
    a, b = model.graph.inputs
    staged = Node(model.graph, "MatMul", [a, b])
    assert inference.infer(staged) == [staged.output]
    assert staged.output.shape == (a.shape[0], b.shape[1])
    assert inference.infer(model.graph.nodes[0]) == []


def test_long_chains_neither_recurse_nor_grow():
    graph = Graph(opsets={"": 18})
    value = graph.add_input("x", TensorType(DType.FLOAT, (dims.unknown(),)))
    for _ in range(1500):
        value = graph.add_node("Slice", [value, Value.of(ints(1)), Value.of(ints(-1))]).output
    graph.set_outputs([value])
    graphopt.infer_shapes(Model(graph))
    assert len(str(value.type)) < 1000


def test_common_operators_do_not_import_onnx(tmp_path):
    graphopt.save(build(LOOP, zero=ints(0)), tmp_path / "loop.onnx")
    code = "import sys, graphopt; graphopt.infer_shapes(graphopt.load(sys.argv[1])); sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "loop.onnx"], check=True)


@pytest.mark.parametrize(
    ("body", "inputs", "opset"),
    [
        ("y = DFT(x, length)", {"x": (1, 5, 4, 1), "length": np.array(6)}, 17),
        ("y = DFT<onesided=1>(x, length, one)", {"x": (1, 5, 4, 1), "length": np.array(6)}, 20),
        ('y = DFT<onesided=1>(x, "", axis)', {"x": (1, 5, 4, 1), "axis": np.array(1)}, 20),
        ("y = PRelu(x, slope)", {"x": (1, 1), "slope": (2, 3)}, 18),
        ("y = ReduceMax<axes=[-1]>(x)", {"x": ()}, 11),
        ("i = ArgMax(x) y = Cast<to=1>(i)", {"x": ()}, 13),
        ("s = SplitToSequence<keepdims=0>(x, one) y = SequenceAt(s, one)", {"x": (3, 4)}, 18),
    ],
)
def test_facts_hold_where_onnx_infers_otherwise_than_onnxruntime_runs(body, inputs, opset):
    feeds = {name: np.ones(data, np.float32) if isinstance(data, tuple) else data for name, data in inputs.items()}
    kinds = {name: f"{DType.of(data.dtype)}{list(data.shape) or ''}" for name, data in feeds.items()}
    exact = ", ".join(f"{kind} {name}" for name, kind in kinds.items())
    vague = ", ".join(f"{DType.of(data.dtype)}[] {name}" for name, data in feeds.items())
    (actual,) = run_onnxruntime(build(f"({vague}) => (float[] y) {{ {body} }}", opset, one=np.int64(1)), feeds)
    values = facts(f"({exact}) => (float[] y) {{ {body} }}", opset, one=np.int64(1))
    assert values["y"].rank == actual.ndim
    assert_facts_hold([*((values[name], data) for name, data in feeds.items()), (values["y"], actual)])


@pytest.mark.parametrize("error", [AttributeError, TypeError])
def test_a_bug_in_a_rule_is_reported_and_costs_only_facts(monkeypatch, error):
    def broken(*arguments):
        raise error("planted")

    monkeypatch.setattr("graphopt.shapes.rules.layout.normalize_axis", broken)
    with pytest.warns(RuleWarning, match="Concat.*planted"):
        values = facts("(float[2] x) => (float[] y, float[] z) { y = Concat<axis=0>(x, x)  z = Neg(x) }")
    assert values["y"].shape is None and values["z"].shape == (2,)
