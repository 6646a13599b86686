"""What can go wrong in a run."""

from collections.abc import Sequence
from typing import Any

from graphopt.errors import GraphoptError, UsageError, one_line
from graphopt.ir import Node


class FeedError(UsageError):
    """A feed is missing, unknown or of the wrong type or shape, or a requested output does not exist."""


class RunError(GraphoptError):
    """A run did not finish."""


class KernelError(RunError):
    """A node failed on the inputs that it was given."""


class RunStopped(RunError):
    """A run was terminated, or reached its limit of work."""


def blame(node: Node, inputs: Sequence[Any], problem: Exception) -> Exception:
    """The error to raise for a `problem` that came out of a node's step."""
    if isinstance(problem, KernelError):
        problem.args = (f"{problem}, inside {node}",)
    if isinstance(problem, RunError):
        return problem
    shown = [describe(value) for value in inputs[:8]] + ["..."] * (len(inputs) > 8)
    cause = one_line(problem) or type(problem).__name__
    error = KernelError(f"{node} failed{' on ' if shown else ''}{', '.join(shown)}: {cause}")
    error.__cause__ = problem
    return error


def describe(value: Any) -> str:
    """A run-time value's type and shape."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{'string' if value.dtype == object else value.dtype}{list(value.shape)}"
    if isinstance(value, list | dict):
        return f"a {'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    return "none" if value is None else type(value).__name__
