import numpy as np

from graphopt.runtime.cpu.ops import elementwise
from graphopt.runtime.executor import Executor
from tests.runtime.cpu.support import Fixed, Net, assert_close, lower, sample, tuned


def test_layers_alike_are_planned_once_for_each_shape(monkeypatch):
    rng, net = np.random.default_rng(0), Net()
    x = net.value(sample(rng, (3, 5), strided=False))
    for _ in range(4):
        x = net.Softmax(net.Tanh(net.Mul(x, x)))
    model, planned, compute = net.model(x), [], elementwise.compute
    lower(lowered := model.copy())
    executor = tuned(lowered)
    monkeypatch.setattr(elementwise, "compute", lambda tape, term: planned.append(term.shape) or compute(tape, term))
    for rows in 3, 7, 3, 2:
        feeds = {"x0": sample(rng, (rows, 5), strided=False)}
        assert_close(executor.run(feeds)[0], Executor(model).run(feeds)[0])
    assert planned == [(3, 5), (7, 5), (2, 5)]


def test_nodes_that_differ_in_anything_are_planned_apart():
    rng, net = np.random.default_rng(0), Net()
    x, y = (net.value(sample(rng, (4, 4), strided=False)) for _ in range(2))
    top, bottom = net.Split(x, outputs=2, num_outputs=2)
    net.check(
        *[net.LeakyRelu(x, alpha=alpha) for alpha in (0.1, 0.2)],
        *[net.Sub(a, b) for a, b in ((x, x), (x, y), (y, x), (x, net.Transpose(y)))],
        *[net.Exp(half) for half in (top, bottom)],
        *[net.Pow(x, Fixed(np.float32(exponent))) for exponent in (2, 3)],
        *[net.Relu(net.MatMul(a, y)) for a in (x, net.Neg(x))],
        *[net.Reshape(x, np.array(shape)) for shape in ((2, 8), (8, 2))],
    )
