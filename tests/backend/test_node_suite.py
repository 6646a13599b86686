"""onnx's own node tests, through graphopt.backend, judged by onnx's own comparison."""

import re

import pytest

from graphopt import SessionOptions, backend
from graphopt.runtime import registry
from tests.backend.node_suite import cases, check

CANNOT_PASS = {
    r"test_bernoulli(_double|_seed)?(_expanded)?": "the expected values are one draw of NumPy's global generator",
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": (
        "the expanded graph computes log(1 + tiny), which is 0, while the expected values are log1p(tiny)"
    ),
    r"test_attention_4d_causal_fp16_expanded": (
        "the expected values round to float16 inside Softmax; rounding once, as onnxruntime does, is one ulp away"
    ),
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the expected values count ceil_mode's overhang as padding, unlike onnxruntime and onnx's other pooling tests"
    ),
    r"test_loop16_seq_none": "onnx's comparison takes len() of a scalar in a sequence; the values are checked below",
}


def reason_against(name):
    return next((reason for pattern, reason in CANNOT_PASS.items() if re.fullmatch(pattern, name)), None)


PASSING = [name for name in cases() if not reason_against(name)]


@pytest.mark.parametrize(
    ("optimize", "jit"), [(False, "0"), (False, "1"), (True, "1")], ids=["numpy", "tuned", "optimized-tuned"]
)
@pytest.mark.parametrize("name", PASSING)
def test_node(name, optimize, jit):
    case = cases()[name]
    check(case, backend.prepare(case.model, optimize=optimize, options=SessionOptions(config={"graphopt.jit": jit})))


@pytest.mark.parametrize("name", [name for name in cases() if reason_against(name)])
def test_a_case_that_cannot_pass_still_gives_the_right_types_and_shapes(name):
    case = cases()[name]
    inputs, expected = case.data_sets[0]
    for result, wanted in zip(backend.prepare(case.model).run(inputs), expected, strict=True):
        if isinstance(wanted, list):
            assert [item.tolist() for item in result] == [item.tolist() for item in wanted]
        else:
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)


def test_few_cases_are_excused():
    assert len(cases()) - len(PASSING) <= 27


@pytest.mark.parametrize("name", [name for name in PASSING if f"{name}_expanded" in PASSING])
def test_an_operator_without_a_kernel_runs_by_its_definition(name, monkeypatch):
    case = cases()[name]
    node = case.model.graph.node[0]
    monkeypatch.setitem(registry.builtin_kernels(), f"{node.domain}::{node.op_type}".removeprefix("::"), {})
    check(case, backend.prepare(case.model, optimize=False))


def test_the_judge_notices_a_wrong_result():
    with pytest.raises(AssertionError):
        check(cases()["test_add"], backend.prepare(cases()["test_sub"].model))
