"""What quantizing cost: the error of each output, and each layer's share of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphopt.errors import counted
from graphopt.reporting.page.markup import Content, Markup, tag
from graphopt.reporting.page.tables import table
from graphopt.reporting.wording import format_count

if TYPE_CHECKING:
    from graphopt.quantizer import LayerOutcome, Outcome

_WIDTH = 1000
_HEIGHT = 180
_LEFT = 48
_TOP = 12
_WIDEST_BAR = 40


def error_notice(outcome: Outcome) -> Markup:
    if not outcome.errors:
        advice = "Add ", tag("code", "--calibration"), " to measure the error of each output and each layer."
        return tag("p.notice", tag("strong", f"Quantized as {outcome.scheme}"), " ", advice, id="quantization")
    samples = counted(outcome.evaluation_samples, "sample")
    basis = f"Calibrated on {counted(outcome.calibration_samples, 'sample')}, and measured on {samples} more."
    rows = [[tag("td.name", name), tag("td.number", f"{error:.3g}")] for name, error in outcome.errors.items()]
    return tag(
        "div.notice",
        tag(
            "p",
            tag("strong", f"Quantized as {outcome.scheme}"),
            " ",
            basis if outcome.held_out else "Calibrated and measured on the same sample.",
            " The error is relative RMS: the RMS of the difference, divided by the RMS of the float output.",
        ),
        table(["Output", ">Relative error"], rows, "output"),
        id="quantization",
    )


def layers_section(outcome: Outcome) -> Markup:
    layers = outcome.layers
    most = max((layer.share or 0 for layer in layers), default=0)
    rows = [_row(layer, most) for layer in sorted(layers, key=lambda layer: -(layer.share or 0))]
    titles = ["Layer", "Operator", "Stored as", ">Parameters", *(["", ">Share"] if most else [])]
    if not most:
        return tag("section", tag("h2", "Quantized layers"), tag("div.card.scroll", table(titles, rows, "layer")))
    keys: list[Content] = [[tag("span.key.kept"), "quantized"], [tag("span.key.added"), "kept wider"]]
    keys = keys[: 1 + any(layer.widened for layer in layers)]
    note = tag(
        "p.quiet.keys", tag("span", keys), "The squared error with that layer alone quantized, as a share of all"
    )
    return tag(
        "section",
        tag("h2", "Error by layer"),
        tag("div.card", tag("div.scroll", _chart(layers, most)), note, tag("div.scroll", table(titles, rows, "layer"))),
    )


def _row(layer: LayerOutcome, most: float) -> list[Content]:
    share = layer.share or 0
    bar = tag(f"span.{_colour(layer)}", style=f"width:{100 * share / (most or 1):.1f}%")
    return [
        tag("td.name", layer.name),
        tag("td.quiet", layer.operator),
        tag("td.quiet", layer.type + ", kept wider" * layer.widened),
        tag("td.number", format_count(layer.parameters)),
        [tag("td.bar", tag("div", bar)), tag("td.number", f"{share:.1%}")] if most else None,
    ]


def _chart(layers: Sequence[LayerOutcome], most: float) -> Markup:
    """A column for each layer, in the order in which they run."""
    pitch, floor = (_WIDTH - _LEFT) / len(layers), _TOP + _HEIGHT
    width = min(0.8 * pitch, _WIDEST_BAR)
    parts = []
    for fraction in (0, 0.5, 1):
        y = floor - fraction * _HEIGHT
        parts.append(tag("rect.start", x=_LEFT, y=y, width=_WIDTH - _LEFT, height=0.5))
        parts.append(tag("text.end.quiet", f"{100 * fraction * most:.3g}%", x=_LEFT - 6, y=y + 4))
    for index, layer in enumerate(layers):
        height = max(_HEIGHT * (layer.share or 0) / most, 1)
        place = {"x": _LEFT + (index + 0.5) * pitch - width / 2, "y": floor - height, "width": width, "height": height}
        parts.append(tag(f"rect.{_colour(layer)}", tag("title", f"{layer.name}: {layer.share or 0:.1%}"), **place))
    parts.append(tag("text.quiet", "first layer", x=_LEFT, y=floor + 18))
    parts.append(tag("text.end.quiet", "last layer", x=_WIDTH, y=floor + 18))
    label = f"The share of the error of each of {counted(len(layers), 'layer')}; the largest is {most:.0%}"
    return tag("svg.chart", parts, viewBox=f"0 0 {_WIDTH} {floor + 24}", role="img", aria_label=label)


def _colour(layer: LayerOutcome) -> str:
    return "added" if layer.widened else "kept"
