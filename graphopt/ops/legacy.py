"""Operators that runtimes accept in the default domain, although the standard lacks them."""

from graphopt.ir.schema import newest_opsets
from graphopt.ops import Domain

LEGACY = Domain("", newest_opsets()[""])
