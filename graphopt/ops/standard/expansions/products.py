"""Gemm and Einsum, as matrix products."""

from graphopt.builder.ops import Ops
from graphopt.builder.skip import known, require
from graphopt.ir import Value
from graphopt.ops.sizes import Size, product, reshape, sizes
from graphopt.ops.standard.expansions.support import dtype_of, rank_of, transpose

_Term = tuple[Value, list[str]]
"""A tensor, and the label of each axis."""


def gemm(op: Ops, a: Value, b: Value, c: Value | None, *, alpha: float, beta: float, transA: int, transB: int) -> Value:
    require(dtype_of(a).is_float or (alpha.is_integer() and beta.is_integer()), "it scales integers by a fraction")
    rank = a.rank or 2
    if transA and rank > 1:
        a = op.Transpose(a, perm=[*range(rank - 2), rank - 1, rank - 2])
    y = op.MatMul(a, op.Transpose(b, perm=[1, 0]) if transB else b)
    y = y if alpha == 1 else op.Mul(y, alpha)
    return y if c is None or beta == 0 else op.Add(y, c if beta == 1 else op.Mul(c, beta))


def einsum(op: Ops, *operands: Value, equation: str) -> Value:
    """Operands are taken in order, and each axis is summed as soon as no later one has it."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [(x, _labels(text, rank_of(x))) for x, text in zip(operands, left.split(","), strict=True)]
    used = [label for _, labels in terms for label in labels]
    batch = sorted({label for label in used if len(label) > 1}, key=int)
    if arrow:
        result = _labels(right, len(right.replace("...", "")) + len(batch) * ("..." in right))
    else:
        result = batch + sorted(label for label in used if len(label) == 1 and used.count(label) == 1)
    require(all(len(set(labels)) == len(labels) for _, labels in terms), "it takes a diagonal")
    term = terms[0]
    for index, other in enumerate(terms[1:], 2):
        later = {*result, *(label for _, labels in terms[index:] for label in labels)}
        term = _contract(op, _summed(op, term, {*later, *other[1]}), _summed(op, other, {*later, *term[1]}), later)
    return _arranged(op, _summed(op, term, set(result)), result)


def _labels(text: str, rank: int) -> list[str]:
    """The axes under an ellipsis are called -1, -2 and so on, from the right."""
    before, ellipsis, after = text.partition("...")
    hidden = rank - len(before) - len(after)
    require(hidden == 0 or (ellipsis and hidden > 0), "its equation does not fit an operand")
    return [*before, *map(str, range(-hidden, 0)), *after]


def _summed(op: Ops, term: _Term, kept: set[str]) -> _Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return op.ReduceSum(x, axes=axes, keepdims=0) if axes else x, [label for label in labels if label in kept]


def _arranged(op: Ops, term: _Term, order: list[str]) -> Value:
    """With its axes in this order, and an axis of size 1 for each label that it lacks."""
    x, labels = term
    x = transpose(op, x, [labels.index(label) for label in order if label in labels])
    lacking = [axis for axis, label in enumerate(order) if label not in labels]
    return op.Unsqueeze(x, axes=lacking) if lacking else x


def _contract(op: Ops, a: _Term, b: _Term, kept: set[str]) -> _Term:
    summed = [label for label in a[1] if label in b[1] and label not in kept]
    batch = [label for label in a[1] if label in b[1] and label in kept]
    rows, columns = [label for label in a[1] if label not in b[1]], [label for label in b[1] if label not in a[1]]
    a_sizes, b_sizes = (dict(zip(labels, known(x.shape), strict=True)) for x, labels in (a, b))
    # An axis of size 1 is broadcast against its namesake, which MatMul does not do for the axis that it sums.
    if not summed or any((a_sizes[label] == 1) != (b_sizes[label] == 1) for label in summed):
        order = batch + rows + columns + summed
        return _summed(op, (op.Mul(_arranged(op, a, order), _arranged(op, b, order)), order), kept)

    def matrices(term: _Term, first: list[str], second: list[str]) -> tuple[Value, list[Size], list[Size]]:
        x = _arranged(op, term, batch + first + second)
        shape, middle = sizes(op, x), len(batch) + len(first)
        height, width = shape[len(batch) : middle], shape[middle:]
        return reshape(op, x, [*shape[: len(batch)], product(op, height), product(op, width)]), height, width

    (left, height, _), (right, _, width) = matrices(a, rows, summed), matrices(b, summed, columns)
    y = op.MatMul(left, right)
    return reshape(op, y, [*sizes(op, y)[: len(batch)], *height, *width]), batch + rows + columns
