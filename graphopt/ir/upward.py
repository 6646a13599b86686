"""Finds by name what a layer above the IR provides, such as the conveniences on models, graphs and nodes."""

import importlib
from typing import Any


def resolve(target: str) -> Any:
    """The object at `module:name`, which is imported only now."""
    module, _, name = target.partition(":")
    return getattr(importlib.import_module(module), name)


def call(function: str, /, *arguments: Any) -> Any:
    return resolve(function)(*arguments)
