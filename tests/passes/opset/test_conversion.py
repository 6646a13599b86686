import json
import warnings
from importlib.resources import files

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.cli.main import main
from graphopt.errors import GraphoptWarning, UnsupportedError, UsageError
from graphopt.ir.schema import newest_opsets, operators, versions
from graphopt.passes.common.onnxruntime_opsets import LAST_LOADABLE
from graphopt.passes.opset import convert_opset
from graphopt.passes.opset.adapters import ADAPTERS
from graphopt.targets.portability import kernel_types
from tests.old_onnx import ONNX_OPSET
from tests.passes.tables import model_text
from tests.support import assert_same_results, build, ops, random_feeds, run_onnxruntime

X, IMAGE = "float[N,3,4] x", "float[1,2,5,6] x"
NORM = "float[2]{1, 2}, float[2]{3, 4}, float[2]{0.5, -1}, float[2]{2, 3}"


def converted(model, opset):
    result = model.copy()
    graphopt.PassManager([convert_opset.configured(opset=opset)]).run(result)
    result.check()
    assert result.graph.opset == opset
    if opset <= ONNX_OPSET:
        onnx.checker.check_model(result.to_proto(), full_check=True)
    return result


def model_at(opset, inputs, body):
    return build(model_text(inputs, body, opset), opset)


# fmt: off
CASES = [
    (7, X, "y = Slice<starts=[1, -3], ends=[3, 100], axes=[1, 2]>(x)"),
    (7, X, "y, y2 = TopK<k=2, axis=1>(x)"),
    (7, X, "y = Clip<min=-0.5>(x); y2 = Clip<max=0.25>(x)"),
    (7, "float16[N,3] x", "y = Clip<min=-0.5, max=1e30>(x)"),
    (7, X, "y = Pad<pads=[0, 1, 0, 0, 0, 2], value=1.5>(x); y2 = Pad<pads=[0, 1, 1, 0, 0, 2], mode=\"edge\">(x)"),
    (7, X, "y, y2 = Split<axis=2>(x); y3, y4 = Split<axis=1, split=[1, 2]>(x)"),
    (7, X, "a = Unsqueeze<axes=[0, 4]>(x); y = Squeeze<axes=[4]>(a)"),
    (7, X, "y = ReduceSum<axes=[1]>(x); y2 = ReduceL2<axes=[2, 1], keepdims=0>(x); y3 = ReduceSumSquare(x)"),
    (7, X, "y = Softmax(x); y2 = LogSoftmax<axis=2>(x); y3 = Hardmax<axis=1>(x); y4 = Softmax<axis=0>(x)"),
    (11, "float[N,3,1] x", "y = Softmax(x); y2 = Softmax<axis=-1>(x); y3 = Softmax<axis=-2>(x)"),
    (7, X, "y = Dropout<ratio=0.3>(x)"),
    (7, IMAGE, f"y = BatchNormalization<spatial=1>(x, {NORM})"),
    (7, "float[3,2,1] x", f"y = BatchNormalization<spatial=0>(x, {NORM.replace('[2]', '[2,1]')})"),
    (7, IMAGE, "y = Upsample<scales=[1.0, 1.0, 1.5, 2.0]>(x)"),
    (9, IMAGE, "y = Upsample<mode=\"linear\">(x, float[4]{1, 1, 2, 1.5})"),
    (10, IMAGE, "y = Resize(x, float[4]{1, 1, 0.7, 0.6}); y2 = Resize(x, float[4]{1, 1, 0.7, 1.7})"),
    (10, IMAGE, "y = Resize<mode=\"linear\">(x, float[4]{1, 1, 0.7, 1.7})"),
    (9, "float[3,2] x, int64[1,2] i, float[1,2] u", "y = Scatter<axis=0>(x, i, u)"),
    (10, IMAGE, "y = RoiAlign<output_height=2, output_width=2>(x, float[1,4]{0.5, 1, 4, 3}, int64[1]{0})"),
    (16, f"{IMAGE}, float[1,2,2,2] g", "y = GridSample(x, g); y2 = GridSample<mode=\"bicubic\">(x, g)"),
    (17, "float[2,4,8,1] x", "y = DFT(x); y2 = DFT<axis=2>(x)"),
    (13, f"{X}, bool c", """y = If(c) <then_branch = t () => (float[N,1,4] a) { a = ReduceMax<axes=[1]>(x) },
                                       else_branch = e () => (float[N,1,4] b) { b = ReduceMin<axes=[1]>(x) }>"""),
]
# fmt: on


