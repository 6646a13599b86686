"""Inference against onnx's node tests, which cover every operator."""

import onnx
import pytest

import graphopt
from graphopt.ir import TensorType, dims
from tests.backend.node_suite import cases
from tests.shapes.judge import assert_facts_hold


def arrays(values):
    return [onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]


def infer(case, dynamic, constants=True):
    """Short integer inputs become constants, as in real models. Nothing is declared about the outputs."""
    model = graphopt.load(case.model)
    inputs, outputs = map(arrays, case.data_sets[0])
    fed = []
    for value, data in zip(model.graph.inputs, inputs, strict=True):
        is_short = isinstance(value.declared, TensorType) and data.size <= 8 and data.ndim <= 1
        if constants and is_short and not value.is_output:
            model.graph.replace_uses(value, graphopt.Value.of(data))
            continue
        if dynamic and isinstance(value.declared, TensorType) and value.declared.shape:
            value.declared = TensorType(value.declared.dtype, tuple(dims.unknown() for _ in value.declared.shape))
        fed.append((value, data))
    for value in model.graph.outputs:
        value.declared = value.declared if value.is_input else None
    graphopt.infer_shapes(model)
    assert_facts_hold([*fed, *zip(model.graph.outputs, outputs, strict=True)])
    return model.graph.outputs


@pytest.mark.parametrize("dynamic", [False, True])
def test_facts_are_true_and_nearly_complete(dynamic):
    wrong, vague = {}, []
    for name, case in cases().items():
        try:
            outputs = infer(case, dynamic)
        except AssertionError as error:
            wrong[name] = str(error)
            continue
        for value in outputs:
            if (
                value.type is None
                or (isinstance(value.type, TensorType) and not (value.dtype and value.rank is not None))
                or (not dynamic and not all(isinstance(size, int) for size in value.shape or ()))
            ):
                vague.append(name)
    assert not wrong
    assert len(set(vague)) < 0.04 * len(cases()), vague


def test_facts_are_true_where_no_operand_is_a_constant():
    wrong = {}
    for name, case in cases().items():
        try:
            infer(case, dynamic=False, constants=False)
        except AssertionError as error:
            wrong[name] = str(error)
    assert not wrong
