"""Targets by name."""

import importlib

from graphopt.errors import UsageError, unknown_name
from graphopt.manager.target import Target, TargetLike

BUILT_IN = (
    "portable",
    "smallest",
    "standard",
    "onnxruntime",
    "openvino",
    "opencv",
    "tract",
    "mnn",
    "tensorrt",
    "webnn",
)


def find_target(source: TargetLike) -> Target:
    """A built-in or installed target by its name, or the one in a `.toml` or `.py` file."""
    if isinstance(source, Target):
        return source
    if not isinstance(source, str):
        raise UsageError(f"a target is a name, a file or a graphopt.Target, not {source!r}")
    if source not in BUILT_IN:
        raise unknown_name("target", source, BUILT_IN)
    found: Target = importlib.import_module(f"graphopt.targets.{source}").TARGET
    return found
