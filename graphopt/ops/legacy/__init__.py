"""Operators that runtimes accept in the default domain, although the standard lacks them."""

from graphopt.ops.legacy import (
    experimental,  # noqa: F401
    normalization,  # noqa: F401
)
from graphopt.ops.legacy.domain import LEGACY

__all__ = ["LEGACY"]
