"""Shapes of reductions and of matrix products."""

from graphopt.ir import Dim, Node, Shape
from graphopt.ir.axes import normalize_axis
from graphopt.shapes.context import Contradiction, ShapeContext, Sizes, Unknown
from graphopt.shapes.operands import axes_in, known_shape, listed, shape

_GEMM_OF_ANY_RANK = 29


def reduced_axes(node: Node, rank: int) -> list[int]:
    if given := listed(node, 1, "axes"):
        return axes_in(given, rank)
    return [] if node.attributes.get("noop_with_empty_axes") else list(range(rank))


def _reduced(source: Shape, axes: list[int], keep: bool) -> Sizes:
    return [1 if axis in axes else dim for axis, dim in enumerate(source) if keep or axis not in axes]


def reduce(node: Node, context: ShapeContext) -> Sizes:
    source, keep = shape(node), node.attributes.get("keepdims", 1)
    try:
        if not source and listed(node, 1, "axes"):
            context.disagrees_with_onnx = True  # onnxruntime lets a scalar be reduced along axis 0, as PyTorch does
            return ()
        return _reduced(source, reduced_axes(node, len(source)), keep)
    except Unknown:
        if not keep:
            raise
        return [1 if dim == 1 else None for dim in source]


def arg_reduce(node: Node, context: ShapeContext) -> Sizes:
    source = shape(node)
    if not source:
        context.disagrees_with_onnx = True  # as in `reduce`
        return ()
    return _reduced(source, [normalize_axis(node.get("axis"), len(source))], node.get("keepdims"))


def matmul(node: Node, context: ShapeContext) -> Sizes:
    a, b = shape(node), shape(node, 3 if node.op == "QLinearMatMul" else 1)
    if len(b) == 1:
        context.same(a[-1], b[0])
        return a[:-1]
    context.same(a[-1], b[-2])
    return context.broadcast(a[:-2], b[:-2]) + a[-2:-1] + b[-1:]


def gemm(node: Node, context: ShapeContext) -> Sizes:
    a, b = known_shape(node, 0), known_shape(node, 1)
    if node.opset < _GEMM_OF_ANY_RANK and a is not None and len(a) != 2:
        context.disagrees_with_onnx = True  # onnxruntime takes a vector as a row
        raise Unknown
    b = b[::-1] if b and node.attributes.get("transB") else b
    columns = b[1] if b else None
    if a is None and node.opset < _GEMM_OF_ANY_RANK:
        return None, columns
    a = shape(node)
    a = a[:-2] + a[:-3:-1] if node.attributes.get("transA") else a
    if b:
        context.same(a[-1], b[0])
    return *a[:-1], columns


def determinant(node: Node, context: ShapeContext) -> Sizes:
    return shape(node)[:-2]


def einsum(node: Node, context: ShapeContext) -> Sizes:
    left, arrow, right = node.attributes["equation"].replace(" ", "").replace("...", ".").partition("->")
    letters: dict[str, Dim] = {}
    first: dict[str, Dim] = {}
    batch: Shape = ()
    for slot, term in enumerate(left.split(",")):
        dims = shape(node, slot)
        if "." in term:
            start, end = term.index("."), len(dims) - (len(term) - term.index(".") - 1)
            if end < start:
                raise Contradiction
            batch = context.broadcast(batch, dims[start:end])
            dims = dims[:start] + dims[end:]
        for letter, dim in zip(term.replace(".", ""), dims, strict=True):
            first.setdefault(letter, dim)
            (letters[letter],) = context.broadcast((letters.get(letter, 1),), (dim,))
    if not arrow:
        right = "." + "".join(sorted(letter for letter in letters if left.count(letter) == 1))
    # onnx takes a letter's size from its first use, even if that is a 1 which a later operand stretches.
    sizes = {letter: None if first[letter] == 1 and dim != 1 else dim for letter, dim in letters.items()}
    result = [dim for letter in right for dim in (batch if letter == "." else (sizes[letter],))]
    if None in result:
        context.dispute(node)
    return result
