"""Show what changed between two models: interface, operators, nodes and weights.

The exit status is 0 if they are identical and 1 if not. To learn whether they compute the same, use `verify`.
"""

from __future__ import annotations

import argparse
from collections import Counter
from typing import TYPE_CHECKING

from graphopt.cli.plugin_options import add_operator_plugins, plugin_registry
from graphopt.cli.terminal import print_lines, print_table
from graphopt.reporting.wording import format_bytes, format_change, shortened

if TYPE_CHECKING:
    from graphopt.reporting.difference import Change, Difference

_SHOWN_OPERATORS = 10
_SHOWN_CHANGES = 3
_NAME_WIDTH = 44
_DETAIL_WIDTH = 68
_SIGNS = {"changed": "~", "added": "+", "removed": "-"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="the model before")
    parser.add_argument("second", metavar="B", help="the model after")
    add_operator_plugins(parser)
    parser.add_argument("--all", action="store_true", help="list every change, not only the first few")
    parser.add_argument("--json", action="store_true", help="print every change as JSON")


def run(arguments: argparse.Namespace) -> int:
    from graphopt.io import load
    from graphopt.reporting.difference import compare
    from graphopt.reporting.documents import to_json

    registry = plugin_registry(arguments)
    difference = compare(load(arguments.first, registry=registry), load(arguments.second, registry=registry))
    if arguments.json:
        print(to_json("diff", difference))
    elif difference.identical:
        print("The models are identical.")
    else:
        _print_counts(difference, arguments.all)
        _print_changes(difference, arguments.all)
    return 0 if difference.identical else 1


def _print_counts(difference: Difference, everything: bool) -> None:
    from graphopt.reporting.summary import operator_changes

    a, b = difference.before, difference.after
    counts = [row for row in operator_changes(a, b) if row[1] != row[2]]
    if not everything and len(counts) > _SHOWN_OPERATORS + 1:
        rest = counts[_SHOWN_OPERATORS:]
        counts[_SHOWN_OPERATORS:] = [(f"{len(rest)} others", sum(row[1] for row in rest), sum(row[2] for row in rest))]
    totals = [
        ("Nodes", f"{a.nodes:,}", f"{b.nodes:,}", format_change(a.nodes, b.nodes)),
        ("Parameters", f"{a.parameters:,}", f"{b.parameters:,}", format_change(a.parameters, b.parameters)),
        ("Size", format_bytes(a.bytes), format_bytes(b.bytes), format_change(a.bytes, b.bytes)),
    ]
    rows = [(op, f"{old:,}", f"{new:,}", f"{new - old:+,}") for op, old, new in counts]
    print_table(["Operator" * bool(rows), "A", "B", "Change"], rows, totals=totals)


def _print_changes(difference: Difference, everything: bool) -> None:
    sections = {
        "Header": difference.header,
        "Inputs": difference.inputs,
        "Outputs": difference.outputs,
        "Nodes": difference.nodes,
        "Weights": difference.weights,
    }
    lines = [""]
    if not any(sections.values()):
        lines.append("They differ only in details, such as labels, declared types or the order of nodes.")
    elif not difference.inputs and not difference.outputs:
        lines.append("The interface is the same.")
    for title, changes in sections.items():
        if changes:
            kinds = Counter(change.kind for change in changes)
            lines.append(f"{title}: {', '.join(f'{kinds[kind]:,} {kind}' for kind in _SIGNS if kinds[kind])}")
            lines += [_line(change, everything) for change in (changes if everything else _sample(changes))]
    if not everything and any(len(changes) > _SHOWN_CHANGES for changes in sections.values()):
        lines.append("These are examples; --all lists every change.")
    print_lines(lines)


def _sample(changes: list[Change]) -> list[Change]:
    """The first of each kind, then the second of each, and so on."""
    seen: Counter[str] = Counter()

    def turn(change: Change) -> tuple[int, int]:
        seen[change.kind] += 1
        return seen[change.kind], list(_SIGNS).index(change.kind)

    return sorted(changes, key=turn)[:_SHOWN_CHANGES]


def _line(change: Change, whole: bool) -> str:
    name, detail = change.name + f" (in {change.scope})" * bool(change.scope), change.detail
    if not whole:
        name, detail = shortened(name, _NAME_WIDTH), shortened(detail, _DETAIL_WIDTH)
    return f"  {_SIGNS[change.kind]} {name}  {detail}"
