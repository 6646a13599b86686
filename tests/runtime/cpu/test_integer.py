import subprocess
import sys

import numpy as np
import pytest

from graphopt.runtime.cpu.codegen import Builder, CPUTarget, llvm
from graphopt.runtime.cpu.ops.integer import formats, panels, tiles
from graphopt.runtime.cpu.ops.integer.formats import OperandFormat
from graphopt.runtime.cpu.provider import TunedProvider
from graphopt.runtime.executor import Executor
from tests.runtime.cpu.support import Fixed, Net, check_node, random_shape, sample, tuned, with_open_sizes


@pytest.fixture(params=OperandFormat, ids=lambda format: format.name.lower())
def format(request, monkeypatch):
    """Each processor's choice. Where this one lacks the instruction, plain arithmetic stands in for it."""

    def choose(target, *, are_small):
        return OperandFormat.PAIRS if request.param is OperandFormat.SMALL_BYTES and not are_small else request.param

    monkeypatch.setattr(panels, "best_format", choose)
    return request.param


def draw_weights(rng, shape, columns):
    """With their zero points: small and centred, centred, or anywhere. Some are not constant."""
    dtype, kind = rng.choice(["u1", "i1"]), rng.integers(4)
    weights, zero = sample(rng, shape, dtype), sample(rng, [(), (columns,)][rng.integers(2)], dtype)
    if kind < 2:
        middle = 128 * (dtype == "u1")
        reach = 64 if kind else 127
        weights, zero = (
            rng.integers(middle - reach, middle + reach + 1, shape).astype(dtype),
            zero * 0 + zero.dtype.type(middle),
        )
    wrap = Fixed if rng.random() < 0.8 else np.asarray
    return wrap(weights), wrap(zero) if zero.any() or rng.random() < 0.5 else None


def draw_codes(rng, shape):
    dtype = rng.choice(["u1", "i1"])
    zero = sample(rng, (), dtype)
    return sample(rng, shape, dtype), [None, zero, Fixed(zero)][rng.integers(3)]


def test_products_are_exact(format):
    rng = np.random.default_rng(format.value)
    for trial in range(16):
        rows, depth, columns = random_shape(rng, 3, (1, 2, 7, 16, 33, 50, 64, 70, 130))
        a, a_zero = draw_codes(rng, [(rows, depth), (2, rows, depth), (depth,), (2, 1, depth), (0, depth)][trial % 5])
        b, b_zero = draw_weights(rng, (*[(), (), (2,)][trial % 3], depth, columns), columns)
        check_node("MatMulInteger", a, b, a_zero, b_zero)


def check_convolution(rng, groups, channels, filters):
    rank = int(rng.choice([1, 2, 2, 2, 3]))
    kernel, strides, dilations = (random_shape(rng, rank, sizes) for sizes in [(1, 2, 3), (1, 1, 2), (1, 1, 2)])
    x, x_zero = draw_codes(rng, (rng.integers(1, 3), groups * channels, *random_shape(rng, rank, (5, 6, 9))))
    w, w_zero = draw_weights(rng, (groups * filters, channels, *kernel), groups * filters)
    if rng.random() < 0.5:  # as one layer leaves it for the next
        x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    pads = random_shape(rng, 2 * rank, [(0,), (0, 1, 2)][rng.integers(2)])
    check_node("ConvInteger", x, w, x_zero, w_zero, group=groups, strides=strides, dilations=dilations, pads=pads)


def test_convolutions_are_exact(format):
    rng = np.random.default_rng(format.value)
    for _ in range(12):
        check_convolution(rng, int(rng.choice([1, 1, 3])), *random_shape(rng, 2, (1, 3, 4, 16, 21, 70)))


@pytest.mark.parametrize("channels", [2, 7, 16, 24, 48, 64, 100])
def test_depthwise_layers_are_exact(channels):
    check_convolution(np.random.default_rng(channels), channels, 1, 1)


def test_the_widest_products_are_exact(format):
    a = np.full((7, 4001), 255, np.uint8)
    for weight in -128, -65, -64, 64, 65, 127:
        check_node("MatMulInteger", a, Fixed(np.full((4001, 17), weight, np.int8)), np.array(3, np.uint8))
    check_node("MatMulInteger", a, Fixed(np.full((4001, 17), -128, np.int8)), None, Fixed(np.int8(127)))


