"""The flags for a target's limits, and the list of what stays illegal."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphopt.cli.arguments import add_target_argument
from graphopt.cli.choices import TARGETS, list_in_help
from graphopt.errors import printable

if TYPE_CHECKING:
    from graphopt.manager.report import Illegal
    from graphopt.optimizer import Options

_SHOWN_NODES = 5


def add_target_arguments(parser: argparse.ArgumentParser, purpose: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("target")
    add_target_argument(group, purpose)
    list_in_help(parser, "targets", TARGETS)
    interface = "make int64 inputs and outputs int32, and double ones float, if the target lacks those types"
    group.add_argument("--narrow-interface", action="store_true", help=interface)
    fits = "convert int64 to int32 and double to float even without proof that the values fit"
    group.add_argument("--assume-fits", action="store_true", help=fits)
    return group


def target_options(arguments: argparse.Namespace) -> Options:
    return {
        "target": arguments.target,
        "narrow_interface": arguments.narrow_interface,
        "assume_fits": arguments.assume_fits,
    }


def illegal_lines(illegal: Sequence[Illegal], *, everything: bool = False) -> list[str]:
    """Each reason, with its nodes below it."""
    by_reason: dict[str, list[str]] = {}
    for item in illegal:
        by_reason.setdefault(item.reason, []).append(item.node)
    lines = []
    for reason, nodes in by_reason.items():
        shown = nodes if everything or len(nodes) <= _SHOWN_NODES + 1 else nodes[:_SHOWN_NODES]
        lines += [f"{reason}:", *(f"  {node}" for node in shown)]
        if len(shown) < len(nodes):
            lines.append(f"  and {len(nodes) - len(shown):,} more, which 'inspect --target --all' lists")
    return list(map(printable, lines))
