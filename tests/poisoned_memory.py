"""A pytest plugin that has glibc fill fresh memory with NaN, so that a read of an uninitialized float always shows."""

import ctypes

_M_PERTURB = -6
_ALL_ONES = 0x100  # malloc writes the complement of the low byte, and 0 would turn it off

ctypes.CDLL(None).mallopt(_M_PERTURB, _ALL_ONES)
