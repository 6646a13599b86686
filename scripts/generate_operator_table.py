"""Write docs/operators.md from the kernel registry. With --check, only tell whether the page is current."""

import argparse
import ast
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from graphopt.ir import Graph
from graphopt.ir.schema import newest_opsets, operators, versions
from graphopt.ops.functions import has_definition
from graphopt.ops.legacy import LEGACY
from graphopt.ops.microsoft import MICROSOFT
from graphopt.runtime.executor.control_flow import CONTROL_FLOW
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


def refusals(function: Callable[..., Any], seen: set[object]) -> Iterator[str]:
    """What the `require` calls of an expansion, and of the functions that it calls, name as not implemented."""
    for call in ast.walk(ast.parse(inspect.getsource(function).strip())):
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            continue
        callee = function.__globals__.get(call.func.id)
        if call.func.id == "require":
            parts = call.args[1].values if isinstance(call.args[1], ast.JoinedStr) else call.args[1:]
            reason = "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in parts)
            if reason.endswith(" not implemented"):
                named = reason.rsplit(" ", 3)[0].removesuffix(",").removesuffix(" (*)")
                yield re.sub(r"(?:the )?(\w+)[= ]\*", r"an unknown value of \1", named)
        elif inspect.isfunction(callee) and callee.__module__.startswith("graphopt.ops.") and callee not in seen:
            seen.add(callee)
            yield from refusals(callee, seen)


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
    for title, defined in (("`com.microsoft`", MICROSOFT), ("In the default domain, but not in the standard", LEGACY)):
        lines += ["", f"### {title}", "", "| Operator | Refused when the model is loaded |", "|---|---|"]
        for definition in sorted(defined, key=lambda each: each.op):
            refused = dict.fromkeys(refusals(definition.expansion, set())) if definition.expansion else {}
            lines.append(f"| {definition.op.rpartition('::')[2]} | {'; '.join(refused)} |")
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
