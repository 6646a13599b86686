"""However a model is stored, it loads as the same model."""

import os
import threading

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, serialization

import graphopt
from graphopt.errors import GraphoptWarning, ModelError, UsageError
from graphopt.io import external, scanner, wire
from graphopt.io.tensors import tensor_protos
from tests.io.models import needs_posix, refer, rich, run, small, weight, write, write_external
from tests.old_onnx import needs_new_onnx

FORMS = [pytest.param("onnxtxt", marks=needs_new_onnx), "textproto", "json"]  # an old printer rounds floats


def as_text(form):
    return serialization.registry.get(form).serialize_proto(small()).decode()


def assert_plain(source, width=32):
    assert graphopt.load(source).to_proto() == small(width)


@pytest.mark.parametrize("name", ["model.onnx", "MODEL.ONNX", "model", "a.json", "my models/modèle 模型 (1).onnx"])
def test_any_path(name, tmp_path):
    assert_plain(str(write(tmp_path / name, small())))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_text_forms_are_known_by_their_content(form, encoding, newline, tmp_path):
    text = ("\n" if form == "json" else "# a comment\n\n") + as_text(form)
    assert_plain(write(tmp_path / "model.onnx", text.replace("\n", newline).encode(encoding)))


@pytest.mark.filterwarnings("error::graphopt.GraphoptWarning", "ignore:The onnxtxt format")
@pytest.mark.parametrize("form", FORMS)
def test_the_extension_chooses_the_form_that_is_written(form, tmp_path):
    graphopt.save(graphopt.load(small()), path := tmp_path / f"model.{form.upper()}")
    assert_plain(onnx.load(path, form))
    with pytest.raises(UsageError, match="holds its own weights"):
        graphopt.save(graphopt.load(small()), path, external_data=True)


def test_a_text_form_says_when_it_loses_something(tmp_path):
    original = small()
    original.graph.node[0].MergeFromString(b"\xa2\x06\x03new")
    with pytest.warns(GraphoptWarning, match="JSON form does not hold everything"):
        graphopt.save(graphopt.load(original), tmp_path / "model.json")


@pytest.mark.parametrize("width", [32, 600])
@pytest.mark.parametrize("location", ["model.data", "{}.bin", "weights/model.data", "./重み\u3000 1.bin"])
def test_external_data(location, width, tmp_path):
    path = write_external(tmp_path, location, width=width)
    assert_plain(path, width)
    assert graphopt.load(path).origin.nbytes == sum(f.stat().st_size for f in tmp_path.rglob("*") if f.is_file())


def test_external_data_needs_no_offset_or_length(tmp_path):
    model = small()
    for stored in model.graph.initializer:
        write(tmp_path / stored.name, stored.raw_data)
        refer(stored, location=stored.name)
    assert_plain(write(tmp_path / "model.onnx", model))


def test_external_data_of_a_proto_needs_its_folder(tmp_path):
    proto = onnx.load(write_external(tmp_path), load_external_data=False)
    assert graphopt.load(proto, data_folder=tmp_path).to_proto() == small()
    with pytest.raises(ModelError, match="load the model by its path"):
        graphopt.load(proto)


def test_external_data_is_found_wherever_a_tensor_can_be(tmp_path):
    model = rich()
    model.training_info[0].algorithm.initializer.append(weight("rate", 4))
    expected = graphopt.load(model).to_proto()
    for index, stored in enumerate(tensor_protos(model)):
        if stored.raw_data:
            write(tmp_path / str(index), stored.raw_data)
            refer(stored, location=index)
    assert graphopt.load(write(tmp_path / "model.onnx", model)).to_proto() == expected


def test_more_data_files_than_may_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr(external, "_MAX_MAPPINGS", 1)
    assert_plain(write_external(tmp_path, "{}.bin", width=600), 600)


@pytest.mark.parametrize("folder", ["snapshots/main", "snapshots/main/onnx"])
@needs_posix
def test_a_hugging_face_cache(folder, tmp_path):
    path = write_external(tmp_path / folder)
    (tmp_path / "blobs").mkdir()
    for index, file in enumerate(list(path.parent.iterdir())):
        file.symlink_to(os.path.relpath(file.rename(tmp_path / "blobs" / f"hash{index}"), path.parent))
    assert_plain(path)


def shared_store(tmp_path, files):
    """A snapshot in a Hugging Face cache, of whose files these are in the store that all repositories share."""
    path = write_external(tmp_path / "hub/models--org--m/snapshots/main/onnx")
    for index, file in enumerate(sorted(path.parent.iterdir())):
        homes = [f"models--org--m/blobs/etag{index}", *[f"blobs/{index}{index}/hash"] * (file.name in files)]
        for home in homes:
            (target := tmp_path / "hub" / home).parent.mkdir(parents=True, exist_ok=True)
            file.symlink_to(os.path.relpath(file.rename(target), file.parent))
            file = target
    (tmp_path / "hub/blobs/.huggingface-shared-blobs").touch()
    return path


def linked(path, folder):
    folder.mkdir()
    for file in path.parent.iterdir():
        (folder / file.name).symlink_to(file)
    return folder / path.name


