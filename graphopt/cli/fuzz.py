"""Test any tool that transforms ONNX models, on generated ones.

Each way in which it fails is shrunk to a small model. Exit status: 0 nothing found, 1 findings, 3 nothing tested.
"""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from graphopt.cli.arguments import add_target_argument, comma_separated, positive, seconds
from graphopt.cli.terminal import print_lines, print_table
from graphopt.cli.tool_options import add_tool_arguments, criteria, tool_maker, trivial_failure, write_case
from graphopt.errors import UsageError, abridged, counted

if TYPE_CHECKING:
    from graphopt.testing.transforms.findings import Finding, Findings
    from graphopt.testing.transforms.parallel import CampaignPlan

_CASES = 2000
_SCOPE = ("operators", "types", "sizes", "opsets", "families", "without")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_tool_arguments(parser, timeout=30)
    parser.add_argument("--save", metavar="FOLDER", help="write each finding to this new or empty folder")
    known = "pass over the findings whose line matches (repeatable)"
    parser.add_argument("--ignore", action="append", default=[], metavar="REGEX", help=known)
    amount = parser.add_argument_group("how much")
    amount.add_argument("--cases", type=positive, metavar="N", help=f"how many models (default: {_CASES})")
    amount.add_argument("--seconds", type=seconds, metavar="N", help="go on for this long, or until --cases")
    amount.add_argument("--jobs", type=positive, metavar="N", help="how many processes (default: one for each core)")
    amount.add_argument("--seed", type=int, default=0, metavar="N", help="the same seed and jobs give the same models")
    models = parser.add_argument_group("which models")
    example = "a small model to start from (repeatable)"
    models.add_argument("--example", action="append", default=[], metavar="FILE", help=example)
    for flag, what in (
        ("--operators", "only these operators"),
        ("--types", "only these element types"),
        ("--families", "only these of random, transformer, quantized and microsoft"),
        ("--without", "none of these oddities: overridable, duplicate, dead, empty, nonfinite, extreme"),
    ):
        models.add_argument(flag, type=comma_separated, action="extend", metavar="A,B", help=what)
    for flag, what in (("--sizes", "only these sizes of axes"), ("--opsets", "only these opsets")):
        models.add_argument(flag, type=_numbers, action="extend", metavar="1,4-8", help=what)
    add_target_argument(models, "the tool must not make a model illegal here")


def run(arguments: argparse.Namespace) -> int:
    from graphopt.cli.progress import ProgressBar
    from graphopt.runtime.cpu.limits import usable_cores
    from graphopt.testing.transforms.findings import Findings
    from graphopt.testing.transforms.parallel import run_in_parallel

    plan = _plan(arguments)
    folder = _empty_folder(arguments.save) if arguments.save else None
    findings, tried, agreed = Findings(), 0, 0
    try:
        with ProgressBar() as progress:
            for report in run_in_parallel(plan, min(arguments.jobs or usable_cores(), plan.cases)):
                tried, agreed = tried + 1, agreed + report.agreed
                if (finding := report.finding) and findings.add(finding):
                    finding.waivers = list(map(_as_flag, finding.waivers))
                    if folder:
                        _save(finding, folder / f"{len(findings)}.onnx")
                progress.step(f"{counted(tried, 'model')}, {counted(len(findings), 'finding')}")
                progress.on_progress(tried, 0 if plan.seconds else plan.cases)
    except KeyboardInterrupt:
        _report(findings, tried, agreed, folder)
        raise
    _report(findings, tried, agreed, folder)
    only_reads = arguments.command and "{out}" not in arguments.command
    if findings:
        return 1
    if plan.seconds is None and tried < plan.cases:
        print("No verdict: a job ended before it had tried all its models.")
    elif not (tried if only_reads else agreed):
        print("No verdict: the tool changed no model whose results could be compared.")
    else:
        return 0
    return 3


def _plan(arguments: argparse.Namespace) -> CampaignPlan:
    """Whatever is wrong with the arguments shows here, and not once in each job."""
    from graphopt.testing.generation.scope import Scope
    from graphopt.testing.transforms.campaign import compiled
    from graphopt.testing.transforms.parallel import CampaignPlan

    scope = {name: getattr(arguments, name) for name in _SCOPE}
    scope["without"] = ["sparse", *(arguments.without or ())]
    Scope.of(**scope)
    make_tool, ignored = tool_maker(arguments), compiled(arguments.ignore)
    cases = arguments.cases or (_CASES if arguments.seconds is None else sys.maxsize)
    held_to = criteria(arguments, arguments.target)
    if failure := trivial_failure(make_tool()):
        raise UsageError(f"the tool {failure.fault} even on a single Relu: {failure.detail}")
    return CampaignPlan(make_tool, held_to, scope, arguments.example, ignored, cases, arguments.seconds, arguments.seed)


def _empty_folder(name: str) -> Path:
    folder = Path(name)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise UsageError(f"the folder {name} is not empty; give a new one")
    return folder


def _as_flag(keyword: str) -> str:
    """`--opsets 13-23` for `opsets=range(13, 24)`."""
    name, _, setting = keyword.partition("=")
    flag = f"--{name.replace('_', '-')}"
    if numbers := re.fullmatch(r"range\((?:(\d+), )?(\d+)\)", setting):
        return f"{flag} {numbers[1] or 0}-{int(numbers[2]) - 1}"
    return f"no {flag}" if setting == "False" else flag + " " + setting.strip('["]')


def _save(finding: Finding, path: Path) -> None:
    from graphopt.io import atomic_write

    write_case(finding, path)
    with atomic_write(path.with_suffix(".txt")) as file:
        file.write("\n\n".join(filter(None, [str(finding), finding.output])).encode(errors="replace") + b"\n")


def _report(findings: Findings, tried: int, agreed: int, folder: Path | None) -> None:
    numbered = list(enumerate(findings, 1))
    for number, finding in () if folder else numbered:
        print_lines([*f"{number}. {finding}".splitlines(), ""])
    if numbered:
        rows = [(n, item.fault, abridged(item.operators, 4), item.detail[:100], item.count) for n, item in numbered]
        print_table(["", "The tool", "On", "How", "Models"], rows, left=4)
        print()
    found = f"{counted(len(findings), 'finding')} in {counted(tried, 'model')}"
    print_lines([f"{found}." + f" {agreed:,} were changed, and computed the same." * bool(agreed)])
    if folder and numbered:
        print_lines([f"Wrote a model and a note on each to {folder}."])


def _numbers(text: str) -> list[int]:
    """`1,4-8`."""
    ranges = [re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", item) for item in comma_separated(text)]
    if not all(ranges):
        raise argparse.ArgumentTypeError(f"expected numbers and ranges, as in 1,4-8, not {text!r}")
    return [number for found in ranges if found for number in range(int(found[1]), int(found[2] or found[1]) + 1)]
