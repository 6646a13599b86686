"""`verify` and `assert_equivalent`: whether two models compute the same."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np

from graphopt import io
from graphopt.errors import GraphoptError, InvalidModelError, UnsupportedError, UsageError, unknown_name
from graphopt.ir import Model, Value, upward
from graphopt.ir.conformance import attribute_problem, signature_problem
from graphopt.passes.common.checker import checker_error
from graphopt.runtime.samples.feeds import FeedSampler
from graphopt.session.feeds import reader
from graphopt.testing.case import Case
from graphopt.testing.closeness import Precision
from graphopt.testing.comparison import Comparison
from graphopt.testing.divergence import first_divergence
from graphopt.testing.interfaces import interface_problem
from graphopt.testing.judges import Feeds, Judge, JudgeName, open_judge, seeded_alike
from graphopt.testing.verdicts import Verdict, Verification

Source: TypeAlias = io.Source | Model
FeedSets: TypeAlias = Mapping[str, Any] | Iterable[Mapping[str, Any]]

_MADE_UP_SETS = 3


class NotEquivalent(GraphoptError, AssertionError):
    """A check failed, or gave no verdict. In a notebook it draws the model before and after."""

    def __init__(self, message: str, case: Case | None = None, result: Model | None = None) -> None:
        super().__init__(message)
        self.case = case
        self.result = result

    def _repr_html_(self) -> str:
        return str(upward.call("graphopt.reporting.notebook:failure_html", self))


def verify(
    first: Source,
    second: Source,
    feeds: FeedSets | None = None,
    *,
    exact: bool = False,
    fp16: bool = False,
    judge: JudgeName = "graphopt",
) -> Verification:
    """Compare two models' interfaces, and their results on one or more sets of feeds.

    Without `feeds`, inputs are made up at several sizes, one of them large. Floats may differ by rounding: not at all
    if `exact`, and by that of float16 if `fp16`. An output that rounding alone moves as far as the models are apart
    gets no verdict. A second model that is invalid is different.
    The `judge` may also be another runtime by name, or a function like a target's `runner`.
    """
    precision = Precision.EXACT if exact else Precision.HALF if fp16 else Precision.ROUNDING
    baseline = Baseline(as_model(first), feeds, precision, judge)
    try:
        other = second if isinstance(second, Model) else io.load(second, registry=baseline.model.registry)
    except InvalidModelError as problem:
        return _invalid(problem)
    if (misuse := _misused_operator(other)) and not _misused_operator(baseline.model):
        return _invalid(misuse)
    return baseline.compare(other)


def _misused_operator(model: Model) -> str:
    """Our kernels pass over an attribute that they do not know, where other runtimes refuse the model."""
    for node in model.graph.walk():
        schema = node.schema if node.is_standard else None
        if schema and (why := signature_problem(node) or attribute_problem(node, schema)):
            return f"{node} {why}"
    return ""


def assert_equivalent(
    first: Source,
    second: Source,
    feeds: FeedSets | None = None,
    *,
    exact: bool = False,
    fp16: bool = False,
    judge: JudgeName = "graphopt",
) -> None:
    """Like `verify`, but raises an AssertionError unless the models are shown to be the same."""
    __tracebackhide__ = True
    original = as_model(first)
    result = verify(original, second, feeds, exact=exact, fp16=fp16, judge=judge)
    if result.verdict is Verdict.SAME:
        return
    case = Case(original, [result.feeds or {}])
    shown = f"\n\nThe first model, and the feeds:\n\n{case.as_code()}" if result.feeds and case.is_small else ""
    other = None
    with contextlib.suppress(InvalidModelError):
        other = as_model(second)
    raise NotEquivalent(f"{result}{shown}", case, other)


def _invalid(problem: object) -> Verification:
    return Verification(Verdict.DIFFERENT, f"the second model is invalid: {problem}")


def as_model(source: Source) -> Model:
    return source if isinstance(source, Model) else io.load(source)


class Baseline:
    """A model with its feeds and results, against which any number of others can be compared."""

    def __init__(
        self,
        model: Model,
        feeds: FeedSets | None,
        precision: Precision,
        judge: JudgeName,
        *,
        fewer_inputs: bool = False,
    ) -> None:
        """With `fewer_inputs`, the others may lack some of its inputs."""
        self.model, self.precision, self.judge, self.fewer_inputs = model, precision, judge, fewer_inputs
        self.feed_sets = None if feeds is None else [_conformed(model, each) for each in _listed(feeds)]
        self.second_judge = judge
        self._known: tuple[Judge, list[list[Any]]] | None = None

    def narrowed(self, feeds: Feeds) -> Baseline:
        """Another runtime keeps all feeds, since it may fail on one set only after it has seen another."""
        return self.judged_by(self.judge, feed_sets=[feeds]) if self.judge in ("graphopt", "onnxruntime") else self

    def judged_by(
        self, judge: JudgeName, second: JudgeName | None = None, feed_sets: list[Feeds] | None = None
    ) -> Baseline:
        """The same model with other feeds and another judge. A `second` one runs the models that it is compared to."""
        other = Baseline(self.model, feed_sets, self.precision, judge, fewer_inputs=self.fewer_inputs)
        other.second_judge = second or judge
        return other

    def compare(self, other: Model, *, locate: bool = True) -> Verification:
        """`locate` also seeks the first tensor that diverges. What graphopt cannot run, onnxruntime judges."""
        result = self._compare(other, locate=locate)
        if result.verdict is not Verdict.NO_VERDICT or self.judge != "graphopt" or not find_spec("onnxruntime"):
            return result
        lack = _why_not_run(self.model) or _why_not_run(other)
        if lack and not (_why_not_run(self.model, "onnxruntime") or _why_not_run(other, "onnxruntime")):
            baseline = Baseline(
                self.model, self.feed_sets, self.precision, "onnxruntime", fewer_inputs=self.fewer_inputs
            )
            return replace(baseline.compare(other, locate=locate), judged_by=f"onnxruntime, since {lack}")
        return result

    def _compare(self, other: Model, *, locate: bool) -> Verification:
        if problem := interface_problem(self.model, other, fewer_inputs=self.fewer_inputs):
            return Verification(Verdict.DIFFERENT, problem)
        first, second = seeded_alike(self.model, other)
        try:
            judge, expected = self._results(first)
        except _CannotJudge as problem:
            return Verification(Verdict.NO_VERDICT, str(problem))
        assert self.feed_sets is not None
        try:
            second_judge = open_judge(second, self.second_judge)
        except UsageError:
            raise
        except GraphoptError as problem:
            if (objection := checker_error(other)) and not checker_error(self.model):
                return _invalid(objection)
            reason = f"the second model cannot be run: {problem}"
            if self.second_judge == "graphopt":
                return Verification(Verdict.NO_VERDICT, reason)
            return Verification(Verdict.DIFFERENT, reason, feeds=self.feed_sets[0])
        result = Comparison(judge, second_judge, self.precision).run(self.feed_sets, expected)
        if locate and result.feeds is not None:
            return replace(result, diverges_at=first_divergence(first, second, result.feeds, self.precision))
        return result

    def _results(self, model: Model) -> tuple[Judge, list[list[Any]]]:
        if self._known is None or self._known[0].model is not model:
            try:
                judge = open_judge(model, self.judge)
            except UnsupportedError as problem:
                advice = "; install onnxruntime, which may be able to run it" * (not find_spec("onnxruntime"))
                raise _CannotJudge(f"the first model cannot be run: {problem}{advice}") from None
            if self.feed_sets is None:
                self.feed_sets, results = _made_up_feeds(judge)
            else:
                results = [judge.run(feeds) for feeds in self.feed_sets]
            self._known = judge, results
        return self._known


class _CannotJudge(Exception):
    pass


def _why_not_run(model: Model, judge: JudgeName = "graphopt") -> str:
    try:
        open_judge(model, judge)
    except GraphoptError as problem:
        return str(problem).rstrip(".")
    return ""


def _made_up_feeds(judge: Judge) -> tuple[list[Feeds], list[list[Any]]]:
    results: list[list[Any]] = []
    graph = judge.model.graph
    count = _MADE_UP_SETS if any(value.initializer is None for value in graph.inputs) else 1

    def run(feeds: Feeds) -> None:
        if len(results) == _MADE_UP_SETS - 1:  # loud inputs may saturate a model, and hide what is wrong in it
            feeds.update({name: _quieter(item) for name, item in feeds.items()})
        results.append(judge.run(feeds))

    try:
        sampler = FeedSampler(judge.model)
        feed_sets = sampler.several(run, count)
    except UsageError as problem:
        raise _CannotJudge(str(problem)) from None
    if large := sampler.large(lambda feeds: results.append(judge.run(feeds)), seed=count):
        feed_sets.append(large)  # an error in a frequency or a rate grows with the position
    if overrides := _other_defaults(graph.inputs):  # a default that was taken for a constant shows only so
        try:
            results.append(judge.run(feed_sets[0] | overrides))
        except GraphoptError:
            return feed_sets, results
        feed_sets.append(feed_sets[0] | overrides)
    return feed_sets, results


def _quieter(item: Any) -> Any:
    """Masks, indices and loose numbers such as a scale stay as they are."""
    is_signal = isinstance(item, np.ndarray) and item.dtype.kind == "f" and item.size > 4 and (item % 1).any()
    return item / item.dtype.type(64) if is_signal else item


def _other_defaults(inputs: Iterable[Value]) -> Feeds:
    defaults = {value.name: value.initializer for value in inputs if value.initializer is not None}
    arrays = {name: tensor.numpy() for name, tensor in defaults.items() if tensor.dtype.is_float}
    return {name: np.asarray(array * 0.75 + 0.01).astype(array.dtype) for name, array in arrays.items()}


def _listed(feeds: FeedSets) -> list[Mapping[str, Any]]:
    feed_sets = [feeds] if isinstance(feeds, Mapping) else list(feeds)
    if not feed_sets or not all(isinstance(each, Mapping) for each in feed_sets):
        raise UsageError("feeds are a dict from input names to arrays, or a list of one or more of those")
    return feed_sets


def _conformed(model: Model, feeds: Mapping[str, Any]) -> Feeds:
    """The judge checks nothing, and NumPy would quietly compute in whatever type it is fed."""
    inputs = {value.name: value.declared for value in model.graph.inputs}
    if strays := [name for name in feeds if name not in inputs]:
        raise unknown_name("input", strays[0], inputs)
    return {name: reader(name, inputs[name])(item) for name, item in feeds.items()}
