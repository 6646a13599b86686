import numpy as np
import pytest

import graphopt
from graphopt.manager import PassManager
from graphopt.passes.lowering.cpu import weights
from tests.runtime.cpu.support import Fixed, Net, sample

rng = np.random.default_rng(0)


def expand(model):
    graphopt.infer_shapes(model)
    PassManager([weights.expand_weights]).run(model)


def operators(net, w):
    executor = net.check(net.MatMul(sample(rng, (3, 8)), w), prepare=expand, native=False)
    return [node.op for node in executor.model.graph]


def test_half_precision_and_quantized_weights():
    net = Net()
    assert operators(net, net.Cast(Fixed(sample(rng, (8, 5), "f2")), to=1)) == ["MatMul"]
    net = Net()
    decoded = net.DequantizeLinear(Fixed(sample(rng, (5, 8), "i1")), Fixed(sample(rng, (8,))))
    assert operators(net, net.Transpose(decoded)) == ["MatMul"]


@pytest.mark.parametrize("reason", ["fed scale", "only a view", "no room"])
def test_what_stays(reason, monkeypatch):
    net, w = Net(), Fixed(sample(rng, (8, 8)))
    if reason == "no room":
        monkeypatch.setattr(weights, "MAX_EXPANDED_BYTES", 255)
    scale = sample(rng, (8,))
    decoded = (
        net.Transpose(w) if reason == "only a view" else net.Mul(w, scale if reason == "fed scale" else Fixed(scale))
    )
    assert len(operators(net, decoded)) == 2
