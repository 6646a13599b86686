"""Imports the graph classes of networkx now, and its other 250 or so modules when one is first used.

They take about a sixth of the time that optimizing a small model does, and a default run uses none of them. This
changes how another package loads, so it is only for a process that the command line owns.
"""

import importlib
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_DEFERRED = tuple(f"networkx.{name}" for name in ("generators", "readwrite", "algorithms", "linalg", "drawing"))
"""In the order in which the package imports them, and takes over their names."""


def import_core() -> None:
    """If this release of networkx cannot load without the rest, it is left to the ordinary import."""
    if "networkx" in sys.modules:
        return
    sys.modules.update({name: ModuleType(name) for name in _DEFERRED})
    try:
        package = importlib.import_module("networkx")
    except (ImportError, AttributeError):
        for name in [name for name in sys.modules if name.startswith("networkx.")]:
            del sys.modules[name]
        return
    for name in _DEFERRED:
        del sys.modules[name]
        vars(package).pop(name.removeprefix("networkx."), None)
    _Remainder(package).install()


class _Remainder:
    """Completes the package at a missing attribute, or at the import of a deferred module. Then it removes itself."""

    def __init__(self, package: ModuleType) -> None:
        self._names = vars(package)
        self._own_getattr = self._names.get("__getattr__")
        self._lock = threading.RLock()
        self._started = False

    def install(self) -> None:
        self._names["__getattr__"] = self._getattr
        sys.meta_path.insert(0, self)

    def _complete(self) -> None:
        with self._lock:
            if self._started:
                return
            self._started = True
            sys.meta_path.remove(self)
            for name in _DEFERRED:
                found = vars(importlib.import_module(name))
                exported = found.get("__all__") or [key for key in found if not key.startswith("_")]
                self._names.update({key: found[key] for key in exported})
            del self._names["__getattr__"]
            if self._own_getattr:
                self._names["__getattr__"] = self._own_getattr

    def _getattr(self, name: str) -> Any:
        self._complete()
        if name not in self._names:
            raise AttributeError(f"module 'networkx' has no attribute {name!r}")
        return self._names[name]

    # As a finder and a loader

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _DEFERRED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        """The import gives whatever is in `sys.modules` afterwards, which is the real module."""
        del sys.modules[placeholder.__name__]
        self._complete()
