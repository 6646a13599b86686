"""Mixed precision: keeps the most sensitive layers in higher precision, until the error is within a bound."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

from graphopt.errors import UnsupportedError
from graphopt.passes.quantization.fitting import encode
from graphopt.passes.quantization.layers import Weight
from graphopt.passes.quantization.plan import Encoding, QuantizationPlan
from graphopt.passes.quantization.schemes import TargetScheme

_GAIN_OF_FOUR_BITS = 256
"""Four more bits make the steps 16 times finer."""


class BoundNotMet(UnsupportedError):
    """The error stays above `max_error`, however many layers are kept in higher precision."""


def widen(
    plan: QuantizationPlan,
    recipe: TargetScheme,
    harm: Mapping[Weight, float],
    error_of: Callable[[QuantizationPlan], float],
    bound: float,
) -> QuantizationPlan:
    """4 bits become 8, and 8 bits become float, in the order of the error that each step removes.

    The error falls with the number of steps, though not strictly. Bisection finds a number that is measured to hold.
    """
    steps = [(harm[weight], weight) for weight in plan.encodings]
    steps += [(size / _GAIN_OF_FOUR_BITS, w) for size, w in steps if plan.encodings[w].grid.dtype.bits < 8]
    order = [weight for _, weight in sorted(steps, key=lambda step: -step[0])]

    @functools.cache
    def in_eight_bits(weight: Weight) -> Encoding:
        return encode(weight, recipe.wide_grid(weight), plan.intervals)

    def after(count: int) -> QuantizationPlan:
        encodings = dict(plan.encodings)
        for weight in order[:count]:
            if encodings[weight].grid.dtype.bits < 8:
                encodings[weight] = in_eight_bits(weight)
            else:
                del encodings[weight]
        return QuantizationPlan(encodings, plan.intervals)

    fails, holds = 0, len(order)  # all steps leave the float model, which is no answer
    least = error_of(plan)
    while holds - fails > 1:
        middle = (fails + holds) // 2
        error = error_of(after(middle))
        least = min(least, error)
        fails, holds = (fails, middle) if error <= bound else (middle, holds)
    if holds == len(order):
        raise BoundNotMet(
            f"no layer can be quantized within an error of {bound:g}: the least that was found is {least:.3g}"
        )
    return after(holds)
