"""Parses the command line, and turns errors into one line and an exit status."""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from graphopt import __version__, collector
from graphopt.cli import networkx_core
from graphopt.errors import GraphoptError, printable

COMMANDS = (
    "optimize",
    "quantize",
    "run",
    "verify",
    "fuzz",
    "reduce",
    "inspect",
    "diff",
    "bench",
    "rename",
    "expose",
    "merge",
    "split",
    "partition",
    "passes",
)

_EXIT_STATUSES = "Exit status: 0 done, 1 the models differ, 2 bad input or usage, 3 no verdict possible."

BAD_INPUT = 2
INTERRUPTED = 130
BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: error: {printable(message)} (see '{self.prog} --help')\n")


def build_parser(names: Sequence[str] = COMMANDS) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="graphopt",
        description="Transform, optimize and run ONNX models.",
        epilog=_EXIT_STATUSES,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"graphopt {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        module = importlib.import_module(f"graphopt.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    return _run(sys.argv[1:] if argv is None else argv, owns_process=False)


def _run(words: Sequence[str], *, owns_process: bool) -> int:
    arguments = build_parser(words[:1] if words and words[0] in COMMANDS else COMMANDS).parse_args(words)
    try:
        if owns_process and words[0] == "optimize":
            networkx_core.import_core()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again on exit
        return BROKEN_PIPE
    except (GraphoptError, OSError) as problem:
        _say("error", problem)
    except MemoryError:
        _say("error", "out of memory")
    except KeyboardInterrupt:
        return INTERRUPTED
    return BAD_INPUT


def script() -> NoReturn:
    """The console entry point. It runs in a process of its own, so it can skip most garbage collection."""
    with collector.until_exit():
        status = _run(sys.argv[1:], owns_process=True)
    sys.exit(status)


def _say(kind: str, message: object) -> None:
    print(f"graphopt: {kind}: {printable(str(message))}", file=sys.stderr)
