"""Operators that are written as expressions, and so can share their loops with the nodes around them.

Each is `function(tape, x, *parameters, **attributes)`. Only `x` may be a Term, and for float32 nothing is launched.
"""

from __future__ import annotations

from graphopt.ir import Node
from graphopt.runtime.cpu.ops import normalization, quantization, reductions
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.registry import Step

COMPOSITES = Planners.merged(normalization.composite, quantization.composite, reductions.composite)


def find_composite(node: Node) -> Step | None:
    return COMPOSITES.bind(node) if len(node.outputs) == 1 else None
