"""Constants, and values that hold one constant throughout in a shape that is known only at run time."""

from collections.abc import Iterator

from graphopt.ir import DType, SparseTensor, Value
from graphopt.ops import Trait, operators_with
from graphopt.passes.common.neighbours import made_by
from graphopt.rewrite import uniform_number

_MOVING = operators_with(Trait.MOVING)
_REACH = 8


def is_dense(value: Value | None) -> bool:
    """Whether it is a constant, and not a sparse one. Nothing is read."""
    return value is not None and value.constant is not None and not isinstance(value.constant, SparseTensor)


def before_moves(value: Value, moving: frozenset[str] = _MOVING) -> Iterator[Value]:
    """The value, and then the nearest ones that all its elements come from."""
    yield value
    for _ in range(_REACH):
        if (node := value.producer) is None or node.op not in moving:
            return
        value = node.operands[0]
        yield value


def fill_of(value: Value) -> Value | None:
    """The constant that fills a value, as a scalar."""
    source = _constant_behind(value, _MOVING)
    if source is None or (array := source.array) is None or uniform_number(source) is None:
        return None
    return Value.of(array.reshape(-1)[:1].reshape(()), source.dtype)


def filling(value: Value) -> float | None:
    """The number that fills a value."""
    source = _constant_behind(value, _MOVING)
    return None if source is None else uniform_number(source)


def is_zero(value: Value) -> bool:
    """Whether every element is 0, of either sign."""
    source = _constant_behind(value, _MOVING | {"Cast"})
    array = None if source is None else source.array
    return array is not None and array.dtype.kind in "biuf" and not array.flat[:1].any() and not array.any()


def _constant_behind(value: Value, moving: frozenset[str]) -> Value | None:
    *_, source = before_moves(value, moving)
    if node := made_by(source, "ConstantOfShape"):
        return Value.of(node.get("value")) if node.get("value") else Value.of(0, DType.FLOAT)
    return source if is_dense(source) else None


def as_row(value: Value) -> Value:
    """An operand for a matrix. A constant of more than two axes must be the same for every row, and loses the rest."""
    tensor = value.constant
    return value if tensor is None or len(tensor.shape) <= 2 else Value.of(tensor.reshaped(tensor.shape[-1:]))
