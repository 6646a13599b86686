"""Run a model once, and show or save its outputs."""

from __future__ import annotations

import argparse
from typing import Any

from graphopt.cli.running import add_session_arguments, first_run, open_session
from graphopt.cli.terminal import print_table
from graphopt.reporting.destinations import require_writable

_SHOWN = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser)
    parser.add_argument("-o", "--save", metavar="OUT.npz", help="write the outputs, by name")


def run(arguments: argparse.Namespace) -> int:
    if arguments.save:
        require_writable(arguments.save, spare=(arguments.model, arguments.feeds))
    model, session = open_session(arguments)
    _, results = first_run(arguments, model, session)
    named = dict(zip(arguments.outputs or [output.name for output in session.get_outputs()], results, strict=True))
    if arguments.save:
        from graphopt.io import save_arrays

        save_arrays(named, arguments.save)
    print_table(["Output", "Type", "Values", "Min", "Max"], [_row(*item) for item in named.items()], left=3)
    return 0


def _row(name: str, result: Any) -> list[str]:
    import numpy as np

    from graphopt.runtime.executor.errors import describe

    if not isinstance(result, np.ndarray):
        items = result[:_SHOWN] if isinstance(result, list) else [] if result is None else [result]
        text = ", ".join(repr(item) if isinstance(item, dict) else describe(item) for item in items)
        return [name, describe(result), text if len(text) <= 80 else f"{text[:77]}...", "", ""]
    values = [_element(item) for item in result.flat[:_SHOWN].tolist()] + ["..."] * (result.size > _SHOWN)
    with np.errstate(all="ignore"):
        ordered = result.size > 1 and result.dtype.kind not in "Oc"
        extremes = [_element(extreme().item()) if ordered else "" for extreme in (result.min, result.max)]
    return [name, describe(result), " ".join(values), *extremes]


def _element(item: object) -> str:
    return f"{item:.5g}" if isinstance(item, float) else repr(item)[:40]
