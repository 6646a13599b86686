"""Translation validation: each rewrite of a run is checked alone, on its own few nodes.

`history` records what a rewrite changed, `regions` cuts that into claims that old and new values are equal, and
`checker` settles each claim by `identity`, `solver` (z3) or `running`.
"""

from graphopt.testing.validation.results import Validation
from graphopt.testing.validation.validator import Validator

__all__ = ["Validation", "Validator"]
