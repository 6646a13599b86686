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


HALF = "h = Cast<to=10>(x); s = Mul(h, h); q = Div(s, h); y = Cast<to=1>(q)"
LARGE = {"x": np.array([300, 2], np.float32)}


def test_float16_excuses_what_onnxruntime_really_computed():
    model = build(model_text("float[2] x", HALF))
    theirs = OnnxruntimeJudge(model).run(LARGE)
    assert theirs[0][0] == 300  # in float16 the square overflows
    (reason,) = explanations(model, LARGE, theirs)
    assert "float16" in reason
    with pytest.raises(Unexplained, match="not the whole"):
        explanations(model, LARGE, [theirs[0] + 1])


def test_a_quirk_excuses_only_a_failure_that_follows_from_it(monkeypatch):
    def explain_with_failing(op):
        def fail(*inputs):
            raise ValueError("planted")

        monkeypatch.setattr(ReferenceProvider, "bind", lambda self, node: fail if node.op == op else bind(self, node))
        return explanations(model, FEEDS, theirs)

    bind, model = ReferenceProvider.bind, build(model_text("float[2,3] x", f"{BODY}; y2 = Abs(x)"))
    theirs = OnnxruntimeJudge(model).run(FEEDS)
    assert explain_with_failing("Neg")
    with pytest.raises(Unexplained, match="the replay fails"):
        explain_with_failing("Abs")
