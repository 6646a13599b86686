"""The settings of a check under which a failure would not count."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Iterator

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import DType, TensorType
from graphopt.testing.case import Case, settled
from graphopt.testing.closeness import Precision
from graphopt.testing.examination import CaseOutcome, Examiner
from graphopt.testing.generation.mutations import at_opset, retyped
from graphopt.testing.generation.scope import OPSETS, axis_sizes, oddities
from graphopt.testing.lossy import LossyExaminer

_LARGEST_TOLERANCE = 0.05
"""A larger error is a fault, and no tolerance is suggested for it."""

_USUAL_SIZE = 12


def waivers(examiner: Examiner, case: Case, outcome: CaseOutcome) -> list[str]:
    """As keyword arguments, each of which would do alone. The case is shrunk, so whatever is odd about it matters."""
    found = [*_of_the_comparison(examiner, case, outcome)]
    with contextlib.suppress(GraphoptError):
        found += _of_the_models(examiner, case)
    return found


def _of_the_comparison(examiner: Examiner, case: Case, outcome: CaseOutcome) -> Iterator[str]:
    if outcome.fault not in ("changes the results", "exceeds its tolerance"):
        return
    if not isinstance(examiner, LossyExaminer):
        if not examiner.relaxed(signed_zeros=False).examine(case).fault:
            yield "signed_zeros=False"
            return
        if outcome.precision is Precision.EXACT and not examiner.relaxed(exact=False).examine(case).fault:
            yield "exact=False"
            return
    measured = LossyExaminer(examiner.passes, math.inf, examiner.judge, target=examiner.target).examine(case)
    if measured.agreed and 0 < measured.error <= _LARGEST_TOLERANCE / 2:
        yield f"tolerance={2 * measured.error:.1g}"


def _of_the_models(examiner: Examiner, case: Case) -> Iterator[str]:
    def passes(other: Case | None) -> bool:
        return other is not None and (outcome := examiner.examine(other)).agreed and not outcome.fault

    yield from (f'without=["{oddity}"]' for oddity in oddities(case))
    graph = case.model.graph
    types = {value.declared.dtype for value in graph.inputs if isinstance(value.declared, TensorType)}
    if DType.FLOAT not in types and passes(_in_float(case)):
        yield 'types=["float"]'
    if (largest := max((size for feeds in case.feeds for size in axis_sizes(feeds)), default=0)) > _USUAL_SIZE:
        yield f"sizes=range({largest})"
    later = [opset for opset in sorted(OPSETS) if opset > graph.opset]
    first = next((opset for opset in later if passes(at_opset(case, opset))), None)
    if first is not None:
        yield f"opsets=range({first}, {later[-1] + 1})"


def _in_float(case: Case) -> Case | None:
    """With the feeds that showed the fault, and new ones."""
    other = retyped(random.Random(0), case, DType.FLOAT)
    if other is None:
        return None
    types = {name: item.dtype for name, item in other.feeds[0].items()}
    with np.errstate(all="ignore"):
        kept = [
            {name: item.astype(types.get(name, item.dtype)) for name, item in feeds.items()} for feeds in case.feeds
        ]
    return settled(other.model, kept + other.feeds)
