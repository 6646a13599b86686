"""What goes in comes out."""

import copy
import math
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphopt
from graphopt import io
from graphopt.io import wire
from graphopt.io.tensors import TensorReader
from graphopt.ir import DType, SparseTensor, Tensor, TensorType, dims
from tests.io.models import nested_ifs, parse, rich, small, sparse, without_empty_strings, write
from tests.old_onnx import IS_OLD

UNKNOWN_FIELD = b"\xa2\x06\x03new"


@pytest.mark.parametrize("source", ["proto", "bytes", "small file", "mapped file"])
def test_every_part_of_the_format_survives(source, tmp_path):
    original = rich(300 if source == "mapped file" else 8)
    given = {"proto": original, "bytes": original.SerializeToString()}.get(source) or write(tmp_path / "m", original)
    model = graphopt.load(given)
    model.check()
    assert without_empty_strings(model.to_proto()) == without_empty_strings(original)


def test_saving_is_repeatable_and_leaves_the_model_alone(tmp_path):
    model = graphopt.load(rich())
    model.graph.add_node("Relu", [model.graph.inputs[0]])
    before = str(model), model.graph.edits
    size = graphopt.save(model, tmp_path / "a.onnx")
    graphopt.save(graphopt.load(tmp_path / "a.onnx"), tmp_path / "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert size == io.serialized_size(model) == (tmp_path / "a.onnx").stat().st_size
    assert (str(model), model.graph.edits) == before


def test_unknown_fields_survive_at_every_level():
    original = rich()
    graph = original.graph
    places = [original, graph, graph.node[0], graph.node[0].attribute[0], graph.input[1], graph.initializer[0]]
    for message in [*places, original.functions[0]]:
        message.MergeFromString(UNKNOWN_FIELD)
    assert graphopt.load(original).to_proto().SerializeToString().count(UNKNOWN_FIELD) == 7


def test_names_that_are_not_utf8_survive():
    data = small(values="w t mmmm i a r").SerializeToString().replace(b"mmmm", b"m\xff\xfem")
    assert graphopt.load(data).to_proto() == onnx.ModelProto.FromString(data)


def test_the_callers_proto_is_neither_changed_nor_shared():
    original = rich()
    model = graphopt.load(original)
    assert original == rich()
    original.graph.initializer[0].raw_data = bytes(8)
    original.graph.node[0].metadata_props[0].value = "changed"
    assert model.to_proto() == graphopt.load(rich()).to_proto()


def test_metadata_reads_as_pairs():
    notes = graphopt.load(rich()).graph.nodes[0].notes
    assert notes.metadata == (("key", "item 2"),)
    assert dict(notes.metadata) == {"key": "item 2"} and notes.metadata[0][0] == "key" and len(notes.metadata) == 1
    assert hash(notes.metadata) == hash((("key", "item 2"),))


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype not in (DType.UNDEFINED, DType.STRING)], ids=str)
def test_every_element_type_reads_as_onnx_reads_it(dtype, raw):
    if IS_OLD and dtype.bits in (2, 6):
        pytest.skip("the installed onnx cannot write this type")
    for shape in ([], [0, 2], [5], [3, 7]):
        numbers = (np.arange(math.prod(shape)) % 4 - (dtype.is_integer and not dtype.is_unsigned) * 2).reshape(shape)
        array = numbers.astype(np.float32).astype(dtype.numpy)
        proto = numpy_helper.from_array(array) if raw else helper.make_tensor("", dtype, shape, array.ravel())
        expected, read = numpy_helper.to_array(proto), TensorReader().read(proto)
        written = io.tensor_to_proto(read)
        for found in (read.numpy(), numpy_helper.to_array(written)):
            assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
        assert written.ByteSize() <= proto.ByteSize() + 2


def test_loaded_values_are_declared_and_only_constants_are_typed():
    values = {value.name: value for value in graphopt.load(rich()).graph.values()}
    assert values["x"].type is None and values["b"].type is None and values["scale"].constant is None
    assert values["b"].declared.shape[0] == values["x"].declared.shape[0] == dims.named("N")
    assert values["b"].declared.shape[1] != values["y"].declared.shape[1]
    assert values["listed"].type == TensorType(DType.INT64, (3,))


def test_training_info_pins_what_it_reads_and_unfreezes_what_it_updates():
    graph = graphopt.load(rich()).graph
    assert {value.name: value.mutable for value in graph.pinned} == {"unused": True, "e": False}


