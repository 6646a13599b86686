"""The work on a long chain grows with its length, and no faster. It is counted in function calls."""

import cProfile
import pstats

import pytest

import graphopt
from tests.support import assert_same_results, build, ops


def branching(i, condition):
    return f"""y{i + 1} = If({condition}) <then_branch = t () => (float[2] a{i}) {{ a{i} = Sin(y{i}) }},
                                           else_branch = e () => (float[2] b{i}) {{ b{i} = Cos(y{i}) }}>"""


def ifs(count):
    return f"(float[2] y0, bool c) => (float[2] y{count}) {{ {' '.join(branching(i, 'c') for i in range(count))} }}"


def ifs_on_equal_conditions(count):
    links = " ".join(f"c{i} = Greater(n, zero) {branching(i, f'c{i}')}" for i in range(count))
    return f"(float[2] y0, float n) => (float[2] y{count}) <float zero = {{0}}> {{ {links} }}"


def appends(count):
    links = " ".join(f"x{i + 1} = Sin(x{i}) s{i + 1} = SequenceInsert(s{i}, x{i + 1})" for i in range(count))
    return f"(float[2] x0) => (float[?] y) {{ s0 = SequenceEmpty() {links} y = ConcatFromSequence<axis=0>(s{count}) }}"


def appends_that_read_the_last(count):
    links = " ".join(
        f"r{i} = SequenceAt(s{i}, last) x{i} = Sin(r{i}) s{i + 1} = SequenceInsert(s{i}, x{i})" for i in range(count)
    )
    return f"""(float[2] x) => (float[?] y) <int64 last = {{-1}}>
        {{ s0 = SequenceConstruct(x) {links} y = ConcatFromSequence<axis=0>(s{count}) }}"""


@pytest.mark.parametrize(
    ("chain", "left"),
    [(ifs, "If"), (ifs_on_equal_conditions, "If"), (appends, "Concat"), (appends_that_read_the_last, "Concat")],
)
def test_the_work_is_linear(chain, left):
    def calls(count):
        model, profile = build(chain(count)), cProfile.Profile()
        result = profile.runcall(graphopt.optimize, model)
        assert ops(result).count(left) == 1 and not any("Sequence" in op for op in ops(result))
        assert_same_results(model, result)
        return pstats.Stats(profile).total_calls

    calls(3)
    assert calls(160) < 4.2 * calls(40)
