"""`optimize(model, validate=True)`."""

from __future__ import annotations

import warnings

from graphopt.errors import GraphoptWarning
from graphopt.ir import Model
from graphopt.manager import PassManager, Report
from graphopt.testing.equivalence import NotEquivalent
from graphopt.testing.validation.validator import Validator


def run_validated(manager: PassManager, model: Model) -> Report:
    """Raises NotEquivalent if a rewrite is refuted, and warns of those that could not be checked."""
    validator = Validator()
    manager.instruments.append(validator)
    report = manager.run(model)
    found = report.validation = validator.result
    if found.refuted:
        raise NotEquivalent("\n".join([f"checked {found.headline}", *found.problem_lines()]))
    if found.unchecked:
        warnings.warn(" ".join([f"checked {found.headline}.", *found.problem_lines()]), GraphoptWarning, stacklevel=5)
    return report
