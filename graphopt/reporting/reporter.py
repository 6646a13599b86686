"""Follows a run of `optimize` or `quantize`, and writes its reports."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphopt import __version__
from graphopt.errors import UsageError, printable
from graphopt.io import atomic_write, serialized_size
from graphopt.ir import Model
from graphopt.manager import PassManager, Report
from graphopt.reporting.destinations import require_writable
from graphopt.reporting.documents import to_json
from graphopt.reporting.examples import ExampleCollector
from graphopt.reporting.optimization import FiredRule, Optimization, PassRun
from graphopt.reporting.page import render
from graphopt.reporting.summary import Summary, summarize

if TYPE_CHECKING:
    from graphopt.quantizer import Outcome
    from graphopt.testing import Verification

_SUFFIXES = (".html", ".htm", ".json")


class Reporter(ExampleCollector):
    """Follows one run, as the last of its instruments, and writes a report to each of some paths."""

    _before: Summary

    def __init__(self, paths: Iterable[str], source: str, target: str) -> None:
        """A path that will not do is refused here, before any work."""
        super().__init__()
        self._paths, self._source, self._target = [Path(path) for path in paths], source, target
        for path in self._paths:
            if path.suffix.lower() not in _SUFFIXES:
                raise UsageError(f"cannot write the report {printable(str(path))}: its name must end in .html or .json")
            require_writable(str(path), spare=(source, target), called="the report")

    def start(self, source: Model) -> None:
        self._before = summarize(source)

    def write(
        self,
        manager: PassManager,
        report: Report,
        result: Model,
        written_bytes: int | None,
        verification: Verification | None,
        quantization: Outcome | None = None,
    ) -> None:
        """`written_bytes` is None if the result was not saved."""
        docs = {part.name: part.summary for part in manager.pipeline.walk()}
        after = summarize(result, serialized_size(result) if written_bytes is None else written_bytes)
        optimization = Optimization(
            graphopt_version=__version__,
            source=self._source,
            target=self._target,
            written=written_bytes is not None,
            seconds=report.seconds,
            before=self._before,
            after=after,
            passes=[
                PassRun(run.name, run.path, run.nodes_before, run.nodes_after, run.edits, run.seconds, dict(run.hits))
                for run in report.passes
            ],
            rules=[
                FiredRule(name, hits, docs.get(name, ""), self.examples.get(name))
                for name, hits in report.hits.most_common()
            ],
            hints=report.hints,
            verification=None if verification is None else _without_feeds(verification),
            optimized_for=manager.target.name,
            new_operators=sorted(after.operators.keys() - self._before.operators.keys()),
            illegal=report.illegal,
            quantization=quantization,
            validation=report.validation.as_document() if report.validation else None,
        )
        for path in self._paths:
            text = to_json("report", optimization) if path.suffix.lower() == ".json" else render(optimization)
            with atomic_write(path) as file:
                file.write(f"{text}\n".encode())


def _without_feeds(verification: Verification) -> dict[str, Any]:
    return {field.name: getattr(verification, field.name) for field in fields(verification) if field.name != "feeds"}
