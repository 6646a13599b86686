"""Every option on old opsets and IR versions: the result loads and agrees, or the refusal names the real cause."""

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.errors import UnsupportedError
from tests.support import parse, run_onnxruntime

X = np.random.default_rng(0).standard_normal((1, 2, 4, 5)).astype(np.float32)
WEIGHTS = {"w": np.eye(256, 2, dtype=np.float32).reshape(256, 2, 1, 1), "b": np.ones(256, np.float32)}
OPTIONS = [
    {},
    {"fp16": True},
    {"opset": 9},
    {"opset": 21, "fp16": True},
    {"input_shapes": {"x": [1, 2, 4, 5]}},
    {"dynamic_axes": {"x": {2: "height"}}},
    {"inputs": ["c"]},
    {"outputs": ["y", "c"]},
    {"freeze_initializers": True, "drop_unused_inputs": True},
    {"sparsify": True},
    {"densify": True},
]


def old_model(ir_version, opset, nodes, batch="N"):
    model = parse(f"""<ir_version: {ir_version}, opset_import: ["": {opset}]>
        g (float[{batch}, 2, 4, 5] x) => (float[{batch}, ?, ?, ?] y) {{ {nodes} }}""")
    for name, array in WEIGHTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        if ir_version < 4:
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, array.shape))
    return model


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "+".join(options))
@pytest.mark.parametrize(("ir_version", "opset", "batch"), [(3, 1, "N"), (3, 6, "N"), (3, 7, -1), (4, 9, "N")])
def test_each_option(ir_version, opset, batch, options):
    nodes = "k = Conv(x, w, b)  c = Concat<axis=1>(k, x)  s = Softmax(c)  y = Slice<starts=[0], ends=[3], axes=[1]>(s)"
    if opset < 4:
        nodes = nodes.replace("Concat<axis=1>(k, x)", "Identity(k)")
    model = old_model(ir_version, opset, nodes, batch)
    if ("opset" in options and opset < 7) or ("fp16" in options and opset < 6):
        with pytest.raises(UnsupportedError, match=f"model.* opset {opset}"):
            graphopt.optimize(model, **options)
        return
    result = graphopt.optimize(model, **options)
    if "sparsify" not in options:
        onnx.checker.check_model(result, full_check=True)
    feeds = {"x": X}
    if "inputs" in options:
        feeds = {"c": run_onnxruntime(graphopt.optimize(model, outputs=["c"]), feeds)[0]}
    np.testing.assert_allclose(run_onnxruntime(result, feeds)[0], run_onnxruntime(model, {"x": X})[0], 1e-2, 1e-6)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Affine<alpha=2.0, beta=0.5>(x)",
        "y = Crop<border=[1, 2, 0, 1]>(x)",
        "y = Crop<border=[2, 1, 0, 0], scale=[2, 3]>(x)",
        "y = ImageScaler<scale=2.0, bias=[1.0, 3.0]>(x)",
        "y = ParametricSoftplus<alpha=2.0, beta=0.5>(x)",
        "t = Scale<scale=3.0>(x)  y = ScaledTanh<alpha=2.0, beta=0.5>(t)",
        "s = Constant<value=int64[1] {1}>()  e = Constant<value=int64[1] {2}>()  y = DynamicSlice(x, s, e, s)",
        "y = MeanVarianceNormalization(x)",
    ],
)
@pytest.mark.parametrize("opset", [10, 18])
def test_operators_of_opset_9_convert(nodes, opset):
    model = old_model(4, 9, nodes)
    result = graphopt.optimize(model, opset=opset)
    onnx.checker.check_model(result, full_check=True)
    np.testing.assert_allclose(*(run_onnxruntime(each, {"x": X})[0] for each in (result, model)), 1e-4, 1e-6)
