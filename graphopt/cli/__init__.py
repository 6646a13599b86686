"""The command line. Each subcommand is a module with `add_arguments` and `run`, which imports its work late."""

from graphopt.cli.main import main, script

__all__ = ["main", "script"]
