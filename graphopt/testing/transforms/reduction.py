"""Cuts a real model on which a tool fails down to the few nodes that matter, by delta debugging."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator

import numpy as np

from graphopt.errors import GraphoptError, UsageError
from graphopt.ir import Model, Tensor
from graphopt.manager import PassManager
from graphopt.runtime.samples.feeds import FeedSampler
from graphopt.testing.case import Case
from graphopt.testing.examination import is_valid
from graphopt.testing.judges import Feeds, Judge
from graphopt.testing.shrinking import shrink
from graphopt.testing.transforms.examination import ToolExaminer, ToolOutcome
from graphopt.testing.transforms.findings import Finding
from graphopt.testing.transforms.submodels import Submodels


class Reducer:
    """A smaller model counts if the tool fails on it in the same way: with the same message, or one that `match`es.

    `on_try` is told of the smallest failure so far, after each model that is tried.
    """

    def __init__(
        self, examiner: ToolExaminer, match: re.Pattern[str] | None, on_try: Callable[[Finding], None] = lambda _: None
    ) -> None:
        self._examiner, self._match, self._on_try = examiner, match, on_try
        self.smallest: Finding | None = None
        self.tries = 0

    def reduce(self, model: Model, feed_sets: list[Feeds] | None = None) -> Finding:
        case = Case(model, feed_sets or _generated_feeds(model))
        self._examiner.requires_valid = is_valid(model)
        if not self._fails(case):
            raise UsageError(self._why_not(case))
        if len(case.feeds) > 1:
            any(self._fails(Case(model, [feeds])) for feeds in case.feeds)
        self._drop_nodes()
        while any(map(self._fails, _flattened(self._case))):
            self._drop_nodes()
        if self._case.feeds:
            shrink(self._case, self._fails)
        assert self.smallest is not None
        return self.smallest

    @property
    def _case(self) -> Case:
        assert self.smallest is not None
        return self.smallest.case

    def _drop_nodes(self) -> None:
        """Runs of neighbouring nodes, from half of the graph down to single ones."""
        submodels = Submodels(self._case)
        kept = list(range(len(self._case.model.graph)))
        length = max(len(kept) // 2, 1)
        while True:
            start, before = 0, len(kept)
            while start < len(kept):
                rest = kept[:start] + kept[start + length :]
                if rest and (case := submodels.keeping(rest)) and self._fails(case):
                    kept = rest
                else:
                    start += length
            if length == 1 and len(kept) == before:
                return
            length = max(min(length, len(kept)) // 2, 1)

    def _fails(self, case: Case) -> bool:
        outcome = self._examiner.examine(case)
        self.tries += 1
        if fails := self._is_wanted(outcome):
            self.smallest = Finding.of(case, outcome)
        if self.smallest:
            self._on_try(self.smallest)
        return fails

    def _is_wanted(self, outcome: ToolOutcome) -> bool:
        if not outcome.fault:
            return False
        if self._match:
            return bool(self._match.search(f"{outcome.fault}: {outcome.detail}\n{outcome.output}"))
        known = self.smallest or outcome
        return (outcome.fault, outcome.signature) == (known.fault, known.signature)

    def _why_not(self, case: Case) -> str:
        outcome = self._examiner.examine(case)
        if outcome.fault:
            return f"the tool's failure does not match the pattern: it {outcome.fault}: {outcome.detail}"
        unchecked = ", though its result could not be compared" if outcome.fired and not outcome.agreed else ""
        return f"the tool does not fail on this model{unchecked}"


def _generated_feeds(model: Model) -> list[Feeds]:
    """None, if graphopt cannot run the model. A tool that crashes on it needs none."""
    try:
        return FeedSampler(model).several(Judge(model).run)
    except GraphoptError:
        return []


def _flattened(case: Case) -> Iterator[Case]:
    """Cases with more of their nodes in the main graph: with the functions inlined, or one branch of an If."""
    if case.model.functions:
        yield from _after(["inline_functions"], case.model.copy(), case, lambda model: not model.functions)
    count = sum(node.op == "If" for node in case.model.graph.walk())
    for position in (position for position, node in enumerate(case.model.graph) if node.op == "If"):
        for condition in (True, False):
            graph = (model := case.model.copy()).graph
            graph.set_input(graph.nodes[position], 0, graph.add_initializer(Tensor(np.array(condition))))
            yield from _after(
                ["inline_constant_if", "remove_dead_nodes", "remove_dead_initializers"],
                model,
                case,
                lambda model: sum(node.op == "If" for node in model.graph.walk()) < count,
            )


def _after(passes: list[str], model: Model, case: Case, is_progress: Callable[[Model], bool]) -> Iterator[Case]:
    with contextlib.suppress(GraphoptError):
        PassManager(passes).run(model)
        if is_progress(model):
            yield Case(model, case.feeds)
