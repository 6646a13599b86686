"""Conveniences on models, graphs and nodes whose work is done by a layer above the IR."""

import importlib
from typing import Any


def call(function: str, /, *arguments: Any) -> Any:
    """Call `module:name`, which is imported only now."""
    module, _, name = function.partition(":")
    return getattr(importlib.import_module(module), name)(*arguments)