@pytest.mark.parametrize("dtype", ["u1", "i1"])
@pytest.mark.parametrize("channels", [3, 64, 70])
def test_pooled_bytes_are_exact(dtype, channels):
    x = sample(np.random.default_rng(0), (2, channels, 9, 20), dtype)
    check_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])


@pytest.mark.parametrize("lanes", sorted({4, 8, 16} - {llvm.host().lanes}))
def test_other_vector_widths(lanes):
    native = {4: "signed_bytes", 8: "small_bytes", 16: "bytes and not _bytes"}[lanes]
    chosen = f"exact and ({native} or depthwise or pooled)"
    subprocess.run([sys.executable, "-m", "tests.runtime.cpu.widths", str(lanes), __file__, "-k", chosen], check=True)


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "are_small", "instruction"),
    [
        ("x86_64", "cascadelake", "avx avx2 avx512bw avx512vnni", False, "vpdpbusd"),
        ("x86_64", "alderlake", "avx avx2 avxvnni", False, "{vex}\tvpdpbusd"),
        ("x86_64", "haswell", "avx avx2", True, "vpmaddubsw"),
        ("x86_64", "haswell", "avx avx2", False, "vpmaddwd"),
        ("aarch64", "neoverse-n1", "neon dotprod", False, "sdot"),
        ("aarch64", "cortex-a72", "neon", True, "smull"),
    ],
)
def test_each_processor_gets_its_instruction(triple, cpu, features, are_small, instruction):
    target = CPUTarget(f"{triple}-unknown-linux-gnu", cpu, tuple(features.split()))
    format = formats.best_format(target, are_small=are_small)
    operands = tuple, format.left, format.left, np.dtype("i4"), np.dtype("i8")
    kinds = tuple, operands, 1, (tuple, 1, 1, 1, 1), 3, 3, 6, 2, "call"
    tiles.multiply_bytes.write(k := Builder(target), (kinds, {"format": format, "is_depthwise": False}))
    assert instruction in llvm.compile_module(k.module("kernel"), target, assembly=True).decode()


def test_many_blocks_at_any_size():
    rng, net = np.random.default_rng(0), Net()
    w = sample(rng, (1100, 200), "i1")
    executor = tuned(with_open_sizes(net.model(net.MatMulInteger(np.zeros((2, 1100), "u1"), Fixed(w)))))
    for rows in 5, 2, 49, 241, 600:
        a = sample(rng, (rows, 1100), "u1", strided=False)
        np.testing.assert_array_equal(executor.run({"x0": a})[0], a.astype(float) @ w)
    assert [len(kinds) for kinds in executor.plan().runner._segments.values()] == [1]


def test_packed_weights_come_back_for_numpy(format):
    rng, net = np.random.default_rng(0), Net()
    x, w, zero = sample(rng, (1, 42, 4, 4), "u1"), sample(rng, (140, 21, 3, 3), "u1"), sample(rng, (140,), "u1")
    provider = TunedProvider()
    Executor(net.model(net.ConvInteger(x, Fixed(w), None, Fixed(zero), group=2)), [provider]).run(net.feeds)
    (weight,) = (v.buffer.data for v in provider.engine._constants.values() if v.shape == w.shape)
    assert weight._array is None
    np.testing.assert_array_equal(weight.borrow(), w)


@pytest.mark.parametrize("seed", range(16))
def test_dynamic_quantize(seed):
    rng = np.random.default_rng(seed)
    x = sample(rng, random_shape(rng, 2, (1, 3, 50, 301)))
    check_node("DynamicQuantizeLinear", [x, abs(x), -abs(x), x * 0][seed % 4], outputs=3, tolerance=0)


@pytest.mark.parametrize("odd", [np.nan, np.inf, 3.4e38, 1e-45])
def test_dynamic_quantize_at_the_extremes(odd):
    check_node("DynamicQuantizeLinear", np.float32([odd, 0, -odd]), outputs=3, tolerance=0, native=False)
