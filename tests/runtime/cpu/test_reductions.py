import numpy as np
import pytest

from tests.runtime.cpu.support import Fixed, Net, check_node, commands, lower, random_shape, sample

SIZES = (1, 2, 3, 5, 8, 9, 17, 41)


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2"])
def test_any_axes_in_any_layout(op):
    rng = np.random.default_rng(0)
    for trial in range(30):
        rank = rng.integers(4 + (op == "ReduceSum"))
        x = sample(rng, random_shape(rng, rank, SIZES), special=trial % 3 == 0)
        axes = np.flatnonzero(rng.random(rank) < 0.5) - rank * rng.integers(2)
        flags = {"keepdims": trial % 2, "noop_with_empty_axes": int(rng.integers(2))}
        check_node(op, x, Fixed(axes), **flags)


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 70001), 1), ((70001, 3), 0), ((2, 700, 1061), 1), ((1 << 22,), 0), ((200, 33, 33), 0)]
)
def test_long_sums_stay_accurate(shape, axis):
    x, net = np.random.default_rng(0).random(shape, np.float32), Net()
    executor = net.check(net.ReduceMean(x, Fixed([axis]), keepdims=0), tolerance=1e-4)
    np.testing.assert_allclose(executor.run(net.feeds)[0], x.mean(axis, np.float64), rtol=1e-6)


def test_many_short_rows():
    rng, net = np.random.default_rng(0), Net()
    x = net.value(sample(rng, (2, 301, 3), strided=False, special=True))
    net.check(net.Div(x, net.ReduceL2(x, Fixed([2]))), net.Add(x, sample(rng, (3,))), prepare=lower)


def test_empty_tensors_and_negative_zeros():
    check_node("ReduceSum", np.zeros((0, 3), np.float32), Fixed([1]))
    check_node("ReduceMax", np.zeros((0, 3), np.float32), Fixed([0]), native=False)
    zeros = np.full((2, 5), -0.0, np.float32)
    assert np.signbit(check_node("ReduceSum", zeros).run({"x0": zeros})[0]).all()


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
def test_global_pools(op):
    rng = np.random.default_rng(0)
    for _ in range(8):
        check_node(op, sample(rng, random_shape(rng, rng.integers(3, 5), SIZES), special=True))


@pytest.mark.parametrize(("op", "opset"), [("Softmax", 21), ("LogSoftmax", 21), ("Softmax", 11)])
def test_softmax(op, opset):
    rng = np.random.default_rng(0)
    for trial in range(25):
        rank = rng.integers(1, 4)
        x = sample(rng, random_shape(rng, rank, (0, *SIZES)), special=trial % 2)
        check_node(op, x, axis=int(rng.integers(-rank, rank)), opset=opset)
    check_node(op, np.float32([[-np.inf, -np.inf], [-np.inf, 3], [3e38, -3e38], [7, 7]]), opset=opset)
    check_node(op, sample(rng, (3, 9001)) * 5, opset=opset)


def test_log_softmax_keeps_a_small_remainder():
    x = np.float32([0, -30])
    np.testing.assert_allclose(check_node("LogSoftmax", x).run({"x0": x})[0], [-np.exp(-30), -30], rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "parameters", "attributes"),
    [
        ("LayerNormalization", lambda shape: [shape[-1:]] * 2, {}),
        ("LayerNormalization", lambda shape: [shape[1:]], {"axis": 1}),
        ("RMSNormalization", lambda shape: [shape[-1:]], {"opset": 23}),
        ("InstanceNormalization", lambda shape: [shape[1:2]] * 2, {}),
        ("BatchNormalization", lambda shape: [shape[1:2]] * 4, {}),
        ("GroupNormalization", lambda shape: [shape[1:2]] * 2, {"num_groups": 3}),
        ("GroupNormalization", lambda shape: [(3,)] * 2, {"num_groups": 3, "opset": 18}),
        ("LpNormalization", lambda shape: [], {"axis": 1}),
    ],
)
def test_normalizations(op, parameters, attributes):
    rng = np.random.default_rng(0)
    for trial in range(6):
        shape = (trial % 3, 3 * int(rng.choice(SIZES)), int(rng.choice(SIZES[2:])))
        given = [np.abs(sample(rng, sizes)) for sizes in parameters(shape)]
        check_node(op, sample(rng, shape, special=trial > 3), *given, **attributes)


def test_a_spelled_out_normalization_stores_only_its_statistics():
    rng, net = np.random.default_rng(0), Net(17)
    x = net.Add(
        net.MatMul(sample(rng, (9, 40), strided=False), Fixed(sample(rng, (40, 50)))), Fixed(sample(rng, (50,)))
    )
    centred = net.Sub(x, net.ReduceMean(x, axes=[-1]))
    deviation = net.Sqrt(net.ReduceMean(net.Mul(centred, centred), axes=[-1]))
    assert commands(net.check(net.Relu(net.Div(centred, deviation)), prepare=lower)) == 5


def test_a_product_that_two_loops_of_a_chain_read_is_not_overwritten():
    rng, net = np.random.default_rng(0), Net()
    product = net.MatMul(sample(rng, (1, 9)), Fixed(sample(rng, (9, 9))))
    net.check(net.Add(net.Mul(net.Relu(product), sample(rng, (4, 9))), product), prepare=lower)


def test_a_chain_ends_where_axes_are_dropped():
    rng, net = np.random.default_rng(0), Net()
    x = net.value(sample(rng, (7, 7)))
    scale = net.Exp(net.ReduceSum(net.Tanh(x), Fixed([1]), keepdims=0))
    net.check(net.LayerNormalization(net.Mul(x, scale), net.Neg(scale)), prepare=lower)


@pytest.mark.parametrize("dtype", ["u1", "i1"])
@pytest.mark.parametrize("shape", [(), (5,)])
def test_quantization(dtype, shape):
    rng = np.random.default_rng(0)
    scale, zero_point = np.asarray(np.abs(sample(rng, shape)) / 50), sample(rng, shape, dtype)
    check_node("DequantizeLinear", sample(rng, (3, 5, 19), dtype), scale, zero_point, tolerance=0)
    check_node("QuantizeLinear", sample(rng, (3, 5, 19), special=True), scale, zero_point)
