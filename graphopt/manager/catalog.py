"""The built-in passes and rules, and the targets, by name."""

import functools
import importlib
from collections.abc import Iterable, Iterator, Mapping

from graphopt.manager.base import Pass
from graphopt.manager.target import Target, TargetLike

DEFAULT_TARGET = "portable"


@functools.cache
def builtin_passes() -> Mapping[str, Pass]:
    # Found by name, as a plugin would be: the manager depends on no pass.
    roots: list[Pass] = importlib.import_module("graphopt.passes.pipelines").CATALOG
    return {part.name: part for root in roots for part in root.walk()}


def resolve_target(target: TargetLike | None) -> Target:
    found: Target = importlib.import_module("graphopt.targets").find_target(
        DEFAULT_TARGET if target is None else target
    )
    return found


def requested_names(passes: Iterable[Pass]) -> Iterator[str]:
    """The passes and rules that the user chose. In built-in groups of groups, such as `default`, the target does."""
    builtin = builtin_passes()
    for item in passes:
        yield item.name
        if item.name in builtin and any(part.parts for part in builtin[item.name].parts):
            yield from (part.name for part in item.walk() if part.name not in builtin)
        else:
            yield from requested_names(item.parts)
