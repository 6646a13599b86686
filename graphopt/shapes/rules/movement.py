"""Data propagation through the operators that only move elements."""

import numpy as np

from graphopt.ir import Array, Node, Value
from graphopt.ir.axes import normalize_axis
from graphopt.shapes.context import Sizes, Unknown
from graphopt.shapes.operands import contents, listed, numbers, shape
from graphopt.shapes.recording import element_count
from graphopt.shapes.rules.indexing import slice_bounds


def elements(value: Value) -> Sizes:
    """The contents, with None for each element if only their number is known."""
    if value.contents is not None:
        return value.contents
    if (count := element_count(value.shape)) is None:
        raise Unknown
    return (None,) * count


def grid(value: Value) -> Array:
    """The contents as an array of objects."""
    if value.shape is None:
        raise Unknown
    return np.array(elements(value), object).reshape(numbers(value.shape))


def flat(array: Array) -> Sizes:
    return tuple(np.asarray(array, object).ravel().tolist())


def _indices(node: Node, slot: int) -> Array:
    return np.array(numbers(contents(node, slot)), np.int64).reshape(numbers(shape(node, slot)))


def unchanged(node: Node) -> Sizes | None:
    return node.operands[0].contents


def gather(node: Node) -> Sizes:
    if len(shape(node)) == 1:
        data = contents(node)
        return [data[index] for index in numbers(contents(node, 1))]
    return flat(np.take(grid(node.operands[0]), _indices(node, 1), node.get("axis")))


def gather_elements(node: Node) -> Sizes | None:
    return gather(node) if len(shape(node)) == 1 else None


def concat(node: Node) -> Sizes:
    if node.output.rank == 1:
        return [item for value in node.operands for item in elements(value)]
    return flat(np.concatenate([grid(value) for value in node.operands], node.get("axis", 1)))


def slice_(node: Node) -> Sizes:
    data = grid(node.operands[0])
    for axis, *bounds in slice_bounds(node, data.ndim):
        start, end, step = numbers(bounds)
        start = max(start, -data.shape[axis])  # going backward, ONNX clamps to the first element and Python past it
        data = data[(*[slice(None)] * axis, slice(start, end, step))]
    return flat(data)


def split(node: Node) -> Sizes:
    data = grid(node.operands[0])
    axis = normalize_axis(node.get("axis", 0), data.ndim)
    ends = np.cumsum(numbers((value.shape or ())[axis] for value in node.outputs))
    return [item for piece in np.split(data, ends[:-1], axis) for item in flat(piece)]


def transpose(node: Node) -> Sizes:
    return flat(grid(node.operands[0]).transpose(node.attributes.get("perm") or None))


def expand(node: Node) -> Sizes:
    return flat(np.broadcast_to(grid(node.operands[0]), numbers(node.output.shape or ())))


def tile(node: Node) -> Sizes:
    return flat(np.tile(grid(node.operands[0]), numbers(contents(node, 1))))


def pad(node: Node) -> Sizes | None:
    data, pads = grid(node.operands[0]), numbers(listed(node, 1, "pads") or ())
    if node.get("mode") != "constant" or node.input(3) or node.opset < 11 or min(pads) < 0:
        return None
    result = np.full(numbers(node.output.shape or ()), contents(node, 2)[0] if node.input(2) else 0, object)
    result[tuple(slice(start, start + size) for start, size in zip(pads, data.shape, strict=False))] = data
    return flat(result)


def scatter(node: Node) -> Sizes | None:
    data, indices, updates = grid(node.operands[0]), _indices(node, 1), elements(node.operands[2])
    if node.get("reduction", "none") != "none" or data.ndim != 1 or not data.size:
        return None
    places = [index + data.size if index < 0 else index for index in indices.ravel().tolist()]
    if len(set(places)) < len(places) or min(places, default=0) < 0:
        return None
    for place, update in zip(places, updates, strict=True):
        data[place] = update
    return flat(data)
