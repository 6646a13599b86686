"""Compares declared shapes with inferred ones."""

from graphopt.ir import Shape, TensorType, Value


def declared_shape(value: Value) -> Shape | None:
    return value.declared.shape if isinstance(value.declared, TensorType) else None


def contradicts(declared: Shape | None, shape: Shape | None) -> bool:
    """Whether two shapes differ in rank, or in a size that is a number in both."""
    if declared is None or shape is None:
        return False
    pairs = zip(declared, shape, strict=False)
    return len(declared) != len(shape) or any(type(a) is type(b) is int and a != b for a, b in pairs)


def is_misdeclared(value: Value) -> bool:
    return contradicts(declared_shape(value), value.shape)
