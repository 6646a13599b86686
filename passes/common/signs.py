"""Sign analysis of a value, from the few nodes around it."""

import numpy as np

from graphopt.ir import DType, Value
from graphopt.ops import Trait

_REACH = 4


def is_never_negative(value: Value, reach: int = _REACH) -> bool:
    """Whether every element is NaN, or has no sign bit."""
    if value.dtype.is_unsigned or value.dtype is DType.BOOL:
        return True
    node = value.producer
    if node is None:
        return (array := value.array) is not None and array.dtype.kind in "if" and not np.signbit(array).any()
    if node.op == "Cast":  # between integers it may wrap around
        source = node.operands[0]
        return (
            reach > 0 and (value.dtype.is_float or source.dtype is DType.BOOL) and is_never_negative(source, reach - 1)
        )
    if Trait.MOVING in node.traits:
        return reach > 0 and is_never_negative(node.operands[0], reach - 1)
    if not value.dtype.is_float:
        return False
    if node.op in ("Abs", "Exp", "Softmax") or (node.op == "Mul" and node.inputs[0] is node.inputs[1]):
        return True
    if node.op in ("Add", "Mul", "Div", "Sqrt", "Reciprocal"):
        return reach > 0 and all(is_never_negative(operand, reach - 1) for operand in node.operands)
    return False


def is_never_negative_zero(value: Value) -> bool:
    if value.dtype.is_integer or is_never_negative(value):
        return True
    node = value.producer
    if node is None:
        return False
    if node.op == "Cast":
        return node.operands[0].dtype.is_integer
    # A sum is -0 only if both terms are.
    terms = [operand.array for operand in node.operands] if node.op == "Add" else []
    return any(term is not None and not np.any((term == 0) & np.signbit(term)) for term in terms)


def sign_of_zero_is_unseen(value: Value, reach: int = _REACH) -> bool:
    """Whether no result of the model depends on the signs of this value's zeros."""
    if len(value.users) > _REACH:
        return False
    return all(
        Trait.IGNORES_ZERO_SIGN in user.traits
        or (
            Trait.KEEPS_ZEROS in user.traits
            and reach > 0
            and all(sign_of_zero_is_unseen(result, reach - 1) for result in user.outputs)
        )
        for user in value.users
    )
