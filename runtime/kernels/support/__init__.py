"""What the kernel families share. Nothing here is registered."""

from graphopt.runtime.kernels.support.indices import Ints, along, check_indices, integers
from graphopt.runtime.kernels.support.precision import compute_type, convert, lowest, widen
from graphopt.runtime.kernels.support.windows import Windows, sliding_windows

__all__ = [
    "Ints",
    "Windows",
    "along",
    "check_indices",
    "compute_type",
    "convert",
    "integers",
    "lowest",
    "sliding_windows",
    "widen",
]
