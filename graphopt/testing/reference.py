"""The judge's provider: the plain NumPy kernels, with nothing tuned and nothing fused."""

from __future__ import annotations

import copy
from collections.abc import Collection, Container, Mapping
from typing import Any

import numpy as np

from graphopt.ir import Array, DType, Model, Node
from graphopt.ir.traits import Trait, is_random
from graphopt.rewrite.discrete import Sensitivity, is_reproducible
from graphopt.runtime.provider import CPUProvider
from graphopt.runtime.registry import Step, find_kernel
from graphopt.shapes import infer_shapes
from graphopt.testing.closeness import Precision
from graphopt.testing.undefined import require_defined

_NOISE_ULPS = 2
_NOISE_PERIOD = 16381
"""Drawing for each element of a large tensor would cost more than the model. A prime lines up with no axis."""


class Noise:
    """The freedom that a correct kernel has: the sign of some zeros and, unless it must be exact, how it rounds."""

    def __init__(self, seed: int, precision: Precision = Precision.ROUNDING) -> None:
        self._rng = np.random.default_rng(seed)
        self._precision = precision

    def at_most(self, precision: Precision | None) -> Noise:
        """The noise of a step that may not round more coarsely than this. It draws from the same generator."""
        if precision is None or self._precision is Precision.EXACT:
            return self
        limited = copy.copy(self)
        limited._precision = precision
        return limited

    def operands(self, traits: Collection[Trait], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        data = len(inputs) if Trait.MIXES in traits else int(Trait.ROUNDS in traits)
        return *map(self.rounded, inputs[:data]), *inputs[data:]

    def result(self, traits: Collection[Trait], inputs: tuple[Any, ...], result: Any) -> Any:
        sums = Trait.SUMS in traits or Trait.NORMALIZATION in traits
        zero_is_open = sums or (Trait.SELECTS in traits and any(map(_holds_negative_zero, inputs)))
        if zero_is_open and _is_float(result) and not result.all():
            flipped = (result == 0) & (self._rng.random(result.shape, np.float32) < 0.5)
            result = np.where(flipped, -result, result)
        return self.rounded(result) if Trait.ROUNDS in traits else result

    def rounded(self, value: Any) -> Any:
        """A float tensor with each element moved by up to two units in the last place. Anything else is unchanged."""
        if self._precision is Precision.EXACT or not _is_float(value):
            return value
        wide = np.float64 if value.itemsize == 8 else np.float32
        ulps: Array = self._rng.integers(-_NOISE_ULPS, _NOISE_ULPS + 1, min(value.size, _NOISE_PERIOD)).astype(wide)
        moved = np.resize(1 + ulps * self._precision.epsilon(DType.of(value.dtype)), value.shape)
        with np.errstate(all="ignore"):
            moved = np.multiply(moved, value, out=moved).astype(value.dtype, copy=False)
        finite = np.isfinite(moved)
        return moved if finite.all() else np.where(finite, moved, value)  # a mask of the lowest float stays finite


def noise_limits(model: Model) -> dict[Node, Precision]:
    """The steps that are promised more: none rounds on the way to a discrete result, and angles keep their type."""
    inferred = infer_shapes(model.copy())
    sensitive, angles = Sensitivity(inferred), Sensitivity.of_angles(inferred)
    limits = {}
    for node, typed in zip(model.graph.walk(), inferred.graph.walk(), strict=True):
        if sensitive.is_produced_by(typed) and is_reproducible(typed) and typed.output.dtype.bits >= 32:
            limits[node] = Precision.EXACT
        elif Trait.PERIODIC in node.traits or angles.is_produced_by(typed):
            limits[node] = Precision.ROUNDING
    return limits


class ReferenceProvider(CPUProvider):
    """Results depend on values alone: not on strides, which steer NumPy's order of summation, nor on earlier runs.

    If `strict`, a step fails where ONNX leaves its result undefined. While `noise` is set, it disturbs each step
    but those of the `undisturbed` nodes. Without `signed_zeros`, each step takes and gives 0 for -0.
    """

    def __init__(self, *, strict: bool = False, signed_zeros: bool = True) -> None:
        super().__init__()
        self.strict, self.signed_zeros = strict, signed_zeros
        self.noise: Noise | None = None
        self.undisturbed: Container[Node] = ()
        self.noise_limits: Mapping[Node, Precision] | None = None

    def bind(self, node: Node) -> Step:
        kernel = find_kernel(node)
        if kernel is None:
            return super().bind(node)
        bound = kernel.bind(node)
        op, traits, draws = node.op, node.traits, is_random(node)

        def step(*inputs: Any) -> Any:
            if self.strict:
                require_defined(node, inputs)
            noise = None if self.noise is None or node in self.undisturbed or _is_exact_step(op, inputs) else self.noise
            noise = noise and noise.at_most((self.noise_limits or {}).get(node))
            result = (kernel.bind(node) if draws else bound)(*(noise.operands(traits, inputs) if noise else inputs))
            if type(result) is not tuple:
                return _contiguous(noise.result(traits, inputs, result) if noise else result)
            return tuple(_contiguous(noise.result(traits, inputs, item) if noise else item) for item in result)

        return step if self.signed_zeros else lambda *inputs: unsigned_zeros(step(*unsigned_zeros(inputs)))


def unsigned_zeros(value: Any) -> Any:
    """A result, or several, with 0 for each -0."""
    if isinstance(value, tuple | list):
        return type(value)(map(unsigned_zeros, value))
    return np.where(value == 0, np.zeros_like(value), value) if _holds_negative_zero(value) else value


def _is_exact_step(op: str, inputs: tuple[Any, ...]) -> bool:
    """No kernel rounds a sum or product of small whole numbers, and `(1 - mask) * -3e38` relies on that."""
    return op in ("Add", "Mul", "Sub") and all(map(_is_small_and_whole, inputs))


def _is_small_and_whole(value: Array) -> bool:
    pieces = (value.flat[:16], value)  # most tensors show at once that they are not
    return _is_float(value) and all(((part == np.rint(part)) & (np.abs(part) <= 32)).all() for part in pieces)


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.itemsize > 1 and DType.of(value.dtype).is_float


def _holds_negative_zero(value: Any) -> bool:
    return _is_float(value) and bool(((value == 0) & np.signbit(value)).any())


def _contiguous(value: Any) -> Any:
    return np.asarray(value, order="C") if isinstance(value, np.ndarray) else value
