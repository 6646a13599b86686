"""Decision trees as flat tables, walked for all rows and all trees at once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphopt.ir.dtype import Array

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_MEMBER = MODES.index("BRANCH_MEMBER")
_AGGREGATES: dict[str, tuple[np.ufunc, float]] = {
    "SUM": (np.add, 0),
    "AVERAGE": (np.add, 0),
    "MIN": (np.minimum, np.inf),
    "MAX": (np.maximum, -np.inf),
}
_BATCH_ELEMENTS = 1 << 16  # the working arrays of one batch of rows stay in the cache


class Branches:
    """The inner nodes of all trees. A link is the index of a branch, or `~i` for leaf `i`."""

    def __init__(
        self,
        roots: Array,
        if_true: Array,
        if_false: Array,
        features: Array,
        modes: Array,
        thresholds: Array,
        missing_is_true: Array,
        members: Array | None = None,
    ) -> None:
        """`members` lists the set of each membership test in turn, with a NaN after each."""
        if len({len(column) for column in (if_true, if_false, features, modes, thresholds, missing_is_true)}) > 1:
            raise ValueError("the nodes_* lists differ in length")
        if features.min(initial=0) < 0:
            raise ValueError("a feature id is negative")
        self.roots = roots
        self._links = np.stack([if_false, if_true], axis=1).ravel()
        self._features = features
        self._least_width = int(features.max(initial=-1)) + 1
        self._modes = modes
        self._modes_in_use = np.flatnonzero(np.bincount(modes)).tolist()
        if max(self._modes_in_use, default=0) >= len(MODES):
            raise ValueError(f"unknown node mode {max(self._modes_in_use)}")
        self._thresholds = thresholds
        self._missing_is_true = missing_is_true if missing_is_true.any() else None
        if _MEMBER in self._modes_in_use:
            self._index_members(members)
        self._refuse_cycles()

    def _index_members(self, members: Array | None) -> None:
        if members is None:
            raise ValueError("BRANCH_MEMBER needs membership_values")
        ends = np.isnan(members)
        owners = np.flatnonzero(self._modes == _MEMBER)[np.cumsum(ends)[~ends]]
        self._members = np.sort(_pairs(owners, members[~ends]))

    def _refuse_cycles(self) -> None:
        """Peel off the branches that nothing leads to, until none is left."""
        links = self._links.reshape(-1, 2)
        parents = np.bincount(links[links >= 0], minlength=len(links))
        if len(parents) > len(links) or self.roots.max(initial=-1) >= len(links):
            raise ValueError("a node refers to one that does not exist")
        level = np.flatnonzero(parents == 0)
        while level.size:
            children = links[level]
            children, counts = np.unique(children[children >= 0], return_counts=True)
            parents[children] -= counts
            level = children[parents[children] == 0]
        if parents.any():
            raise ValueError("a tree contains a cycle")

    def leaves(self, rows: Array) -> Array:
        """The leaf that each row reaches in each tree."""
        count, width = rows.shape
        if width < self._least_width:
            raise ValueError(f"the trees read {self._least_width} features, but the input has {width}")
        values = rows.ravel()
        reached = np.tile(self.roots, count)
        walks = np.flatnonzero(reached >= 0)
        branches, row_starts = reached[walks], walks // max(len(self.roots), 1) * width
        while walks.size:
            taken = self._test(branches, values.take(row_starts + self._features.take(branches)))
            branches = self._links.take(2 * branches + taken)
            if branches.min() < 0:
                reached[walks] = branches
                going = np.flatnonzero(branches >= 0)
                walks, branches, row_starts = walks.take(going), branches.take(going), row_starts.take(going)
        return ~reached.reshape(count, len(self.roots))

    def _test(self, branches: Array, values: Array) -> Array:
        if len(self._modes_in_use) == 1:
            taken = self._compare(self._modes_in_use[0], branches, values)
        else:
            taken = np.zeros(len(branches), bool)
            modes = self._modes.take(branches)
            for mode in self._modes_in_use:
                chosen = np.flatnonzero(modes == mode)
                taken[chosen] = self._compare(mode, branches[chosen], values[chosen])
        if self._missing_is_true is not None:
            taken |= np.isnan(values) & self._missing_is_true.take(branches)
        return taken

    def _compare(self, mode: int, branches: Array, values: Array) -> Array:
        if mode != _MEMBER:
            taken: Array = _COMPARISONS[mode](values, self._thresholds.take(branches))
            return taken
        pairs = _pairs(branches, values)
        return np.searchsorted(self._members, pairs, "left") < np.searchsorted(self._members, pairs, "right")


def _pairs(branches: Array, values: Array) -> Array:
    """Complex numbers sort by their real part first, so one binary search finds a value within its branch's set."""
    pairs = branches.astype(np.complex128)
    pairs.imag = values
    return pairs


class Forest:
    """Trees whose leaves each add any number of weighted votes to the targets."""

    def __init__(
        self,
        branches: Branches,
        leaf_count: int,
        voters: Array,
        targets: Sequence[int],
        weights: Array,
        target_count: int,
        aggregate: str,
    ) -> None:
        if not len(voters) == len(targets) == len(weights):
            raise ValueError("the lists that describe the leaves differ in length")
        if not 0 <= min(targets, default=0) <= max(targets, default=0) < target_count:
            raise ValueError(f"a leaf votes for a target outside the {target_count} that there are")
        if aggregate not in _AGGREGATES:
            raise ValueError(f"unknown aggregate_function {aggregate!r}")
        self._branches = branches
        self._target_count = target_count
        self._aggregate = aggregate
        # One row of votes a leaf. Short rows are filled up with votes for a spare target.
        order = np.argsort(voters, kind="stable")
        voters = voters[order]
        places = np.arange(len(voters)) - np.searchsorted(voters, voters)
        self._targets = np.full((leaf_count, places.max(initial=0) + 1), target_count)
        self._targets[voters, places] = np.array(targets, np.int64)[order]
        self._weights = np.zeros(self._targets.shape, weights.dtype)
        self._weights[voters, places] = weights[order]

    def scores(self, rows: Array) -> tuple[Array, Array]:
        """Each row's score for each target, and whether any leaf voted for it."""
        rows = rows.astype(np.float64 if rows.dtype == np.float64 else np.float32, copy=False)
        combine, neutral = _AGGREGATES[self._aggregate]
        trees, columns = len(self._branches.roots), self._target_count + 1
        scores = np.full((len(rows), columns), neutral, np.result_type(rows, self._weights))
        voted = np.zeros(scores.shape, bool)
        step = max(1, _BATCH_ELEMENTS // max(trees, 1))
        for start in range(0, len(rows), step):
            leaves = self._branches.leaves(rows[start : start + step])
            row_starts = np.arange(start, start + len(leaves))[:, None, None] * columns
            cells = (self._targets.take(leaves, axis=0) + row_starts).ravel()
            # `at` adds tree by tree, so the rounding that decides a tied vote is that of a plain loop.
            combine.at(scores.ravel(), cells, self._weights.take(leaves, axis=0).astype(scores.dtype).ravel())
            voted.ravel()[cells] = True
        scores = np.where(voted, scores, 0)[:, :-1]
        return scores / trees if self._aggregate == "AVERAGE" else scores, voted[:, :-1]
