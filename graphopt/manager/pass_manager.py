"""Runs a pipeline over a model."""

from collections.abc import Iterable

from graphopt.collector import fewer_collections
from graphopt.errors import UsageError
from graphopt.ir import Model
from graphopt.manager.catalog import find_pass
from graphopt.manager.context import Context
from graphopt.manager.instruments import Instrument
from graphopt.manager.pipeline import PassLike, Pipeline
from graphopt.manager.report import Report


class PassManager:
    """Runs passes in order, in place.

    `skip` names passes and rules to leave out, at any depth. `size_budget` is how many bytes the model may grow by:
    by default 1% of its weights, and at least 4 KiB.
    """

    def __init__(
        self,
        passes: Iterable[PassLike],
        *,
        instruments: Iterable[Instrument] = (),
        skip: Iterable[str] = (),
        size_budget: int | None = None,
    ) -> None:
        self.pipeline = Pipeline([passes] if isinstance(passes, str) else passes)
        self.instruments = tuple(instruments)
        self.size_budget = size_budget
        present = {part.name for part in self.pipeline.walk()}
        names = [skip] if isinstance(skip, str) else skip
        self.skip = frozenset(name if name in present else find_pass(name).name for name in names)

    def run(self, model: Model) -> Report:
        if not isinstance(model, Model):
            raise UsageError(f"passes run on a graphopt.Model, not a {type(model).__name__}: see graphopt.load")
        with fewer_collections():
            context = Context(model, self.instruments, self.skip, self.size_budget)
            for part in self.pipeline.parts:
                context.run(part)
        return context.report
