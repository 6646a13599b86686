"""Packed weights and the quantized operators, against the CPU."""

import itertools

import numpy as np
import pytest

from graphopt.ir import DType, Tensor
from graphopt.runtime.cuda.ops.packed import is_packed
from graphopt.session import KernelError
from tests.runtime.cuda import models
from tests.runtime.devices.harness import assert_matches_cpu, on_cuda, placed_ops, session_on

pytestmark = on_cuda
REALS = [DType.BFLOAT16.numpy, "float16", "float32"]


def microsoft(b, op, *operands, **attributes):
    b.graph.opsets["com.microsoft"] = 1
    values = [b.graph.add_initializer(Tensor(x)) if isinstance(x, np.ndarray) else x for x in operands]
    return b.graph.add_node(op, values, attributes, domain="com.microsoft").output


def draw(b, dtype, *shape):
    dtype = DType.of(dtype)
    low = 0 if dtype.is_unsigned else -(2 ** (dtype.bits - 1))
    return np.asarray(b.rng.integers(low, low + 2**dtype.bits, shape)).astype(dtype.numpy)


@pytest.mark.parametrize("dtype", REALS, ids=str)
@pytest.mark.parametrize(("bits", "block", "depth"), [(2, 16, 7), (4, 32, 200), (8, 128, 1100)])
def test_products_and_lookups(provider, dtype, bits, block, depth):
    b, blocks, results = models.Builder(dtype), -(-depth // block), []
    codes, scales = draw(b, "uint8", 21, blocks, block * bits // 8), b.random(21, blocks, scale=2.0**-bits)
    rows = [b.input(f"x{len(outer)}", b.random(*outer, depth), dynamic=()) for outer in [(), (3,), (2, 9), (1, 0, 2)]]
    indices = b.input("i", np.int32([[20, -21, 21, 3, -22]]))
    for zeros, bias in (None, None), (draw(b, "uint8", 21, -(-blocks * bits // 8)), b.random(21)):
        form = {"bits": bits, "block_size": block}
        results += [
            microsoft(b, "MatMulNBits", x, codes, scales, zeros, None, bias, K=depth, N=21, **form) for x in rows
        ]
        results += [microsoft(b, "GatherBlockQuantized", codes.reshape(21, -1), indices, scales, zeros, **form)]
    session = assert_matches_cpu(provider(), *b.done(**{f"y{i}": y for i, y in enumerate(results)}))
    assert placed_ops(session) == (["MatMulNBits"] * 4 + ["GatherBlockQuantized"]) * 2


@pytest.mark.parametrize(("dtype", "block"), [("int4", 16), ("uint4", 32), ("int8", 0)])
def test_dequantized_weights_stay_packed(provider, dtype, block):
    b, shape = models.Builder(), (-(-70 // block), 90) if block else (90,)
    parameters = b.random(*shape), draw(b, dtype, *shape)
    weights = b.DequantizeLinear(draw(b, dtype, 70, 90), *parameters, axis=int(not block), block_size=block)
    model, feeds = b.done(y=b.Gemm(b.input("x", b.random(2, 70)), weights, b.random(90)))
    session = assert_matches_cpu(provider(), model, feeds, optimize=True)
    assert placed_ops(session) == ["MatMulNBits", "Add"]
    assert len(session._executor.model.graph) == 2


def test_a_form_without_a_kernel_is_expanded(provider):
    b = models.Builder()
    operands = b.input("x", b.random(2, 32)), draw(b, "uint8", 5, 2, 8), b.random(5, 2), b.random(5, 2)
    model, feeds = b.done(y=microsoft(b, "MatMulNBits", *operands, K=32, N=5, block_size=16))
    assert not any(map(is_packed, assert_matches_cpu(provider(), model, feeds)._executor.model.graph))


def test_another_depth_is_an_error(provider):
    b = models.Builder()
    operands = b.input("x", b.random(2, 32), dynamic=(1,)), draw(b, "uint8", 5, 2, 8), b.random(5, 2)
    model, _ = b.done(y=microsoft(b, "MatMulNBits", *operands, K=32, N=5, block_size=16))
    with pytest.raises(KernelError, match="do not fit"):
        session_on(provider(), model).run(None, {"x": b.random(2, 31)})


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_quantizing_is_exact(provider, dtype):
    b, results = models.Builder(), []
    x = b.random(3, 8, 10, scale=50)
    x[0, 0, :4] = np.inf, -np.inf, 0.25, 0.75
    x = b.input("x", x)
    for shape, options in (
        ((), {}),
        ((1,), {}),
        ((8,), {}),
        ((3, 2, 10), {"block_size": 4}),
        ((3, 3, 10), {"block_size": 3}),
    ):
        parameters = (
            np.asarray(2.0 ** b.rng.integers(-2, 2, shape) * (1.1 if shape else 1), "f4"),
            draw(b, dtype, *shape),
        )
        results += [q := b.QuantizeLinear(x, *parameters, **options), b.DequantizeLinear(q, *parameters, **options)]
    model, feeds = b.done(**{f"y{i}": y for i, y in enumerate(results)})
    np.testing.assert_equal(*(session_on(each, model).run(None, feeds) for each in (provider(), "cpu")))


def test_a_pair_with_one_scale_joins_a_chain(provider):
    b, parameters = models.Builder(), (np.float32(0.03), np.uint8(7))
    y = b.DequantizeLinear(b.QuantizeLinear(b.Relu(b.input("x", b.random(9, 9))), *parameters), *parameters)
    assert placed_ops(assert_matches_cpu(provider(), *b.done(y=y))) == ["ElementwiseChain"]


@pytest.mark.parametrize(("left", "right"), list(itertools.product(["int8", "uint8"], repeat=2)))
def test_qlinear_products_are_exact(provider, left, right):
    b, results = models.Builder(), []
    x, w = b.input("x", draw(b, left, 2, 5, 33)), draw(b, right, 33, 7)
    for shape in (), (7,):
        weights = w, np.asarray(b.rng.uniform(0.01, 0.02, shape), "f4"), draw(b, right, *shape)
        results.append(b.QLinearMatMul(x, 0.02, draw(b, left), *weights, 0.4, draw(b, left)))
    assert_matches_cpu(provider(), *b.done(a=results[0], b=results[1]))
