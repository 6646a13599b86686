"""The instrument that validates a run."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from graphopt.errors import warnings_ignored
from graphopt.ir import Model, Type, Value
from graphopt.manager import Instrument, Pass, PassRecord, Rewrite
from graphopt.passes.deploy.cut import cut
from graphopt.passes.deploy.half import to_float16
from graphopt.passes.deploy.inputs import drop_unused_inputs, freeze_initializers
from graphopt.passes.deploy.interface import narrow_interface
from graphopt.passes.deploy.shapes import set_input_shapes
from graphopt.rewrite import Rule, RuleSet
from graphopt.shapes import infer_shapes
from graphopt.testing.closeness import Precision
from graphopt.testing.validation.checker import Checker
from graphopt.testing.validation.claims import Excerpt
from graphopt.testing.validation.history import GraphChange, History, ModelSnapshot, ValueFacts
from graphopt.testing.validation.regions import ChangedRegion
from graphopt.testing.validation.results import ClaimResult, Evidence, Validation

_INTERFACE_JOBS = frozenset(
    job.name for job in (cut, drop_unused_inputs, freeze_initializers, narrow_interface, set_input_shapes)
)
"""They make another model on request, and claim no equality."""


class Validator(Instrument):
    """Checks each rewrite of a run, and each pass that edits the graph. `result` holds what it has found so far.

    It must come after any instrument that refuses rewrites. It never changes the model. `exact` says whether results
    must keep their bits; by default, those of a rule with `exact=True` must.
    """

    def __init__(self, *, exact: bool | None = None) -> None:
        self._exact = exact
        self._checker = Checker()
        self.result = Validation(has_solver=self._checker.has_solver)
        self._history: History | None = None
        self._model: Model | None = None
        self._passes: list[Pass] = []
        self._exact_rules: set[str] = set()
        self._observing = contextlib.ExitStack()
        self._rewrite: Rewrite | None = None
        self._where = ""
        self._facts: dict[Value, ValueFacts] = {}
        self._labels: dict[Value, tuple[str, Type | None]] = {}
        self._announced: Counter[str] = Counter()

    def before_pass(self, current: Pass, model: Model) -> None:
        if self._passes:  # one pass runs another
            self._check(thorough=True)
        else:
            if self._history is None or self._model is not model or not self._history.is_current:
                self._history, self._model = History(model), model
            self._observing.enter_context(model.graph.observed_by(self._history))
            self._announced.clear()
        self._passes.append(current)
        self._exact_rules.update(part.name for part in current.walk() if isinstance(part, Rule) and part.exact)
        self._note_labels(model)

    def _note_labels(self, model: Model) -> None:
        """No observer hears of a new name. Only the edits of a whole-graph pass are matched by names."""
        values = model.graph.inputs if isinstance(self._passes[-1], Rule | RuleSet) else model.graph.values()
        self._labels = {value: (value.name, value.declared if value.is_input else None) for value in values}

    def allows(self, rewrite: Rewrite) -> bool:
        self._check(thorough=False)
        self._rewrite, self._where = rewrite, str(rewrite.root)
        self._announced[rewrite.rule] += 1
        # New values inherit the facts of those that they replace, which is true only if the rewrite is right.
        nodes = (rewrite.root, *rewrite.matched, *rewrite.added)
        self._facts = {value: ValueFacts.of(value) for node in nodes for value in (*node.operands, *node.outputs)}
        return True

    def after_pass(self, current: Pass, model: Model, record: PassRecord) -> None:
        self._check(thorough=True, count=max((record.hits - self._announced).total(), 1))
        self._leave()
        if self._passes:
            self._note_labels(model)

    def on_failure(self, current: Pass, model: Model, error: Exception) -> None:
        self._rewrite = None
        self._leave()

    def _leave(self) -> None:
        del self._passes[-1:]
        if not self._passes:
            self._observing.close()

    def _check(self, *, thorough: bool, count: int = 1) -> None:
        """Check all that has happened since the last call: one rewrite, or else the work of the current pass."""
        history, rewrite, self._rewrite = self._history, self._rewrite, None
        assert history is not None
        if history.is_current and rewrite is None:
            return
        change, name = history.change(thorough=thorough), self._passes[-1].name
        if rewrite is not None:
            precision = self._precision(rewrite.rule)
            matched = dict.fromkeys([rewrite.root, *rewrite.matched])
            facts = self._facts
            finding = self._judge(
                change,
                precision,
                lambda: ChangedRegion.of(change, matched, lambda value: facts.get(value) or ValueFacts.of(value)),
            )
            self.result.add(rewrite.rule, self._where, finding)
        elif name not in _INTERFACE_JOBS:
            precision = self._precision(name)
            self.result.add(name, "", self._judge(change, precision, lambda: self._region_of_pass(change)), count)
        history.advance(change)

    def _precision(self, name: str) -> Precision:
        if name in self._exact_rules if self._exact is None else self._exact:
            return Precision.EXACT
        return Precision.HALF if name == to_float16.name else Precision.ROUNDING

    def _judge(self, change: GraphChange, precision: Precision, region: Callable[[], ChangedRegion]) -> ClaimResult:
        before, after = change.before, change.after
        if len(before.outputs) != len(after.outputs) or len(after.inputs) > len(before.inputs):
            return ClaimResult(Evidence.UNCHECKED, "it changes the model's interface")
        with warnings_ignored():
            return self._checker.check(region(), precision)

    def _region_of_pass(self, change: GraphChange) -> ChangedRegion:
        """A pass says nothing of what it did. A value that keeps its identity or its name is expected to stay."""
        labels = self._labels
        inferred = functools.cache(lambda: _inferred(change.before, labels))
        region = ChangedRegion.of(change, (), lambda value: inferred().get(value) or ValueFacts.of(value))
        names = Counter(name for name, _ in labels.values())
        named = {name: value for value, (name, _) in labels.items() if name and names[name] == 1}
        inputs = {new: named[new.name] for new in change.after.inputs if new not in labels and new.name in named}
        cuts = {
            new: old
            for node in region.nodes
            for new in node.outputs
            if new.users and node.graph.parent is None and new.constant is None
            if (old := new if new in labels else named.get(new.name)) and change.before.record_for(old)
        }
        return replace(region, inputs=inputs, cuts=cuts)


def _inferred(state: ModelSnapshot, labels: Mapping[Value, tuple[str, Type | None]]) -> dict[Value, ValueFacts]:
    """The facts of an earlier state. A pass need not have asked for any, and inferring on its model would change it."""
    excerpt = Excerpt(state, lambda *_: True)
    model = excerpt.model(state.outputs)
    for value in state.inputs:
        if value not in excerpt.inputs:
            excerpt.inputs[value] = model.graph.add_input(value.name, None)
    for value, copy in excerpt.inputs.items():
        copy.declared = labels.get(value, ("", None))[1] or value.declared or value.type
    for value, copy in excerpt.copies.items():
        copy.declared = value.declared
    infer_shapes(model)
    return {value: ValueFacts.of(copy) for value, copy in (excerpt.inputs | excerpt.copies).items()}
