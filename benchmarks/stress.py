"""Write models that stress an ONNX optimizer: python benchmarks/stress.py OUTDIR [NAME ...]

A NAME is a case or a family; with none, everything is written (`big` takes 3 GiB). The families:
`scale` must finish, `ordinary` must all give the same result, `bad` must get a quick, clear refusal.
Each case goes to OUTDIR/NAME and prints one line of its files, tab-separated, the model first.
"""

import hashlib
import io
import sys
import zipfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto, NodeProto, StringStringEntryProto, TensorProto, helper, numpy_helper, serialization
from onnx.helper import make_tensor_value_info as value

Files: TypeAlias = dict[str, Any]
"""By path: bytes, an iterator of bytes, or the Path that a symlink points to."""

FLOAT = TensorProto.FLOAT


def op(kind: str, inputs: str, output: str, **attributes: Any) -> NodeProto:
    return helper.make_node(kind, inputs.split(), [output], name=f"node_{output}", **attributes)


def weight(name: str, *shape: int) -> TensorProto:
    data = np.random.default_rng(list(name.encode())).random(shape, np.float32) - 0.5
    return numpy_helper.from_array(data * (12 / shape[0]) ** 0.5, name)


def reference(name: str, dims: Iterable[int], **place: object) -> TensorProto:
    entries = [StringStringEntryProto(key=key, value=str(entry)) for key, entry in place.items()]
    return TensorProto(name=name, data_type=FLOAT, dims=dims, data_location=TensorProto.EXTERNAL, external_data=entries)