@pytest.mark.parametrize(
    ("indices", "values", "index_type"),
    [
        ([1, 5], [1, 2], np.int64),
        ([[0, 1], [1, 2]], [1, 2], np.int64),
        ([5, 1], [2, 1], np.int8),
        ([5, 1, 5], [9, 1, 2], np.int32),
    ],
)
def test_sparse_indices_are_read_in_any_layout_and_written_in_one(indices, values, index_type):
    original = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    original.graph.sparse_initializer.append(sparse("w", values, indices, [2, 3], index_type))
    model = graphopt.load(original)
    assert model.graph.initializers[0].initializer.numpy().tolist() == [[0, 1, 0], [0, 0, 2]]
    onnx.checker.check_model(written := model.to_proto())
    assert numpy_helper.to_array(written.graph.sparse_initializer[0].indices).tolist() == [1, 5]


def test_sparse_tensors_that_the_checker_refuses_are_written_validly():
    original = parse("g () => (float[] k) {}")
    without_indices = sparse("zeros", [], [], [3])
    without_indices.ClearField("indices")
    original.graph.sparse_initializer.extend(
        [without_indices, sparse("one", [7], [0], []), sparse("none", [], [], [0])]
    )
    original.graph.node.append(helper.make_node("Constant", [], ["k"], sparse_value=sparse("", [7], [0], [])))
    graph = graphopt.load(original).to_proto().graph
    assert [(t.name, numpy_helper.to_array(t).tolist()) for t in graph.initializer] == [("one", 7), ("none", [])]
    assert graph.sparse_initializer[0].HasField("indices")
    assert graph.node[0].attribute[0].name == "value"


def test_a_vast_sparse_tensor_is_never_expanded():
    original = parse("g () => () {}")
    original.graph.sparse_initializer.append(sparse("w", [1], [[5, 5]], [2**24, 2**24]))
    model = graphopt.load(original)
    assert isinstance(model.graph.initializers[0].initializer, SparseTensor)
    assert io.serialized_size(model) < 100


def test_the_deepest_nesting_allowed_survives():
    original = nested_ifs(30)
    assert (
        graphopt.load(graphopt.load(original.SerializeToString()).to_proto()).graph.graphs()[-1].nodes[0].op == "Relu"
    )


def test_a_model_pickles_and_copies_however_long_it_is():
    model = graphopt.load(rich(64))
    last = model.graph.inputs[0]
    for _ in range(3000):
        last = model.graph.add_node("Relu", [last]).output
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), copy.copy(model)):
        assert twin.graph is not model.graph and twin.to_proto() == model.to_proto()


def test_to_proto_works_past_the_size_that_protobuf_parses(monkeypatch):
    model = graphopt.load(rich(64))
    expected = model.to_proto()
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 1000)
    assert model.to_proto() == expected


def test_single_nodes_types_and_functions_convert():
    original = rich()
    model = graphopt.load(original)
    dropout, branch = model.graph.nodes[1:3]
    assert io.node_to_proto(dropout) == helper.make_node("Dropout", ["i0", "", "i2"], ["o0", ""])
    assert io.node_to_proto(branch).attribute[0].g.node[0].input == ["i1", "i2"]
    names = {value: value.name for value in model.graph.values()}
    assert io.node_to_proto(branch, names).attribute[1].g.node[0].input == ["d"]
    for given in original.graph.input:
        assert io.type_to_proto(io.type_from_proto(given.type)) == without_empty_strings(given.type)
    assert io.function_from_proto(original.functions[0], {}).attributes == {"alpha": None, "beta": 0.5}
    strings = Tensor(np.array(["a\0", "\udcff"], object))
    assert TensorReader().read(io.tensor_to_proto(strings)).equals(strings)


def test_a_binary_model_needs_no_import_of_onnx(tmp_path):
    script = (
        "import graphopt, sys; graphopt.save(graphopt.load('m'), 'n'); print({'onnx', 'ml_dtypes'} & {*sys.modules})"
    )
    write(tmp_path / "m", rich())
    script = script.replace("'m'", repr(str(tmp_path / "m"))).replace("'n'", repr(str(tmp_path / "n")))
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_long_lists_survive():
    original, count = small(), 10_000
    lists = {"ints": range(-5, count), "floats": [0.1] * count, "strings": [b"\xff", b"LEAF"] * count}
    original.graph.node.append(helper.make_node("Trees", ["x"], ["z"], **lists))
    original.graph.initializer.append(helper.make_tensor("words", onnx.TensorProto.STRING, [count], [b"word"] * count))
    assert graphopt.load(original.SerializeToString()).to_proto() == original
