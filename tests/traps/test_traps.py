import numpy as np
import onnx
import pytest

import graphopt
from tests.support import run_onnxruntime
from tests.traps import NAMES, STANDARD_NAMES, all_graphs, load_trap

pytestmark = pytest.mark.filterwarnings("ignore:.*initializer:graphopt.GraphoptWarning")


def assert_outputs(run, trap):
    for feeds in trap.feeds:
        for got, want in zip(run(feeds), run_onnxruntime(trap.model, feeds), strict=True):
            bound = {"f2": 1e-2, "f4": 1e-4, "f8": 1e-4}.get(want.dtype.str[1:], 0)
            np.testing.assert_allclose(got, want, bound, bound, strict=True)


def interface(model):
    constants = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else set()
    return [v.name for v in model.graph.input if v.name not in constants], [v.name for v in model.graph.output]


def metadata(model):
    return model.doc_string, model.domain, model.model_version, list(model.metadata_props)


@pytest.mark.parametrize("name", NAMES)
def test_optimizing_keeps_the_meaning(name):
    trap = load_trap(name)
    result = graphopt.optimize(trap.model)
    assert interface(result) == interface(trap.model)
    assert metadata(result) == metadata(trap.model)
    assert result.ByteSize() <= (trap.max_bytes or result.ByteSize())
    bodies = [graph for root in (result.graph, *result.functions) for graph in all_graphs(root)]
    assert {node.op_type for body in bodies for node in body.node} >= set(trap.keep_ops)
    if trap.checker_valid:
        onnx.checker.check_model(result, full_check=True)
    assert_outputs(lambda feeds: run_onnxruntime(result, feeds), trap)
    assert graphopt.optimize(result) == result


@pytest.mark.parametrize("name", STANDARD_NAMES)
def test_the_executor_gives_the_right_answer(name):
    trap = load_trap(name)
    session = graphopt.InferenceSession(trap.model)
    assert_outputs(lambda feeds: session.run(None, feeds), trap)
