import numpy as np
import pytest

import graphopt
from graphopt.runtime.cpu.provider import TunedProvider
from graphopt.runtime.executor import Executor
from tests.runtime.cpu.support import Fixed, check_node, random_shape, sample
from tests.support import build

SIZES = (1, 2, 3, 5, 6, 7, 8, 13, 16, 24, 33, 50)


def either(rng, array):
    return Fixed(array) if rng.random() < 0.5 else array


@pytest.mark.parametrize("seed", range(60))
def test_matmul(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = random_shape(rng, 3, (0, *SIZES))
    batch = random_shape(rng, rng.integers(4), (1, 2, 3))
    left, right = ([size if rng.random() < 0.6 else 1 for size in batch[rng.integers(2) :]] for _ in range(2))
    a = sample(rng, (*left, rows, depth) if seed % 10 else (depth,), special=seed % 3 == 0)
    b = sample(rng, (*right, depth, columns) if seed % 7 else (depth,), special=seed % 4 == 0)
    check_node("MatMul", a, either(rng, b))


@pytest.mark.parametrize("shape", [(1, 1500, 301), (301, 1601, 37), (70, 9, 2100), (1001, 3, 8)])
def test_products_of_many_blocks(shape):
    rng = np.random.default_rng(0)
    rows, depth, columns = shape
    check_node("Gemm", sample(rng, (rows, depth)), Fixed(sample(rng, (depth, columns))), sample(rng, (columns,)))


@pytest.mark.parametrize("seed", range(40))
def test_gemm(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = random_shape(rng, 3, SIZES)
    flip_a, flip_b = map(int, rng.integers(2, size=2))
    a = sample(rng, (rows, depth)[:: 1 - 2 * flip_a], special=seed % 5 == 0)
    b = sample(rng, (depth, columns)[:: 1 - 2 * flip_b])
    shape = [None, (), (columns,), (1, columns), (rows, 1), (rows, columns)][seed % 6]
    c = None if shape is None else either(rng, sample(rng, shape))
    alpha, beta = rng.choice([1.0, 1.0, 0.0, -0.5], 2)
    check_node("Gemm", a, either(rng, b), c, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)


def test_a_constant_that_is_sliced_to_each_length_is_not_kept_packed_for_each():
    table = np.random.default_rng(0).random((96, 256), np.float32)
    text = """(float[b, n] x) => (float[b, 256] y) <int64[1] zero = {0}> {
        n = Shape<start = 1>(x)  rows = Slice(table, zero, n, zero)  y = MatMul(x, rows) }"""
    provider = TunedProvider(threads=1)
    executor = Executor(graphopt.infer_shapes(build(text, table=table)), [provider])
    for length in (*range(2, 97), 3, 90):
        x = np.ones((8, length), np.float32)
        np.testing.assert_allclose(executor.run({"x": x})[0], x @ table[:length], 1e-5)
    assert not any(view.buffer.derived for view in provider.engine._constants.values() if view.size > 256)
