"""Runs a pipeline over a model."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

from graphopt.collector import fewer_collections
from graphopt.errors import UsageError
from graphopt.io.samples import SampleSource
from graphopt.ir import Model
from graphopt.ir.registry import Registry
from graphopt.manager.base import Pass, listed
from graphopt.manager.catalog import requested_names, resolve_target
from graphopt.manager.context import Context
from graphopt.manager.instruments import Instrument
from graphopt.manager.pipeline import PassLike, Pipeline, find_pass
from graphopt.manager.report import Report
from graphopt.manager.target import TargetLike


class PassManager:
    """Runs passes in order, in place.

    `skip` names passes and rules to leave out, at any depth. `size_budget` is how many bytes the model may grow by:
    by default 1% of its weights, and at least 4 KiB. `registry` becomes the model's. `target` is asked about
    each rewrite; `optimize` also runs its passes and legalizes. `samples` are feeds for the passes that need data,
    and `providers` say where those run.
    """

    def __init__(
        self,
        passes: Iterable[PassLike],
        *,
        instruments: Iterable[Instrument] = (),
        skip: Iterable[str | Pass] = (),
        size_budget: int | None = None,
        registry: Registry | None = None,
        target: TargetLike | None = None,
        samples: SampleSource | None = None,
        providers: Sequence[Any] | None = None,
    ) -> None:
        if size_budget is not None and not (isinstance(size_budget, Real) and size_budget >= 0):
            raise UsageError(f"size_budget is a number of bytes, not {size_budget!r}")
        self.pipeline = Pipeline(passes)
        self.instruments = listed(instruments)
        for instrument in self.instruments:
            if not isinstance(instrument, Instrument):
                raise UsageError(f"an instrument is an instance of graphopt.Instrument, not {instrument!r}")
        self.size_budget = size_budget
        self.registry = registry
        self.samples, self.providers = samples, providers
        self.target = resolve_target(target)
        present = {part.name for part in self.pipeline.walk()}
        names = [item.name if isinstance(item, Pass) else item for item in listed(skip)]
        self.skip = frozenset(name if name in present else find_pass(name).name for name in names)

    def run(self, model: Model) -> Report:
        if not isinstance(model, Model):
            raise UsageError(f"passes run on a graphopt.Model, not a {type(model).__name__}: see graphopt.load")
        if self.registry is not None:
            model.registry = self.registry
        with fewer_collections():
            requested = set(requested_names(self.pipeline.parts))
            context = Context(
                model,
                self.instruments,
                self.skip,
                self.size_budget,
                self.target,
                requested,
                self.samples,
                self.providers,
            )
            for part in self.pipeline.parts:
                context.run(part)
        return context.report
