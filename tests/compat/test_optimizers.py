"""The calls that real projects make to onnxsim and onnxslim."""

import numpy as np
import onnx
import onnxsim as original_onnxsim
import pytest

import graphopt
from graphopt import GraphoptError, GraphoptWarning
from graphopt.compat import onnxsim, onnxslim
from graphopt.manager.catalog import builtin_passes
from tests.reporting.models import layers
from tests.support import assert_same_results, build, parse, run_onnxruntime

X = np.random.default_rng(0).standard_normal((2, 2, 4, 4)).astype(np.float32)


@pytest.fixture
def proto():
    return layers().to_proto()


@pytest.fixture
def path(proto, tmp_path):
    onnx.save(proto, tmp_path / "m.onnx")
    return str(tmp_path / "m.onnx")


@pytest.fixture
def broken(monkeypatch):
    """An optimizer that turns Relu into Neg."""

    def spoil(model, **_):
        for node in [node for node in model.graph if node.op == "Relu"]:
            model.graph.replace_uses(node.output, model.graph.add_node("Neg", node.inputs, before=node).output)
        return model

    monkeypatch.setattr(onnxsim, "optimize", lambda model, **_: spoil(model.copy()))
    monkeypatch.setattr(onnxslim, "optimize_in_place", spoil)


def ops(proto):
    return [node.op_type for node in proto.graph.node]


def shape(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_the_plain_calls(proto, path):
    before = proto.SerializeToString()
    simplified, ok = onnxsim.simplify(proto)
    assert ok is True
    for result in (simplified, onnxsim.simplify(path, 3)[0], onnxslim.slim(proto), onnxslim.slim(path)):
        assert isinstance(result, onnx.ModelProto) and ops(result) == ["Conv", "Relu"]
        assert_same_results(graphopt.load(proto), result)
    assert proto.SerializeToString() == before
    assert onnxsim.__version__[0].isdigit() and onnxslim.__version__[0].isdigit()


@pytest.mark.parametrize(
    ("options", "batch"),
    [
        ({"dynamic_input_shape": True, "input_shapes": {"x": [2, 2, 4, 4]}}, "N"),
        ({"dynamic_input_shape": False, "input_shapes": None}, "N"),
        ({"input_shapes": {"x": [2, 2, 4, 4]}}, 2),
        ({"overwrite_input_shapes": {None: (2, 0, -1, 4)}}, 2),
        ({"test_input_shapes": {None: [5, 2, 4, 4]}}, "N"),
        ({"input_data": {"x": X}}, "N"),
    ],
)
def test_simplify_with_shapes(proto, options, batch):
    result, ok = onnxsim.simplify(proto, check_n=2, **options)
    assert (ok, shape(result.graph.input[0]), shape(result.graph.output[0])[0]) == (True, [batch, 2, 4, 4], batch)


def test_options_that_keep_batch_normalization(proto):
    results = [
        onnxsim.simplify(proto, 0, False)[0],
        onnxsim.simplify(proto, 0, True, True)[0],
        onnxsim.simplify(proto, skipped_optimizers=["fuse_bn_into_conv"])[0],
        onnxslim.slim(proto, skip_fusion_patterns=["FusionConvBN"]),
        onnxslim.slim(proto, skip_fusion_patterns="fold_batch_normalization"),
        onnxslim.slim(proto, skip_optimizations=["graph_fusion"]),
    ]
    assert all("BatchNormalization" in ops(result) and "Identity" not in ops(result) for result in results)


def test_every_mapped_name_is_a_pass():
    tables = onnxsim._OPTIMIZERS, onnxslim._OPTIMIZATIONS, onnxslim._PATTERNS
    assert {name for table in tables for names in table.values() for name in names} <= builtin_passes().keys()


def test_folding_annotations_and_initializers():
    proto = parse(
        "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { s = Sin(w) a = Add(x, s) y = Abs(a) }"
    )
    assert ops(onnxsim.simplify(proto)[0]) == ops(onnxslim.slim(proto)) == ["Add", "Abs"]
    assert len(onnxsim.simplify(proto, mutable_initializer=True)[0].graph.input) == 2
    assert "Sin" in ops(onnxsim.simplify(proto, skip_constant_folding=True)[0])
    assert not onnxsim.simplify(proto, skip_shape_inference=True)[0].graph.value_info
    assert not onnxslim.slim(proto, no_shape_infer=True).graph.value_info


def test_size_thresholds():
    text = "(float[N] x) => (float[N] y) <int64[1] s = {500}> { z = ConstantOfShape(s) c = Cos(z) y = Add(x, c) }"
    assert ops(onnxsim.simplify(parse(text), tensor_size_threshold="4KB")[0]) == ["Add"]
    assert onnxsim.simplify(parse(text), tensor_size_threshold="1KB")[0].ByteSize() < 1000
    assert onnxslim.slim(parse(text), size_threshold=1000).ByteSize() < 1000


def test_outputs_opset_and_output_path(tmp_path):
    proto = parse("(float[2] x) => (float[2] y, float[2] z) { y = Sin(x) z = Cos(x) }")
    options = {"unused_output": ["z"], "target_opset_version": 21, "output_path": tmp_path / "o.onnx"}
    result, ok = onnxsim.simplify(proto, 1, **options)
    assert (ok, ops(result), result.opset_import[0].version) == (True, ["Sin"], 21)
    assert onnx.load(tmp_path / "o.onnx") == result


def test_slim_in_place_with_external_data(tmp_path):
    model, path = (
        build("(float[64] x) => (float[64] y) { i = Identity(x) y = MatMul(i, w) }", w=(64, 64)),
        tmp_path / "m",
    )
    graphopt.save(model, path)
    assert onnxslim.slim(str(path), str(path), save_as_external_data=True, model_check=True) is None
    assert (tmp_path / "m.data").exists() and ops(onnx.load(path)) == ["MatMul"]


def test_slim_with_shapes_a_cut_and_real_feeds(proto, tmp_path):
    np.save(tmp_path / "x.npy", X)
    options = {"input_shapes": ["x:2,2,4,4"], "outputs": ["n"], "model_check_inputs": [f"x:{tmp_path / 'x.npy'}"]}
    result = onnxslim.slim(proto, model_check=True, **options)
    assert (ops(result), shape(result.graph.output[0])) == (["Conv"], [2, 3, 4, 4])


def test_slim_to_half_precision_takes_and_returns_float16(proto):
    result = onnxslim.slim(proto, dtype="fp16")
    onnx.checker.check_model(result, full_check=True)
    assert (ops(result), result.graph.input[0].name, result.graph.output[0].name) == (["Conv", "Relu"], "x", "y")
    [found], [expected] = run_onnxruntime(result, {"x": X.astype(np.float16)}), run_onnxruntime(proto, {"x": X})
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, expected, atol=2e-2)
    with pytest.raises(GraphoptError, match="fp32"):
        onnxslim.slim(result, dtype="fp32")


