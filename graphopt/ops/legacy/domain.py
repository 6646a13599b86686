"""The domain that the other modules of this package fill."""

from graphopt.ir.schema import newest_opsets
from graphopt.ops import Domain

LEGACY = Domain("", newest_opsets()[""])
