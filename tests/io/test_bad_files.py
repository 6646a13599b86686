"""A bad file gets one line that names the cause."""

import gzip
import io
import os
import pickle
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper, serialization

import graphopt
from graphopt.errors import ModelError, UsageError
from tests.io.models import needs_posix, nested_ifs, op, parse, refer, small, sparse, write, write_external


def refusal(source):
    with pytest.raises(ModelError) as caught:
        graphopt.load(source)
    assert str(caught.value).isprintable()
    return str(caught.value)


def archive(*names):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as zipped:
        for name in names:
            zipped.writestr(name, b"\x80\x02}q\x00.")
    return stream.getvalue()


FILES = {
    "the file is empty": b"",
    "truncated after 5000 bytes": small().SerializeToString()[:5000],
    "truncated after 1500000 bytes": small(600).SerializeToString()[:1_500_000],
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d\nsize 13964571\n",
    "an HTML page": b"\n<!DOCTYPE html>\n<html><head><title>Sign in</title></head></html>\n",
    "a PyTorch checkpoint": archive("archive/data.pkl", "archive/version"),
    "a zip archive": archive("model.onnx"),
    "a NumPy archive": archive("x.npy"),
    "a Python pickle": pickle.dumps({}),
    "a compressed file": gzip.compress(small().SerializeToString()),
    "a safetensors file": (8).to_bytes(8, "little") + b'{"a": 1}',
    "a TensorFlow Lite model": b"\x1c\0\0\0TFL3" + bytes(20),
    "filled with zeros": bytes(5000),
    "not an ONNX model, in binary or in text form": b"\x07\x01\x02",
    "damaged": b"\x08\x0a\x3a\x02\x0f\x0f",
    "no graph": b"\x08\x0a",
    "read as JSON": b'{"model_type": "bert"}',
    "read as textproto": b"Entry not found \x1b[2J",
    "read as ONNX text": b"<ir_version: 10> g (float x) => (float y) { y = Relu(x }",
    "nor UTF-8 text": b"caf\xe9",
    "nested past the limit": b"<ir_version: 10> g (" + b"seq(" * 100_000,
    "nested more deeply than protobuf": nested_ifs(40).SerializeToString(),
}


@pytest.mark.parametrize("cause", FILES)
def test_files_that_are_no_model(cause, tmp_path):
    message = refusal(path := write(tmp_path / "model.onnx", FILES[cause]))
    assert message.startswith(f"{path}: ") and cause in message


@needs_posix
def test_paths_that_are_no_file(tmp_path):
    (tmp_path / "link").symlink_to("nowhere")
    assert "no such file" in refusal(tmp_path / "missing\n.onnx")
    assert "link is broken" in refusal(tmp_path / "link")
    assert "folder" in refusal(tmp_path)
    with pytest.raises(UsageError, match="not from int"):
        graphopt.load(3)


def test_every_prefix_of_a_file_is_refused():
    data = small(2).SerializeToString()
    assert all("truncated" in refusal(data[:length]) for length in range(1, len(data)))


@pytest.mark.parametrize("form", ["onnxtxt", "textproto", "json"])
def test_half_a_text_file_is_refused(form):
    text = serialization.registry.get(form).serialize_proto(small())
    assert len(refusal(text[: len(text) // 2])) < 300


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": None}, "'model.data' is missing"),
        ({"keep": 0.75}, "truncated after 6528 bytes"),
        ({"keep": 0.75, "width": 600}, "truncated after"),
        ({"location": "../outside.data"}, "outside the model's folder"),
        ({"location": "../models-too/outside.data"}, "outside the model's folder"),
    ],
)
def test_bad_external_data(options, cause, tmp_path):
    assert cause in refusal(write_external(tmp_path / "models", **options))


def test_external_data_may_not_have_an_absolute_path(tmp_path):
    assert "outside" in refusal(write_external(tmp_path, str(tmp_path / "model.data")))


@pytest.mark.parametrize("target", ["repository/other", "repository/blobs/deeper", "elsewhere/blobs"])
@needs_posix
def test_external_data_may_not_leave_by_a_link(target, tmp_path):
    path = write_external(tmp_path / "repository/snapshots/main")
    (tmp_path / target).mkdir(parents=True)
    data = path.with_name("model.data")
    data.symlink_to(data.rename(tmp_path / target / "secret"))
    assert "is a link that leads outside" in refusal(path)


@needs_posix
def test_external_data_that_is_no_data(tmp_path):
    path = write_external(tmp_path, keep=None)
    write(tmp_path / "model.data", FILES["a Git LFS pointer"])
    assert "Git LFS pointer" in refusal(path)
    (tmp_path / "model.data").unlink()
    os.mkfifo(tmp_path / "model.data")
    assert "not a regular file" in refusal(path)


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ({}, "not a valid name for an external data file"),
        ({"location": "a\0b"}, "not a valid name"),
        ({"location": "model.data", "offset": -4}, "not a number of bytes"),
        ({"location": "model.data", "length": "many"}, "not a number of bytes"),
        ({"location": "model.data", "length": 400}, "400 bytes of data"),
    ],
)
def test_bad_references(place, cause, tmp_path):
    write(tmp_path / "model.data", bytes(5000))
    model = small()
    refer(model.graph.initializer[0], **place)
    assert cause in refusal(write(tmp_path / "model.onnx", model))


def replace_weight(**fields):
    return lambda model: model.graph.initializer[0].CopyFrom(TensorProto(**{"name": "w", "data_type": 1, **fields}))


def replace_node(index, *arguments, **attributes):
    return lambda model: model.graph.node[index].CopyFrom(op(*arguments, **attributes))


