"""Write docs/passes.md from the docstrings of the built-in passes and rules."""

from collections.abc import Iterable
from pathlib import Path

from graphopt.manager import Pass
from graphopt.passes.catalog import CATALOG
from graphopt.passes.pipelines import DEFAULT, REWRITE
from graphopt.rewrite import Rule, RuleSet

TARGET = Path(__file__).parent.parent / "docs" / "passes.md"
INTRODUCTION = """\
# Passes and rules

Any name here works in `--passes`, `--skip` and `PassManager`. `graphopt passes NAME` prints its whole description.
`python scripts/generate_pass_list.py` writes this page.
"""


def summary(item: Pass) -> str:
    return item.summary.replace("|", "\\|")


def outline(item: Pass, depth: int = 0) -> list[str]:
    parts = () if isinstance(item, RuleSet) else item.parts
    return [f"{'  ' * depth}- `{item.name}`: {summary(item)}", *(line for p in parts for line in outline(p, depth + 1))]


def table(items: Iterable[Pass]) -> list[str]:
    rows = ["| Name | What it does | Results |", "|---|---|---|"]
    for item in items:
        if isinstance(item, Rule):
            since = f" From opset {item.opset}." if item.opset else ""
            rows.append(f"| `{item.name}` | {summary(item)}{since} | {'exact' if item.exact else 'rounded'} |")
    return rows


def render() -> str:
    lines = [INTRODUCTION, "## The default pipeline", "", *outline(DEFAULT), "", "## On request", ""]
    lines += [line for item in CATALOG if item is not DEFAULT for line in outline(item)]
    lines += [
        "",
        "## Rules",
        "",
        "An exact rule keeps every bit of the results; a rounded one may change the last few.",
    ]
    for group in REWRITE.parts:
        lines += ["", f"### {group.name}", "", summary(group), "", *table(group.walk())]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TARGET.write_text(render(), "utf-8")