@pytest.mark.parametrize(("opset", "inputs", "body"), CASES, ids=[case[2].split("= ")[1][:12] for case in CASES])
def test_every_target_computes_the_same(opset, inputs, body):
    model = model_at(opset, inputs, body)
    for target in (11, 13, 21, 28):
        if opset < target <= min(LAST_LOADABLE.get(op, target) for op in ops(model)):
            result = converted(model, target)
            sizes = (3, 1) if target == 13 and "Softmax" in body else (3, 1, 0)  # Reshape has no allowzero yet
            for size in sizes:
                if size or "TopK" not in body:
                    assert_same_results(model, result, random_feeds(model, size))


def test_softmax_over_the_last_axis_stays_one_node():
    assert ops(converted(model_at(11, X, "y = Softmax<axis=2>(x)"), 13)) == ["Softmax"]


def test_scan_loses_its_batch_axis():
    text = """(float[2,3] s, float[2,4,3] x, float[3] w) => (float[2,3] last, float[2,4,3] y) {
        last, y = Scan("", s, x) <num_scan_inputs=1, directions=[1],
            body = b (float[3] a, float[3] item) => (float[3] sum, float[3] out) {
                sum = Add(a, item)  scaled = Mul(sum, w)  out = Clip<min=0.0>(scaled) }> }"""
    model = build(text, 8)
    assert_same_results(model, converted(model, 21))


def test_training_batch_normalization_gets_its_mode():
    model = build(
        """(float[3,2,4] x, float[2] p) => (float[3,2,4] y, float[2] mean, float[2] var) {
        y, mean, var, a, b = BatchNormalization(x, p, p, p, p) }""",
        9,
    )
    result = converted(model, 15)
    assert result.graph.nodes[0].attributes == {"training_mode": 1}
    assert_same_results(model, result)


def test_group_normalization_gets_parameters_per_channel():
    model = build("""(float[2,4,3] x) => (float[2,4,3] y) <float[2] s = {1, 2}, float[2] b = {3, 4}> {
        y = GroupNormalization<num_groups=2>(x, s, b) }""")
    feeds = random_feeds(model, 1)
    groups = feeds["x"].reshape(2, 2, 6)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = (standard * [[1], [2]] + [[3], [4]]).reshape(2, 4, 3)
    result = graphopt.optimize(model, opset=21)
    assert ops(result) == ["GroupNormalization"]
    np.testing.assert_allclose(run_onnxruntime(result, feeds)[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (17, "() => (float[8] y) <int64 n = {8}> { y = HammingWindow(n) }"),
        (23, "(float[1,2,3,4] q, float[3,1] m) => (float[1,2,3,4] y) { y = Attention(q, q, q, m) }"),
    ],
)
def test_steps_that_onnxruntime_cannot_judge(opset, text):
    model = build(text, opset)
    result, feeds = converted(model, 29), random_feeds(model, 1)
    if opset == 17:
        expected = run_onnxruntime(model, feeds)
    else:  # a term that is the same for every key changes nothing
        expected = run_onnxruntime(build(text.replace("q, m)", "q)"), opset), feeds)
    np.testing.assert_allclose(graphopt.InferenceSession(result).run(None, feeds), expected, atol=1e-5)


FUNCTION = """<ir_version: 8, opset_import: ["" : 13, "local" : 1]>
    g (float[2,3] x) => (float[?,?] y) {{ y = local.f{} (x) }}
    <domain: "local", opset_import: ["" : 13]>
    f <axes> (a) => (b) {{ b = ReduceMax<axes: ints = @axes>(a) }}"""


def test_a_function_passes_its_attribute_on_as_an_input():
    model = build(FUNCTION.format("<axes=[1]>"))
    result = converted(model, 18)
    assert [function.body.opset for function in result.functions.values()] == [18]
    assert_same_results(model, result)


def test_an_attribute_that_a_call_leaves_out_needs_inlining():
    model = build(FUNCTION.format(""))
    with pytest.raises(UnsupportedError, match=r"ReduceMax node for 'b' in function f .* may leave out"):
        converted(model, 18)
    assert_same_results(model, graphopt.optimize(model, opset=18))


@pytest.mark.parametrize(
    ("opset", "text", "message"),
    [
        (6, "(float[2] x) => (float[2] y) { y = Relu(x) }", "conversion starts at opset 7"),
        (9, "(int32[2] x) => (int32[2] y) { y = Erf(x) }", "Erf node for 'y'.*no integers"),
        (10, "(float[2] x) => (bool[2] m) { y, m = Dropout(x) }", "Dropout node for 'y'.*mask is used"),
        (13, "(float[2] x) => (float[2] y) { y = Gelu(x) }", "Gelu node for 'y'.*not a standard operator at opset 13"),
        (
            9,
            "(float[3,2] x, float[2] p) => (float[2] a) { y, m, v, a, b = BatchNormalization(x, p, p, p, p) }",
            "saved mean",
        ),
        (
            8,
            """(int64[1] n, float[1,2] x) => (float[1,2] y) {
            y = Scan(n, x) <num_scan_inputs=1, body = b (float a) => (float c) { c = Neg(a) }> }""",
            "sequence_lens",
        ),
    ],
)
def test_refusals_name_the_node(opset, text, message):
    with pytest.raises(UnsupportedError, match=message):
        graphopt.optimize(build(text, opset), opset=21)


