"""Shapes of the operators that rearrange, join, split and repeat."""

from graphopt.ir import Dim, Expr, Node, Shape
from graphopt.ir.axes import normalize_axis
from graphopt.ir.dims import broadcast, divide_exactly, lower_bound, may_equal, nonzero_or, product, substitute, total
from graphopt.shapes.context import Contradiction, ShapeContext, Sizes, Unknown
from graphopt.shapes.operands import axes_in, contents, known_shape, listed, replaced, shape, sizes


def reshape(node: Node, context: ShapeContext) -> Sizes:
    source = known_shape(node, 0)
    target = node.attributes["shape"] if node.opset < 5 else sizes(node, 1)
    copies_zeros = not node.attributes.get("allowzero")
    wildcard = target.index(-1) if -1 in target else None
    result: list[Dim | None] = []
    for axis, dim in enumerate(target):
        if dim is None or axis == wildcard or (wildcard is None and lower_bound(dim) < 0):
            dim = None
        else:
            context.at_least(dim, 0)
            if copies_zeros and may_equal(dim, 0):
                dim = _copied(context, source, target, axis, dim)
        result.append(dim)
    if source is not None:
        _balance(node, context, product(source), result, wildcard)
    return result


def _copied(context: ShapeContext, source: Shape | None, target: Sizes, axis: int, dim: Dim) -> Dim | None:
    """The size that comes of a target which may be 0, and then means "as in the input"."""
    if source is None:
        return None
    if axis >= len(source):
        context.at_least(dim, 1)
        return dim
    if not isinstance(dim, Expr) or dim == source[axis]:
        return source[axis]
    if is_zero_with(source[axis], dim):
        return dim
    others = [other for index, other in enumerate(target) if index != axis]
    if is_zero_with(product(source), dim) and all(other is not None and lower_bound(other) > 0 for other in others):
        return dim  # the input is empty then, and no other axis can make the result so
    return nonzero_or(dim, source[axis])


def is_zero_with(dim: Dim, cause: Expr) -> bool:
    """Whether `dim` is 0 wherever `cause` is."""
    if divide_exactly(dim, cause) is not None:
        return True
    if len(cause.terms) > 1 or cause.constant:
        return False
    try:
        return all(substitute(dim, {atom: 0}) == 0 for atom in cause.terms[0][0] if may_equal(atom, 0))
    except ZeroDivisionError:
        return False


def _balance(node: Node, context: ShapeContext, count: Dim, result: list[Dim | None], wildcard: int | None) -> None:
    """Use that the number of elements stays the same, to find the one size that is missing."""
    known = [dim for dim in result if dim is not None]
    rest = product(known)
    divides = not may_equal(rest, 0)
    if wildcard is not None:  # a -1 cannot be solved beside a 0
        divides = divides or not node.attributes.get("allowzero")
        for dim in known:
            if divides:
                context.at_least(dim, 1)
            else:
                context.cancels(dim)
    if len(known) == len(result) - 1 and rest != 0:
        axis = result.index(None)
        missing = divide_exactly(count, rest) if divides or axis == wildcard else None
        if missing is None:
            missing = count // rest if divides else context.size(node.output, axis)
        result[axis] = missing
        rest *= missing
    elif len(known) < len(result):
        return
    context.same(count, rest)


def flatten(node: Node, context: ShapeContext) -> Sizes:
    source, axis = known_shape(node, 0), node.get("axis")
    if source is None:
        return (1 if axis == 0 else None, None)
    if abs(axis) > len(source):
        raise Contradiction
    return product(source[:axis]), product(source[axis:])


def squeeze(node: Node, context: ShapeContext) -> Sizes:
    source, given = shape(node), listed(node, 1, "axes")
    if not given:
        # Runtimes disagree on whether an empty list means "no axis" or "every axis of size 1".
        if given is not None and 1 in source:
            context.dispute(node)
        if any(may_equal(dim, 1) and (given is not None or dim != 1) for dim in source):
            raise Unknown
        return [dim for dim in source if dim != 1]
    axes = axes_in(given, len(source))
    for axis in axes:
        context.same(source[axis], 1)
    return [dim for axis, dim in enumerate(source) if axis not in axes]


