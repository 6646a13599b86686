"""The state that passes share during one run."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from graphopt.errors import GraphoptError, ModelError, UnsupportedError, UsageError
from graphopt.io.samples import Samples, SampleSource, read_samples
from graphopt.ir import Model
from graphopt.manager.base import Pass, PassError
from graphopt.manager.budget import SizeBudget
from graphopt.manager.catalog import resolve_target
from graphopt.manager.instruments import Instrument, Rewrite
from graphopt.manager.report import PassRecord, Report
from graphopt.manager.target import TargetLike
from graphopt.shapes import Inference

_REFUSALS = (PassError, UsageError, ModelError, UnsupportedError)
"""Errors that already tell the user what to do, and so are not wrapped."""

_T = TypeVar("_T")


class Context:
    """Services for a running pass: shape inference, samples, the target, the size budget and the report."""

    def __init__(
        self,
        model: Model,
        instruments: Sequence[Instrument] = (),
        skip: Collection[str] = (),
        size_budget: int | None = None,
        target: TargetLike | None = None,
        requested: Collection[str] = (),
        samples: SampleSource | None = None,
        providers: Sequence[Any] | None = None,
    ) -> None:
        self.model = model
        self.instruments = instruments
        self.target = resolve_target(target)
        self.requested = set(requested)
        """The passes and rules that the user named. They run even if the target would leave them out."""
        self.skip = frozenset(skip) | (frozenset(self.target.skip) - self.requested)
        self.budget = SizeBudget.default(model) if size_budget is None else SizeBudget(size_budget)
        self.providers = providers
        """Where the samples run, as for a session. None for all that are available."""
        self._samples = samples
        self.report = Report()
        self.assumptions: set[str] = set()
        """The assumptions that the user has allowed, by the name of the pass that added each."""
        self._state: dict[Callable[[], Any], Any] = {}
        self._path: tuple[str, ...] = ()
        self._record = PassRecord("", (), 0)
        self._inference: Inference | None = None
        self._inferred_at: object = None
        self._counted: tuple[object, int] = (None, 0)

    @property
    def version(self) -> tuple[object, ...]:
        """Changes whenever the model is edited."""
        return self.model.graph, self.model.graph.edits

    @property
    def samples(self) -> Samples | None:
        """The user's sample feeds, if any. They are read and checked when a pass first asks."""
        if self._samples is not None and not isinstance(self._samples, Samples):
            self._samples = read_samples(self._samples, self.model, lambda count: self.progress(count, 0))
        return self._samples

    def state(self, factory: Callable[[], _T]) -> _T:
        """Shared state for the passes of this run. `factory`, such as a class, creates it on first use."""
        if factory not in self._state:
            self._state[factory] = factory()
        state: _T = self._state[factory]
        return state

    def progress(self, done: int, total: int) -> None:
        """Report the progress of a long pass. A total of 0 means unknown."""
        for instrument in self.instruments:
            instrument.on_progress(done, total)

    def infer_shapes(self) -> Inference:
        """Bring every value's `type` and `contents` up to date. It is free if nothing was edited since last time."""
        if self._inference is None or self._inferred_at != self.version:
            self._inference = Inference(self.model)
            self._inference.run()
            self._inferred_at = self.version
        return self._inference

    def hint(self, advice: str) -> None:
        """Add one line of advice to the report."""
        if advice not in self.report.hints:
            self.report.hints.append(advice)

    def count(self, rule: str, hits: int = 1) -> None:
        """Add to a counter in this pass's record."""
        if hits:
            self._record.hits[rule] += hits

    def permits(self, rewrite: Rewrite) -> bool:
        """Announce a rewrite. If the answer is True it is counted, and must then be made."""
        for instrument in self.instruments:
            if not instrument.allows(rewrite):
                return False
        self._record.hits[rewrite.rule] += 1
        return True

    def run(self, current: Pass) -> None:
        """Run a pass under the instruments and record it, unless it is to be skipped."""
        if current.name in self.skip:
            return
        outer = self._path, self._record
        try:
            if current.is_pipeline:
                self._path += (current.name,)
                current.run(self.model, self)
            else:
                self._run_recorded(current)
        finally:
            self._path, self._record = outer

    def _run_recorded(self, current: Pass) -> None:
        record = self._record = PassRecord(current.name, self._path, self._node_count())
        self.report.passes.append(record)
        try:
            for instrument in self.instruments:
                instrument.before_pass(current, self.model)
            graph, edits, start = self.model.graph, self.model.graph.edits, time.perf_counter()
            current.run(self.model, self)
            record.seconds = time.perf_counter() - start
            record.edits = self.model.graph.edits - (edits if self.model.graph is graph else 0)
            record.nodes_after = self._node_count()
            for instrument in reversed(self.instruments):
                instrument.after_pass(current, self.model, record)
        except Exception as error:
            for instrument in reversed(self.instruments):
                instrument.on_failure(current, self.model, error)
            if isinstance(error, _REFUSALS) or type(error) is GraphoptError:
                raise
            raise PassError.from_exception(current.name, error) from error

    def _node_count(self) -> int:
        if self._counted[0] != self.version:
            self._counted = self.version, sum(map(len, self.model.graph.graphs()))
        return self._counted[1]
