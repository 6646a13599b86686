"""Generates the contents of an input, from how the graph uses it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import numpy as np

from graphopt.ir import Array, DType, Node, Value
from graphopt.ir.registry import operators_with
from graphopt.ir.traits import Trait

_PASSING = operators_with(Trait.MOVING) | {"Cast", "CastLike", "Concat"}
"""The output's elements are some of the first input's (of any input's, for Concat)."""

_EMBED = "com.microsoft::EmbedLayerNormalization"
_GROUP_QUERY = "com.microsoft::GroupQueryAttention"
_TABLE_SLOTS = {
    **{(_EMBED, indices): table for indices, table in ((0, 2), (1, 4), (8, 3))},
    (_GROUP_QUERY, 9): 7,
    ("com.microsoft::GatherBlockQuantized", 1): 0,
    ("com.microsoft::RotaryEmbedding", 1): 2,
    ("RotaryEmbedding", 3): 1,
}
"""For an input that picks rows of a table, the input that is the table."""

_LENGTH_SLOTS = {("GRU", 4), ("LSTM", 4), ("RNN", 4), ("ReverseSequence", 1), ("Range", 1)}
_POSITIVE_SLOTS = {("Div", 1), ("Log", 0), ("Pow", 0), ("Reciprocal", 0), ("Sqrt", 0), ("Mod", 1), ("Resize", 2)}
_WORDS = ("the", "quick", "brown", "fox", "", "Jumps")
_MAX_TRACED = 2000
_POSITION_WORDS = frozenset({"pos", "position", "positions"})
_FAR_POSITION = 8192


@dataclass
class Usage:
    """What the nodes that read an input, directly or through reshapes and casts, ask of its elements."""

    bounds: list[int] = field(default_factory=list)
    """The sizes of the axes that it indexes."""
    choices: list[int] = field(default_factory=list)
    """The constants that it is tested against."""
    is_mask: bool = False
    is_length: bool = False
    is_positive: bool = False
    is_position: bool = False
    """Whether it numbers positions without indexing a table, so that it may be large."""

    @staticmethod
    def of(value: Value) -> Usage:
        words = set(re.split(r"[^a-z]+", value.name.lower()))
        usage = Usage(
            is_mask=bool(words & {"mask", "masks"}), is_length=bool(words & {"len", "lens", "length", "lengths"})
        )
        pending, seen = [value], {value}
        while pending and len(seen) < _MAX_TRACED:
            source = pending.pop()
            for node in source.users:
                for slot in (slot for slot, operand in enumerate(node.inputs) if operand is source):
                    usage._note(node, slot)
                    if node.op in _PASSING and (slot == 0 or node.op == "Concat"):
                        pending += [output for output in node.outputs if output not in seen]
                        seen.update(node.outputs)
        is_free = not (usage.bounds or usage.is_mask) and value.dtype.bits >= 16
        usage.is_position = is_free and bool(words & _POSITION_WORDS or (value.dtype.is_integer and _is_angle(value)))
        return usage

    def _note(self, node: Node, slot: int) -> None:
        self.is_length |= (node.op, slot) in _LENGTH_SLOTS
        self.is_positive |= (node.op, slot) in _POSITIVE_SLOTS
        if (node.op, slot) in _TABLE_SLOTS and (table := node.input(_TABLE_SLOTS[node.op, slot])) and table.shape:
            rows = table.shape[node.get("gather_axis") or 0]
            self.bounds.append(rows if isinstance(rows, int) else 1)
        other = node.input(1 - slot) if slot < 2 else None
        if other is None:
            return
        if node.op in ("Gather", "GatherElements", "ScatterElements") and slot == 1:
            axis, shape = node.get("axis", 0), other.shape or ()
            size = shape[axis] if -len(shape) <= axis < len(shape) else 1
            self.bounds.append(size if isinstance(size, int) else 1)
        elif node.op == "OneHot" and slot == 0 and other.array is not None:
            self.bounds.append(int(other.array.flat[0]))
        elif node.op == "Equal" and _counts_up(other):  # a one-hot encoding, spelt out
            self.bounds.append(other.constant.size if other.constant else 1)
        elif node.op == "Equal" and other.ints:
            self.choices += other.ints


def _is_angle(value: Value) -> bool:
    """Whether its numbers reach a sine or a cosine, as positions do in a rotary or a sinusoidal embedding."""
    pending, seen = [value], {value}
    while pending and len(seen) < _MAX_TRACED:
        source = pending.pop()
        for node in source.users:
            if node.op in ("Cos", "Sin"):
                return True
            if Trait.MEASURING not in node.traits and (node.op not in _PASSING - {"Concat"} or node.input(0) is source):
                pending += [output for output in node.outputs if output not in seen and output.dtype is not DType.BOOL]
                seen.update(node.outputs)
    return False


def far_positions(dtype: DType, shape: tuple[int, ...]) -> Array:
    """Consecutive positions along the last axis, as they are late in a long text."""
    count = shape[-1] if shape else 1
    positions = np.arange(count) + max(_FAR_POSITION - count, 0)
    return np.broadcast_to(positions if shape else positions[0], shape).astype(dtype.numpy)


def _counts_up(value: Value) -> bool:
    array = value.array if value.dtype.is_integer else None
    return array is not None and array.size > 2 and np.array_equal(array.ravel(), np.arange(array.size))


def sample_array(usage: Usage, dtype: DType, shape: tuple[int, ...], length: int, rng: np.random.Generator) -> Array:
    """`length` is the size of the dynamic axes, which an input that holds lengths must not exceed."""
    if dtype is DType.STRING:
        return np.array(rng.choice(_WORDS, shape).tolist(), object).reshape(shape)
    size = int(np.prod(shape))
    values: Array
    if usage.is_mask:
        values = np.ones(shape)
        if len(shape) > 1 and shape[0] > 1 and shape[-1] > 1:  # padding, as in a batch of texts of unequal length
            values[1:, ..., -max(shape[-1] // 4, 1) :] = 0
    elif dtype is DType.BOOL:
        values = rng.integers(0, 2, shape)
    elif usage.bounds:
        ceiling = 1 << min(dtype.bits - 1, 62) if dtype.is_integer else 2048  # exact even in float16
        values = rng.integers(0, max(min(*usage.bounds, ceiling), 1), shape)
    elif dtype.is_integer:
        values = _integers(usage, dtype, shape, length, rng)
    elif usage.is_positive or (size <= 4 and len(shape) <= 1):  # a few loose numbers are rates, scales or thresholds
        values = rng.uniform(0.5, 1, shape)
    else:
        values = rng.uniform(-1, 1, shape)
    return np.asarray(values).astype(dtype.numpy)


def _integers(usage: Usage, dtype: DType, shape: tuple[int, ...], length: int, rng: np.random.Generator) -> Array:
    if usage.is_length and len(shape) <= 1:
        return np.full(shape, length)
    if usage.choices and np.prod(shape) == 1:
        return np.full(shape, rng.choice(usage.choices))
    if dtype.bits <= 8 and not usage.is_positive:  # pixels or quantized data
        return rng.integers(0, 1 << dtype.bits - (not dtype.is_unsigned), shape)
    low = int(usage.is_positive or np.prod(shape) == 1)
    return rng.integers(low, low + 2, shape)