@pytest.mark.parametrize("files", [["model.data"], ["model.onnx"], ["model.onnx", "model.data"]])
@needs_posix
def test_a_hugging_face_cache_with_a_shared_store(files, tmp_path):
    assert_plain(path := shared_store(tmp_path, files))
    assert_plain(linked(path, tmp_path / "project"))


@needs_posix
def test_the_shared_store_is_only_for_models_in_its_cache(tmp_path):
    data = shared_store(tmp_path, ["model.data"]).with_name("model.data")
    path = write_external(tmp_path / "other/snapshots/main", keep=None)
    path.with_name("model.data").symlink_to(data)
    with pytest.raises(ModelError, match="is a link that leads outside"):
        graphopt.load(path)


@needs_posix
def test_a_model_and_its_data_linked_from_another_folder(tmp_path):
    assert_plain(path := linked(write_external(tmp_path / "real"), tmp_path / "links"))
    data = tmp_path / "real/model.data"
    data.symlink_to(data.rename(tmp_path / "elsewhere"))
    with pytest.raises(ModelError, match="is a link that leads outside"):
        graphopt.load(path)


@needs_posix
def test_links_to_the_folder_and_within_it(tmp_path):
    write_external(folder := tmp_path / "real")
    (folder / "model.data").symlink_to((folder / "model.data").rename(folder / "weights"))
    (tmp_path / "link").symlink_to(folder)
    assert_plain(tmp_path / "link" / "model.onnx")


@pytest.mark.parametrize("width", [32, 600])
def test_typed_fields(width, tmp_path):
    model = small(width)
    for stored in model.graph.initializer:
        stored.CopyFrom(helper.make_tensor(stored.name, stored.data_type, stored.dims, numpy_helper.to_array(stored)))
    assert_plain(write(tmp_path / "model.onnx", model), width)


def test_the_default_domain_spelt_out():
    model = small()
    for message in [*model.opset_import, *model.graph.node]:
        message.domain = "ai.onnx"
    assert_plain(model)


@pytest.mark.parametrize(("node_name", "values"), [("", "w t m i a r"), ("layer", "权重 転置 größe même сумма έξοδος")])
def test_empty_repeated_and_foreign_names(node_name, values):
    model, x = small(values=values), np.ones((4, 32), np.float32)
    for node in model.graph.node:
        node.name = node_name
    written = graphopt.load(model).to_proto()
    assert [node.output for node in written.graph.node] == [node.output for node in model.graph.node]
    np.testing.assert_array_equal(run(written, x=x), run(small(), x=x))


@needs_posix
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=graphopt.save, args=(graphopt.load(small()), pipe))
    writer.start()
    assert_plain(pipe)
    writer.join()


def test_the_scanner_cuts_out_large_tensors_wherever_they_are(tmp_path):
    model = rich(100)
    model.graph.initializer.append(helper.make_tensor("doubles", onnx.TensorProto.DOUBLE, [5000], [1.0] * 5000))
    with write(tmp_path / "model.onnx", model).open("rb") as file:
        scan = scanner.Scanner(file, model.ByteSize())
        assert len(scan.skeleton()) < 3000
    assert len(scan.cuts) == 8


def test_a_tensor_spread_over_repeated_fields_is_merged_as_protobuf_merges_it():
    half = onnx.AttributeProto(t=onnx.TensorProto(data_type=1, float_data=[1.0] * 5000)).SerializeToString()
    head = onnx.AttributeProto(name="value", type="TENSOR", t=onnx.TensorProto(dims=[10000])).SerializeToString()
    node = helper.make_node("Constant", [], ["k"]).SerializeToString() + scanner.wire.blob(5, head + half + half)
    data = small().SerializeToString() + scanner.wire.blob(7, scanner.wire.blob(1, node))
    assert graphopt.load(data).graph.nodes[-1].output.array.sum() == 10000


def test_fields_may_come_in_any_order():
    first = onnx.ModelProto(doc_string="word " * 400).SerializeToString()
    data = first + small().SerializeToString()
    assert graphopt.load(data).to_proto() == onnx.load_model_from_string(data)


def test_a_message_in_two_parts_is_merged_and_numbers_may_be_unpacked():
    def tensor_part(fields):
        return wire.blob(5, fields)  # AttributeProto.t

    unpacked = b"".join(wire.tag(4, wire.FIXED32) + np.float32(number).tobytes() for number in range(4))
    packed = wire.blob(4, np.arange(4, 8192, dtype=np.float32).tobytes())
    head = onnx.TensorProto(dims=[8192], data_type=onnx.TensorProto.FLOAT).SerializeToString()
    attribute = wire.string(1, "value") + tensor_part(head + unpacked) + tensor_part(packed) + wire.integer(20, 4)
    node = helper.make_node("Constant", [], ["c"]).SerializeToString() + wire.blob(5, attribute)
    data = small().SerializeToString() + wire.blob(7, wire.blob(1, node))
    assert graphopt.load(data).graph.nodes[-1].output.array.tolist() == list(range(8192))