def add_sparse(*arguments):
    return lambda model: model.graph.sparse_initializer.append(sparse("s", *arguments))


CHANGES = {
    "'w': there are 400 bytes of data": replace_weight(dims=[32, 32], raw_data=bytes(400)),
    "'w': there are 3 numbers": replace_weight(dims=[2], float_data=[1, 2, 3]),
    "'w': there are 0 strings": replace_weight(dims=[2**40], data_type=TensorProto.STRING),
    "[-1, -1] is impossible": replace_weight(dims=[-1, -1], raw_data=bytes(4)),
    "is impossible": replace_weight(dims=[0, 2**40, 2**40]),
    "33 dimensions": replace_weight(dims=[1] * 33, raw_data=bytes(4)),
    "element type 99": replace_weight(data_type=99),
    "no element type": replace_weight(data_type=0),
    "segments": replace_weight(segment={"begin": 0}),
    "has no name": replace_weight(name="", raw_data=bytes(4)),
    "cycle: Add node 'node_i'": replace_node(2, "Add", "m r", "i"),
    "cycle: Relu node": replace_node(4, "Relu", "r", "r"),
    "reads 'nowhere'": replace_node(3, "Add", "i nowhere", "a"),
    "returns 'y'": replace_node(5, "Neg", "r", "z"),
    "'r' has two producers": lambda model: model.graph.node.append(op("Neg", "a", "r")),
    "'bias' has two producers": lambda model: model.graph.node.append(op("Neg", "a", "bias")),
    "two inputs named 'x'": lambda model: model.graph.input.append(model.graph.input[0]),
    "lacks its input 'B'": replace_node(3, "Add", "i", "a"),
    "takes at most 1": replace_node(4, "Relu", "a a", "r"),
    "lacks its attribute 'to'": replace_node(4, "Cast", "a", "r"),
    "unknown type 77": replace_node(4, "Cast", "a", "r", to=77),
    "has no inputs": replace_node(4, "Sum", "", "r"),
    "needs exactly one": replace_node(4, "Constant", "", "r"),
    "is of kind int, but must be ints": replace_node(0, "Transpose", "w", "t", perm=1),
    "no valid operator name": replace_node(4, "", "a", "r"),
    "two attributes 'perm'": lambda model: model.graph.node[0].attribute.append(helper.make_attribute("perm", [0])),
    "not inside one": lambda model: setattr(model.graph.node[0].attribute[0], "ref_attr_name", "order"),
    "index 5000 is outside": add_sparse([1, 2], [0, 5000], [4, 32]),
    "index -1 is outside": add_sparse([1], [-1], [4]),
    "index [0, 4] is outside": add_sparse([1], [[0, 4]], [4, 4]),
    "2 values do not go with": add_sparse([1, 2], [0], [4]),
    "must be signed integers": add_sparse([1], [0], [4], np.uint8),
    "must be a flat list": add_sparse([[1]], [0], [4]),
    "imports no opset": lambda model: model.ClearField("opset_import"),
    "opset for the default domain": lambda model: setattr(model.opset_import[0], "domain", "vendor"),
    "opset 999": lambda model: setattr(model.opset_import[0], "version", 999),
    "no opset 0": lambda model: setattr(model.opset_import[0], "version", 0),
    "IR version 99": lambda model: setattr(model, "ir_version", 99),
    "no IR version": lambda model: model.ClearField("ir_version"),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_invalid_models(cause):
    CHANGES[cause](model := small())
    assert cause in refusal(model)


@pytest.mark.parametrize(
    ("then", "cause"),
    [
        ("() => (float r, float r) { r = Neg(x) }", "needs 1 outputs from its then_branch"),
        ("(float i) => (float i) {}", "gives its then_branch 0 inputs"),
        ("() => (float r) { r = Neg(y) }", "cycle: If node"),
        ("() => (float r) { r = Neg(s)  s = Neg(r) }", "cycle: Neg node"),
        ("() => (float r) { r = Neg(e) }", "reads 'e'"),
    ],
)
def test_invalid_bodies(then, cause):
    other = "else_branch = no () => (float e) { e = Neg(x) }"
    assert cause in refusal(
        parse(f"g (bool c, float x) => (float y) {{ y = If(c) <{other}, then_branch = yes {then}> }}")
    )


def calling(*bodies, call="y = local.F0(x)"):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = "".join(f"{header} F{index} (p) => (q) {{ {body} }}" for index, body in enumerate(bodies))
    return parse(f"g (float x) => (float y) {{ {call} }} {functions}", imports=', "local" : 1')


def test_functions_that_cannot_be_inlined():
    assert "'F0' is recursive" in refusal(calling("q = local.F0(p)"))
    assert "is recursive" in refusal(calling("q = local.F1(p)", "q = local.F0(p)", call="y = Neg(x)"))
    assert "its function takes 1" in refusal(calling("q = Neg(p)", call="y = local.F0(x, x)"))
    assert "function 'F0': Neg node for 'q' reads 'x'" in refusal(calling("q = Neg(x)"))
    doubling = [f"r = local.F{level}(p)  q = local.F{level}(r)" for level in range(1, 40)]
    assert "1,000,000 nodes" in refusal(calling(*doubling, "q = Neg(p)"))
    assert "100 levels" in refusal(calling(*[f"q = local.F{level}(p)" for level in range(1, 1200)], "q = Neg(p)"))
    branch = "q = If(p) <then_branch = a () => (r) {{ r = local.F{}(p) }}, else_branch = b () => (r) {{ r = Not(p) }}>"
    assert "through functions" in refusal(calling(*map(branch.format, range(1, 32)), "q = Not(p)"))


def test_nesting_past_the_limit():
    assert "limit of 30 levels" in refusal(nested_ifs(31))
