"""The parts of the page, from top to bottom."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from graphopt.errors import counted
from graphopt.reporting.optimization import FiredRule, Optimization
from graphopt.reporting.page.chart import nodes_by_pass
from graphopt.reporting.page.drawing import draw
from graphopt.reporting.page.markup import Content, Markup, tag
from graphopt.reporting.page.quantization import error_notice, layers_section
from graphopt.reporting.page.tables import table
from graphopt.reporting.summary import Port, Summary, operator_changes
from graphopt.reporting.wording import format_bytes, format_change, format_count, format_opsets, shortened

if TYPE_CHECKING:
    from graphopt.reporting.examples import Example

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_ARROW = "\N{RIGHTWARDS ARROW}"
_CARD_WIDTH = 540
_VERDICTS = {
    "same": ("good", "Verified"),
    "different": ("bad", "The models differ"),
    "no verdict": ("unsure", "No verdict"),
}


def render(run: Optimization) -> str:
    name = PurePath(run.source).name
    style = resources.files(__package__).joinpath("style.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{name}: graphopt report"),
        tag("link", rel="icon", href="data:,"),
        tag("style", Markup(style)),
    )
    written = run.target if run.written else "not written"
    header = tag(
        "header",
        tag("p.eyebrow", "graphopt report"),
        tag("h1", name),
        tag("p.quiet", tag("code", run.source), f" {_ARROW} ", tag("code", written), f", for {run.optimized_for}"),
    )
    columns = tag("div.columns", _operators(run.before, run.after), _interface(run.before, run.after))
    footer = tag("footer.quiet", f"Written by graphopt {run.graphopt_version}.")
    hints = [tag("p.notice", tag("strong", "Hint"), " ", hint) for hint in run.hints]
    if run.new_operators:
        hints.insert(0, tag("p.notice", tag("strong", "New operators"), " ", ", ".join(run.new_operators)))
    if run.illegal:
        rows = [[tag("td.name", item.node), tag("td", item.reason)] for item in run.illegal]
        title = tag("p", tag("strong", f"Illegal on {run.optimized_for}"))
        hints.insert(0, tag("div.notice.bad", title, table(["Node", "Reason"], rows, "node")))
    outcome = run.quantization
    checks: Content = (
        [error_notice(outcome), hints, layers_section(outcome)]
        if outcome
        else [_verification(run), _validation(run), hints]
    )
    body = tag("main", header, _figures(run), checks, _passes(run), columns, _rules(run), footer)
    return "<!DOCTYPE html>\n" + tag("html", head, tag("body", body), lang="en").source


def _figures(run: Optimization) -> Markup:
    def figure(title: str, value: str, note: str, change: str = "") -> Markup:
        badge = tag("span.badge.good" if change.startswith("-") else "span.badge.unsure", change) if change else None
        return tag("div.card", tag("h2.eyebrow", title), tag("p.figure", value, badge), tag("p.quiet", note))

    figures = []
    for title, old, new, show in (
        ("Nodes", run.before.computing_nodes, run.after.computing_nodes, format_count),
        ("File size", run.before.bytes, run.after.bytes, format_bytes),
        ("Parameters", run.before.parameters, run.after.parameters, format_count),
    ):
        note = "unchanged" if old == new else f"from {show(old)}" if show(old) != show(new) else "about the same"
        figures.append(figure(title, show(new), note, format_change(old, new) if abs(new - old) > old / 2000 else ""))
    rewrites = format_count(sum(rule.hits for rule in run.rules))
    figures.append(figure("Rewrites", rewrites, f"by {counted(len(run.rules), 'rule')}, in {run.seconds:.2f} s"))
    return tag("div.figures", figures)


def _verification(run: Optimization) -> Markup:
    result = run.verification
    if result is None:
        advice = _prose("Add `--verify` to run both models and compare their outputs.")
        return tag("p.notice", tag("strong", "Not verified"), " ", advice, id="verification")
    mood, title = _VERDICTS[result["verdict"]]
    findings = {"First divergence": result["diverges_at"], "Caused by": result["culprit"]}
    rows = [
        [tag("td.name", output.name), tag("td", output.verdict), _error(output.error), _error(output.relative_error)]
        for output in sorted(result["outputs"], key=lambda output: -output.verdict.severity)
    ]
    rendered = table(["Output", "Verdict", ">Largest error", ">Relative error"], rows, "output") if rows else None
    return tag(
        f"div.notice.{mood}",
        tag("p", tag("strong", title), " ", result["reason"]),
        (tag("p", f"{label}: ", tag("code", text)) for label, text in findings.items() if text),
        rendered if mood != "good" or not rows else tag("details", tag("summary", "Errors by output"), rendered),
        id="verification",
    )


def _validation(run: Optimization) -> Markup | None:
    result = run.validation
    if result is None:
        return None
    mood = _VERDICTS[result["verdict"]][0]
    title = {"good": "Validated", "bad": "A rewrite is refuted", "unsure": "Not every rewrite could be checked"}[mood]
    counts = f"{result['proved']:,} proved, {result['tested']:,} tested, {result['unchecked']:,} neither"
    kinds = [
        [tag("td", kind), tag("td", result["meanings"][kind]), tag("td.number", f"{count:,}")]
        for kind, count in result["evidence"].items()
    ]
    rules = [
        [tag("td.name", rule), tag("td", ", ".join(f"{count:,} {kind}" for kind, count in found.items()))]
        for rule, found in result["rules"].items()
    ]
    return tag(
        f"div.notice.{mood}",
        tag("p", tag("strong", title), f" Of {counted(result['rewrites'], 'rewrite')}: {counts}"),
        (_problem("Refuted", problem) for problem in result["refutations"]),
        (_problem("Not checked", problem) for problem in result["gaps"]),
        table(["Evidence", "What it shows", ">Rewrites"], kinds, "row"),
        tag("p.quiet", f"Assumed correct: {result['assumptions']}."),
        tag("details", tag("summary", "Evidence by rule"), table(["Rule", "Evidence"], rules, "rule")),
        id="validation",
    )


def _problem(label: str, problem: Mapping[str, Any]) -> Content:
    where = f" at {problem['at']}" if problem["at"] else ""
    line = tag("p", f"{label}: ", tag("code", problem["rule"]), f"{where}: {problem['reason']}")
    if (example := problem["counterexample"]) is None:
        return line
    parts = {"Before": example["before"], "After": example["after"], "With": "\n".join(example["inputs"])}
    return [line, tag("div.scroll", (tag("pre", f"{title}:\n{text}") for title, text in parts.items() if text))]


def _error(size: float) -> Markup:
    return tag("td.number", f"{size:.2g}" if math.isfinite(size) else "not comparable")


def _passes(run: Optimization) -> Markup | None:
    if not run.passes:
        return None
    idle = sum(not each.edits for each in run.passes)
    keys = [[tag(f"span.key.{kind}"), kind] for kind in ("kept", "removed", "added")]
    note = tag(
        "p.quiet.keys", tag("span", keys), f"Not shown: {counted(idle, 'run')} that changed nothing" * bool(idle)
    )
    return tag(
        "section", tag("h2", "Nodes by pass"), tag("div.card", tag("div.scroll", nodes_by_pass(run.passes)), note)
    )


def _operators(before: Summary, after: Summary) -> Markup:
    changes = operator_changes(before, after)
    most = max((max(old, new) for _, old, new in changes), default=1)
    rows = []
    for op, old, new in changes:
        kind = "added" if new > old else "removed"
        parts = ("kept", min(old, new)), (kind, abs(new - old))
        bar = [tag(f"span.{part}", style=f"width:{100 * count / most:.1f}%") for part, count in parts if count]
        counts = [tag("td.number", f"{count:,}") for count in (old, new)]
        change = tag(f"td.number.{kind}", f"{new - old:+,}" if new != old else "")
        rows.append([tag("td.name", op), tag("td.bar", tag("div", bar)), *counts, change])
    rendered = table(["Operator", "", ">Before", ">After", ">Change"], rows, "operator")
    return tag("section", tag("h2", "Operators"), tag("div.card", rendered))


def _interface(before: Summary, after: Summary) -> Markup:
    def row(role: str, name: str, old: str | None, new: str | None) -> list[Markup]:
        shown = old if old == new else [old and tag("del", old), new and tag("ins", new)]
        return [tag("td.quiet", role), tag("td.name", name), tag("td.name", shown)]

    def ports(role: str, old: list[Port], new: list[Port]) -> Iterable[list[Markup]]:
        a, b = ({port.name: port.type for port in each} for each in (old, new))
        return (row(role, name, a.get(name), b.get(name)) for name in a | b)

    rows = [
        row("model", "opsets", format_opsets(before.opsets), format_opsets(after.opsets)),
        row("model", "IR version", str(before.ir_version), str(after.ir_version)),
        *ports("input", before.inputs, after.inputs),
        *ports("output", before.outputs, after.outputs),
    ]
    return tag("section", tag("h2", "Interface"), tag("div.card", table(["", "Name", "Type"], rows, "row")))


def _rules(run: Optimization) -> Markup:
    drawn = [_rule(rule, rule.example) for rule in run.rules if rule.example and rule.example.before]
    rows = [
        [tag("td.name", rule.name), tag("td", _prose(rule.doc)), tag("td.number", f"{rule.hits:,}")]
        for rule in run.rules
        if not (rule.example and rule.example.before)
    ]
    legend = "Each drawing is the rule's first rewrite in this model. Point at a box for its name and its full text."
    return tag(
        "section",
        tag("h2", "Rules that fired"),
        None if run.rules else tag("p.card", "None: there was nothing to rewrite."),
        [tag("p.quiet.legend", legend), tag("div.rules", drawn)] if drawn else None,
        tag("div.card", table(["Whole-graph pass", "What it does", ">Times"], rows, "row")) if rows else None,
    )


def _rule(rule: FiredRule, example: Example) -> Markup:
    arrow = tag("span.becomes", _ARROW, aria_hidden="true")
    (before, left), (after, right) = draw(example.before, "before"), draw(example.after, "after")
    return tag(
        "article.card.wide" if left + right > _CARD_WIDTH else "article.card",
        tag("h3", tag("code", rule.name), tag("span.badge", f"{rule.hits:,} \N{MULTIPLICATION SIGN}")),
        tag("p", _prose(rule.doc)),
        tag("div.example", before, arrow, after),
        tag("p.quiet.site", "Drawn in part, at " if example.abridged else "At ", shortened(example.at, 200)),
    )


def _prose(text: str) -> Content:
    """Docstrings put code between backticks."""
    return [tag("code", part) if index % 2 else part for index, part in enumerate(text.split("`"))]
