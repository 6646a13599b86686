"""Passes and rules by name."""

import functools
import importlib
from collections.abc import Mapping

from graphopt.errors import unknown_name
from graphopt.manager.base import Pass


@functools.cache
def builtin_passes() -> Mapping[str, Pass]:
    # Found by name, as a plugin would be: the manager depends on no pass.
    roots: list[Pass] = importlib.import_module("graphopt.passes.pipelines").CATALOG
    return {part.name: part for root in roots for part in root.walk()}


def find_pass(name: str) -> Pass:
    passes = builtin_passes()
    found = passes.get(name.replace("-", "_"))
    if found is None:
        raise unknown_name("pass", name, passes)
    return found
