"""Every built-in pass and rule goes through `check_pass`, which also fails if it never fires."""

import pytest

from graphopt.manager.catalog import builtin_passes
from graphopt.rewrite import Rule
from graphopt.testing import check_pass
from tests.testing.corpus import examples_for

pytestmark = pytest.mark.filterwarnings("ignore::graphopt.GraphoptWarning")

SINGLE = {name: item for name, item in builtin_passes().items() if not item.parts}
ONLY_TAKE_NOTES = {
    "limit_annotations",
    "suggest_opset",
    "assume_regular_attention",
    "remember_original",
    "check_result",
    "request_new_operators",
}
LOSSY = {"smooth_outliers", "quantize_layers"}
"""They need samples and a tolerance, and tests/quantizer gives them both."""
OPTIONS = {
    "convert_opset": {"opset": 23},
    "fold_before_lowering": {"opset": 7},
    "expand_operators": {"where": lambda node: node.op in ("Clip", "Gelu", "Gemm", "Relu", "Softmax")},
}
OPERATORS = {"expand_operators": ["Clip", "Gelu", "Gemm", "Relu", "Softmax"], "fold_before_lowering": ["Shape", "Add"]}


def is_a_deployment_job(item):
    """These give another interface or precision, and have tests of their own for what they keep."""
    return getattr(item, "function", item).__module__.startswith("graphopt.passes.deploy")


CHECKED = [
    name for name, item in SINGLE.items() if name not in ONLY_TAKE_NOTES | LOSSY and not is_a_deployment_job(item)
]


def passes_for(name):
    passes = [SINGLE[name].configured(**OPTIONS[name]) if name in OPTIONS else SINGLE[name]]
    if name == "sparsify":  # onnx's full check refuses every use of a sparse initializer
        passes.append(SINGLE["densify"].configured(force=True))
    return passes


@pytest.mark.parametrize("name", CHECKED)
def test_it_fires_and_is_right(name):
    passes = passes_for(name)
    summary = check_pass(passes, examples=examples_for(name, limit=8), cases=30, operators=OPERATORS.get(name))
    assert summary.hits[name] or not isinstance(passes[0], Rule)


def test_the_default_pipeline_is_right():
    summary = check_pass(["assume_regular_attention", "default"], cases=100)
    assert summary.agreed > 50
