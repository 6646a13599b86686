"""Models and files for the tests of loading and saving."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_tensor_value_info as value

FLOAT = TensorProto.FLOAT

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes or the permissions of POSIX")


def parse(text, opset=21, ir=10, imports=""):
    return onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["" : {opset}{imports}]>\n{text}')


def op(kind, inputs, output, **attributes):
    return helper.make_node(kind, inputs.split(), output.split(), name=f"node_{output}", **attributes)


def tensor(name, data, dtype=np.float32):
    return numpy_helper.from_array(np.array(data, dtype), name)


def weight(name, *shape):
    return tensor(name, np.random.default_rng(list(name.encode())).random(shape, np.float32))


def sparse(name, values, indices, dims, index_type=np.int64):
    return helper.make_sparse_tensor(tensor(name, values), tensor("", indices, index_type), dims)


def small(width=32, values="w t m i a r"):
    """Six nodes and three weights."""
    w, t, m, i, a, r = values.split()
    nodes = [op("Transpose", w, t, perm=[1, 0]), op("MatMul", f"x {t}", m), op("Identity", m, i)]
    nodes += [op("Add", f"{i} bias", a), op("Relu", a, r), op("MatMul", f"{r} last", "y")]
    weights = [weight("w", width, width), weight("bias", 4, width), weight("last", width, width)]
    weights[0].name = w
    graph = helper.make_graph(nodes, "small", [value("x", FLOAT, [4, width])], [value("y", FLOAT, [4, width])], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def note(message, label):
    message.doc_string = f"about {label}"
    message.metadata_props.add(key="key", value=label)


def rich(width=8):
    """Uses every part of the format, written the way graphopt writes it."""
    model = parse(
        """
        rich (float[N, ?] x, bool c, int64 n, float[2] scale = {1, 2}, seq(map(int64, float[])) maps,
              optional(seq(float[3])) maybe, sparse_tensor(float[4, M]) thin)
            => (float[N, ?] y, seq(map(int64, float[])) maps)
            <int64[3] listed = {1, -2, 300}, string[2] words = {"a", "é"}, float[N, ?] b>
        {
            b = local.Scale:fast <alpha = 2.0> (x)
            d, "" = Dropout(b, "", c)
            e = If(c) <then_branch = yes () => (float[N, ?] r) { r = Add(d, x) },
                       else_branch = no () => (r) { r = Neg(d) }>
            y = Loop(n, "", e) <body = step (int64 i, bool go, float[N, ?] s)
                                       => (bool go, float[N, ?] t) { t = Relu(s) }>
        }
        <domain: "local", overload: "fast", opset_import: ["" : 21], doc_string: "scales">
        Scale <alpha, beta: float = 0.5> (p) => (q) <float[N, ?] q> { q = HardSigmoid <alpha: float = @alpha> (p) }
        """,
        imports=', "local" : 1, "vendor" : 3',
    )
    graph = model.graph
    graph.initializer[0].CopyFrom(tensor("scale", [1, 2]))
    graph.initializer.extend([weight("unused", width, width), tensor("zero_point", 3, np.uint8)])
    graph.sparse_initializer.append(sparse("few", range(1, width * width + 1), range(width * width), [width, 999]))
    graph.node[2].attribute[0].g.initializer.append(weight("inner", width, width))
    model.functions[0].node.insert(0, helper.make_node("Constant", [], ["k"], value=weight("named", width, width)))
    branch = helper.make_graph([op("Abs", "x", "u")], "listed", [], [value("u", FLOAT, None)])
    kinds = {
        "f": 0.1, "i": -(2**63), "s": b"\xff\0not text", "t": weight("held", width, width), "floats": [1.5, -0.0],
        "ints": [1, -1, 2**40], "strings": [b"a", b""], "tensors": [tensor("one", [1]), weight("two", width, width)],
        "graphs": [branch, branch], "sparse": sparse("s", [1], [2], [4]), "sparses": [sparse("", [1], [0], [1])],
        "type": helper.make_tensor_type_proto(FLOAT, [1, "n"]), "types": [helper.make_tensor_type_proto(FLOAT, None)],
    }  # fmt: skip
    custom = op("Anything", "x few", "z1 z2", domain="vendor", **kinds)
    for kind in ("FLOATS", "INTS", "STRINGS", "TENSORS", "GRAPHS", "TYPE_PROTOS"):
        custom.attribute.add(name=f"no_{kind}", type=kind, doc_string="an empty list")
    custom.device_configurations.add(configuration_id="pair", pipeline_stage=1)
    graph.node.extend([custom, op("NotYetStandard", "z1", "z3")])
    graph.node.append(helper.make_node("Constant", [], ["k"], sparse_value=sparse("", [5], [1], [2, 2])))
    model.configuration.add(name="pair", num_devices=2)
    annotation = graph.quantization_annotation.add(tensor_name="b")
    annotation.quant_parameter_tensor_names.add(key="ZERO_POINT_TENSOR", value="zero_point")
    graph.input[0].type.denotation = "IMAGE"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.input.add(name="handle").type.opaque_type.name = "Handle"
    training = model.training_info.add()
    training.algorithm.CopyFrom(
        helper.make_graph([op("Mul", "unused e", "next")], "train", [], [value("next", 1, None)])
    )
    training.update_binding.add(key="unused", value="next")
    model.producer_name, model.producer_version, model.domain, model.model_version = "maker", "1.0", "org.example", 7
    noted = [model, graph, graph.node[0], graph.input[0], graph.output[0], graph.value_info[0], graph.initializer[3]]
    for index, message in enumerate([*noted, model.functions[0], graph.node[2].attribute[0].g]):
        note(message, f"item {index}")
    return model


def without_empty_strings(message):
    """Whether an empty string is present or absent means nothing."""
    for field, content in message.ListFields():
        if field.message_type is not None:
            for item in content if field.is_repeated else [content]:
                without_empty_strings(item)
        elif content == "":
            message.ClearField(field.name)
    return message


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return path


def refer(stored, **place):
    stored.ClearField("raw_data")
    stored.data_location = TensorProto.EXTERNAL
    del stored.external_data[:]
    for key, entry in place.items():
        stored.external_data.add(key=key, value=str(entry))


def write_external(folder, location="model.data", keep=1.0, width=32):
    """`{}` in the location is the tensor's name. `keep` is the share of the data that is written, None for no file."""
    model, files = small(width), {}
    for stored in model.graph.initializer:
        name, raw = location.format(stored.name), stored.raw_data
        refer(stored, location=name, offset=len(files.get(name, b"")), length=len(raw))
        files[name] = files.get(name, b"") + raw
    path = write(folder / "model.onnx", model)
    for name, raw in files.items() if keep else ():
        write(folder / name, raw[: int(len(raw) * keep)])
    return path


def nested_ifs(depth):
    model = parse("g (bool c, float[1] x) => (float[1] y0) {}")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        for name in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=name, type="GRAPH").g
            graph.name = name
            graph.output.append(value(f"y{level + 1}", FLOAT, [1]))
        node.attribute[0].g.node.append(op("Neg", "x", f"y{level + 1}"))
    graph.node.append(op("Relu", "x", f"y{depth}"))
    return model


def run(model, **feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options).run(None, feeds)
