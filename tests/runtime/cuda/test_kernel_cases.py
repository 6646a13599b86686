"""The edge cases that define the shared kernels, on the test device and on the CUDA provider."""

import numpy as np
import pytest

from graphopt.ir import DType, Model, TensorType
from graphopt.runtime.cuda.expressions import is_expressible
from graphopt.runtime.cuda.ops import BINDERS
from tests.runtime.devices.harness import ON_GPU, assert_matches_cpu, on_cuda, on_device
from tests.runtime.kernels import (
    test_elementwise,
    test_layers,
    test_layout,
    test_quantization,
    test_reductions,
    test_resize,
    test_vision,
)

SUITES = [test_elementwise, test_layers, test_layout, test_quantization, test_reductions, test_resize, test_vision]
CASES = [case for suite in SUITES for case in suite.CASES]
OPS = sorted({case.op for case in CASES})


def model_of(case):
    if hasattr(case, "model"):
        return case.model(), case.feeds
    node = case.node()
    feeds = {value.name: np.array(x) for value, x in zip(node.inputs, case.inputs, strict=True) if value}
    for value in node.operands:
        value.declared = value.type = TensorType(DType.of(feeds[value.name].dtype), feeds[value.name].shape)
    node.graph.set_outputs(node.outputs)
    return Model(node.graph), feeds


def check(provider, cases):
    for case in cases:
        try:
            assert_matches_cpu(provider(), *model_of(case))
        except BaseException as problem:
            problem.add_note(f"in {case}")
            raise


@on_device
@pytest.mark.parametrize("op", OPS)
def test_every_case(provider, op):
    check(provider, [case for case in CASES if case.op == op])


@on_cuda
@pytest.mark.skipif(ON_GPU, reason="on a GPU, the test above covers these")
@pytest.mark.parametrize("op", [op for op in OPS if op in BINDERS])
def test_the_tuned_operators(provider, op):
    check(provider, [case for case in CASES if case.op == op])


@on_cuda
@pytest.mark.skipif(ON_GPU, reason="on a GPU, the test above covers these")
def test_the_generated_kernels(provider):
    """One case for each operator and kind of number, since each takes a run of the compiler."""
    from graphopt.shapes import infer_shapes

    chosen = {}
    for case in test_elementwise.CASES:
        model, _ = model_of(case)
        infer_shapes(model)
        if is_expressible(model.graph.nodes[0]):
            chosen.setdefault((case.op, case.inputs[0].dtype.kind == "f"), case)
    assert len(chosen) > 50
    check(provider, chosen.values())
