"""`optimize`, the main entry point."""

import os
from typing import Unpack, overload

from graphopt.io import load, to_proto
from graphopt.ir import Model, upward
from graphopt.ir.protos import ModelProto
from graphopt.manager import PassManager, Report
from graphopt.optimizer.options import Options
from graphopt.optimizer.planning import manager_for


@overload
def optimize(source: ModelProto, **options: Unpack[Options]) -> ModelProto: ...
@overload
def optimize(source: Model | str | os.PathLike[str] | bytes, **options: Unpack[Options]) -> Model: ...
def optimize(
    source: Model | ModelProto | str | os.PathLike[str] | bytes, **options: Unpack[Options]
) -> Model | ModelProto:
    """Optimize a model, and return the result. The source is not changed, and shares its weights with the result.

    Given a ModelProto, the result is a ModelProto. See `Options` for the keywords.
    """
    manager = manager_for(options)
    model = source.copy() if isinstance(source, Model) else load(source)
    _run(manager, model, options)
    return to_proto(model) if isinstance(source, ModelProto) else model


def optimize_in_place(model: Model, **options: Unpack[Options]) -> Report:
    """Like `optimize`, without the copy, and with a report of what was done."""
    return _run(manager_for(options), model, options)


def _run(manager: PassManager, model: Model, options: Options) -> Report:
    if not options.get("validate"):
        return manager.run(model)
    report: Report = upward.call("graphopt.testing.validation.entry:run_validated", manager, model)
    return report
