"""Quantized models, lowered and native, against the NumPy kernels of the nodes as they were written."""

import numpy as np
import pytest

from graphopt.runtime.cpu.codegen import llvm
from tests.runtime.cpu.support import Fixed, Net, check_node, commands, lower, sample


class Quantized(Net):
    """Its scales are powers of two, so that the float layers are exact too and every bit can be compared."""

    def __init__(self, seed=0, dtype="u1", opset=21):
        super().__init__(opset)
        self.rng, self.dtype = np.random.default_rng(seed), np.dtype(dtype)

    def grid(self, scale):
        return Fixed(np.float32(scale)), Fixed(
            (self.rng.integers(90, 160) - 128 * (self.dtype == "i1")).astype(self.dtype)
        )

    def input(self, *shape):
        return self.DequantizeLinear(sample(self.rng, shape, self.dtype), *self.grid(1 / 32))

    def weights(self, *shape, axis=0):
        scales = np.float32(2) ** self.rng.integers(-9, -6, shape[axis]).astype("f4")
        return self.DequantizeLinear(Fixed(sample(self.rng, shape, "i1")), Fixed(scales), axis=axis)

    def bias(self, count):
        return self.DequantizeLinear(Fixed(self.rng.integers(-999, 999, count, "i4")), Fixed(np.float32(2**-10)))

    def rounded(self, x, grid=None):
        grid = grid or self.grid(1 / 16)
        return self.DequantizeLinear(self.QuantizeLinear(x, *grid), *grid)

    def layer(self, x, channels, filters, size=1, group=1):
        w = self.weights(filters, channels // group, size, size)
        return self.Conv(x, w, self.bias(filters), pads=[size // 2] * 4, group=group)

    def lowered(self, *outputs, **options):
        self.executor = self.check(*outputs, prepare=lower, **{"tolerance": 0} | options)
        return [node.op_type for node in self.executor.model.graph]


@pytest.mark.parametrize("dtype", ["u1", "i1"])
@pytest.mark.parametrize("activation", [None, "Relu", "Clip", "HardSigmoid"])
def test_a_convolution_with_its_activation(dtype, activation):
    net = Quantized(dtype=dtype)
    y = net.layer(net.input(2, 5, 6, 7), 5, 70, 3)
    if activation:
        y = getattr(net, activation)(y, *[Fixed(np.float32(bound)) for bound in (-0.7, 2.3) if activation == "Clip"])
    assert net.lowered(net.QuantizeLinear(y, *net.grid(1 / 16))) == ["ConvInteger", "Map"]


def test_a_residual_block_is_one_command_for_each_layer():
    net = Quantized()
    codes = net.QuantizeLinear(sample(net.rng, (1, 8, 1, 1)), *(grid := net.grid(1 / 32)))
    x = net.DequantizeLinear(codes, *grid)
    for _ in range(2):
        shortcut, y = net.rounded(net.layer(x, 8, 8)), net.rounded(net.Relu(net.layer(x, 8, 8)))
        x = net.rounded(net.Relu(net.Add(net.rounded(net.layer(y, 8, 8)), shortcut)))
    assert net.lowered(x).count("ConvInteger") == 6
    stored = {node.output.dtype.name for node in net.executor.model.graph.nodes[:-1] if node.op_type == "Map"}
    assert stored == {"UINT8"}
    if llvm.host().has_byte_products:  # elsewhere the activations are converted first
        assert commands(net.executor) == 7


def test_depthwise_pooled_and_joined():
    net = Quantized()
    x, grid = net.input(1, 20, 9, 9), net.grid(1 / 16)
    pooled = net.rounded(
        net.MaxPool(net.rounded(net.layer(x, 20, 20, 3, 20), grid), kernel_shape=[3, 3], pads=[1] * 4), grid
    )
    joined = net.Flatten(net.rounded(net.Concat(pooled, x, axis=1), grid))
    net.lowered(net.rounded(joined, grid))
    moves = [node for node in net.executor.model.graph if node.op in ("MaxPool", "Concat", "Flatten")]
    assert [node.output.dtype.name for node in moves] == ["UINT8"] * 3


@pytest.mark.parametrize("form", ["MatMul", "Gemm", "transposed", "dynamic"])
def test_products(form):
    net = Quantized()
    x = net.input(9, 30)
    if form == "dynamic":
        x = net.DequantizeLinear(*net.DynamicQuantizeLinear(sample(net.rng, (2, 9, 30)), outputs=3))
    w = net.weights(70, 30) if form == "transposed" else net.weights(30, 70, axis=1)
    y = net.MatMul(x, w) if form in ("MatMul", "dynamic") else net.Gemm(x, w, net.bias(70), transB=int(form != "Gemm"))
    assert "MatMulInteger" in net.lowered(net.Mul(y, sample(net.rng, (9, 1))), tolerance=1e-6)


@pytest.mark.parametrize("reason", ["scales along the depth", "scales by channel", "alpha", "too deep"])
def test_what_integers_cannot_sum(reason):
    net, depth = Quantized(), 34000 if reason == "too deep" else 8
    x, w = net.input(3, depth), net.weights(depth, 8, axis=int(reason != "scales along the depth"))
    if reason == "scales by channel":
        x = net.DequantizeLinear(sample(net.rng, (3, 8), "u1"), Fixed(sample(net.rng, (8,))))
    assert "MatMulInteger" not in net.lowered(net.Gemm(x, w, alpha=2.0 if reason == "alpha" else 1.0), tolerance=1e-5)


def test_a_result_that_is_also_read_as_floats():
    net = Quantized()
    y = net.layer(net.input(1, 4, 5, 5), 4, 4)
    assert "ConvInteger" in net.lowered(y, net.rounded(net.Relu(y)))


@pytest.mark.parametrize("seed", range(8))
def test_qlinear_operators_keep_every_bit(seed):
    net, rng = Net(), np.random.default_rng(seed)
    wrap = Fixed if seed % 4 < 3 else np.asarray

    def grid(dtype, scale, *shape):
        return wrap(np.asarray(rng.uniform(scale, 2 * scale, shape), "f4")), wrap(sample(rng, shape, dtype))

    x_type, w_type, y_type = rng.choice(["u1", "i1"], 3)
    parameters = grid(x_type, 0.02), grid(w_type, 0.01, *[20][: rng.integers(2)]), grid(y_type, 0.1)
    x, w = [((2, 6, 5, 5), (20, 6, 3, 3)), ((2, 7, 33), (33, 20))][seed % 2]
    inputs = sample(rng, x, x_type), *parameters[0], wrap(sample(rng, w, w_type)), *parameters[1], *parameters[2]
    bias = wrap(rng.integers(-999, 999, 20, "i4"))
    y = net.QLinearMatMul(*inputs) if seed % 2 else net.QLinearConv(*inputs, bias, pads=[1, 0, 1, 2])
    net.check(y, prepare=lower)


@pytest.mark.parametrize("dtype", ["u1", "i1"])
@pytest.mark.parametrize("scale", [1, 0.3, -0.5, 0])
def test_ties_and_extremes_are_quantized_as_by_numpy(dtype, scale):
    x = np.float32([*np.arange(-300, 300) / 2, np.nan, np.inf, -np.inf, 3e38, -0.0])
    grid = Fixed(np.float32(scale)), Fixed(np.array(37, dtype))
    check_node("QuantizeLinear", x, *grid)
    for other in 37, 38:
        net = Net()
        y = net.DequantizeLinear(net.QuantizeLinear(x, *grid), Fixed(np.float32(0.7)), Fixed(np.array(other, dtype)))
        net.check(y, prepare=lower, tolerance=0)
