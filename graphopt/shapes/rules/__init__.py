"""The rule of each operator, by family. A rule returns what holds whenever the node runs without an error."""

from graphopt.shapes.rules import (
    arithmetic,
    containers,
    elementwise,
    generators,
    indexing,
    layers,
    layout,
    movement,
    reductions,
    spectral,
    windows,
)

__all__ = [
    "arithmetic",
    "containers",
    "elementwise",
    "generators",
    "indexing",
    "layers",
    "layout",
    "movement",
    "reductions",
    "spectral",
    "windows",
]
