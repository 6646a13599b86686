"""The optimizer steps of `ai.onnx.preview.training`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.registry import Kernels

KERNELS = Kernels()

DOMAIN = "ai.onnx.preview.training"


def _for_each_parameter(
    update: Callable[..., Sequence[Array]], tensors: Sequence[Array], kinds: int
) -> tuple[Array, ...]:
    """Inputs and outputs are grouped by kind: all the parameters, then all their gradients, and so on."""
    count, surplus = divmod(len(tensors), kinds)
    if surplus:
        raise ValueError(f"each parameter needs {kinds} tensors, but there are {len(tensors)} in all")
    results = [[np.asarray(new, tensors[i].dtype) for new in update(*tensors[i::count])] for i in range(count)]
    return tuple(new for kind in zip(*results, strict=True) for new in kind)


@KERNELS.add("Adagrad", domain=DOMAIN)
def adagrad(
    rate: Array, step: Array, *tensors: Array, decay_factor: float, epsilon: float, norm_coefficient: float
) -> tuple[Array, ...]:
    decayed = rate.item() / (1 + step.item() * decay_factor)

    def update(x: Array, gradient: Array, squares: Array) -> Sequence[Array]:
        gradient = gradient + norm_coefficient * x
        squares = squares + gradient * gradient
        return x - decayed * gradient / (np.sqrt(squares) + epsilon), squares

    return _for_each_parameter(update, tensors, 3)


@KERNELS.add("Momentum", domain=DOMAIN)
def momentum(
    rate: Array, step: Array, *tensors: Array, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> tuple[Array, ...]:
    if mode not in ("standard", "nesterov"):
        raise ValueError(f"unknown mode {mode!r}")

    def update(x: Array, gradient: Array, velocity: Array) -> Sequence[Array]:
        gradient = gradient + norm_coefficient * x
        velocity = alpha * velocity + (beta if step.item() > 0 else 1) * gradient
        return x - rate.item() * (velocity if mode == "standard" else gradient + alpha * velocity), velocity

    return _for_each_parameter(update, tensors, 3)


@KERNELS.add("Adam", domain=DOMAIN)
def adam(
    rate: Array,
    step: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Array, ...]:
    steps = step.item()
    corrected = rate.item() * (math.sqrt(1 - beta**steps) / (1 - alpha**steps) if steps > 0 else 1)

    def update(x: Array, gradient: Array, mean: Array, squares: Array) -> Sequence[Array]:
        gradient = gradient + norm_coefficient * x
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        return (1 - norm_coefficient_post) * (x - corrected * mean / (np.sqrt(squares) + epsilon)), mean, squares

    return _for_each_parameter(update, tensors, 4)
