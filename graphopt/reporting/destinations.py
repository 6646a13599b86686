"""Checks that an output path is writable, before the work starts."""

import os
from collections.abc import Iterable
from pathlib import Path

from graphopt.errors import UsageError, printable


def require_writable(path: str, *, spare: Iterable[str | None] = (), called: str = "") -> None:
    """Refuse a path that cannot be written, or that is one of the files to `spare`."""
    target = Path(path)
    if os.path.realpath(path) in (os.path.realpath(other) for other in spare if other):
        problem = "the command also uses that file for something else"
    elif target.is_dir():
        problem = "it is a folder"
    elif not target.parent.is_dir():
        problem = "its folder does not exist"
    elif not os.access(target.parent, os.W_OK | os.X_OK):
        problem = "its folder is not writable"
    else:
        return
    raise UsageError(printable(f"cannot write {f'{called} {target}'.lstrip()}: {problem}"))
