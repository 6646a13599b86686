"""What the commands that edit a model share."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from graphopt.cli.plugin_options import plugin_registry
from graphopt.cli.terminal import print_lines
from graphopt.errors import abridged
from graphopt.reporting.destinations import require_writable

if TYPE_CHECKING:
    from graphopt.ir import Model

_SHOWN = 8


def pairs(text: str) -> list[tuple[str, str]]:
    found = [item.partition("=")[::2] for item in text.split(",") if item.strip()]
    if not found or not all(left.strip() and right.strip() for left, right in found):
        raise argparse.ArgumentTypeError(f"expected two names, as in old=new, not {text!r}")
    return [(left.strip(), right.strip()) for left, right in found]


def load_models(arguments: argparse.Namespace, sources: list[str], targets: list[str]) -> list[Model]:
    """A path that cannot be written is refused before any work. A single result may replace its source."""
    from graphopt.io import load

    for index, target in enumerate(targets):
        require_writable(target, spare=[*targets[:index], *(sources if len(targets) > 1 else ())])
    registry = plugin_registry(arguments)
    return [load(source, registry=registry) for source in sources]


def write(model: Model, path: str) -> None:
    from graphopt.io import save

    save(model, path)
    required = [value for value in model.graph.inputs if value.initializer is None]
    sides = (abridged([f"{v.name} {v.declared}" for v in values], _SHOWN) for values in (required, model.graph.outputs))
    print_lines([f"Wrote {path}", *(f"  {role}  {side}" for role, side in zip(("takes", "gives"), sides, strict=True))])