@pytest.mark.usefixtures("broken")
def test_a_failed_check_writes_nothing(proto, tmp_path):
    with pytest.warns(GraphoptWarning, match="did not pass"):
        assert onnxsim.simplify(proto, check_n=1, output_path=tmp_path / "o.onnx")[1] is False
    with pytest.raises(GraphoptError, match="did not pass"):
        onnxslim.slim(proto, tmp_path / "o.onnx", model_check=True)
    assert not list(tmp_path.iterdir())


def test_a_check_that_cannot_run_is_no_pass():
    proto = parse('<ir_version: 10, opset_import: ["" : 18, "d" : 1]> g (float[2] x) => (float[2] y) { y = d.Op(x) }')
    with pytest.warns(GraphoptWarning, match="no verdict"):
        assert onnxsim.simplify(proto, check_n=1)[1] is False


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (onnxsim.simplify, {"custom_lib": "ops.so"}, "custom_lib"),
        (onnxsim.simplify, {"check_hazards": True}, "check_hazards"),
        (onnxsim.simplify, {"input_fill": "twos"}, "input_fill"),
        (onnxsim.simplify, {"output_path": "m.ort"}, "own format"),
        (onnxsim.simplify, {"initializers_as_constants": False}, "initializers_as_constants"),
        (onnxsim.simplify, {"skip_bn": True}, "no option 'skip_bn'"),
        (onnxsim.simplify, {"skipped_optimizers": ["fuse_bn_into_con"]}, "did you mean 'fuse_bn_into_conv'"),
        (onnxsim.simplify, {"test_input_shapes": {"image": [1]}}, "unknown input"),
        (onnxsim.simplify, {"unused_output": ["y"]}, "every output"),
        (onnxsim.simplify, {"tensor_size_threshold": "big"}, "such as"),
        (onnxslim.slim, {"dtype": "int8"}, "dtype"),
        (onnxslim.slim, {"outputs": ["n:fp16"]}, "infers the type"),
        (onnxslim.slim, {"input_shapes": ["x=1,2"]}, "as in"),
        (onnxslim.slim, {"skip_fusion_patterns": ["Nothing"]}, "unknown fusion pattern"),
    ],
)
def test_no_option_is_ignored(proto, function, options, words):
    with pytest.raises(GraphoptError, match=words):
        function(proto, **options)


