"""The loop of a check: propose a case, examine it, and learn from it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence, Set

from graphopt.testing.case import Case
from graphopt.testing.examination import CaseOutcome, Examiner
from graphopt.testing.generation.coverage import Arc, Coverage
from graphopt.testing.generation.search import Search
from graphopt.testing.generation.single_edits import SingleEdits
from graphopt.testing.shrinking import trimmed

FULL_CHECK = 400
"""A check of fewer cases is a quick one."""
_EDITS_PER_CASE, _EDITS_PER_EXAMPLE = 10, 250

_WANTED_SHARE = 0.2
_PATIENCE = 3
"""While less than that share of the cases asked for has agreed, the search goes on for this many times as many."""

_FIRST_TRIES = 20
_TRIMMED_HITS, _TRIMMED_CASES = 4, 12


def explore(
    examiner: Examiner, search: Search, examples: Sequence[Case], count: int
) -> Iterator[tuple[Case, CaseOutcome]]:
    """The examples, at least `count` generated cases, and in a full check single edits of the hits."""
    coverage = Coverage(search.vocabulary.packages)
    watched = examiner.watched_by(coverage)

    def traced(case: Case) -> tuple[CaseOutcome, set[Arc]]:
        try:
            outcome = watched.examine(case)
        finally:
            arcs = coverage.take()
        return outcome, arcs

    def shows(agrees: bool, arcs: Set[Arc], case: Case) -> bool:
        outcome, taken = traced(case)
        return outcome.agreed if agrees else arcs <= taken

    def note_hit(case: Case, outcome: CaseOutcome, arcs: Set[Arc]) -> None:
        if outcome.agreed and not outcome.fault and search.is_small_enough(case):
            single_edits.note_hit(case, arcs)

    single_edits = SingleEdits(search.rng, search.scope, search.vocabulary.operators)
    examined = agreed = trims = 0
    for attempt in range(len(examples) + 10 * _PATIENCE * count):  # most proposals are valid, but none may be
        if examined - len(examples) >= count * (1 if agreed >= _WANTED_SHARE * count else _PATIENCE):
            break
        case = examples[attempt] if attempt < len(examples) else search.propose()
        if case is None:
            continue
        coverage.is_fine = not agreed and examined > len(examples) + _FIRST_TRIES
        outcome, arcs = traced(case)
        yield case, outcome
        examined += 1
        agreed += outcome.agreed
        if outcome.fault or not count:
            continue
        if search.corpus.unseen(arcs):
            arcs = traced(case)[1]  # the first run may have filled a cache, which a later check would not see
        new = search.corpus.unseen(arcs)
        is_worth_trimming = agreed <= _TRIMMED_HITS if outcome.agreed else new and trims < _TRIMMED_CASES
        if search.starts_from_nothing and is_worth_trimming:
            # Most of a random graph has no bearing on the pass, and mutations there would be lost.
            case = trimmed(case, functools.partial(shows, outcome.agreed, new))
            trims += 1
        search.note_features(case, arcs, fired=outcome.agreed)
        if outcome.agreed:
            search.note_hit(case)
        # Each example is edited, even one that takes no new branch: its author saw something else in it.
        note_hit(case, outcome, arcs | {("example", attempt, 0)} if attempt < len(examples) else arcs)

    coverage.is_fine = False
    budget = _EDITS_PER_CASE * count + _EDITS_PER_EXAMPLE * len(examples)
    for case in itertools.islice(single_edits, budget if count >= FULL_CHECK else 0):
        outcome, arcs = traced(case)
        yield case, outcome
        note_hit(case, outcome, arcs)
