"""The number of nodes after each pass, as bars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphopt.reporting.optimization import PassRun
from graphopt.reporting.page.markup import Markup, tag
from graphopt.reporting.wording import shortened

if TYPE_CHECKING:
    from graphopt.manager import PassRecord

_WIDTH = 1000
_ROW = 30
_BAR = 16
_BAR_START = 230
_BAR_LENGTH = 540
_COUNT_END = 845
_CHANGE_END = 920


def nodes_by_pass(runs: Sequence[PassRun | PassRecord]) -> Markup:
    """A row for the start, and one for each run of a pass that edited the graph."""
    start = runs[0].nodes_before
    scale = _BAR_LENGTH / max(1, start, *(run.nodes_after for run in runs))
    titles = ("Nodes", _COUNT_END), ("Change", _CHANGE_END), ("Time", _WIDTH)
    header = [tag("text.heading", "Pass", y=20), *(tag("text.heading.end", text, x=x, y=20) for text, x in titles)]
    rows = [header, _row("at the start", start, start, "", scale)]
    for run in runs:
        if run.edits:
            rows.append(_row(run.name, run.nodes_before, run.nodes_after, f"{1000 * run.seconds:,.0f} ms", scale))
    return tag(
        "svg.chart",
        (tag("g", row, transform=f"translate(0 {index * _ROW})") for index, row in enumerate(rows)),
        viewBox=f"0 0 {_WIDTH} {len(rows) * _ROW}",
        role="img",
        aria_label=f"Nodes by pass, from {start:,} to {runs[-1].nodes_after:,}",
    )


def _row(name: str, before: int, after: int, time: str, scale: float) -> list[Markup]:
    kept, change, top = min(before, after) * scale, after - before, (_ROW - _BAR) / 2
    kind = "added" if change > 0 else "removed"
    return [
        tag("title", f"{name}: {before:,} to {after:,} nodes"),
        tag("text.pass" if time else "text.quiet", shortened(name, 28), y=20),
        tag("rect.kept" if time else "rect.start", x=_BAR_START, y=top, width=kept, height=_BAR),
        tag(f"rect.{kind}", x=_BAR_START + kept, y=top, width=abs(change) * scale, height=_BAR),
        tag("text.end", f"{after:,}", x=_COUNT_END, y=20),
        tag(f"text.end.{kind}", f"{change:+,}" if change else "", x=_CHANGE_END, y=20),
        tag("text.end.quiet", time, x=_WIDTH, y=20),
    ]
