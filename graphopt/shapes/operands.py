"""Reading the facts of a node's inputs. Each function raises Unknown if the fact is not there."""

from collections.abc import Iterable

from graphopt.ir import Dim, Node, Shape, TensorType
from graphopt.ir.axes import normalize_axis
from graphopt.shapes.context import Sizes, Unknown

MAX_RANK = 64
_MAX_LIST = 1 << 16


def shape(node: Node, slot: int = 0) -> Shape:
    found = known_shape(node, slot)
    if found is None:
        raise Unknown
    return found


def known_shape(node: Node, slot: int) -> Shape | None:
    """None if the input is absent or its rank is unknown."""
    value = node.input(slot)
    return value.type.shape if value is not None and type(value.type) is TensorType else None


def contents(node: Node, slot: int = 0) -> tuple[Dim, ...]:
    value = node.input(slot)
    if value is None:
        raise Unknown
    found = value.contents
    if found is not None:
        return found
    tensor = value.constant
    if tensor is None or tensor.size > _MAX_LIST or not tensor.dtype.is_integer:
        raise Unknown
    return tuple(tensor.numpy().ravel().tolist())


def sizes(node: Node, slot: int) -> Sizes:
    """The contents of a list, of which at least the length is known."""
    value = node.input(slot)
    if value is not None and value.contents is not None:
        return value.contents
    (length,) = shape(node, slot)
    if not isinstance(length, int) or length > MAX_RANK:
        raise Unknown
    return (None,) * length


def numbers(dims: Iterable[Dim | None]) -> tuple[int, ...]:
    found = tuple(dims)
    for dim in found:
        if type(dim) is not int:
            raise Unknown
    return found  # type: ignore[return-value]


def floats(node: Node, slot: int) -> list[float]:
    """The elements of a short constant of any numeric type."""
    value = node.input(slot)
    tensor = None if value is None else value.constant
    if tensor is None or tensor.size > MAX_RANK:
        raise Unknown
    return [float(item) for item in tensor.numpy().flat]


def listed(node: Node, slot: int, attribute: str) -> tuple[Dim, ...] | None:
    """A list that is an attribute in old opsets and an input in new ones; None if it is left out."""
    if node.input(slot) is not None:
        return contents(node, slot)
    found: tuple[int, ...] | None = node.attributes.get(attribute)
    return found


def axes_in(axes: Iterable[Dim], rank: int) -> list[int]:
    return [normalize_axis(axis, rank) for axis in numbers(axes)]


def replaced(dims: Sizes, axis: int, dim: Dim | None) -> Sizes:
    return (*dims[:axis], dim, *dims[axis + 1 :])