def unsqueeze(node: Node, context: ShapeContext) -> Sizes:
    result, given = list(shape(node)), listed(node, 1, "axes")
    if given is None:
        raise Unknown
    for axis in sorted(axes_in(given, len(result) + len(given))):
        result.insert(axis, 1)
    return result


def transpose(node: Node, context: ShapeContext) -> Sizes:
    source, order = known_shape(node, 0), node.attributes.get("perm")
    if not order:
        return shape(node)[::-1]
    if source is not None and len(order) != len(source):
        raise Contradiction
    return [None if source is None else source[axis] for axis in order]


def concat(node: Node, context: ShapeContext) -> Sizes:
    parts = [value.shape for value in node.operands]
    known = [part for part in parts if part is not None]
    rank = len(known[0])
    if any(len(part) != rank for part in known):
        raise Contradiction
    axis = normalize_axis(node.get("axis", 1), rank)
    # onnxruntime does not look at the other sizes of an operand that is empty.
    binding = [part for part in known if 0 not in part] or known[:1]
    context.disagrees_with_onnx |= len(binding) < len(known)
    result: list[Dim | None] = []
    for index in range(rank):
        if index == axis:
            result.append(total(part[axis] for part in known) if len(known) == len(parts) else None)
        else:
            dim = binding[0][index]
            for part in binding[1:]:
                dim = context.same(dim, part[index])
            result.append(dim)
    return result


def split(node: Node, context: ShapeContext) -> list[Sizes]:
    source, count = shape(node), len(node.outputs)
    axis = normalize_axis(node.get("axis", 0), len(source))
    whole = source[axis]
    lengths: Sizes
    try:
        given = listed(node, 1, "split")
    except Unknown:
        lengths = [None] * count
    else:
        if given:
            lengths = given
            context.same(whole, total(given))
        elif "num_outputs" in node.attributes:
            chunk = (whole + (count - 1)) // count
            lengths = [chunk] * (count - 1) + [whole - chunk * (count - 1)]
        else:
            lengths = [whole // count] * count
    return [replaced(source, axis, length) for length in lengths]


def expand(node: Node, context: ShapeContext) -> Sizes:
    source, target = shape(node), sizes(node, 1)
    known = tuple(dim for dim in target if dim is not None)
    if len(known) < len(target):
        padded = (1,) * (len(target) - len(source)) + source
        return [None if may_equal(dim, 1) else broadcast(dim) for dim in padded]
    for dim in known:
        context.at_least(dim, 0)
    return context.broadcast(source, known)


def tile(node: Node, context: ShapeContext) -> Sizes:
    source = shape(node)
    try:
        repeats = contents(node, 1)
    except Unknown:
        return [None] * len(source)
    if node.opset < 6:
        raise Unknown
    if len(repeats) != len(source):
        raise Contradiction
    return [dim * times for dim, times in zip(source, repeats, strict=True)]


def pad(node: Node, context: ShapeContext) -> Sizes:
    result: list[Dim | None] = list(source := shape(node))
    try:
        axes = axes_in(contents(node, 3), len(source)) if node.input(3) else list(range(len(source)))
    except Unknown:
        return [None] * len(source)
    try:
        pads = listed(node, 1, "pads" if node.opset > 1 else "paddings") or ()
    except Unknown:
        return [None if axis in axes else dim for axis, dim in enumerate(source)]
    if len(pads) != 2 * len(axes):
        raise Contradiction
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        result[axis] = source[axis] + before + after
    return result


def depth_to_space(node: Node, context: ShapeContext) -> Sizes:
    (batch, channels, height, width), block = shape(node), node.attributes["blocksize"]
    return batch, channels // (block * block), height * block, width * block


def space_to_depth(node: Node, context: ShapeContext) -> Sizes:
    (batch, channels, height, width), block = shape(node), node.attributes["blocksize"]
    return batch, channels * block * block, height // block, width // block
