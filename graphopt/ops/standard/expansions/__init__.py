"""Standard operators, written with simpler ones. Legalizing uses them; inference and sessions do not.

Each is written for opset 13 or later, and for every version of its operator. It is lowered afterwards to the opset of
the model. An operator whose result is the same in every runtime expands to the same bits, but for the sign of a zero.
"""

from graphopt.ops.standard.expansions import (
    activations,
    attention,
    elementwise,
    layout,
    normalizations,
    products,
    quantization,
    reductions,
)

__all__ = [
    "activations",
    "attention",
    "elementwise",
    "layout",
    "normalizations",
    "products",
    "quantization",
    "reductions",
]
