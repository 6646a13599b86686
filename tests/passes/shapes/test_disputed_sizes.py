"""Where onnx's inference and the runtimes disagree on a size, the result satisfies both."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphopt
from graphopt.optimizer import optimize_in_place
from tests.support import build, ops, run_onnxruntime

# The opset, the input's shape, constants, nodes from `x` to `p`, and the shape that a run gives.
DISPUTES = {
    "ceil_mode": (
        17,
        [1, 1, 15],
        "",
        "p = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(x)",
        [1, 1, 8],
    ),
    "a stride past the window": (
        18,
        [1, 1, 6],
        "",
        "p = LpPool<kernel_shape=[1], strides=[3], ceil_mode=1>(x)",
        [1, 1, 2],
    ),
    "one axis rounds up": (
        19,
        [1, 1, 7, 6],
        "",
        "p = AveragePool<kernel_shape=[2, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1>(x)",
        [1, 1, 4, 4],
    ),
    "two pools": (
        17,
        [1, 1, 13],
        "",
        """q = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(x)
        p = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(q)""",
        [1, 1, 4],
    ),
    "VALID rounded up": (
        17,
        [1, 1, 6],
        "",
        'p = MaxPool<kernel_shape=[1], strides=[3], auto_pad="VALID", ceil_mode=1>(x)',
        [1, 1, 2],
    ),
    "SAME rounded up": (
        18,
        [1, 1, 8],
        "",
        'p = LpPool<kernel_shape=[3], strides=[4], auto_pad="SAME_UPPER", ceil_mode=1>(x)',
        [1, 1, 2],
    ),
    "pads beside VALID": (
        22,
        [1, 1, 6],
        "",
        'p = MaxPool<kernel_shape=[3], auto_pad="VALID", pads=[1, 1]>(x)',
        [1, 1, 4],
    ),
    "output_padding beside SAME": (
        17,
        [1, 1, 4],
        "float[1, 1, 3] w = {1, 2, 3},",
        'p = ConvTranspose<strides=[2], auto_pad="SAME_UPPER", output_padding=[1]>(x, w)',
        [1, 1, 8],
    ),
    "a small output_shape": (
        17,
        [1, 1, 5],
        "float[1, 1, 2] w = {1, 2},",
        "p = ConvTranspose<output_shape=[4]>(x, w)",
        [1, 1, 4],
    ),
    "a scale": (13, [1, 20], "float[2] s = {1, 0.7},", "p = Resize(x, , s)", [1, 14]),
    "Einsum": (17, [2, 1], "float[1, 4] w = {1, 2, 3, 4},", 'p = Einsum<equation="ij,ij->ij">(x, w)', [2, 4]),
    "PRelu": (17, [2, 1], "float[4] w = {1, 2, 3, 4},", "p = PRelu(x, w)", [2, 4]),
    "Slice": (
        17,
        [4],
        "int64[1] back = {-1}, int64[1] far = {9223372036854775807},",
        "p = Slice(x, back, far, zero, back)",
        [4],
    ),
    "Squeeze": (17, [1, 4], "int64[0] none = {},", "p = Squeeze(x, none)", [4]),
    "SplitToSequence": (
        17,
        [3, 4],
        "int64 one = {1}, int64 first = {0},",
        "q = SplitToSequence<keepdims=0>(x, one)  p = SequenceAt(q, first)",
        [4],
    ),
}
disputes = pytest.mark.parametrize(("opset", "shape", "constants", "nodes", "true"), DISPUTES.values(), ids=DISPUTES)


def assert_satisfies_both(before, after, shape):
    feeds = {"x": np.random.default_rng(0).standard_normal(shape).astype(np.float32)}
    onnx.checker.check_model(after.to_proto(), full_check=True)
    optimizing = onnxruntime.InferenceSession(after.to_proto().SerializeToString())
    for runner in (optimizing, graphopt.InferenceSession(after, providers=["CPUExecutionProvider"])):
        for got, want in zip(runner.run(None, feeds), run_onnxruntime(before, feeds), strict=True):
            np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True)
    assert graphopt.optimize(after).to_proto() == after.to_proto()


def free(shape):
    return f"[{', '.join('?' * len(shape))}]"


@disputes
def test_no_rewrite_relies_on_a_size_that_onnx_does_not_see(opset, shape, constants, nodes, true):
    half = true[-1] // 2
    model = build(
        f"""(float{shape} x) => (float{free(true)} a, float{free(true)} b)
        <{constants} int64[1] zero = {{0}}, int64[1] half = {{{half}}},
         int64[1] all = {{{true[-1]}}}, int64[1] last = {{-1}}>
        {{ {nodes}  a = Slice(p, zero, half, last)  b = Slice(p, half, all, last) }}""",
        opset,
    )
    assert_satisfies_both(model, graphopt.optimize(model), shape)


@disputes
def test_fixed_input_sizes_show_onnx_the_true_size(opset, shape, constants, nodes, true):
    model = build(
        f"""(float[] x) => (float{free(true)} y, int64[?] sizes) <{constants} int64[1] zero = {{0}}>
        {{ {nodes}  y = Concat<axis=0>(p, other)  sizes = Shape(p) }}""",
        opset,
        other=tuple(true),
    )
    result = graphopt.optimize(model, input_shapes={"x": shape})
    assert result.graph.outputs[0].declared.shape == (2 * true[0], *true[1:])
    assert_satisfies_both(model, result, shape)


POOL = "p = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>"


def test_a_size_that_folding_reveals():
    model = build(
        f"""(float[15] x) => (float[1, 1, 8] y) <float[3] f = {{1, 1, 225}}>
        {{ r = Sqrt(f)  s = Cast<to=7>(r)  t = Reshape(x, s)  {POOL}(t)  y = Add(p, w) }}""",
        17,
        w=(8,),
    )
    assert_satisfies_both(model, graphopt.optimize(model), [15])


def test_an_output_that_is_declared_with_the_size_of_onnx_keeps_its_node():
    model = build(f"(float[1, 1, 15] x) => (float[1, 1, 9] p) {{ {POOL}(x) }}", 17)
    result = graphopt.optimize(model)
    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert result.graph.nodes[0].get("ceil_mode") == 1


def test_value_info_from_onnx_does_not_hold_the_node_back():
    model = build(f"(float[1, 1, 15] x) => (int64[3] y) {{ {POOL}(x)  q = Relu(p)  y = Shape(q) }}", 17)
    annotated = graphopt.load(onnx.shape_inference.infer_shapes(model.to_proto()))
    assert graphopt.optimize(annotated).graph.outputs[0].constant.numpy().tolist() == [1, 1, 8]


def test_a_resize_keeps_its_dynamic_batch():
    model = build("(float[N, 20] x) => (float[N, 14] y) <float[2] s = {1, 0.7}> { y = Resize(x, , s) }", 13)
    assert_satisfies_both(model, graphopt.optimize(model), [3, 20])


def test_onnxruntime_shares_no_buffer_by_a_size_that_folding_reveals():
    model = build(
        """(float[1, 2, 9] x) => (float[?, ?, ?] y)
        <float[3] f = {0, 2, 9}, int64[1] start = {0}, int64[1] end = {4}, int64[1] axis = {2}>
        { s = Cast<to=7>(f)  t = Reshape(x, s)  m = ReduceMax<axes=[2]>(t)  p = PRelu(m, w)
          q = Slice(p, start, end, axis)  y = Einsum<equation="bij->ibj">(q) }""",
        14,
        w=(1, 1, 9),
    )
    assert_satisfies_both(model, graphopt.optimize(model), [1, 2, 9])


def test_a_prelu_that_a_dynamic_slope_broadcasts():
    model = build(
        """(float[N, 2, 1] x, int64[1] n) => (float[?, ?, ?] y) <float c = {-1}, int64[1] a = {1}, int64[1] b = {2}>
        { p = PRelu(c, x)  s = Concat<axis=0>(a, b, n)  y = Reshape(p, s) }"""
    )
    result = graphopt.optimize(model)
    onnx.checker.check_model(result.to_proto(), full_check=True)
    feeds = {"x": np.ones((4, 2, 1), np.float32), "n": np.array([4])}
    np.testing.assert_array_equal(run_onnxruntime(result, feeds), run_onnxruntime(model, feeds))
    assert graphopt.optimize(result).to_proto() == result.to_proto()


def test_no_node_is_added_where_the_wrong_size_does_no_harm():
    model = build("(float[2, 1] x) => (float[?, ?] y) { y = PRelu(x, w) }", w=(4,))
    assert ops(graphopt.optimize(model)) == ["PRelu"]


@pytest.mark.filterwarnings("error")
def test_a_dispute_that_no_edit_ends_is_left_alone():
    model = build("""(float[1, 1, 0] x) => (float[?, ?, ?] y)
        { y = MaxPool<kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER">(x) }""")
    assert not optimize_in_place(model).changed


@pytest.mark.parametrize(("auto_pad", "pads", "length"), [("VALID", [2, 0], 4), ("SAME_UPPER", [0, 0], 5)])
def test_a_convolution_with_two_paddings_keeps_the_one_that_kernels_follow(auto_pad, pads, length):
    model = build(
        f"""(float[1, 1, 5] x) => (float[?, ?, ?] y) <float[1, 1, 2] w = {{1, 2}}>
        {{ p = Conv<auto_pad="{auto_pad}", pads={pads}>(x, w)  y = Relu(p) }}"""
    )
    (y,) = run_onnxruntime(graphopt.optimize(model), {"x": np.ones((1, 1, 5), np.float32)})
    assert y.shape == (1, 1, length)
