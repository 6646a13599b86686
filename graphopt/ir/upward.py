"""Conveniences on models, graphs and nodes whose work is done by a layer above the IR."""

import pkgutil
from typing import Any


def call(function: str, /, *arguments: Any) -> Any:
    """Call `module:name`, which is imported only now."""
    return pkgutil.resolve_name(function)(*arguments)
