"""Write docs/operators.md from the kernel registry. With --check, only tell whether the page is current."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

from graphopt.ir import Graph
from graphopt.ir.schema import newest_opsets, operators, versions
from graphopt.runtime.executor.control_flow import CONTROL_FLOW
from graphopt.runtime.executor.functions import has_definition
from graphopt.runtime.registry import Kernel, builtin_kernels

PAGE = Path(__file__).parent.parent / "docs" / "operators.md"
MARK = "<!-- Everything below is written by scripts/generate_operator_table.py. -->\n"


def support(op: str, kernels: list[Kernel]) -> tuple[int | None, str]:
    """The first opset at which an operator runs, and how it runs."""
    first = versions(op)[0]
    if op in CONTROL_FLOW:
        return first.since, "control flow"
    if kernels:
        shared = all(kernel.is_shared for kernel in kernels)
        return max(first.since, kernels[0].since), "shared kernel" if shared else "CPU kernel"
    node = Graph(opsets={first.domain: first.since}).add_node(first.op_type, domain=first.domain)
    return (first.since, "expansion") if has_definition(node) else (None, "not supported")


def row(op: str, kernels: list[Kernel]) -> str:
    since, how = support(op, kernels)
    opsets = [str(schema.since) for schema in versions(op) if since is not None and schema.since >= since]
    return f"| {versions(op)[0].op_type} | {', '.join(opsets)} | {how} |"


def tables() -> str:
    rows = defaultdict(list)
    for op in sorted(operators()):
        rows[versions(op)[0].domain].append(
            row(op, [kernel for _, kernel in sorted(builtin_kernels().get(op, {}).items())])
        )
    lines = []
    for domain in sorted(rows):
        title = f"### `{domain or 'ai.onnx'}`, up to opset {newest_opsets()[domain]}"
        lines += ["", title, "", "| Operator | Versions | Runs as |", "|---|---|---|", *rows[domain]]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date, and write nothing")
    check = parser.parse_args().check
    current = PAGE.read_text("utf-8")
    wanted = current[: current.index(MARK)] + MARK + tables()
    if not check:
        PAGE.write_text(wanted, "utf-8")
    elif wanted != current:
        sys.exit("docs/operators.md is out of date: run scripts/generate_operator_table.py")


if __name__ == "__main__":
    main()
