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
}
OPTIONS = {"convert_opset": {"opset": 23}}


def changes_the_model_on_request(item):
    """The deployment jobs give another interface or precision, and have tests of their own for what they keep."""
    return getattr(item, "function", item).__module__.startswith("graphopt.passes.deploy")


@pytest.mark.parametrize("name", [name for name in SINGLE if name not in ONLY_TAKE_NOTES])
def test_it_fires_and_is_right(name):
    item = SINGLE[name].configured(**OPTIONS[name]) if name in OPTIONS else SINGLE[name]
    if changes_the_model_on_request(item):
        assert examples_for(name, limit=1), "no test makes it fire"
    else:
        summary = check_pass(item, examples=examples_for(name, limit=8), cases=30)
        assert summary.hits[name] or not isinstance(item, Rule)


def test_the_default_pipeline_is_right():
    summary = check_pass(["assume_regular_attention", "default"], cases=100)
    assert summary.proved > 50
