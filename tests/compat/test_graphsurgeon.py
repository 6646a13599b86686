import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

import graphopt
from graphopt.errors import UnsupportedError
from graphopt.testing import Verdict, check_pass, verify
from tests.support import build, ops, parse
from tests.traps import STANDARD_NAMES, load_trap

pytestmark = pytest.mark.filterwarnings("ignore:.*initializer:graphopt.GraphoptWarning")


def round_trip(model):
    return graphopt.from_graphsurgeon(graphopt.to_graphsurgeon(model))


@graphopt.graphsurgeon_pass
def bypass_identity(graph, *, limit: int = 100):
    """Written for graphsurgeon alone."""
    for node in [node for node in graph.nodes if node.op == "Identity" and node.outputs[0] not in graph.outputs][
        :limit
    ]:
        for user in list(node.outputs[0].outputs):
            user.inputs = [node.inputs[0] if tensor is node.outputs[0] else tensor for tensor in user.inputs]
    graph.cleanup()


@pytest.mark.parametrize("name", STANDARD_NAMES)
def test_a_trap_keeps_its_meaning_or_is_refused(name):
    trap = load_trap(name)
    try:
        result = round_trip(trap.model)
    except UnsupportedError as refusal:
        assert "graphsurgeon cannot hold this model" in str(refusal)
    else:
        assert verify(trap.model, result, trap.feeds, exact=True).verdict is not Verdict.DIFFERENT


def test_what_graphsurgeon_drops_is_restored():
    proto = parse("""(float[N,2] x, float[2] w, seq(map(int64, float)) s) => (float[N,2] y, seq(map(int64, float)) t)
        <float[2] w = {1, 2}, float scale = {2}, float unused = {3}> { a = Add(x, w)  y = Neg(a)  t = Identity(s) }""")
    proto.domain, proto.model_version, proto.doc_string = "org.example", 7, "a model"
    for holder in (proto, proto.graph, proto.graph.node[0], proto.graph.input[0]):
        holder.metadata_props.add(key="k", value="v")
    proto.graph.node[0].doc_string = proto.graph.output[0].doc_string = "words"
    proto.graph.input[0].type.denotation = "TENSOR"
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    proto.graph.quantization_annotation.add(tensor_name="a").quant_parameter_tensor_names.add(key="S", value="scale")
    model = graphopt.load(proto)
    assert round_trip(model).to_proto() == model.to_proto()
    assert graphopt.from_graphsurgeon(graphopt.to_graphsurgeon(model).copy(), like=model).notes == model.notes


def test_outer_weights_are_not_copied_into_branches():
    branch = "g%d () => (float[2] r%d) { r%d = %s(x, w) }"
    branches = f"then_branch = {branch % (1, 1, 1, 'Add')}, else_branch = {branch % (2, 2, 2, 'Mul')}"
    model = build(f"(float[2] x, bool c) => (float[2] y) {{ y = If<{branches}>(c) }}", w=(2,))
    assert [len(graph.initializers) for graph in round_trip(model).graph.graphs()] == [1, 0, 0]


def test_clashing_names_are_told_apart():
    x, first, second, y = (gs.Variable(name, np.float32, (2,)) for name in "xaay")
    nodes = [gs.Node(op, inputs=[x], outputs=[out]) for op, out in (("Neg", first), ("Exp", second))]
    graph = gs.Graph([*nodes, gs.Node("Sub", inputs=[first, second], outputs=[y])], [x], [y], opset=18)
    expected = build("(float[2] x) => (float[2] y) { a = Neg(x)  b = Exp(x)  y = Sub(a, b) }")
    assert verify(expected, graphopt.from_graphsurgeon(graph)).verdict is Verdict.SAME


def sparse_constant():
    proto = parse("() => (float[2] y) { y = Constant() }")
    values, indices = (onnx.numpy_helper.from_array(np.ones(1, dtype)) for dtype in (np.float32, np.int64))
    sparse = onnx.helper.make_sparse_tensor(values, indices, [2])
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("sparse_value", sparse))
    return proto


def overloaded():
    proto = parse("""<ir_version: 10, opset_import: ["" : 18, "my" : 1]> g (float x) => (float y) { y = my.F(x) }
        <domain: "my", opset_import: ["" : 18]> F (a) => (b) { b = Neg(a) }""")
    proto.functions[0].overload = proto.graph.node[0].overload = "one"
    return proto


@pytest.mark.parametrize(
    ("proto", "reason"),
    [
        (sparse_constant(), "sparse tensor"),
        (overloaded(), "overload"),
        (parse("(optional(float) x) => (bool y) { y = OptionalHasElement(x) }"), "optional type"),
        (parse("(float[1] x) => (float y) { y = Squeeze<axes: ints = []>(x) }", 11), "empty list"),
    ],
    ids=["sparse", "overload", "optional", "empty"],
)
def test_what_cannot_be_restored_is_refused(proto, reason):
    with pytest.raises(UnsupportedError, match=reason):
        graphopt.to_graphsurgeon(proto)


def test_a_graphsurgeon_function_is_a_pass():
    model = build("(float[2] x) => (float[2] y) { a = Identity(x)  b = Identity(a)  y = Neg(b) }")
    assert (bypass_identity.name, bypass_identity.doc) == ("bypass_identity", "Written for graphsurgeon alone.")
    once = graphopt.optimize(model, passes=[bypass_identity], pass_options={"bypass_identity": {"limit": "1"}})
    assert ops(once) == ["Identity", "Neg"]
    report = graphopt.PassManager([graphopt.Fixpoint([bypass_identity])]).run(model)
    assert ops(model) == ["Neg"]
    assert [bool(record.edits) for record in report.passes] == [True, False]
    assert check_pass(bypass_identity, operators=["Identity", "Add", "Relu"], cases=30, exact=True).proved
