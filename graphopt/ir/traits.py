"""Operator traits: properties that a definition declares, and that passes query."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphopt.ir.node import Node


class Trait(enum.StrEnum):
    """Ask for one as in `Trait.ELEMENTWISE in node.traits`. Some imply others: see `_IMPLIED`."""

    # Which elements of the inputs make an element of the result

    ELEMENTWISE = enum.auto()
    """One input, and each element of the result depends on that element alone."""
    BROADCASTING = enum.auto()
    """Element-wise over inputs that all broadcast against each other, from opset 8 on."""
    COMMUTATIVE = enum.auto()
    """Two operands that may swap. Min and Max are not: runtimes differ in which zero and which NaN they pick."""
    COPYING = enum.auto()
    """Each element of the result is an element of an operand."""
    MOVING = enum.auto()
    """Each element of the result is an element of the first input."""
    RESHAPING = enum.auto()
    """The result is the first input's elements, in the same order."""
    REDUCTION = enum.auto()
    """It reduces along `axes`, and has `keepdims`."""
    MEASURING = enum.auto()
    """It reads only the shape of its input."""

    # Inference

    KEEPS_TYPE = enum.auto()
    """The output has the element type and the shape of the first input."""
    CACHEABLE_SHAPE = enum.auto()
    """Its shape depends only on its attributes and its inputs' facts, not on constant data, so it can be memoized."""

    # What may be merged and folded

    RANDOM = enum.auto()
    """It generates random numbers, so CSE and constant folding skip its nodes."""
    STATEFUL = enum.auto()
    """Equal inputs may give different outputs for another reason. CSE and constant folding skip it too."""
    QUANTIZING = enum.auto()
    """Runtimes read it as an instruction on how to quantize, so it is never folded."""

    # Layers

    WEIGHTED = enum.auto()
    """It sums products of floats, as MatMul and Conv do. These gain the most from half precision."""
    HEAVY = enum.auto()
    """It has high arithmetic intensity, so it belongs on an accelerator even if its tensors are small."""
    NORMALIZATION = enum.auto()
    """It scales its first input by statistics of that input, so the result is of ordinary size."""

    # Rounding

    DISCRETE = enum.auto()
    """It turns floats into something discrete, so every bit of each float operand counts."""
    PLAIN_ARITHMETIC = enum.auto()
    """If every bit of its result counts, so does every bit of its operands. Layers and most activations are not."""
    CORRECTLY_ROUNDED = enum.auto()
    """Every runtime gives the same bits for it."""
    APPROXIMATED = enum.auto()
    """Plain arithmetic whose last bit depends on the math library."""
    PERIODIC = enum.auto()
    """Its operand is an angle, whose absolute error matters however large it is."""
    ROUNDS = enum.auto()
    """Its float result is rounded."""
    MIXES = enum.auto()
    """It rounds, and all of its float inputs are data."""

    # Zeros and NaN

    SUMS = enum.auto()
    """A sum of nothing but -0 is 0 or -0, depending on where it starts."""
    SELECTS = enum.auto()
    """The standard does not say whether it picks 0 or -0."""
    ORDERS = enum.auto()
    """It orders the elements of its first input, so with NaN its result is unspecified."""
    IGNORES_ZERO_SIGN = enum.auto()
    """0 and -0 give the same result."""
    KEEPS_ZEROS = enum.auto()
    """Changing the sign of a zero in an input changes at most the sign of a zero in the result."""

    # The range of float16

    BOUNDED = enum.auto()
    """Its result stays within a few units, whatever its input."""
    WIDENING = enum.auto()
    """Inputs of ordinary size may give a result that float16 cannot hold."""
    NARROWING = enum.auto()
    """Its result is of ordinary size, even if an input is not."""
    NEEDS_FLOAT32 = enum.auto()
    """It stays as it is when the model is converted to float16."""


_IMPLIED = {
    Trait.RESHAPING: (Trait.MOVING, Trait.CACHEABLE_SHAPE),
    Trait.MOVING: (Trait.COPYING, Trait.KEEPS_ZEROS),
    Trait.COPYING: (Trait.PLAIN_ARITHMETIC,),
    Trait.BROADCASTING: (Trait.CACHEABLE_SHAPE,),
    Trait.REDUCTION: (Trait.CACHEABLE_SHAPE, Trait.PLAIN_ARITHMETIC),
    Trait.MEASURING: (Trait.IGNORES_ZERO_SIGN,),
    Trait.RANDOM: (Trait.NEEDS_FLOAT32,),
    Trait.QUANTIZING: (Trait.NEEDS_FLOAT32,),
    Trait.WEIGHTED: (Trait.HEAVY, Trait.MIXES, Trait.NARROWING),
    Trait.NORMALIZATION: (Trait.MIXES, Trait.NARROWING),
    Trait.CORRECTLY_ROUNDED: (Trait.PLAIN_ARITHMETIC,),
    Trait.APPROXIMATED: (Trait.PLAIN_ARITHMETIC, Trait.ROUNDS),
    Trait.MIXES: (Trait.ROUNDS,),
    Trait.BOUNDED: (Trait.NARROWING,),
}
_IMPURE = frozenset({Trait.RANDOM, Trait.STATEFUL})


def with_implied(traits: Iterable[Trait]) -> frozenset[Trait]:
    found = list(map(Trait, traits))
    for trait in found:
        found += _IMPLIED.get(trait, ())
    return frozenset(found)


def is_random(node: Node) -> bool:
    """Whether it draws random numbers. Dropout does only in training mode."""
    if node.op == "Dropout":
        training = node.input(2)
        return (training is not None and training.ints != (0,)) or (node.opset < 7 and not node.get("is_test"))
    return Trait.RANDOM in node.traits


def is_pure(node: Node) -> bool:
    """Whether equal inputs always give equal outputs, ignoring its subgraphs. False for an unknown operator."""
    if node.op == "Dropout":
        return node.schema is not None and not is_random(node)
    return _IMPURE.isdisjoint(node.traits) and node.schema is not None


def is_deterministic(node: Node) -> bool:
    """Whether a node and all in its bodies are pure."""
    return is_pure(node) and all(is_pure(inner) for body in node.bodies for inner in body.walk())


def divides_by_zero(node: Node) -> bool:
    """Whether it divides integers by a constant with a 0 in it. onnxruntime loads no model that has such a node."""
    divisor = node.input(1) if node.op in ("Div", "Mod") else None
    return divisor is not None and divisor.dtype.is_integer and divisor.array is not None and not divisor.array.all()
