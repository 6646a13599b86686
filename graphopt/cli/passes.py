"""List the passes and rules, in the order they run."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from graphopt.cli.terminal import print_table
from graphopt.errors import printable

if TYPE_CHECKING:
    from graphopt.manager import Pass


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="show one pass or rule in full")
    parser.add_argument("--plugin", action="append", default=[], metavar="FILE", help="also list those of a .py file")


def run(arguments: argparse.Namespace) -> int:
    from graphopt.manager.pipeline import find_pass
    from graphopt.manager.plugins import installed_plugins, load_plugin
    from graphopt.passes.catalog import CATALOG

    plugins = [load_plugin(source) for source in arguments.plugin]
    if arguments.name:
        loaded = (part for plugin in plugins for part in plugin.walk() if part.name == arguments.name)
        _print_in_full(next(loaded, None) or find_pass(arguments.name))
        return 0
    _print_tree(CATALOG)
    for plugin in {plugin.name: plugin for plugin in (*installed_plugins(), *plugins)}.values():
        print(f"\nPlugin {printable(plugin.name)} ({printable(plugin.source)}), which runs only when asked for:\n")
        _print_tree(plugin.passes)
    return 0


def _print_in_full(item: Pass) -> None:
    from graphopt.manager.pass_options import options_of

    print(f"{item.name}\n\n{item.doc}")
    if options := options_of(item):
        rows = [(name, option.type_name, option.default_text) for name, option in options.items()]
        print()
        print_table(["Option", "Type", "Default"], rows, left=3)
    if item.parts:
        _print_tree(item.parts)


def _print_tree(roots: Sequence[Pass]) -> None:
    print_table(["Name", "What it does"], (row for root in roots for row in _rows(root, 0)), left=2)


def _rows(item: Pass, depth: int) -> Iterator[tuple[str, str]]:
    yield "  " * depth + item.name, item.summary
    for part in item.parts:
        yield from _rows(part, depth + 1)