@pytest.mark.parametrize(("opset", "message"), [(6, "from 7 to"), (99, "from 7 to"), ("21", "whole number")])
def test_a_wrong_opset_is_a_usage_error(opset, message):
    with pytest.raises(UsageError, match=message):
        graphopt.optimize(model_at(18, X, "y = Relu(x)"), opset=opset)


def test_the_ir_version_follows_onnx():
    model = build('<ir_version: 3, opset_import: ["" : 7]> g (float[2] x) => (float[2] y) { y = Relu(x) }')
    for opset in range(9, min(newest_opsets()[""], ONNX_OPSET) + 1):
        wanted = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
        assert converted(model, opset).ir_version == wanted


def test_it_stops_where_onnxruntime_would_not_load_the_model():
    model = model_at(15, X, "y = RandomNormalLike(x)")
    with pytest.warns(GraphoptWarning, match="stopping at opset 21.*RandomNormalLike"):
        result = graphopt.optimize(model, opset=23)
    assert result.graph.opset == 21
    assert run_onnxruntime(result, random_feeds(model, 2))[0].shape == (2, 3, 4)
    with warnings.catch_warnings(action="error"):
        assert graphopt.optimize(model, opset=23, force_opset=True).graph.opset == 23


def test_the_table_of_loadable_opsets_covers_the_gaps_in_the_kernels():
    kernels = json.loads(files("graphopt.targets").joinpath("portable_types.json").read_text())
    for op in kernels:
        for schema in versions(op):
            if 7 < schema.since <= 28 and not kernel_types(op, schema.since) and not schema.deprecated:
                defined = onnx.defs.get_schema(op, schema.since)
                expands = defined.has_function or defined.has_context_dependent_function
                assert expands or LAST_LOADABLE[op] == schema.since - 1, op


def test_each_step_without_an_adapter_only_adds():
    for op in (name for name in operators() if "::" not in name):
        for old, new in zip(versions(op), versions(op)[1:], strict=False):
            if new.since <= 7 or op in ADAPTERS.get(new.since, ()):
                continue
            step = f"{op} {new.since}"
            assert not new.deprecated and new.required <= old.required, step
            assert old.attributes.items() <= new.attributes.items(), step
            assert all(old.defaults.get(name) == new.defaults.get(name) for name in old.attributes), step
            for before, after in ((old.inputs, new.inputs), (old.outputs, new.outputs)):
                assert len(before) <= len(after) and all(extra.optional for extra in after[len(before) :]), step
                assert all(
                    a.dtypes <= b.dtypes and a.optional <= b.optional for a, b in zip(before, after, strict=False)
                ), step


def test_the_command_converts_and_refuses(tmp_path, capsys):
    source, target = str(tmp_path / "in.onnx"), tmp_path / "out.onnx"
    graphopt.save(model_at(11, X, "h = HardSigmoid<alpha=0.16666667>(x); y = Mul(x, h)"), source)
    assert main(["optimize", source, str(target), "--opset", "6"]) == 2
    assert "from 7 to" in capsys.readouterr().err and not target.exists()
    assert main(["optimize", source, str(target), "--opset", "21"]) == 0
    assert ops(graphopt.load(target)) == ["HardSwish"]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_softmax_over_several_axes_takes_empty_input_at_opset_13(axis):
    model = build(f"(float[a, b, c] x) => (float[?, ?, ?] y) {{ y = Softmax<axis={axis}>(x) }}", 11)
    result = graphopt.optimize(model, opset=13)
    for shape in [(2, 3, 4), (0, 3, 4), (2, 0, 4), (2, 3, 0), (0, 0, 1)]:
        assert_same_results(model, result, {"x": np.random.default_rng(0).standard_normal(shape, np.float32)})


@pytest.mark.parametrize("columns", [1, 3])
def test_an_attention_mask_of_a_dynamic_width_is_still_broadcast(columns):
    model = build("(float[1,2,3,4] q, float[3,K] m) => (float[1,2,3,4] y) { y = Attention(q, q, q, m) }", 23)
    feeds = random_feeds(model, columns)
    before, after = (
        graphopt.InferenceSession(each).run(None, feeds)[0] for each in (model, graphopt.optimize(model, opset=24))
    )
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_a_clip_of_float16_with_one_bound_keeps_infinity():
    model = converted(build("(float16[1] x) => (float16[1] y) { y = Clip<min=0.0>(x) }", 7), 11)
    assert graphopt.InferenceSession(model).run(None, {"x": np.float16([np.inf])})[0] == np.inf
