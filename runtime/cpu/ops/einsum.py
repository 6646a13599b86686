"""Einsum of two float32 operands, as one batched matrix product between views."""

from __future__ import annotations

import math
import re

from graphopt.runtime.cpu.codegen import F32
from graphopt.runtime.cpu.ops.copy import reshaped
from graphopt.runtime.cpu.ops.products import matrix_product
from graphopt.runtime.cpu.planners import Planners
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Decline, View, require

planner = Planners()

_TERM = r"([a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*)"
_EQUATION = re.compile(f"{_TERM},{_TERM}->{_TERM}")
_MAX_LENGTH = 200


@planner("Einsum", since=12)
def einsum(tape: Tape, *operands: View, equation: str) -> View:
    """It takes no diagonal, broadcasts nothing, and sums only over axes that both operands have."""
    if len(equation) > _MAX_LENGTH or (parts := _EQUATION.fullmatch(equation.replace(" ", ""))) is None:
        raise Decline
    a, b = operands
    left, right = _labels(parts[1], a.rank), _labels(parts[2], b.rank)
    output = _labels(parts[3], len(parts[3].replace(".", "")) + len({*left, *right} - set(equation)))
    sizes = dict(zip(left, a.shape, strict=True))
    require(all(sizes.setdefault(label, size) == size for label, size in zip(right, b.shape, strict=True)))
    require(a.dtype == b.dtype == F32 and set(left) ^ set(right) <= set(output) <= sizes.keys())
    require(all(label in output for label in sizes if label.isdigit()))
    if a.is_known and not b.is_known:  # the right operand is the one that is packed once
        a, b, left, right = b, a, right, left
    batch = [label for label in left if label in right and label in output]
    summed = [label for label in right if label not in output]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]

    def matrices(x: View, labels: list[str], down: list[str], across: list[str]) -> View:
        x = x.transposed([labels.index(label) for label in (*batch, *down, *across)])
        merged = (math.prod(sizes[label] for label in group) for group in (down, across))
        return reshaped(tape, x, (*x.shape[: len(batch)], *merged))

    product = matrix_product(tape, matrices(a, left, rows, summed), matrices(b, right, summed, columns))
    order = [*batch, *rows, *columns]
    return reshaped(tape, product, [sizes[label] for label in order]).transposed([order.index(x) for x in output])


def _labels(term: str, rank: int) -> list[str]:
    """A letter for each axis, or for those of an ellipsis a number, counted from its end."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after) if dots else 0
    labels = [*before, *map(str, range(hidden, 0, -1)), *after]
    require(len(set(labels)) == len(labels) == rank)
    return labels
