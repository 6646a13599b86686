"""The cases that are worth mutating: one for each branch that the pass has taken."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from typing import TypeAlias

from graphopt.testing.case import Case

Feature: TypeAlias = tuple[str, int, int]
"""Something that a case showed, such as an arc of the pass's code."""

_TURNOVER = 0.2
"""How often a case gives way to one that is as good, so that the search does not dwell on one."""

_PICKS_PER_SHOWING = 4


@dataclass
class _Entry:
    case: Case
    cost: tuple[bool, int]
    picks: int = 0


class Corpus:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._counts: Counter[Feature] = Counter()
        self._entries: dict[Feature, _Entry] = {}
        self._fired: set[Feature] = set()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def unseen(self, features: Set[Feature], *, fired: bool = False) -> Set[Feature]:
        """Those that no case has shown, or none on which the pass fired."""
        return features - (self._fired if fired else self._entries.keys())

    def add(self, case: Case, features: Set[Feature], *, fired: bool) -> None:
        """It stands for a feature from now on if it is the first, the first on which the pass fired, or smaller."""
        entry, turns_over = _Entry(case, (not fired, len(case.model.graph))), self._rng.random() < _TURNOVER
        self._counts.update(features)
        self._fired.update(features if fired else ())
        for feature in sorted(features):
            old = self._entries.get(feature)
            if old is None or entry.cost < old.cost or (turns_over and entry.cost == old.cost):
                self._entries[feature] = entry

    def pick(self) -> Case:
        """Rather one with rare features. One whose mutations keep losing them is picked less and less."""
        weights = [1 / (self._counts[key] + entry.picks / _PICKS_PER_SHOWING) for key, entry in self._entries.items()]
        entry = self._rng.choices(list(self._entries.values()), weights)[0]
        entry.picks += 1
        return entry.case
