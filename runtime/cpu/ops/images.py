"""The layout of images. A node sees (image, channel, *position); kernels want the channels innermost."""

from __future__ import annotations

from graphopt.runtime.cpu.view import View
from graphopt.runtime.strides import Ints


def channels_last(x: View) -> View:
    """The same elements with the axes (image, *position, channel). Nothing moves."""
    return x.transposed((0, *range(2, x.rank), 1))


def channels_first(x: View) -> View:
    return x.transposed((0, x.rank - 1, *range(1, x.rank - 1)))


def as_pair(sizes: Ints, unit: int = 1) -> Ints:
    """One or two spatial axes as two: a line is an image of one row."""
    return (unit, *sizes)[-2:]
