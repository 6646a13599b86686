"""Campaigns in several processes at once, each with a seed and a copy of the tool of its own."""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import random
import re
import signal
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from graphopt.errors import GraphoptError, GraphoptWarning
from graphopt.targets.isolation import describe_status, kill_tree
from graphopt.testing.checking import example_cases
from graphopt.testing.generation.scope import Scope
from graphopt.testing.transforms.campaign import Campaign
from graphopt.testing.transforms.examination import Criteria
from graphopt.testing.transforms.findings import Finding
from graphopt.testing.transforms.tools import Tool


@dataclass(frozen=True)
class CampaignPlan:
    """All that a process needs, in a form that can be pickled. `scope` holds the keywords of `Scope.of`."""

    make_tool: Callable[[], Tool]
    criteria: Criteria
    scope: Mapping[str, Any]
    examples: Sequence[str]
    ignored: Sequence[re.Pattern[str]]
    cases: int
    seconds: float | None
    seed: int


class CaseReport(NamedTuple):
    agreed: bool
    """Whether the tool changed the model, and the results were the same."""
    finding: Finding | None


def run_in_parallel(plan: CampaignPlan, jobs: int) -> Iterator[CaseReport]:
    """A report for each case. The same plan and number of jobs give the same cases."""
    context, running = multiprocessing.get_context("spawn"), {}
    scratch = tempfile.TemporaryDirectory(prefix="graphopt-", ignore_cleanup_errors=True)  # a killed job cannot tidy up
    try:
        for job in range(jobs):
            share = replace(plan, cases=len(range(job, plan.cases, jobs)))
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=_work, args=(share, job, scratch.name, sender))
            process.start()
            running[receiver] = process
            sender.close()
        while running:
            ready: list[Any] = wait(list(running))
            for receiver in ready:
                try:
                    message = receiver.recv()
                except EOFError:
                    process = running.pop(receiver)
                    process.join()
                    if process.exitcode:
                        warning = f"one of the {jobs} jobs ended early, with {describe_status(process.exitcode)}"
                        warnings.warn(warning, GraphoptWarning, stacklevel=2)
                    continue
                if isinstance(message, GraphoptError):
                    raise message
                yield message
    finally:
        for process in running.values():
            assert process.pid is not None
            kill_tree(process.pid)
            process.join()
        scratch.cleanup()


def _work(plan: CampaignPlan, job: int, scratch: str, connection: Connection) -> None:
    tempfile.tempdir = scratch
    signal.signal(signal.SIGINT, lambda *_: None)  # the parent ends it; SIG_IGN would pass on to the tool
    deadline = time.monotonic() + (math.inf if plan.seconds is None else plan.seconds)
    rng = random.Random(f"{plan.seed} {job}")
    with connection, contextlib.suppress(BrokenPipeError):
        try:
            scope = Scope.of(**plan.scope)
            examiner, examples = plan.criteria.examiner(plan.make_tool()), example_cases(rng, plan.examples, scope)
            campaign = Campaign(examiner, scope, rng, examples, plan.ignored, lambda: time.monotonic() > deadline)
            agreed = 0
            for finding in campaign.run(plan.cases):
                connection.send(CaseReport(campaign.summary.agreed > agreed, finding and replace(finding, count=1)))
                agreed = campaign.summary.agreed
        except GraphoptError as problem:
            connection.send(problem)
