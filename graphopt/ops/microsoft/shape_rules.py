"""What the shape rules of this domain share."""

from graphopt.ir import Dim, Node, Shape
from graphopt.ops import ShapeContext


def dims(node: Node, slot: int, rank: int) -> tuple[Dim | None, ...]:
    """The sizes of an input that must have this rank. Each is None if the input's shape is not known."""
    value = node.input(slot)
    shape = value.shape if value else None
    return shape if shape is not None and len(shape) == rank else (None,) * rank


def same(context: ShapeContext, *sizes: Dim | None) -> Dim | None:
    """The node fails unless these sizes are equal."""
    found = None
    for size in sizes:
        if size is not None:
            found = size if found is None else context.same(found, size)
    return found


def like_input(node: Node, _context: ShapeContext) -> list[Shape | None]:
    return [data.shape if (data := node.input(0)) else None]
