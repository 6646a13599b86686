"""Mutated files either load as onnx reads them or raise GraphoptError: python -m tests.io.fuzz COUNT [FIRST_SEED]"""

import collections
import random
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from unittest import mock

import onnx
from onnx import helper, numpy_helper, serialization

import graphopt
from graphopt.io import external, loading, scanner, text_forms, wire
from graphopt.ir import DType, SparseTensor
from tests.io.models import nested_ifs, rich, small, tensor, write_external

NUMBERS = [0, 1, 2, 3, 8, 16, 22, 27, 64, -1, 2**31 - 1, 2**40, 2**62, -(2**63)]
BYTES = [0, 1, 0x0B, 0x0C, 0x22, 0x2A, 0x4A, 0x7F, 0x80, 0xFF]


def seed_files(folder):
    """Binary seeds, and text seeds. The external data of one is written to the folder."""
    typed = small(2)
    for dtype in (DType.FLOAT, DType.DOUBLE, DType.COMPLEX64, DType.INT64, DType.FLOAT16, DType.INT4, DType.BOOL):
        typed.graph.initializer.append(helper.make_tensor(str(dtype), dtype, [2, 3], [1, 0, 1, 1, 0, 1]))
    typed.graph.node.append(helper.make_node("Constant", [], ["k"], value=typed.graph.initializer[3]))
    old = small(2)
    old.ir_version = 3
    old.graph.initializer.append(tensor("w", [[1, 2], [3, 4]]))
    models = [small(3), small(2), typed, typed, old, nested_ifs(2), rich(2), onnx.load(write_external(folder, width=2))]
    binary = [model.SerializeToString() for model in models[:-1]] + [(folder / "model.onnx").read_bytes()]
    forms = map(serialization.registry.get, ("onnxtxt", "textproto", "json"))
    return binary, [form.serialize_proto(model) for form in forms for model in (small(2), nested_ifs(1))]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, other, length = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1), rng.randint(1, 24)
        match rng.randrange(8):
            case 0 | 1 | 2:
                data[at : at + 1] = [byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]]
            case 3 | 4:
                data[at : at + 1] = [rng.choice([*BYTES, rng.randrange(256)])]
            case 5:
                del data[at : rng.choice([at + length, len(data)])]
            case _:
                data[at : at + rng.choice([0, length])] = data[other : other + length]
    return bytes(data)


def split_fields(data):
    """Each field's tag and content; None if these bytes are no message."""
    fields, at = [], 0
    try:
        while at < len(data):
            key, at = wire.read_varint(data, at)
            length, after = wire.read_varint(data, at)
            at, length = (after, length) if key & 7 == 2 else (at, {0: after - at, 1: 8, 5: 4}[key & 7])
            fields.append((key, data[at : at + length]))
            at += length
    except (IndexError, KeyError, ValueError):
        return None
    return fields if at == len(data) else None


