"""The native path is one provider among any others."""

import gc
import weakref

import numpy as np
import pytest

import graphopt
from graphopt import collector
from graphopt.runtime.cpu import segment
from graphopt.runtime.provider import CPUProvider, Lowering, Provider
from tests.runtime.cpu.support import Fixed, Net, assert_close, sample
from tests.runtime.devices.strict import StrictProvider


def layers():
    rng, net = np.random.default_rng(0), Net()
    x = net.value(sample(rng, (30, 20), strided=False))
    for _ in range(2):
        x = net.MatMul(x, Fixed(sample(rng, (20, 20))))
        x = net.Softmax(net.Mul(x, net.Tanh(x)))
    return net.model(x), net.feeds


class OnHost(Provider):
    name = "OnHost"

    def __init__(self, *ops):
        self.ops, self.lowered = ops, []
        self.lowering = Lowering(after_placement=lambda model, name: self.lowered.append(name))

    def refusal(self, node):
        return None if node.op in self.ops else "no"

    def bind(self, node):
        return CPUProvider().bind(node)


class OnDevice(StrictProvider):
    def refusal(self, node):
        return super().refusal(node) if node.op == "MatMul" else "no"


@pytest.mark.parametrize(
    ("provider", "interpreted"),
    [(OnHost(), set()), (OnHost("Tanh"), {"Tanh"}), (OnDevice(), {"MemcpyFromHost", "MatMul", "MemcpyToHost"})],
)
def test_the_nodes_that_another_provider_leaves_stay_native(provider, interpreted, monkeypatch):
    (model, feeds), seen, interpret = layers(), set(), segment.interpret
    (expected,) = graphopt.InferenceSession(model).run(None, feeds)
    session = graphopt.InferenceSession(model, providers=[provider, "cpu"])
    monkeypatch.setattr(
        segment, "interpret", lambda steps, frame: seen.update(s.node.op for s in steps) or interpret(steps, frame)
    )
    assert_close(session.run(None, feeds)[0], expected)
    assert session._executor.plan().runner is not None and seen == interpreted
    assert any(node.op_type == "Map" for node in session._executor.model.graph) == ("Tanh" not in interpreted)
    assert getattr(provider, "lowered", ["OnHost"]) == ["OnHost"]


@pytest.mark.parametrize("as_function", [False, True])
def test_a_dropped_session_frees_its_model_at_once(as_function, monkeypatch):
    monkeypatch.setattr(collector, "_BYTES_PER_COLLECTION", 1000)
    model, feeds = layers()
    gc.collect()
    with collector.fewer_collections():
        session = graphopt.InferenceSession(model)
        session(**feeds) if as_function else session.run(None, feeds)
        parts = [weakref.ref(part) for part in (session._model.graph, session._resolved[0].engine)]
        del session
        assert [part() for part in parts] == [None, None]
