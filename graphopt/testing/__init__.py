"""Generated models, checks that two models compute the same, and validation of each rewrite."""

import importlib
from typing import TYPE_CHECKING

from graphopt.testing.case import Case
from graphopt.testing.equivalence import NotEquivalent, assert_equivalent, verify
from graphopt.testing.verdicts import OutputComparison, Verdict, Verification

if TYPE_CHECKING:
    from graphopt.testing.checking import CheckSummary, check_pass
    from graphopt.testing.operators import check_operator
    from graphopt.testing.providers import check_provider
    from graphopt.testing.strategies import cases
    from graphopt.testing.transforms.checking import check_transform
    from graphopt.testing.transforms.findings import Finding, TransformFailed
    from graphopt.testing.validation import Validation, Validator

__all__ = [
    "Case",
    "CheckSummary",
    "Finding",
    "NotEquivalent",
    "OutputComparison",
    "TransformFailed",
    "Validation",
    "Validator",
    "Verdict",
    "Verification",
    "assert_equivalent",
    "cases",
    "check_operator",
    "check_pass",
    "check_provider",
    "check_transform",
    "verify",
]

_LAZY = {
    "Validation": "validation",
    "Validator": "validation",
    "CheckSummary": "checking",
    "check_operator": "operators",
    "check_pass": "checking",
    "check_provider": "providers",
    "cases": "strategies",
    "check_transform": "transforms.checking",
    "Finding": "transforms.findings",
    "TransformFailed": "transforms.findings",
}

if not TYPE_CHECKING:  # `graphopt verify` has no use for the generators

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