def build(
    nodes: list[NodeProto], shape: Sequence[int | str], weights: Sequence[TensorProto] = (), inputs: Sequence[Any] = ()
) -> ModelProto:
    ends = [value("x", FLOAT, shape), *inputs], [value(nodes[-1].output[0], FLOAT, shape)]
    graph = helper.make_graph(nodes, "stress", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def files(model: ModelProto, name: str = "model.onnx") -> Files:
    form = serialization.registry.get_format_from_file_extension(Path(name).suffix) or "protobuf"
    return {name: serialization.registry.get(form).serialize_proto(model)}


def chain(size: int) -> Files:
    swap = ("Transpose", {"perm": [1, 0]})
    steps: list[tuple[str, dict[str, Any]]] = [("Identity", {}), swap, swap, ("Relu", {})] * (size // 4)
    return files(
        build([op(kind, f"v{i - 1}" if i else "x", f"v{i}", **extra) for i, (kind, extra) in enumerate(steps)], [4, 8])
    )


def fanout(size: int) -> Files:
    count = size // 2  # Consumers of x, every other one the same Relu; the Add tree is the other half.
    nodes = [op("Relu", "x", f"v{i}") if i % 2 else op("Mul", f"x k{i}", f"v{i}") for i in range(count)]
    nodes += [op("Add", f"v{2 * i} v{2 * i + 1}", f"v{count + i}") for i in range(count - 1)]
    return files(build(nodes, [4, 8], [weight(f"k{i}", 8) for i in range(0, count, 2)]))


def constants(size: int) -> Files:
    nodes = [op("Add", f"c{i} step", f"c{i + 1}") for i in range(size - 1)] + [op("Add", f"x c{size - 1}", "y")]
    return files(build(nodes, [4, 8], [weight(name, 8) for name in ["c0", "step", *(f"dead{i}" for i in range(size))]]))


def blocks(size: int) -> Files:
    steps: list[tuple[str, str, str, dict[str, Any]]] = [  # One two-headed transformer block; @ stands for its prefix.
        ("LayerNormalization", "{x} @gain", "n", {}),
        ("Shape", "@n", "shape", {}),
        ("Gather", "@shape zero", "b", {}),
        ("Gather", "@shape one", "t", {}),
        ("Unsqueeze", "@b axes", "b1", {}),
        ("Unsqueeze", "@t axes", "t1", {}),
        ("Concat", "@b1 @t1 heads", "split", {"axis": 0}),
        ("Concat", "@b1 @t1 width", "join", {"axis": 0}),
        ("MatMul", "@n @wq", "p", {}),
        ("Reshape", "@p @split", "h", {}),
        ("Transpose", "@h", "q", {"perm": [0, 2, 1, 3]}),
        ("Transpose", "@h", "k", {"perm": [0, 2, 3, 1]}),
        ("MatMul", "@q @k", "s", {}),
        ("Softmax", "@s", "a", {}),
        ("MatMul", "@a @q", "c", {}),
        ("Transpose", "@c", "ct", {"perm": [0, 2, 1, 3]}),
        ("Reshape", "@ct @join", "o", {}),
        ("Add", "{x} @o", "r", {}),
        ("LayerNormalization", "@r @gain", "m", {}),
        ("MatMul", "@m @up", "u", {}),
        ("Add", "@u @bias", "ub", {}),
        ("Relu", "@ub", "f", {}),
        ("MatMul", "@f @down", "d", {}),
        ("Identity", "@d", "e", {}),
        ("Add", "@r @e", "y", {}),
    ]
    shared = {"zero": 0, "one": 1, "axes": [0], "heads": [2, 4], "width": [8]}
    nodes, weights = [], [numpy_helper.from_array(np.array(data, np.int64), name) for name, data in shared.items()]
    for i in range(size // len(steps)):
        at, x = f"block{i}_", f"block{i - 1}_y" if i else "x"
        nodes += [op(kind, reads.format(x=x).replace("@", at), at + out, **extra) for kind, reads, out, extra in steps]
        weights += [weight(at + name, 8) for name in ("gain", "bias")] + [
            weight(at + name, 8, 8) for name in ("wq", "up", "down")
        ]
    return files(build(nodes, ["batch", "length", 8], weights))


def nested() -> Files:
    nodes = [op("Relu", "v19", "y20")]
    for i in reversed(range(20)):
        then = helper.make_graph(nodes, f"then{i}", [], [value(f"y{i + 1}", FLOAT, [4, 8])])
        other = helper.make_graph([op("Neg", f"v{i}", f"e{i}")], f"else{i}", [], [value(f"e{i}", FLOAT, [4, 8])])
        nodes = [
            op("Identity", f"v{i - 1}" if i else "x", f"v{i}"),
            op("If", f"c{i}", f"y{i}", then_branch=then, else_branch=other),
        ]
    return files(build(nodes, [4, 8], inputs=[value(f"c{i}", TensorProto.BOOL, []) for i in range(20)]))


def big() -> Files:
    nodes, weights, dims = [], [], [4096, 4096]
    for i in range(48):
        nodes += [op("MatMul", f"v{i - 1} w{i}" if i else "x w0", f"m{i}"), op("Identity", f"m{i}", f"v{i}")]
        weights.append(reference(f"w{i}", dims, location="model.data", offset=i * 2**26, length=2**26))
    return files(build(nodes[:-1], [1, 4096], weights)) | {
        "model.data": (weight(w.name, *dims).raw_data for w in weights)
    }


def small(change: Callable[[ModelProto], object] = id, name: str = "model.onnx", values: str = "w t m i a r") -> Files:
    """Six nodes, of which the Transpose folds and the Identity goes; change edits the model in place."""
    w, t, m, i, a, r = values.split()
    nodes = [op("Transpose", w, t, perm=[1, 0]), op("MatMul", f"x {t}", m), op("Identity", m, i)]
    nodes += [op("Add", f"{i} bias", a), op("Relu", a, r), op("MatMul", f"{r} last", "y")]
    model = build(nodes, [4, 32], [weight("w", 32, 32), weight("bias", 4, 32), weight("last", 32, 32)])
    model.graph.initializer[0].name = w
    change(model)
    return files(model, name)


def external(location: str = "model.data", keep: float = 1.0) -> Files:
    """{} in the location is the tensor's name; keep is the share of the data written, 0 for no file."""
    model = ModelProto.FromString(small()["model.onnx"])
    data: dict[str, bytes] = {}
    for tensor in model.graph.initializer:
        name, raw = location.format(tensor.name), tensor.raw_data
        tensor.CopyFrom(
            reference(tensor.name, tensor.dims, location=name, offset=len(data.get(name, b"")), length=len(raw))
        )
        data[name] = data.get(name, b"") + raw
    return files(model) | {name: raw[: int(len(raw) * keep)] for name, raw in data.items() if keep}


def hub_cache() -> Files:
    blobs = {f"blobs/{hashlib.sha256(raw).hexdigest()}": raw for raw in external().values()}
    return {f"snapshots/main/{name}": Path("../..", blob) for name, blob in zip(external(), blobs, strict=True)} | blobs


def typed_fields(model: ModelProto) -> None:
    for tensor in model.graph.initializer:
        tensor.CopyFrom(helper.make_tensor(tensor.name, FLOAT, tensor.dims, numpy_helper.to_array(tensor)))


def assign(messages: Iterable[Any], field: str, content: object) -> None:
    for message in messages:
        setattr(message, field, content)


def checkpoint() -> Files:
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in {"data.pkl": b"\x80\x02}q\x00.", "data/0": bytes(4096), "version": b"3\n"}.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)
    return {"model.onnx": stream.getvalue()}


def sparse_index(model: ModelProto) -> None:
    indices = numpy_helper.from_array(np.array([0, 5000], np.int64), "indices")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(weight("bias", 2), indices, [4, 32]))
    del model.graph.initializer[1]


def recursive_function(model: ModelProto) -> None:
    model.opset_import.add(domain="local", version=1)
    model.graph.node[4].CopyFrom(op("Again", "a", "r", domain="local"))
    model.functions.append(
        helper.make_function(
            "local", "Again", ["p"], ["q"], [op("Again", "p", "q", domain="local")], model.opset_import
        )
    )


SCALE: dict[str, Callable[[], Files]] = {
    f"{make.__name__}_{k}k": partial(make, 1000 * k) for k in (10, 100) for make in (chain, fanout, constants, blocks)
}
PATHS = {
    "plain": "model.onnx",
    "upper_case": "MODEL.ONNX",
    "no_extension": "model",
    "odd_path": "my models/modèle 模型 (1).onnx",
}
PATHS |= {form: f"model.{form}" for form in ("onnxtxt", "textproto", "json")}
ORDINARY: dict[str, Callable[[], Files]] = {case: partial(small, name=name) for case, name in PATHS.items()} | {
    "external_one": external,
    "external_each": partial(external, "{}.bin"),
    "external_subfolder": partial(external, "weights/model.data"),
    "hub_cache": hub_cache,
    "typed_fields": partial(small, typed_fields),
    "ai_onnx_domain": partial(small, lambda m: assign([*m.opset_import, *m.graph.node], "domain", "ai.onnx")),
    "empty_node_names": partial(small, lambda m: assign(m.graph.node, "name", "")),
    "duplicate_node_names": partial(small, lambda m: assign(m.graph.node, "name", "layer")),
    "non_ascii_values": partial(small, values="权重 転置 größe même сумма έξοδος"),
}
BAD: dict[str, Callable[[], Files]] = {
    "empty": lambda: {"model.onnx": b""},
    "truncated": lambda: {"model.onnx": small()["model.onnx"][:5000]},
    "lfs_pointer": lambda: {
        "model.onnx": b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 13964571\n" % (b"4d" * 32)
    },
    "html": lambda: {
        "model.onnx": b"<!DOCTYPE html>\n<html><head><title>Sign in</title></head><body>Please sign in.</body></html>\n"
    },
    "zip": checkpoint,
    "external_missing": partial(external, keep=0),
    "external_short": partial(external, keep=0.75),
    "external_outside": partial(external, "../outside.data"),
    "raw_data_length": partial(small, lambda m: assign(m.graph.initializer[:1], "raw_data", bytes(400))),
    "cycle": partial(small, lambda m: m.graph.node[2].CopyFrom(op("Add", "m r", "i"))),
    "undefined_input": partial(small, lambda m: m.graph.node[3].CopyFrom(op("Add", "i nowhere", "a"))),
    "two_producers": partial(
        small, lambda m: m.graph.node.insert(5, helper.make_node("Neg", ["a"], ["r"], name="second"))
    ),
    "sparse_index": partial(small, sparse_index),
    "recursive_function": partial(small, recursive_function),
    "no_opset": partial(small, lambda m: m.ClearField("opset_import")),
    "opset_999": partial(small, lambda m: assign(m.opset_import, "version", 999)),
}
FAMILIES = {"scale": SCALE | {"nested": nested, "big": big}, "ordinary": ORDINARY, "bad": BAD}
CASES = FAMILIES["scale"] | ORDINARY | BAD


def write(path: Path, content: Any) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if isinstance(content, Path):
        path.symlink_to(content)
    else:
        with path.open("wb") as stream:
            stream.writelines([content] if isinstance(content, bytes) else content)
    return path


if __name__ == "__main__":
    chosen = [case for name in sys.argv[2:] or FAMILIES for case in FAMILIES.get(name, [name])]
    if len(sys.argv) < 2 or sys.argv[1].startswith("-") or not set(chosen) <= set(CASES):
        sys.exit(f"{__doc__}\nNames: {' '.join([*FAMILIES, *CASES])}")
    for case in chosen:
        print(*(write(Path(sys.argv[1], case, name), content) for name, content in CASES[case]().items()), sep="\t")
