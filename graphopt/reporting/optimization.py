"""What one run of `optimize` did: the data of its report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphopt.manager.report import Illegal
from graphopt.reporting.examples import Example
from graphopt.reporting.summary import Summary

if TYPE_CHECKING:
    from graphopt.quantizer import Outcome


@dataclass(frozen=True)
class PassRun:
    name: str
    pipelines: tuple[str, ...]
    nodes_before: int
    nodes_after: int
    edits: int
    seconds: float
    hits: dict[str, int]


@dataclass(frozen=True)
class FiredRule:
    name: str
    hits: int
    doc: str
    example: Example | None
    """None for a pass over the whole graph, which counts what it does but announces no single rewrite."""


@dataclass(frozen=True)
class Optimization:
    graphopt_version: str
    source: str
    target: str
    written: bool
    seconds: float
    before: Summary
    after: Summary
    passes: list[PassRun]
    rules: list[FiredRule]
    hints: list[str]
    verification: dict[str, Any] | None
    optimized_for: str
    """The name of the target. `target` is the file that was written."""
    new_operators: list[str]
    illegal: list[Illegal]
    quantization: Outcome | None = None
    validation: dict[str, Any] | None = None
