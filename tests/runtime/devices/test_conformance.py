"""onnx's node tests and the traps, on a device."""

import numpy as np
import pytest

from graphopt.backend import BackendRep
from graphopt.runtime.provider import CPUProvider
from tests.backend import node_suite
from tests.runtime.devices.harness import ON_GPU, assert_matches_cpu, on_device, session_on
from tests.traps import STANDARD_NAMES, load_trap

SHARDS = 64

NOISY = {"test_dft_inverse", "test_dft_inverse_opset19"}
"""They expect, to within 1e-7, the 1.9e-7 that NumPy's FFT gives for a zero. cuFFT gives 0, so the CPU judges them."""


def passes_on(provider, case):
    try:
        prepared = BackendRep(session_on(provider, case.model))
        for _ in range(3 if ON_GPU else 1):  # the second run records, if that is on
            node_suite.check(case, prepared)
    except Exception as problem:
        return f"{case.name}: {' '.join(str(problem).split())[:300]}"
    return None


def is_random(case):
    """Their expected values come from NumPy's generator, which no GPU mirrors."""
    return case.name.startswith(("test_bernoulli", "test_random", "test_multinomial"))


@on_device
@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_node_tests_that_pass_on_the_cpu_pass(provider, shard):
    cases = [case for _, case in sorted(node_suite.cases().items())[shard::SHARDS] if not is_random(case)]
    for case in [case for case in cases if case.name in NOISY]:
        cases.remove(case)
        [(inputs, _)] = case.data_sets
        feeds = {value.name: np.asarray(x) for value, x in zip(case.model.graph.input, inputs, strict=True)}
        assert_matches_cpu(provider(), case.model, feeds)
    failures = [(case, problem) for case in cases if (problem := passes_on(provider(), case))]
    failures = [problem for case, problem in failures if not passes_on(CPUProvider(), case)]
    assert not failures, "\n".join(failures)


@on_device
@pytest.mark.filterwarnings("ignore:.*initializer:graphopt.GraphoptWarning")
@pytest.mark.parametrize("name", STANDARD_NAMES)
def test_the_traps_give_the_cpus_results(provider, name):
    trap = load_trap(name)
    for optimize in (False, True):
        assert_matches_cpu(provider(), trap.model, *trap.feeds, optimize=optimize)
