"""What a notebook shows for a model, a node, a report and a failing case. It uses the report's own drawings."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphopt.errors import abridged, counted
from graphopt.ir import Graph, Model, Node, Value, scopes
from graphopt.manager import Report
from graphopt.reporting.examples import Box, node_box
from graphopt.reporting.page.chart import nodes_by_pass
from graphopt.reporting.page.drawing import draw
from graphopt.reporting.page.markup import Content, Markup, tag

if TYPE_CHECKING:
    from graphopt.testing import Case, NotEquivalent

_WHOLE = 30
"""A graph of up to this many nodes is drawn whole. Of a larger one, the ends of its longest chain are."""
_AT_EACH_END = 7
_WIDEST = 5
_LISTED = 10


def model_html(model: Model) -> str:
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in model.opsets.items())
    return graph_html(model.graph, f"opsets: {opsets}")


def graph_html(graph: Graph, remark: str = "") -> str:
    counts = Counter(node.op for node in graph.walk())
    title: Content = [
        tag("strong", graph.name or "graph"),
        f": {counted(counts.total(), 'node')}",
        remark and f"; {remark}",
    ]
    common = abridged([f"{count:,} {op}" for op, count in counts.most_common()], _LISTED)
    return _cell(tag("p", title), tag("p.quiet", common), _drawing(graph))


def node_html(node: Node) -> str:
    """The node, with two steps of what feeds it and of what reads it."""
    near = {node: None}
    for step in (_producers, _readers):
        ring = [node]
        for _ in range(2):
            ring = [other for each in ring for other in step(each) if other not in near][:_WIDEST]
            near |= dict.fromkeys(ring)
    boxes = _boxes(sorted(near, key=lambda each: each.position), marked=node)
    results = ", ".join(f"{value.name}: {value.type or value.declared or '?'}" for value in node.outputs)
    return _cell(tag("p", tag("strong", str(node))), tag("p.quiet", results), draw(boxes, "plain")[0])


def report_html(report: Report) -> str:
    if not report.passes:
        return _cell(tag("p", "No pass has run."))
    hits = abridged([f"{count:,} \N{MULTIPLICATION SIGN} {rule}" for rule, count in report.hits.most_common()], 25)
    hints = [tag("p", tag("strong", "Hint: "), hint) for hint in report.hints]
    return _cell(nodes_by_pass(report.passes), tag("p.quiet", hits), hints)


def case_html(case: Case) -> str:
    return _cell(_drawing(case.model.graph), _code(repr(case)))


def failure_html(failure: NotEquivalent) -> str:
    headline, _, rest = str(failure).partition("\n")
    sides = [(failure.case and failure.case.model, "before"), (failure.result, "after")]
    before, after = (_drawing(model.graph, side) if model else None for model, side in sides)
    arrow = tag("span.becomes", "\N{RIGHTWARDS ARROW}") if after else None
    return _cell(tag("p.notice.bad", headline), tag("div.example", before, arrow, after), rest and _code(rest.strip()))


def _cell(*content: Content) -> str:
    return tag("div.graphopt", tag("style", Markup(_style())), content).source


@functools.cache
def _style() -> str:
    """The report's style sheet, nested so that it reaches nothing outside the cell."""
    sheet = (Path(__file__).with_name("page") / "style.css").read_text("utf-8").replace(":root", "&")
    frame = "background: var(--card); color: var(--ink); padding: 4px 16px 12px; border-radius: 12px; overflow-x: auto;"
    own = "p { margin: 8px 0; } .drawing { max-width: 100%; } .example { justify-content: start; }"
    return f".graphopt {{ font: 14px system-ui, sans-serif; {frame}\n{sheet}\n{own} }}"


def _code(text: str) -> Markup:
    return tag("details", tag("summary", "As code"), tag("pre", ([line, Markup("\n")] for line in text.split("\n"))))


def _drawing(graph: Graph, side: str = "plain") -> Markup:
    nodes = [node for node in graph if node.op != "Constant"]
    if len(nodes) <= _WHOLE:
        return draw(_boxes(nodes), side)[0]
    from graphopt.analysis import critical_path

    chain = critical_path(graph, lambda node: 1 + sum(value.constant is not None for value in node.operands))
    head, tail = chain[:_AT_EACH_END], chain[_AT_EACH_END:][-_AT_EACH_END:]
    return draw(_boxes([*head, *tail], hidden=len(nodes) - len(head) - len(tail), gap_after=head[-1]), side)[0]


def _boxes(
    nodes: Sequence[Node], *, marked: Node | None = None, hidden: int = 0, gap_after: Node | None = None
) -> list[Box]:
    """After `gap_after`, one box stands for all that is left out."""
    boxes: list[Box] = []
    places: dict[Node | Value, int] = {}
    gap: int | None = None

    def add(box: Box) -> int:
        boxes.append(box)
        return len(boxes) - 1

    def place(value: Value) -> int:
        if value.producer is not None and value.producer in places:
            return places[value.producer]
        if gap is not None and not value.is_input:
            return gap
        if value not in places:
            places[value] = add(_value_box(value, "input"))
        return places[value]

    for node in nodes:
        reads = [value for value in scopes.reads(node) if value.constant is None]
        sources = tuple(dict.fromkeys(map(place, reads[:_WIDEST])))
        places[node] = add(replace(node_box(node), kind="node.marked" if node is marked else "node", inputs=sources))
        if node is gap_after:
            gap = add(Box("gap", f"{hidden:,} more nodes", "", "", (places[node],)))
    for value in [value for node in nodes for value in node.outputs if value.is_output][:_WIDEST]:
        add(replace(_value_box(value, "output"), inputs=(place(value),)))
    return boxes


def _value_box(value: Value, kind: str) -> Box:
    label = value.name or (value.producer.op if value.producer else "")
    return Box(kind, label, str(value.declared or value.type or ""), "")


def _producers(node: Node) -> list[Node]:
    found = (value.producer for value in scopes.reads(node) if value.constant is None)
    return list(dict.fromkeys(other for other in found if other is not None and other.graph is node.graph))


def _readers(node: Node) -> list[Node]:
    found = (user.within(node.graph) for value in node.outputs for user in value.users)
    return list(dict.fromkeys(other for other in found if other is not None and not other.is_marker))
