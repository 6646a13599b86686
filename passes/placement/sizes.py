"""What placement knows about sizes and costs: which values are tiny, and which operators are worth a copy."""

from __future__ import annotations

from collections.abc import Collection

from graphopt.ir import Node, Value
from graphopt.ops import Trait, operators_with
from graphopt.runtime import is_short

_NEVER_GROWING = operators_with(Trait.ELEMENTWISE, Trait.RESHAPING, Trait.REDUCTION) | {"Slice", "Split", "Transpose"}
_BOUNDED_BY_OPERANDS = _NEVER_GROWING | operators_with(Trait.BROADCASTING) | {"CastLike", "Concat", "Gather"}


def is_cheap(node: Node) -> bool:
    """Whether running it takes about as long as copying its operands would."""
    return Trait.HEAVY not in node.traits and not node.bodies


def makes_small_values(node: Node, small: Collection[Value]) -> bool:
    """Whether its results are known to be tiny, given the operands that are. A shape is, even at an unknown rank."""
    if all(is_short(value) for value in node.outputs) or node.op == "Shape":
        return True
    return node.op in _BOUNDED_BY_OPERANDS and all(value in small or is_short(value) for value in node.operands)


def could_decide_shapes(value: Value) -> bool:
    """Whether a value from outside looks like a size, an index, a flag or a factor, rather than like data."""
    return is_short(value) and (not value.dtype.is_float or all(size == 1 for size in value.shape or ()))
