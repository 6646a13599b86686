"""onnx's node tests, as (name, case) pairs, and the judging of one by onnx's own rules."""

import functools
import warnings

import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # making the expected values overflows on purpose
        return {case.name: case for case in load_model_tests(kind="node")}


def check(case, prepared):
    for inputs, expected in case.data_sets:
        results = prepared.run(_arrays(inputs))
        Runner.assert_similar_outputs(_arrays(expected), results, rtol=case.rtol, atol=case.atol)


def _arrays(values):
    return [onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]
