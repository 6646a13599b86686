"""With a fix taken out, the fuzzer finds its fault in a few cases of the motif that is there for it."""

import random

import pytest

from graphopt.testing.generation import motifs
from tests.testing import fuzz

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The motif, the check, the fix, and what stands in its place.
REMOVALS = {
    "rounding reaches a discrete result": (
        motifs.discrete_result,
        "pipeline",
        "graphopt.rewrite.driver.Rewriter._check_rounding",
        lambda *arguments: None,
    ),
    "an output relies on what another forces": (
        motifs.forced_sizes,
        "some_outputs",
        "graphopt.session.subsets.Subsets.runner",
        lambda self, names: self._whole,
    ),
    "a body's inputs are renamed": (
        motifs.forced_sizes,
        "as_a_foreign_body",
        "graphopt.io.names.is_foreign_body",
        lambda graph: False,
    ),
    "onnx infers another size": (
        motifs.disputed_size,
        "at_fixed_shapes",
        "graphopt.shapes.context.ShapeContext.dispute",
        lambda self, node: None,
    ),
}


@pytest.mark.parametrize(("motif", "check", "fix", "removal"), REMOVALS.values(), ids=REMOVALS)
def test_a_fault_is_found_only_without_its_fix(monkeypatch, motif, check, fix, removal):
    examine = getattr(fuzz.Fuzzer(), check)
    cases = filter(None, (motifs.motif_case(random.Random(seed), motif) for seed in range(80)))
    with monkeypatch.context() as patch:
        patch.setattr(fix, removal)
        failing = next((case for case in cases if examine(case)), None)
    assert failing is not None
    assert examine(failing) is None
