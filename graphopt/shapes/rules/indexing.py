"""Shapes of the operators that pick elements."""

from graphopt.ir import Dim, Expr, Node
from graphopt.ir.axes import normalize_axis
from graphopt.ir.dims import lower_bound, maximum, minimum, product, upper_bound
from graphopt.shapes.context import Contradiction, ShapeContext, Sizes, Unknown
from graphopt.shapes.operands import axes_in, contents, floats, known_shape, listed, numbers, replaced, shape

_FAR = 1 << 62
_INT32_MAX = (1 << 31) - 1
_INT64_MAX = (1 << 63) - 1


def gather(node: Node, context: ShapeContext) -> Sizes:
    data, indices = shape(node), shape(node, 1)
    axis = normalize_axis(node.attributes.get("axis", 0), len(data))
    if isinstance(data[axis], Expr) and (picked := node.operands[1].ints):
        context.at_least(data[axis], max(max(picked) + 1, -min(picked)))
    return data[:axis] + indices + data[axis + 1 :]


def gather_elements(node: Node, context: ShapeContext) -> Sizes:
    return shape(node, 1)


def gather_nd(node: Node, context: ShapeContext) -> Sizes:
    data, indices = shape(node), shape(node, 1)
    (depth,) = numbers(indices[-1:])
    return indices[:-1] + data[node.attributes.get("batch_dims", 0) + depth :]


def slice_bounds(node: Node, rank: int) -> list[tuple[int, Dim, Dim, Dim]]:
    """The axis, start, end and step of each cut that a Slice makes."""
    starts, ends = listed(node, 1, "starts") or (), listed(node, 2, "ends") or ()
    axes = axes_in(listed(node, 3, "axes") or range(len(starts)), rank)
    return list(zip(axes, starts, ends, listed(node, 4, "steps") or [1] * len(starts), strict=True))


def known_slice_bounds(node: Node, rank: int) -> list[tuple[int, Dim, Dim, Dim]] | None:
    """Like `slice_bounds`, for callers outside inference: None if they are unknown or ill-formed."""
    try:
        return slice_bounds(node, rank)
    except (Unknown, ValueError):
        return None


def slice_(node: Node, context: ShapeContext) -> Sizes:
    result: list[Dim | None] = list(source := shape(node))
    try:
        cuts = slice_bounds(node, len(source))
    except Unknown:
        axes = node.operands[3].ints if node.input(3) else None
        return [dim if axes and axis not in axes_in(axes, len(source)) else None for axis, dim in enumerate(source)]
    for axis, start, end, step in cuts:
        if step == 0:
            raise Contradiction
        if runs_back_to_the_end(end, step):
            context.dispute(node)
        result[axis] = slice_length(source[axis], start, end, step) if isinstance(step, int) else None
    return result


def runs_back_to_the_end(end: Dim, step: Dim) -> bool:
    """Whether a Slice steps backward to the largest integer. The standard then takes nothing, and onnxruntime all."""
    return isinstance(step, int) and step < 0 and end in (_INT32_MAX, _INT64_MAX)


def slice_length(size: Dim, start: Dim, end: Dim, step: int) -> Dim | None:
    if step < 0 and isinstance(end, int) and end >= _INT32_MAX:
        return None
    first, last = _position(start, size), _position(end, size)
    if step > 0:
        span = minimum(last - first, last, size - first, size)
    else:
        span = minimum(maximum(first, 0), size - 1) - maximum(last, -1)
    return ((span if span == size else maximum(span, 0)) + (abs(step) - 1)) // abs(step)


def _position(index: Dim, size: Dim) -> Dim:
    """An index counted from the front, not yet clamped. Exporters write the largest integer for "to the end"."""
    if isinstance(index, int):
        if index >= _FAR or index == _INT32_MAX:
            return size
        return -1 if index <= -_FAR else index + size if index < 0 else index
    if lower_bound(index) >= 0:
        return index
    return index + size * minimum(maximum(-index, 0), 1)


def non_zero(node: Node, context: ShapeContext) -> Sizes:
    source = known_shape(node, 0)
    if source == ():  # onnx gives a scalar no row, and onnxruntime one
        context.dispute(node)
    if not source:
        return None, None
    return len(source), context.size(node.output, 1, upper_bound(product(source)))


def compress(node: Node, context: ShapeContext) -> Sizes:
    if "axis" not in node.attributes:
        return (None,)
    source = shape(node)
    return replaced(source, normalize_axis(node.attributes["axis"], len(source)), None)


def unique(node: Node, context: ShapeContext) -> list[Sizes]:
    if "axis" not in node.attributes:
        count, source = context.size(node.output, 0), known_shape(node, 0)
        return [(count,), (count,), (None if source is None else product(source),), (count,)]
    source = shape(node)
    axis = normalize_axis(node.attributes["axis"], len(source))
    count = context.size(node.output, axis)
    return [replaced(source, axis, count), (count,), (source[axis],), (count,)]


def top_k(node: Node, context: ShapeContext) -> Sizes:
    source = shape(node)
    axis = normalize_axis(node.get("axis"), len(source))
    try:
        (count,) = contents(node, 1) if node.input(1) else (node.attributes["k"],)
    except Unknown:
        count = context.size(node.output, axis)
    context.at_least(source[axis], count)
    return replaced(source, axis, count)


def one_hot(node: Node, context: ShapeContext) -> Sizes:
    indices, given = shape(node), node.operands[1].contents
    axis = normalize_axis(node.get("axis"), len(indices) + 1)
    depth: Dim | None
    try:
        depth = given[0] if given else int(floats(node, 1)[0])
    except Unknown:
        depth = None
    return *indices[:axis], depth, *indices[axis:]


def non_max_suppression(node: Node, context: ShapeContext) -> Sizes:
    return None, 3
