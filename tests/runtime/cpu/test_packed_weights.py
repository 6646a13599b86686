import itertools
import subprocess
import sys

import numpy as np
import pytest

import graphopt
from graphopt.ir import DType
from graphopt.passes.lowering.cpu import packing
from graphopt.runtime.cpu.codegen import llvm
from graphopt.runtime.cpu.ops.packed_products import dot_for
from graphopt.runtime.executor import Executor
from tests.runtime.cpu.support import Fixed, Net, assert_close, lower, recordings, sample, tuned, with_open_sizes

BF16 = DType.BFLOAT16.numpy


def codes(rng, shape, dtype):
    low = 0 if dtype.is_unsigned else -(2 ** (dtype.bits - 1))
    return rng.integers(low, low + 2**dtype.bits, shape).astype(dtype.numpy)


def scales_of(rng, shape, exact_in="f4"):
    return (rng.uniform(-1, 1, shape) / 8).astype(exact_in).astype("f4")


def dequantized(net, rng, shape, dtype, block, *, axis=0, zeros=True, exact_in="f4"):
    """A block of 0 is one scale for each position of the other axis."""
    blocks = (
        [-(-size // block) if place == axis else size for place, size in enumerate(shape)]
        if block
        else [shape[1 - axis]]
    )
    points = Fixed(codes(rng, blocks, dtype)) if zeros else None
    operands = Fixed(codes(rng, shape, dtype)), Fixed(scales_of(rng, blocks, exact_in)), points
    return net.DequantizeLinear(*operands, axis=axis if block else 1 - axis, block_size=block)


def operators(executor):
    return [node.op_type for node in executor.model.graph]


def matrices(executor):
    return [node.get("matrix") for node in executor.model.graph if node.get("matrix")]


def microsoft(net, op, *inputs, **attributes):
    net.graph.opsets["com.microsoft"] = 1
    return net.graph.add_node(op, [net.value(x) for x in inputs], attributes, domain="com.microsoft").output


def n_bits(rng, x, bits, block, columns, *, zeros=False, **attributes):
    net, depth = Net(), x.shape[-1]
    blocks = -(-depth // block)
    weights = Fixed(sample(rng, (columns, blocks, block * bits // 8), "u1"))
    points = Fixed(sample(rng, (columns, -(-blocks * bits // 8)), "u1")) if zeros else None
    scales, bias = Fixed(scales_of(rng, (columns, blocks)).astype(x.dtype)), Fixed(sample(rng, (columns,), x.dtype))
    attributes |= {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return net.model(microsoft(net, "MatMulNBits", x, weights, scales, points, None, bias, **attributes))


def session(model, **entries):
    options = graphopt.SessionOptions()
    for key, entry in entries.items():
        options.add_session_config_entry(key, entry)
    return graphopt.InferenceSession(model, options)


def plain(model, feeds):
    return session(model, **{"graphopt.jit": "0"}).run(None, feeds)[0]


def rounded(x, block):
    """To 255 levels in each block, as onnxruntime does it."""
    parts = np.split(x, range(block, x.shape[-1], block), axis=-1)
    steps = [np.abs(part).max(axis=-1, keepdims=True) for part in parts]
    return np.concatenate([np.rint(p * (127 / s)) * (s / 127) for p, s in zip(parts, steps, strict=True)], axis=-1)


FORMATS = [
    (DType.INT4, 32, False, BF16),
    (DType.UINT4, 16, True, "f4"),
    (DType.UINT2, 48, False, "f2"),
    (DType.INT8, 256, True, "f4"),
    (DType.INT8, 0, False, "f4"),
]


@pytest.mark.parametrize(("dtype", "block", "zeros", "exact_in"), FORMATS)
def test_products_with_dequantized_weights(dtype, block, zeros, exact_in):
    rng = np.random.default_rng(block)
    for outer in (), (2, 1), (3,), (2, 7), (0,):
        net, depth, columns = Net(25), int(rng.choice([5, 96, 300, 801])), int(rng.choice([2, 32, 75]))
        weights = dequantized(net, rng, (depth, columns), dtype, block, zeros=zeros, exact_in=exact_in)
        executor = net.check(net.Relu(net.MatMul(sample(rng, (*outer, depth)), weights)), prepare=lower)
        assert operators(executor) == ["PackedMatMul", "Relu"]


@pytest.mark.parametrize("rows", [1, 9])
def test_infinity_and_nan_stay_in_their_places(rows):
    rng, net = np.random.default_rng(0), Net()
    x = sample(rng, (rows, 40))
    x[0, 3] = np.inf
    x[1:2, 39] = np.nan
    net.check(net.MatMul(x, dequantized(net, rng, (40, 20), DType.UINT4, 16)), prepare=lower)


def test_gemm_and_transposed_weights():
    rng, net = np.random.default_rng(0), Net()
    weights = dequantized(net, rng, (20, 40), DType.UINT4, 16, axis=1)
    first = net.Gemm(sample(rng, (3, 40)), weights, Fixed(sample(rng, (3, 1))), transB=1)
    executor = net.check(first, net.MatMul(sample(rng, (40,)), net.Transpose(weights)), prepare=lower)
    assert operators(executor) == ["PackedMatMul", "Add", "PackedMatMul"]
    assert len(set(matrices(executor))) == 1


@pytest.mark.parametrize("reason", ["blocks across", "odd blocks", "infinite scale"])
def test_weights_that_are_not_packed(reason):
    rng, net = np.random.default_rng(0), Net()
    if reason == "infinite scale":
        weights = net.DequantizeLinear(Fixed(codes(rng, (32, 32), DType.INT8)), Fixed(np.float32(np.inf)))
    else:
        weights = dequantized(
            net, rng, (32, 32), DType.INT4, 16 - (reason == "odd blocks"), axis=reason != "odd blocks"
        )
    assert operators(net.check(net.MatMul(sample(rng, (2, 32)), weights), prepare=lower)) == ["MatMul"]


@pytest.mark.parametrize(("bits", "block", "zeros"), [(4, 32, False), (2, 16, True), (8, 128, True)])
def test_matmul_n_bits_rounds_activations_only_at_level_4(bits, block, zeros):
    rng = np.random.default_rng(bits)
    for rows, level in itertools.product([1, 2, 53], [3, 4]):
        x = sample(rng, (rows, 200))
        model = n_bits(rng, x, bits, block, 70, zeros=zeros, accuracy_level=level)
        ours = session(model)
        assert operators(ours._executor) == ["PackedMatMul", "Add"]
        rounds = level == 4 and dot_for(llvm.host(), bits)
        assert_close(ours.run(None, {"x0": x})[0], plain(model, {"x0": rounded(x, block) if rounds else x}))


@pytest.mark.parametrize("lanes", sorted({4, 8} - {llvm.host().lanes}))
def test_narrower_vectors(lanes):
    chosen = "(level_4 and 4-32) or tied_table"
    subprocess.run([sys.executable, "-m", "tests.runtime.cpu.widths", str(lanes), __file__, "-k", chosen], check=True)


def test_rows_that_cannot_be_rounded_go_to_numpy():
    rng = np.random.default_rng(0)
    x = sample(rng, (3, 64))
    model = n_bits(rng, x, 4, 32, 9, zeros=True, accuracy_level=4)
    x[0], x[1, 5] = 0, np.inf
    assert_close(session(model).run(None, {"x0": x})[0], plain(model, {"x0": x}))


def test_a_session_entry_lets_dequantized_products_round():
    rng, net = np.random.default_rng(0), Net()
    model = net.model(
        net.MatMul(x := sample(rng, (2, 64)), dequantized(net, rng, (64, 9), DType.INT4, 32, zeros=False))
    )
    (result,) = session(model, **{"session.qdq_matmulnbits_accuracy_level": "4"}).run(None, net.feeds)
    assert_close(result, plain(model, {"x0": rounded(x, 32) if dot_for(llvm.host(), 4) else x}))
    assert_close(session(model).run(None, net.feeds)[0], plain(model, net.feeds))


def test_matmul_n_bits_in_float16():
    rng = np.random.default_rng(0)
    model = n_bits(rng, x := sample(rng, (2, 64), "f2"), 4, 32, 9)
    ours = session(model)
    assert matrices(ours._executor)
    assert_close(ours.run(None, {"x0": x})[0], plain(model, {"x0": x}), 2e-3)


def test_all_numbers_of_rows_take_three_recordings():
    rng, net = np.random.default_rng(0), Net()
    model = net.model(net.MatMul(sample(rng, (2, 64)), dequantized(net, rng, (64, 40), DType.INT4, 32, zeros=False)))
    lower(lowered := model.copy())
    executor, reference = tuned(with_open_sizes(lowered)), Executor(with_open_sizes(model))
    for rows in 1, 2, 3, 4, 5, 50, 300:
        feeds = {"x0": sample(rng, (rows, 64), strided=False)}
        assert_close(executor.run(feeds)[0], reference.run(feeds)[0])
    assert recordings(executor) == [3]


def test_a_tied_table_is_held_once_and_fills_with_zeros():
    rng, net = np.random.default_rng(0), Net()
    table, scales = net.value(Fixed(sample(rng, (9000, 2, 16), "u1"))), net.value(Fixed(scales_of(rng, (9000, 2))))
    rows = net.Reshape(table, Fixed([9000, 32]))
    picked = microsoft(
        net, "GatherBlockQuantized", rows, np.array([[8999, -9000, 9000, 3, -9001]]), scales, block_size=32
    )
    model = net.model(microsoft(net, "MatMulNBits", picked, table, scales, K=64, N=9000, bits=4, block_size=32))
    ours = session(model)
    assert operators(ours._executor) == ["PackedGather", "PackedMatMul"]
    assert len(set(matrices(ours._executor))) == 1
    assert_close(ours.run(None, net.feeds)[0], plain(model, net.feeds))


@pytest.mark.parametrize(("dtype", "block", "zeros", "exact_in"), FORMATS)
def test_lookups(dtype, block, zeros, exact_in):
    rng, net = np.random.default_rng(block), Net(25)
    table = dequantized(net, rng, (45, 70), dtype, block, axis=1, zeros=zeros, exact_in=exact_in)
    executor = net.check(net.Gather(table, rng.integers(-45, 45, (2, 9))), prepare=lower, tolerance=0)
    assert operators(executor) == ["PackedGather"]
    (matrix,) = matrices(executor)
    np.testing.assert_array_equal(matrix.decoded(net.feeds["x0"][0] % 45), executor.run(net.feeds)[0][0])
    with pytest.raises(graphopt.GraphoptError, match="index 45 is out of bounds"):
        executor.run({"x0": np.full((2, 9), 45)})


@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize("stored_as", ["half", "float32"])
def test_weights_that_fit_16_bits(dtype, stored_as, monkeypatch):
    monkeypatch.setattr(packing, "CACHED_BYTES", 0)
    rng = np.random.default_rng(0)
    for rows, depth in (1, 801), (3, 8), (14, 803):
        net, table = Net(), rng.standard_normal((37, depth)).astype(dtype)
        table = net.Cast(Fixed(table), to=1) if stored_as == "half" else net.value(Fixed(table.astype("f4")))
        executor = net.check(
            net.MatMul(net.Gather(table, rng.integers(0, 37, rows)), net.Transpose(table)), prepare=lower
        )
        assert operators(executor) == ["PackedGather", "PackedMatMul"]
        assert {matrix.form.real for matrix in matrices(executor)} == {DType.of(dtype)}


def test_one_weight_that_needs_32_bits_keeps_them_all(monkeypatch):
    monkeypatch.setattr(packing, "CACHED_BYTES", 0)
    net, weights = Net(), np.ones((70, 9), "f4")
    weights[-1, -1] += 2**-20
    assert operators(net.check(net.MatMul(np.ones((1, 70), "f4"), Fixed(weights)), prepare=lower)) == ["MatMul"]
