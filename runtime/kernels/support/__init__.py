"""What the kernel families share. Nothing here is registered."""

from graphopt.ir.axes import normalize_axes, normalize_axis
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
    "normalize_axes",
    "normalize_axis",
    "sliding_windows",
    "widen",
]
