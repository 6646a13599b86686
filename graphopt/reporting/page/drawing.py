"""A small graph as SVG: boxes in layers from top to bottom, and edges that go around them."""

from __future__ import annotations

import itertools
import statistics
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

from graphopt.errors import printable
from graphopt.reporting.examples import Box
from graphopt.reporting.page.markup import Markup, tag

_LABEL_CHARACTER = 7.3
_DETAIL_CHARACTER = 6.1
"""Widths in a monospaced font, at the sizes that the style sheet sets."""
_COLUMNS = 30
_CROWDED_COLUMNS = 20
_PADDING = 9
_GAP = 12
_RISE = 20
_ARROW = 5


@dataclass(eq=False)
class _Spot:
    """A box's place, or the place where an edge crosses a layer."""

    box: Box | None
    sources: list[_Spot] = field(default_factory=list)
    label: str = ""
    detail: str = ""
    x: float = 0
    top: float = 0
    width: float = 2
    height: float = 0


def draw(boxes: Sequence[Box], side: str) -> tuple[Markup, float]:
    """The drawing and its width. `side` is `before`, `after` or `plain`."""
    layers = _layers(boxes)
    top = 1.0
    for layer in layers:
        for spot in layer:
            _measure(spot, _COLUMNS if sum(other.box is not None for other in layer) == 1 else _CROWDED_COLUMNS)
        height = max(spot.height for spot in layer)
        for spot in layer:
            spot.top, spot.height = top, height
        top += height + _RISE
    width, height = _spread(layers), max(top - _RISE + 1, 1)
    spots = [spot for layer in layers for spot in layer]
    svg = tag(
        f"svg.drawing.{side}",
        map(_edges, spots),
        (_box(spot, spot.box) for spot in spots if spot.box),
        viewBox=f"0 0 {width:.0f} {height:.0f}",
        width=round(width),
        role="img",
        aria_label=f"{side}: {', '.join(box.label for box in boxes if box.kind in ('node', 'constant')) or 'nothing'}",
    )
    return svg, width


def _layers(boxes: Sequence[Box]) -> list[list[_Spot]]:
    """Each box sits as low as its readers allow, which keeps edges short."""
    rises = [0] * len(boxes)
    for index in reversed(range(len(boxes))):
        for source in boxes[index].inputs:
            rises[source] = max(rises[source], rises[index] + 1)
    layers: list[list[_Spot]] = [[] for _ in range(max(rises, default=-1) + 1)]
    spots: dict[tuple[int, int], _Spot] = {}
    for index, box in enumerate(boxes):
        for source in box.inputs:
            for rise in range(rises[source] - 1, rises[index], -1):
                if (source, rise) not in spots:
                    spots[source, rise] = _Spot(None, [spots[source, rise + 1]])
        spots[index, rises[index]] = _Spot(box, [spots[source, rises[index] + 1] for source in box.inputs])
    if layers:
        layers[0] = [spot for (_, rise), spot in spots.items() if rise == 0]
    for lower, upper in itertools.pairwise(layers):  # the order of operands keeps a tree free of crossings
        upper.extend(dict.fromkeys(source for spot in lower for source in spot.sources))
    return layers[::-1]


def _measure(spot: _Spot, columns: int) -> None:
    if spot.box is not None:
        spot.label, label_columns = _clipped(spot.box.label, _COLUMNS)
        spot.detail, detail_columns = _clipped(spot.box.detail, max(columns, label_columns))
        spot.width = max(label_columns * _LABEL_CHARACTER, detail_columns * _DETAIL_CHARACTER, 16) + 2 * _PADDING
        spot.height = 36 if spot.detail else 24


def _clipped(text: str, columns: int) -> tuple[str, int]:
    """As much of a text as fits, and the columns that it takes."""
    text, used = printable(text), 0
    for index, character in enumerate(text):
        used += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if used >= columns and index < len(text) - 1:
            return f"{text[:index]}\N{HORIZONTAL ELLIPSIS}", used
    return text, used


def _spread(layers: list[list[_Spot]]) -> float:
    """Put each spot above its readers as far as its neighbours allow, and return the width of it all."""
    readers: dict[_Spot, list[float]] = {}
    for layer in reversed(layers):
        wishes = [statistics.fmean(readers.get(spot, [0])) for spot in layer]
        edge = -float("inf")
        for spot, wish in zip(layer, wishes, strict=True):
            spot.x = max(wish, edge + _GAP + spot.width / 2)
            edge = spot.x + spot.width / 2
        drift = statistics.fmean(spot.x - wish for spot, wish in zip(layer, wishes, strict=True))
        for spot in layer:
            spot.x -= drift
            for source in spot.sources:
                readers.setdefault(source, []).append(spot.x)
    spots = [spot for layer in layers for spot in layer]
    left = min((spot.x - spot.width / 2 for spot in spots), default=0) - 1
    for spot in spots:
        spot.x -= left
    return max((spot.x + spot.width / 2 for spot in spots), default=0) + 2


def _edges(spot: _Spot) -> list[Markup]:
    shapes = []
    for slot, source in enumerate(sorted(spot.sources, key=lambda source: source.x), 1):
        x = spot.x + spot.width * (slot / (len(spot.sources) + 1) - 0.5)
        start, end = source.top + source.height, spot.top - _ARROW * bool(spot.box)
        middle = (start + end) / 2
        path = f"M{source.x:.1f} {start:g}C{source.x:.1f} {middle:g} {x:.1f} {middle:g} {x:.1f} {end:g}"
        shapes.append(tag("path.edge", d=path if spot.box else f"{path}v{spot.height:g}"))
        if spot.box:
            shapes.append(tag("path.arrow", d=f"M{x - 3:.1f} {end:g}h6l-3 {_ARROW}z"))
    return shapes


def _box(spot: _Spot, box: Box) -> Markup:
    middle, radius = spot.top + spot.height / 2, 12 if box.kind in ("input", "output") else 6
    return tag(
        f"g.{box.kind}",
        tag("title", " \N{MIDDLE DOT} ".join(filter(None, (box.label, box.name, box.detail)))),
        tag("rect", x=spot.x - spot.width / 2, y=spot.top, width=spot.width, height=spot.height, rx=radius),
        tag("text.label", spot.label, x=spot.x, y=middle + (-2 if spot.detail else 4)),
        tag("text.detail", spot.detail, x=spot.x, y=middle + 11) if spot.detail else None,
    )
