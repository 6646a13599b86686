"""The domain that the other modules of this package fill."""

from graphopt.ops import Domain

MICROSOFT = Domain("com.microsoft")
