"""onnx's node tests and the traps, on a device."""

import pytest

from graphopt.backend import BackendRep
from tests.backend import node_suite
from tests.runtime.devices.harness import assert_matches_cpu, on_device, session_on
from tests.traps import STANDARD_NAMES, load_trap

SHARDS = 64


def passes_on(provider, case):
    try:
        node_suite.check(case, BackendRep(session_on(provider, case.model)))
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
    failures = [(case, problem) for case in cases if (problem := passes_on(provider(), case))]
    failures = [problem for case, problem in failures if not passes_on("cpu", case)]
    assert not failures, "\n".join(failures)


@on_device
@pytest.mark.filterwarnings("ignore:.*initializer:graphopt.GraphoptWarning")
@pytest.mark.parametrize("name", STANDARD_NAMES)
def test_the_traps_give_the_cpus_results(provider, name):
    trap = load_trap(name)
    for optimize in (False, True):
        assert_matches_cpu(provider(), trap.model, *trap.feeds, optimize=optimize)
