"""The fuzzer's account of a difference from onnxruntime excuses what it should, and nothing more."""

import numpy as np
import pytest

from graphopt.testing.judges import OnnxruntimeJudge
from graphopt.testing.reference import ReferenceProvider
from tests.passes.tables import model_text
from tests.support import build
from tests.testing.onnxruntime_replay import Unexplained, explanations

BODY = "m = ReduceMax<keepdims=0>(x, int64[1]{1}); y = Neg(m)"
FEEDS = {"x": np.array([[1, np.nan, 2], [3, 4, 5]], np.float32)}


def explain(change=lambda results: results):
    model = build(model_text("float[2,3] x", BODY))
    return explanations(model, FEEDS, change(OnnxruntimeJudge(model).run(FEEDS)))


def test_a_quirk_explains_its_node():
    (reason,) = explain()
    assert "skip NaN" in reason


def test_a_quirk_does_not_excuse_another_node(monkeypatch):
    bind = ReferenceProvider.bind
    monkeypatch.setattr(ReferenceProvider, "bind", lambda self, node: np.abs if node.op == "Neg" else bind(self, node))
    with pytest.raises(Unexplained, match=r"^Neg"):
        explain()


def test_a_quirk_does_not_excuse_the_whole():
    with pytest.raises(Unexplained, match="not the whole"):
        explain(lambda results: [results[0] + 1])
