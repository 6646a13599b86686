"""What a session does before its first run."""

import pytest

import graphopt
from graphopt.shapes import Inference

JOINED = b"""<ir_version: 10, opset_import: ["": 21]>
joined (float[a, 2] x, float[b, 2] y) => (float[?, ?] early, float[?, ?] late) {
    early = Relu(y)
    late = Concat<axis = 1>(x, y)
}"""


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_shapes_are_inferred_in_full_once_if_nothing_is_rewritten(level, monkeypatch):
    runs, run = [], Inference.run
    monkeypatch.setattr(Inference, "run", lambda inference: runs.append(run(inference)))
    options = graphopt.SessionOptions()
    options.graph_optimization_level = getattr(graphopt.GraphOptimizationLevel, level)
    early, late = graphopt.InferenceSession(JOINED, options)._model.graph.outputs
    assert len(runs) == 1
    assert early.shape == (late.shape[0], 2)  # only the later Concat tells
