import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from graphopt.io import load
from graphopt.runtime.executor import Executor
from tests.runtime.kernels.one_node import OneNode, f32

MANY = 20_000


@pytest.mark.parametrize(
    ("case", "dtype", "mean", "deviation"),
    [
        (OneNode("RandomNormal", shape=[MANY], mean=3.0, scale=2.0, seed=1.0), np.float32, 3, 2),
        (OneNode("RandomNormalLike", np.zeros(MANY, np.float16), seed=0.0), np.float16, 0, 1),
        (OneNode("RandomNormalLike", np.zeros(MANY, bool), dtype=TensorProto.DOUBLE, seed=-2.5), np.float64, 0, 1),
        (OneNode("RandomUniform", shape=[MANY], low=-1.0, high=5.0, seed=1.0), np.float32, 2, 3**0.5),
        (OneNode("RandomUniformLike", np.zeros(MANY, ml_dtypes.bfloat16), seed=1.0), ml_dtypes.bfloat16, 0.5, 12**-0.5),
        (OneNode("Bernoulli", np.full(MANY, 0.2), dtype=TensorProto.BOOL, seed=1.0), bool, 0.2, 0.4),
    ],
    ids=str,
)
def test_distributions(case, dtype, mean, deviation):
    (y,) = case.run()
    assert (y.dtype, y.shape) == (dtype, (MANY,))
    y = y.astype(float)
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)


def test_multinomial_follows_each_row():
    logits = f32([[1000, -np.inf, 1000 + np.log(3)], [-np.inf, -5, -np.inf]])
    (y,) = OneNode("Multinomial", logits, sample_size=MANY, seed=1.0).run()
    assert y.dtype == np.int32
    assert np.bincount(y[0]) / MANY == pytest.approx([0.25, 0, 0.75], rel=0.05)
    assert (y[1] == 1).all()


def test_a_scalar_is_drawn_as_an_array():
    for op in ("RandomNormalLike", "RandomUniformLike", "Bernoulli"):
        (y,) = OneNode(op, f32(0.5)).run()
        assert (type(y), y.shape, y.dtype) == (np.ndarray, (), np.float32)


def test_a_seed_fixes_the_series_of_runs():
    def series(**seed):
        executor = Executor(load(OneNode("RandomNormal", shape=[4], **seed).model()))
        return [executor.run({})[0].tolist() for _ in range(2)]

    first, second = series(seed=0.5)
    assert first != second
    assert series(seed=0.5) == [first, second] != series(seed=0.25)
    assert series() != series()