def test_an_unsupported_option_may_be_given_its_default():
    assert ops(onnxsim.simplify(layers().to_proto(), providers=None, input_fill="random")[0]) == ["Conv", "Relu"]


def test_bodies_are_always_optimized_as_in_onnxsim():
    branching = parse("""(bool c, float[2] x) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] p) { i = Identity(x) p = Neg(i) },
        else_branch = b () => (float[2] q) { q = Abs(x) }> }""")
    for simplify in (onnxsim.simplify, original_onnxsim.simplify):
        assert b"Identity" not in simplify(branching, include_subgraph=False)[0].SerializeToString()


def test_a_custom_rewriter_takes_turns_with_the_optimizer():
    proto = parse("(float[2] x) => (float[2] y) { s = Sin(x) c = Cos(s) y = Abs(c) }")

    def drop_one(model):
        node = next((node for node in model.graph.node if node.op_type in ("Sin", "Cos")), None)
        if node is None:
            return False
        node.op_type = "Identity"

    assert ops(onnxsim.simplify(proto, custom_rewriter=drop_one)[0]) == ["Abs"]
    assert ops(onnxsim.simplify(proto, custom_rewriter=lambda model: model)[0]) == ["Sin", "Cos", "Abs"]


@pytest.mark.parametrize(
    ("factor", "options", "passes"),
    [
        (1.01, {}, False),
        (1.01, {"check_rtol": 0.1}, True),
        (1.01, {"check_atol": 0.1, "input_fill": "ones"}, True),
        (1.01, {"check_atol": 0.1, "input_fill": "arange"}, False),
        (1.01, {"input_fill": "zeros"}, True),
        (1.000001, {}, True),
        (1.000001, {"check_rtol": 0, "check_atol": 0}, False),
    ],
)
@pytest.mark.filterwarnings("ignore:the check did not pass")
def test_the_check_takes_tolerances_and_a_fill(factor, options, passes):
    text = "(float[50] x) => (float[50] y) <float k = {%r}> { y = Mul(x, k) }"
    _, ok = onnxsim.simplify(parse(text % 3.0), 1, custom_rewriter=lambda _: parse(text % (3 * factor)), **options)
    assert ok is passes


@pytest.mark.parametrize(("threshold", "files"), [("1KB", ["m.onnx", "m.onnx.data"]), ("1MB", ["m.onnx"])])
def test_the_external_data_threshold(tmp_path, threshold, files):
    proto = build("(float[64] x) => (float[64] y) { y = MatMul(x, w) }", w=(64, 64)).to_proto()
    onnxsim.simplify(proto, output_path=tmp_path / "m.onnx", external_data_threshold=threshold)
    assert sorted(file.name for file in tmp_path.iterdir()) == files


def test_a_report_that_is_not_made_is_a_warning(proto):
    with pytest.warns(GraphoptWarning, match="certify"):
        assert ops(onnxsim.simplify(proto, certify=True, range_opt=True)[0]) == ["Conv", "Relu"]


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("fuse_consecutive_log_softmax", "s = Softmax(x) y = Log(s)"),
        ("fuse_consecutive_mul", "a = Mul(x, two) y = Mul(a, two)"),
        ("eliminate_nop_with_unit", "a = Mul(x, one) y = Sin(a)"),
        ("eliminate_nop_concat", "a = Concat<axis = 0>(x) y = Sin(a)"),
        ("eliminate_nop_split", "a = Split<num_outputs = 1>(x) y = Sin(a)"),
        ("eliminate_nop_expand", "a = Expand(x, same) y = Sin(a)"),
        ("fuse_consecutive_reshapes", "a = Reshape(x, flat) y = Reshape(a, same)"),
    ],
)
def test_a_skipped_optimizer_leaves_its_nodes(name, body):
    constants = "float one = {1}, float two = {2}, int64[2] same = {2, 3}, int64[1] flat = {6}"
    proto = parse(f"(float[2, 3] x) => (float[2, 3] y) <{constants}> {{ {body} }}")
    assert ops(onnxsim.simplify(proto, skipped_optimizers=[name])[0]) == ops(proto)


@pytest.mark.parametrize("options", [{"size_threshold": "1MB"}, {"model_check_inputs": ["x:absent.npy"]}])
def test_slim_names_the_argument_that_it_cannot_read(proto, options):
    with pytest.raises(GraphoptError, match=next(iter(options))):
        onnxslim.slim(proto, **options)
