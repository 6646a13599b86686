"""The JSON form of everything in this package."""

import dataclasses
import json
import math
from typing import Any

FORMAT_VERSION = 1
"""It rises when a key goes away or changes its meaning. New keys may appear without that."""


def to_json(kind: str, *parts: Any) -> str:
    """One object with the fields of all parts, which are dataclasses or dictionaries."""
    document = {"format": f"graphopt-{kind}", "format_version": FORMAT_VERSION}
    for part in parts:
        document.update(_plain(part))
    return json.dumps(document, indent=2, allow_nan=False)


def _plain(item: Any) -> Any:
    if dataclasses.is_dataclass(item):
        return {field.name: _plain(getattr(item, field.name)) for field in dataclasses.fields(item)}
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
