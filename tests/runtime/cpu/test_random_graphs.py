"""Random graphs at changing sizes mix views, epilogues, shared buffers and the ends of segments."""

import os

import numpy as np
import pytest

from graphopt.ir import DType, TensorType
from graphopt.runtime.executor import Executor
from tests.runtime.cpu.support import Fixed, Net, assert_close, lower, sample, tuned

WIDTH = 12
STEPS = [
    lambda net, a, b, w: net.MatMul(a, w),
    lambda net, a, b, w: net.MatMul(a, w),
    lambda net, a, b, w: net.Gemm(a, w, b, beta=0.5),
    lambda net, a, b, w: net.MatMul(net.Softmax(net.MatMul(a, net.Transpose(b))), b),
    lambda net, a, b, w: net.Add(a, b),
    lambda net, a, b, w: net.Relu(a),
    lambda net, a, b, w: net.Sub(a, net.ReduceMean(b, Fixed([1]))),
    lambda net, a, b, w: net.Reshape(net.Identity(a), Fixed([-1, WIDTH])),
    lambda net, a, b, w: net.Slice(a, *map(Fixed, ([-1], [-99], [1], [-1]))),
    lambda net, a, b, w: net.Asinh(a),  # with NumPy
]


def random_model(rng):
    """Two streams, each of (rows, WIDTH) with rows of its own, that read their latest few values."""
    net, streams = Net(), []
    for name in "xy":
        values = [net.graph.add_input(name, TensorType(DType.FLOAT, (None, WIDTH)))]
        for step in rng.integers(len(STEPS), size=8):
            a, b = (values[-1 - back % len(values)] for back in rng.choice([0, 0, 0, 1, 2], 2))
            values.append(STEPS[step](net, a, b, Fixed(sample(rng, (WIDTH, WIDTH)) / 4)))
        streams.append(values)
    x, y = streams
    return net.model(net.MatMul(x[-1], net.Transpose(y[-1])), x[rng.integers(1, len(x))])


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHOPT_TEST_TRIALS", "8"))))
def test_each_run_matches_numpy(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    lower(lowered := model.copy())
    plain, native = Executor(model), tuned(lowered)
    for rows in (3, 3), (3, 5), (7, 5), (0, 5), (3, 3), (3, 1), (7, 7):
        feeds = {name: sample(rng, (count, WIDTH), strided=seed % 2) for name, count in zip("xy", rows, strict=True)}
        for got, want in zip(native.run(feeds), plain.run(feeds), strict=True):
            assert_close(got, want, 1e-3)
