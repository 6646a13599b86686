"""`check_provider`: compares a provider with the NumPy kernels, and checks the contract of `Provider.bind`."""

from __future__ import annotations

import copy
import random
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from graphopt.errors import GraphoptError, GraphoptWarning, UsageError
from graphopt.ir import DType, Model
from graphopt.ops.samplers.base import Reject
from graphopt.runtime.devices.resolve import Request, resolve_providers
from graphopt.runtime.executor import Monitor
from graphopt.runtime.provider import CPUProvider, Provider
from graphopt.session import GraphOptimizationLevel, InferenceSession, SessionOptions
from graphopt.shapes import infer_shapes
from graphopt.testing.case import Case
from graphopt.testing.closeness import Precision, gap
from graphopt.testing.comparison import Comparison
from graphopt.testing.equivalence import NotEquivalent
from graphopt.testing.generation.builder import ModelGenerator
from graphopt.testing.generation.graphs import random_case
from graphopt.testing.generation.recipes import sampled_operators
from graphopt.testing.generation.scope import Scope
from graphopt.testing.judges import Judge
from graphopt.testing.shrinking import shrink
from graphopt.testing.verdicts import Verdict

_THREADS = 3
_MAX_STEPS = 8
_TRIES = 8
"""An operator is given up once the provider has refused its first instances, this many."""


def check_provider(
    provider: Request,
    *,
    cases: int = 200,
    operators: Iterable[str] | None = None,
    types: Iterable[DType | str] | None = None,
    sizes: Iterable[int] | None = None,
    opsets: Iterable[int] | None = None,
    without: Iterable[str] = (),
    tolerance: float = 0.0,
    seed: int = 0,
) -> None:
    """Raise an AssertionError, with a small case, unless sessions on a provider give the right results.

    Half of the cases are single nodes that it accepts, and half are graphs of those with others between them. Feeds are
    strided, runs overlap, and earlier results must stay as they were. A relative error of up to `tolerance` passes
    even where rounding does not explain it. The other settings are those of `check_pass`.
    """
    __tracebackhide__ = True
    subject = resolve_providers([provider], strict=True)[0]
    if subject.name == CPUProvider.name or cases < 2:
        raise UsageError("check_provider needs a provider other than the CPU's, and at least two cases")
    scope = Scope.of(operators=operators, types=types, sizes=sizes, opsets=opsets, without=without)
    trial, rng = _Trial(subject, scope, tolerance), random.Random(seed)
    names = scope.operators or sampled_operators()
    accepted: dict[str, None] = {}
    for _, (op, case) in zip(range(cases // 2), _accepted_nodes(rng, subject, names, scope), strict=False):
        accepted[op] = None
        trial.require(case, optimize=False)
    for _ in range(cases // 2 if accepted else 0):
        chosen = [*rng.sample(list(accepted), min(len(accepted), _MAX_STEPS)), rng.choice(names)]
        steps = [rng.getrandbits(32) for _ in range(rng.randint(2, _MAX_STEPS))]
        if graph := scope.admitted(random_case(rng.getrandbits(32), steps, chosen, scope)):
            trial.require(graph, optimize=rng.random() < 0.5)
    if not trial.has_run:
        raise NotEquivalent(f"{subject.name} ran no node of any generated model, so nothing was checked")


def _accepted_nodes(
    rng: random.Random, provider: Provider, names: Sequence[str], scope: Scope
) -> Iterator[tuple[str, Case]]:
    """Instances of each operator in turn, for as long as there are any."""
    misses = {op: 0 for op in names if provider.target is None or provider.target.takes_operator(op)}
    while pending := [op for op, count in misses.items() if count < _TRIES]:
        for op in rng.sample(pending, len(pending)):
            builder = ModelGenerator(rng, scope.opset(rng), scope=scope)
            try:
                node = builder.apply(op).producer
                assert node is not None
                case = scope.admitted(builder.finish([value for value in node.outputs if value in builder.pool]))
            except Reject:
                case = None
            nodes = infer_shapes(case.model.copy()).graph if case else ()
            if case and any(node.op == op and provider.refusal(node) is None for node in nodes):
                misses[op] = -_TRIES * _TRIES
                yield op, case
            else:
                misses[op] += 1


class _Trial:
    def __init__(self, provider: Provider, scope: Scope, tolerance: float) -> None:
        self.has_run = False
        self._provider, self._scope, self._tolerance = provider, scope, tolerance

    def require(self, case: Case, *, optimize: bool) -> None:
        __tracebackhide__ = True
        if self.problem(case, optimize):
            small = shrink(case, lambda other: self._is_in_scope(other) and bool(self.problem(other, optimize)))
            problem = self.problem(small, optimize) or "fails now and then"
            raise NotEquivalent(f"{self._provider.name} {problem}\n\n{small.as_code()}", small)

    def _is_in_scope(self, case: Case) -> bool:
        admitted = self._scope.admitted(case)
        return admitted is not None and len(admitted.feeds) == len(case.feeds)

    def problem(self, case: Case, optimize: bool) -> str | None:
        reference = Judge(case.model)
        try:
            judge = _SessionJudge(case.model, self._provider, optimize)
        except GraphoptError as error:
            return f"fails to load a model: {error}"
        if not any(node.provider == self._provider.name for node in judge.session._executor.model.graph.walk()):
            return None
        self.has_run = True
        for feeds in case.feeds:
            found = Comparison(reference, judge).run([feeds], [reference.run(feeds)])
            if judge.failure:
                return f"fails where the CPU runs: {judge.failure}"
            for output in found.outputs:
                if output.verdict is Verdict.DIFFERENT and output.relative_error > self._tolerance:
                    return f"differs from the CPU: output {output.name!r} is {output.detail}"
        if any(not gap(kept, results, Precision.EXACT).is_small for results, kept in judge.history):
            return "overwrites the results of an earlier run: a step must give new arrays, or read-only ones"
        return self._race(judge, case)

    def _race(self, judge: _SessionJudge, case: Case) -> str | None:
        alone = [kept for _, kept in judge.history]
        try:
            with ThreadPoolExecutor(_THREADS) as pool:
                together = list(pool.map(judge.run, case.feeds * _THREADS))
        except GraphoptError as error:
            return f"fails when runs repeat and overlap: {error}"
        if not gap(alone * _THREADS, together, Precision.HALF).is_small:
            return "gives other results when runs repeat and overlap"
        return None


class _SessionJudge(Judge):
    """Keeps each run's results, with a copy of them."""

    def __init__(self, model: Model, provider: Provider, optimize: bool) -> None:
        self.model = model
        self.history: list[tuple[list[Any], list[Any]]] = []
        self.failure = ""
        options = SessionOptions()
        options.add_session_config_entry("graphopt.jit", "0")  # native kernels would take longer to build than to run
        if not optimize:
            options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", GraphoptWarning)
            self.session = InferenceSession(model, options, [provider], strict=True)

    def run(self, feeds: Mapping[str, Any], *monitors: Monitor) -> list[Any]:
        try:
            results = self.session.run(None, {name: _strided(item) for name, item in feeds.items()})
        except GraphoptError as error:
            self.failure = str(error)
            raise
        self.history.append((results, copy.deepcopy(results)))
        return results


def _strided(item: Any) -> Any:
    """The same tensor, with a gap after each element."""
    return np.repeat(item, 2, axis=-1)[..., ::2] if isinstance(item, np.ndarray) and item.ndim else item