def mutate_fields(data, rng):
    """One change at some depth that keeps the lengths around it right, and so gets past protobuf's parser."""
    fields = split_fields(data)
    if not fields:
        return mutate_bytes(data, rng)
    (index,) = rng.choices(range(len(fields)), [len(content) ** 0.7 + 1 for _, content in fields])
    key, content = fields[index]
    padded = None
    if key & 7 == 2 and len(content) > 6 and rng.random() < 0.85:
        fields[index] = key, mutate_fields(content, rng)
    else:
        match rng.randrange(8):
            case 0:
                del fields[index]
            case 1:
                fields.insert(rng.randrange(len(fields) + 1), fields[index])
            case 2:
                rng.shuffle(fields)
            case 3:
                fields[index] = rng.randrange(1, 27) << 3 | key & 7, content
            case 4:
                fields[index : index + 1] = [(key, content[: len(content) // 2]), (key, content[len(content) // 2 :])]
            case 5:
                fields.insert(index, (99 << 3 | wire.START_GROUP, wire.tag(99, wire.END_GROUP)))
            case 6 if key & 7 == 2:
                padded = index
            case _:
                names = [b"", b"x", b"y", b"w", b"r", b"If", b"Constant", b"Scale", b"ai.onnx", b"\xff"]
                fields[index] = key, wire.varint(rng.choice(NUMBERS)) if key & 7 == 0 else rng.choice(names)
    parts = []
    for index, (key, content) in enumerate(fields):
        length = wire.varint(len(content)) if key & 7 == 2 else b""
        if index == padded:
            length = length[:-1] + bytes([length[-1] | 0x80]) + b"\x80" * rng.randrange(9) + b"\0"
        parts += wire.varint(key), length, content
    return b"".join(parts)


def assert_agrees(graph, proto, folder):
    """Compare with what onnx itself says is in the graph, by name."""
    constants = {node.output[0] for node in proto.node if node.op_type == "Constant" and node.output}
    beaten = constants | {stored.values.name for stored in proto.sparse_initializer}
    values = {value.name.encode(errors="surrogateescape"): value for value in graph.values()}

    def find(name):
        return values[name if isinstance(name, bytes) else name.encode()]

    for name, stored in {stored.name: stored for stored in proto.initializer if stored.name not in beaten}.items():
        found = find(name).initializer
        assert not isinstance(found, SparseTensor) and (found.dtype, found.shape) == (stored.data_type, (*stored.dims,))
        if found.dtype is DType.STRING:
            assert [text.encode(errors="surrogateescape") for text in found.numpy().flat] == stored.string_data
        elif stored.data_location != stored.EXTERNAL:
            assert found.numpy().tobytes() == numpy_helper.to_array(stored).tobytes()
        elif {entry.key for entry in stored.external_data} == {"location", "offset", "length"}:
            place = {entry.key: entry.value for entry in stored.external_data}
            data = (folder / place["location"]).read_bytes()[int(place["offset"]) :]
            assert data.startswith(b"".join(found.chunks()))
    for node in proto.node:
        if node.output and node.output[0] and node.op_type != "Constant":
            found = find(node.output[0]).producer
            assert len(found.inputs) == len(node.input) and len(found.attributes) == len(node.attribute)
            assert isinstance(node.op_type, bytes) or found.op_type == node.op_type
            assert all(
                v is None or v.graph is not graph or v is find(n) for v, n in zip(found.inputs, node.input, strict=True)
            )
    assert len(graph.outputs) == len(proto.output)


def check(path, data):
    """Whether the file loads. Raises if anything but a GraphoptError, or anything but onnx's reading, comes of it."""
    path.write_bytes(data)
    try:
        model = graphopt.load(path)
    except graphopt.GraphoptError as error:
        assert str(error).isprintable()
        return False
    model.check()
    str(model)
    saved = wire.flatten(graphopt.io.encoding.encode_model(model))
    assert wire.flatten(graphopt.io.encoding.encode_model(graphopt.load(saved))) == saved
    if not text_forms.is_text(data):
        proto = onnx.load_model_from_string(data)
        assert_agrees(model.graph, proto.graph, path.parent)
        unscanned = graphopt.load(proto, data_folder=path.parent)
        assert wire.flatten(graphopt.io.encoding.encode_model(unscanned)) == saved
    return True


def fuzz(seeds):
    """Count the files that load, that are refused, and that fail the check."""
    counts = collections.Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        # Small files take the paths of large ones.
        mock.patch.multiple(scanner, LARGE_BYTES=12, _WINDOW_BYTES=64),
        mock.patch.object(loading, "MAPPED_FILE_BYTES", 1),
        mock.patch.object(external, "MAPPED_FILE_BYTES", 1),
    ):
        binary, text = seed_files(Path(folder))
        for seed in seeds:
            rng = random.Random(seed)
            if rng.random() < 0.05:
                data = mutate_bytes(rng.choice(text), rng)
            else:
                data = rng.choice(binary)
                for _ in range(rng.choice([1, 1, 2, 3])):
                    data = rng.choice([mutate_bytes, mutate_fields, mutate_fields])(data, rng)
            path, start = Path(folder, f"{seed}.onnx"), time.process_time()
            try:
                counts["loaded" if check(path, data) else "refused"] += 1
                assert time.process_time() - start < 10, "a small file must not take long"
            except Exception:
                counts["failed"] += 1
                print(f"{traceback.format_exc()}Repeat it with: python -m tests.io.fuzz 1 {seed}", flush=True)
            path.unlink()
    return counts


if __name__ == "__main__":
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    outcome = fuzz(range(first, first + int(sys.argv[1])))
    print(dict(outcome))
    sys.exit(bool(outcome["failed"]))
