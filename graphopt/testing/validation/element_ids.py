"""Proofs for nodes that only move elements: run them on distinct numbers, and the result holds for any data."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from graphopt.ir import Array, DType, Model, Node
from graphopt.ir.traits import Trait
from graphopt.testing.validation.claims import Claim
from graphopt.testing.validation.samples import Fill, Sizing


def is_data_slot(node: Node, slot: int) -> bool:
    """Whether the node copies the elements of that input, and does not look at them."""
    if Trait.MOVING in node.traits:
        return slot == 0
    schema = node.schema
    if Trait.COPYING not in node.traits or schema is None or (parameter := schema.input(slot)) is None:
        return False
    return parameter.type_name == schema.outputs[0].type_name


def only_moves(claim: Claim) -> bool:
    """Whether the claim has data, and no element of it is ever computed with or looked at."""
    data = {name: item for name, item in claim.inputs.items() if item.is_data}
    if not data or not all(_base(item.dtype) for item in data.values()):
        return False
    return all(_only_moves(model, set(data)) for model in (claim.before, claim.after))


def _only_moves(model: Model, data: set[str]) -> bool:
    carriers = {value for value in model.graph.inputs if value.name in data}
    for node in model.graph:
        slots = [slot for slot, value in enumerate(node.inputs) if value in carriers]
        if node.bodies or not all(Trait.MEASURING in node.traits or is_data_slot(node, slot) for slot in slots):
            return False
        if slots and Trait.MEASURING not in node.traits:
            carriers.update(node.outputs)
    return True


def id_fills(sizing: Sizing) -> Iterator[Fill]:
    """Data such that any two elements differ in some run, and each element differs between the first two runs.

    The latter tells elements from constants. A narrow type gets the ids digit by digit, in a run for each.
    """
    starts, count = {}, 0
    data = {name: item for name, item in sizing.claim.inputs.items() if item.is_data}
    for name in data:
        starts[name] = count
        count += math.prod(sizing.shapes[name])
    base = min(_base(item.dtype) for item in data.values())

    def digits(place: int, shift: int) -> Fill:
        def fill(name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
            ids = np.arange(starts[name], starts[name] + math.prod(shape)).reshape(shape)
            numbers = np.asarray((ids // place + shift) % base)
            return numbers.astype(str).astype(object) if dtype is DType.STRING else numbers.astype(dtype.numpy)

        return fill

    yield digits(1, 1)
    place = 1
    while place == 1 or place < count:
        yield digits(place, 0)
        place *= base


def _base(dtype: DType) -> int:
    """How many whole numbers from 0 up the type is sure to hold. 0 if it is none to count in."""
    if dtype is DType.BOOL:
        return 2
    if dtype.is_integer:
        return 1 << min(dtype.bits - 1, 31)
    wide = (DType.FLOAT, DType.DOUBLE, DType.COMPLEX64, DType.COMPLEX128, DType.STRING)
    return 1 << 24 if dtype in wide else {DType.FLOAT16: 2048, DType.BFLOAT16: 256}.get(dtype, 0)
