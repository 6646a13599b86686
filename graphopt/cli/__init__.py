"""The command line. Each subcommand is a module with `add_arguments` and `run`, and imports lazily."""

from graphopt.cli.main import main, script

__all__ = ["main", "script"]
