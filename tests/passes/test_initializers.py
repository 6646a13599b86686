import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphopt
from graphopt.ir import SparseTensor
from tests.support import apply, assert_same_results, build, ops, parse

BRANCHES = """(float[2] x, bool c) => (float[2] y) <float[2] outer = {1, 2}, float unused = {3}> {
    y = If(c) <then_branch = t () => (float[2] a) <float inner_unused = {4}> { a = Add(x, outer) },
               else_branch = e () => (float[2] b) { b = Neg(x) }> }"""


def stored(model):
    return [value.name for graph in model.graph.graphs() for value in graph.initializers]


def sparse(name, values, indices, shape):
    parts = numpy_helper.from_array(np.asarray(values), name), numpy_helper.from_array(np.array(indices, np.int64))
    return helper.make_sparse_tensor(*parts, shape)


def with_sparse(size, text=None):
    proto = parse(text or f"(float[{size}] x) => (float[{size}] y) {{ y = Add(x, w) }}")
    proto.graph.sparse_initializer.append(sparse("w", np.float32([5]), [1], [size]))
    return proto


def test_dead_initializers_go_at_every_depth():
    proto = parse(BRANCHES)
    proto.graph.sparse_initializer.append(sparse("unused_sparse", np.float32([1]), [0], [4]))
    assert stored(apply("remove_dead_initializers", graphopt.load(proto))[0]) == ["outer"]


def test_overridable_and_returned_initializers_stay():
    model = build("(float x, float d) => (float y, float k) <float d = {1}, float k = {2}> { y = Neg(x) }")
    assert stored(graphopt.optimize(model)) == ["d", "k"]


def test_before_ir_4_a_dead_initializer_takes_its_input_along():
    text = '<ir_version: 3, opset_import: ["" : 8]> g (float x, float d) => (float y) <float d = {1}> { y = Neg(x) }'
    result = graphopt.optimize(parse(text))
    assert ([value.name for value in result.graph.input], list(result.graph.initializer)) == (["x"], [])


def test_quantization_parameters_live_as_long_as_their_tensor():
    proto = parse("(float x) => (float y) <float s = {1}, float t = {2}> { dead = Abs(x) y = Neg(x) }")
    for tensor, scale in (("y", "s"), ("dead", "t")):
        note = proto.graph.quantization_annotation.add(tensor_name=tensor)
        note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=scale)
    result = graphopt.optimize(proto).graph
    assert [tensor.name for tensor in result.initializer] == ["s"]
    assert [note.tensor_name for note in result.quantization_annotation] == ["y"]


def test_what_training_reads_or_binds_is_neither_dropped_folded_nor_merged():
    proto = parse("(float x) => (float y) <float w = {1}, float v = {1}, float rate = {1}> { y = Mul(x, w) }")
    algorithm = onnx.parser.parse_graph("step () => (float new) { new = Sub(w, rate) }")
    info = proto.training_info.add(algorithm=algorithm)
    info.update_binding.add(key="w", value="new")
    result = graphopt.optimize(proto)
    assert [tensor.name for tensor in result.graph.initializer] == ["w", "rate"]
    assert [node.op_type for node in result.graph.node] == ["Mul"]


def test_equal_tensors_are_stored_once_and_unequal_ones_are_not():
    big = np.zeros(600, np.float32)
    almost = np.concatenate([big[:-1], np.float32([-0.0])])
    model = build("(float[600] x) => (float[600] y) { y = Sum(x, a, b, c) }", a=big, b=big, c=almost)
    assert stored(apply("merge_equal_initializers", model)[0]) == ["a", "c"]


def test_a_large_tensor_in_two_branches_moves_out_of_both():
    proto = parse("""(float[600] x, bool c) => (float[600] y) { y = If(c) <
        then_branch = t () => (float[600] a) { a = Add(x, p) },
        else_branch = e () => (float[600] b) { b = Mul(x, q) }> }""")
    for attribute, name in zip(proto.graph.node[0].attribute, "pq", strict=True):
        attribute.g.initializer.append(numpy_helper.from_array(np.arange(600, dtype=np.float32), name))
    model = graphopt.load(proto)
    result, _ = apply("merge_equal_initializers", model)
    assert (len(result.graph.initializers), len(stored(result))) == (1, 1)
    assert_same_results(model, result)


@pytest.mark.parametrize(
    ("size", "options", "stays"), [(8, {}, False), (9000, {}, True), (9000, {"densify": True}, False)]
)
def test_densifying_follows_the_budget_unless_forced(size, options, stays):
    result = graphopt.optimize(with_sparse(size), **options)
    assert (len(result.graph.sparse_initializer), len(result.graph.initializer)) == (stays, not stays)
    assert_same_results(graphopt.load(with_sparse(size)), result)


def test_forced_densifying_has_a_limit():
    with pytest.raises(graphopt.GraphoptError, match=r"cannot densify 'w'.*1 GiB"):
        graphopt.optimize(with_sparse(1 << 40), densify=True)


@pytest.mark.parametrize(("size", "left"), [(4, ["Add"]), (9000, ["Constant", "Add"])])
def test_a_sparse_constant_is_densified_or_stays_a_node(size, left):
    proto = parse(f"(float[{size}] x) => (float[{size}] y) {{ y = Add(x, w) }}")
    proto.graph.node.insert(
        0, helper.make_node("Constant", [], ["w"], sparse_value=sparse("", np.float32([5]), [1], [size]))
    )
    result = graphopt.optimize(proto)
    assert [node.op_type for node in result.graph.node] == left
    onnx.checker.check_model(result, full_check=True)


def test_sparse_strings_fill_with_empty_ones():
    proto = parse("(int64[1] i) => (string[1] y) { y = Gather(w, i) }")
    proto.graph.sparse_initializer.append(sparse("w", np.array(["b"], object), [1], [3]))
    assert graphopt.optimize(graphopt.load(proto)).graph.initializers[0].array.tolist() == ["", "b", ""]


def test_sparsify_keeps_every_bit_and_only_where_it_pays():
    mostly_zero = np.zeros(1000, np.float32)
    mostly_zero[[3, 7]] = -0.0, 2
    model = build("(float[1000] x) => (float[1000] y) { y = Sum(x, a, b) }", a=mostly_zero, b=(1000,))
    result = graphopt.load(graphopt.optimize(model, sparsify=True).to_proto())
    tensors = {value.name: value.initializer for value in result.graph.initializers}
    assert isinstance(tensors["a"], SparseTensor) and not isinstance(tensors["b"], SparseTensor)
    assert tensors["a"].numpy().tobytes() == mostly_zero.tobytes()
    assert ops(result) == ["Sum"]
