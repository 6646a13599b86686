"""Runs a model in a subprocess, where a runtime may crash or hang."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphopt.errors import GraphoptError, UsageError, one_line
from graphopt.ir import Array

_PATIENCE_SECONDS = 600


class RunnerError(GraphoptError):
    """A runtime refuses a model, or fails on it."""


class RunnerTimeout(RunnerError):
    """It gave no answer in time, and was ended."""


@dataclass(frozen=True)
class Isolated:
    """A runner given as `module:function` or `FILE.py:function`. `package` is what it needs to be installed."""

    reference: str
    package: str = ""

    @staticmethod
    def parse(reference: str, folder: Path = Path(), called: str = "runner") -> Isolated:
        """A user's runner. A file is looked up in `folder`."""
        source, _, function = reference.rpartition(":")
        if not source or not function.isidentifier():
            raise UsageError(f"a {called} is given as FILE.py:function or module:function, not {reference!r}")
        if source.endswith(".py"):
            if not (folder / source).is_file():
                raise UsageError(f"the {called} {str(folder / source)!r} is not a file")
            return Isolated(f"{(folder / source).resolve()}:{function}")
        return Isolated(reference, package=source.partition(".")[0])

    @property
    def is_installed(self) -> bool:
        return not self.package or self.package in sys.modules or importlib.util.find_spec(self.package) is not None

    def __call__(self, path: str) -> Callable[[Mapping[str, Array]], Sequence[Any]]:
        worker = Worker(self.reference, os.path.abspath(path))
        return lambda feeds: list(worker.ask(dict(feeds)))


class Worker:
    """A process that calls the function `reference` on `argument`, and answers requests with what that returns.

    Requests and replies are pickles on the standard streams.
    """

    def __init__(self, reference: str, argument: str) -> None:
        import subprocess
        import tempfile

        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._process = subprocess.Popen(
            [sys.executable, "-c", f"import {__name__} as isolation; isolation.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=folder.name,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        weakref.finalize(self, _end, self._process, folder)
        self.ask((reference, argument))

    def ask(self, request: object, timeout: float = _PATIENCE_SECONDS) -> Any:
        import pickle
        import threading

        process = self._process
        assert process.stdin and process.stdout
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            kill_tree(process.pid)

        watchdog = threading.Timer(timeout, expire)
        watchdog.start()
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            failure, reply = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            if expired.is_set():
                raise RunnerTimeout("it gives no answer") from None
            raise RunnerError(f"it crashes with {describe_status(process.wait())}") from None
        finally:
            watchdog.cancel()
        if failure:
            raise failure
        return reply


def describe_status(status: int) -> str:
    """How a process ended: `status 3`, `SIGSEGV`, or on Windows `status 0xc0000005`."""
    import signal

    with contextlib.suppress(ValueError):
        return signal.Signals(-status).name
    return f"status {status:#x}" if status > 255 else f"status {status}"


def kill_tree(pid: int) -> None:
    """End a process, and all that it has started."""
    import psutil

    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.kill()


def _end(process: Any, folder: Any) -> None:
    process.kill()
    process.communicate()
    folder.cleanup()


def serve() -> None:
    """The other end of a `Worker`."""
    import pickle

    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # runtimes print
    run = None
    while requests.peek(1):
        request, failure, reply = pickle.load(requests), None, None
        try:
            if run is None:
                run = imported(request[0])(request[1])
            else:
                reply = run(request)
        except UsageError as problem:
            failure = UsageError(str(problem))
        except Exception as problem:
            failure = RunnerError(one_line(problem) or type(problem).__name__)  # type: ignore[assignment]
        pickle.dump((failure, reply), replies)
        replies.flush()


def imported(reference: str) -> Any:
    from graphopt.manager.plugins import import_file

    source, _, name = reference.rpartition(":")
    module = import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    if not callable(getattr(module, name, None)):
        raise UsageError(f"{source} has no function {name!r}")
    return getattr(module, name)
