"""The domain that the other modules of this package fill."""

from graphopt.ops import Domain, newest_opsets

LEGACY = Domain("", newest_opsets()[""])
