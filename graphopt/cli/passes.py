"""List the passes and rules, in the order they run."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from graphopt.cli.terminal import print_table

if TYPE_CHECKING:
    from graphopt.manager import Pass


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="show one pass or rule in full")


def run(arguments: argparse.Namespace) -> int:
    from graphopt.manager.catalog import find_pass
    from graphopt.passes.pipelines import CATALOG

    roots = CATALOG
    if arguments.name:
        found = find_pass(arguments.name)
        print(f"{found.name}\n\n{found.doc}")
        roots = list(found.parts)
    if roots:
        print_table(["Name", "What it does"], (row for root in roots for row in _rows(root, 0)), left=2)
    return 0


def _rows(item: Pass, depth: int) -> Iterator[tuple[str, str]]:
    yield "  " * depth + item.name, " ".join(item.doc.partition("\n\n")[0].split())
    for part in item.parts:
        yield from _rows(part, depth + 1)
