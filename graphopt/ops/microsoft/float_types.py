"""The type constraints that the floating-point operators share, and their random inputs."""

from typing import Annotated, TypeVar

import numpy as np

from graphopt.ir import Array, DType, Value
from graphopt.ops import TypeConstraint

_T = TypeVar("_T")

Float = Annotated[Value, TypeConstraint("T", DType.FLOAT, DType.FLOAT16, DType.BFLOAT16)]
AnyFloat = Annotated[Value, TypeConstraint("T", DType.FLOAT, DType.FLOAT16, DType.BFLOAT16, DType.DOUBLE)]
Int32 = Annotated[Value, TypeConstraint("M", DType.INT32)]
Int64 = Annotated[Value, TypeConstraint("I", DType.INT64)]


def floats(rng: np.random.Generator, *shape: int) -> Array:
    return rng.uniform(-1, 1, shape).astype(np.float32)


def sizes(rng: np.random.Generator, count: int, most: int = 4) -> list[int]:
    return [int(size) for size in rng.integers(1, most + 1, count)]


def one_of(rng: np.random.Generator, *options: _T) -> _T:
    return options[rng.integers(len(options))]
