"""Run a model once, and show or save its outputs."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

from graphopt.cli.running import add_session_arguments, first_run, open_session
from graphopt.cli.terminal import print_table
from graphopt.errors import UsageError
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
        _save(named, arguments.save)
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


def _save(named: dict[str, Any], path: str) -> None:
    """numpy.savez takes names as keywords, and would mistake an output called `file` for its own."""
    import zipfile

    import numpy as np

    from graphopt.io import atomic_write

    pairs = [pair for name, result in named.items() for pair in _arrays(name, result)]
    if len(dict(pairs)) < len(pairs):
        raise UsageError("an item of a sequence would be saved under another output's name; choose with --outputs")
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in pairs:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _arrays(name: str, result: Any) -> Iterator[tuple[str, Any]]:
    """An .npz file holds only arrays, so the items of a sequence or a map go under `name.0` or `name.key`."""
    import numpy as np

    if isinstance(result, list | dict):
        for key, item in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _arrays(f"{name}.{key}", item)
    elif result is not None:
        array = np.asarray(result)
        yield name, array.astype(str) if array.dtype == object else array
