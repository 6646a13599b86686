"""Where each node runs and why, as data and as text."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from graphopt.analysis import partition_by
from graphopt.errors import counted, printable
from graphopt.ir import Graph, Node, Value
from graphopt.runtime import UPLOAD, is_copy
from graphopt.runtime.provider import CompilingProvider, CPUProvider, Provider

_EXAMPLES = 3


@dataclass(frozen=True)
class PlacedNode:
    name: str
    op: str
    provider: str
    reason: str
    """Why it is on the CPU, or not on the first provider. Empty for any other node."""


@dataclass(frozen=True)
class PlacedCopy:
    value: str
    op: str
    type: str
    provider: str
    reason: str


@dataclass(frozen=True)
class PlacementReport:
    providers: tuple[str, ...]
    nodes: tuple[PlacedNode, ...]
    copies: tuple[PlacedCopy, ...]
    regions: Mapping[str, int]
    """How many each provider that compiles regions gets."""

    @staticmethod
    def of(
        graph: Graph, providers: Sequence[Provider], reasons: Mapping[Node, str], regions: Mapping[str, int]
    ) -> PlacementReport:
        """Describe a graph that is placed and has its copies."""
        nodes, copies = [], []
        for node in graph.walk():
            if is_copy(node):
                source = node.operands[0]
                name = (source if node.op == UPLOAD or source.is_input else node.output).name
                copies.append(PlacedCopy(name, node.op, str(source.type), node.provider, _why_copied(node)))
            elif node.op != "Constant":
                reason = reasons.get(node, "" if node.provider else "the CPU is the first provider")
                name = node.name or next((value.name for value in node.outputs if value.name), "")
                nodes.append(PlacedNode(name, node.op, node.provider or CPUProvider.name, reason))
        return PlacementReport(tuple(provider.name for provider in providers), tuple(nodes), tuple(copies), regions)

    def to_dict(self) -> dict[str, Any]:
        counts = Counter(node.provider for node in self.nodes)
        return {
            "providers": list(self.providers),
            "counts": {name: counts[name] for name in self.providers},
            "regions": dict(self.regions),
            "copies": len(self.copies),
            "nodes": [asdict(node) for node in self.nodes],
            "copy_nodes": [asdict(copy) for copy in self.copies],
        }

    def lines(self, *, every_node: bool = False) -> list[str]:
        """Plain text that is safe for a terminal. Nodes with one reason share an entry, which names the first few."""
        lines = []
        for provider in self.providers:
            placed = [node for node in self.nodes if node.provider == provider]
            regions = f" in {counted(count, 'region')}" if (count := self.regions.get(provider)) else ""
            lines.append(f"{provider}: {counted(len(placed), 'node')}{regions}")
            groups = defaultdict(list)
            for node in placed:
                groups[node.reason].append(node)
            for reason, group in groups.items():
                ops = ", ".join(f"{op} {count}" for op, count in Counter(node.op for node in group).most_common())
                if not reason:
                    lines.append(f"  {ops}")
                    continue
                shown = group if every_node else group[:_EXAMPLES]
                lines += [f"  {reason} ({ops})", *(f"    {_label(node.op, node.name)}" for node in shown)]
                lines += [f"    and {len(group) - len(shown)} more"] * (len(group) > len(shown))
        lines.append(counted(len(self.copies), "copy", "copies"))
        for copy in self.copies:
            lines += [f"  {_label(copy.op, copy.value)}: {copy.type}", f"    {copy.reason}"]
        return [printable(line) for line in lines]

    def __str__(self) -> str:
        return "\n".join(self.lines())


def count_regions(graph: Graph, providers: Sequence[Provider]) -> dict[str, int]:
    """For each provider that compiles regions, in a graph that is placed and has no copies yet."""
    counts = {provider.name: 0 for provider in providers if isinstance(provider, CompilingProvider)}
    pending = [graph] if counts else []
    while pending:
        for region in partition_by(pending.pop(), lambda node: node.provider if node.provider in counts else ""):
            if (name := region.nodes[0].provider) in counts:
                counts[name] += 1
            else:
                pending += [body for node in region.nodes for body in node.bodies]
    return counts


def _label(op: str, name: str) -> str:
    return f"{op} {name!r}" if name else op


def _why_copied(copy: Node) -> str:
    here, there = ("the host", "the device") if copy.op == UPLOAD else ("the device", "the host")
    readers = [user for user in copy.output.users if not user.is_marker or user.graph.owner is not None]
    reader = "the caller" if not readers else readers[0].graph.owner if readers[0].is_marker else readers[0]
    others = f" and {len(readers) - 1} more" if len(readers) > 1 else ""
    return f"{_origin(copy.operands[0])} on {here}, and is needed on {there} by {reader}{others}"


def _origin(value: Value) -> str:
    if value.producer is not None:
        return f"it comes from {value.producer}"
    owner = value.graph and value.graph.owner
    return "this input is also read" if owner is None else f"it comes from {owner}"
