"""Choosing a provider for every node, with a reason for each one that does not get the first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from graphopt.ir import Graph, Node, Value
from graphopt.ops import Trait
from graphopt.passes.placement.sizes import could_decide_shapes, is_cheap, makes_small_values
from graphopt.runtime import DOWNLOAD, Locations, Read, is_copy, is_short
from graphopt.runtime.provider import CompilingProvider, CPUProvider, Provider

_CONTROL_FLOW = ("If", "Loop", "Scan")
"""Their bodies are placed node by node."""

MAX_ISLAND = 4
"""Up to this many cheap nodes in a row are not worth a trip to the device and back."""


def place_nodes(graph: Graph, providers: Sequence[Provider]) -> dict[Node, str]:
    """Set `node.provider` at every depth, and return why each node that is not on the first provider is not.

    Shapes must have been inferred, and the CPU must be among the providers. Any earlier copies are removed.
    """
    remove_copies(graph)
    return _Placer(graph, providers).run()


def remove_copies(graph: Graph) -> None:
    for node in graph.walk():
        if is_copy(node):
            _remove_copy(node)


def _remove_copy(node: Node) -> None:
    """The value that remains has the name that the host knew it by."""
    graph, source, copy = node.graph, node.operands[0], node.output
    takes_name = node.op == DOWNLOAD and source.graph is graph and not source.is_input and not source.is_output
    takes_output = graph.parent is None and copy.is_output and graph.can_take_over(copy, source)
    name = copy.name if takes_name or takes_output else source.name
    graph.replace_uses(copy, source)
    graph.remove(node)
    source.name = name


class _Placer:
    """Every node starts on the first provider that takes it. Each later step only hands nodes back to the host."""

    def __init__(self, graph: Graph, providers: Sequence[Provider]) -> None:
        self._providers = providers
        self._cpu = next(provider for provider in providers if provider.name == CPUProvider.name)
        self._locations = Locations(providers)
        self._nodes = [node for node in graph.walk() if node.op != "Constant"]
        self._reasons: dict[Node, str] = {}
        self._refused: set[Node] = set()
        self._enclosed: set[Node] = set()
        self._mainland: set[Node] = set()  # known to be on no island, which keeps the search linear
        for node in self._nodes:
            self._assign(node)
        self._made = self._locations.sources(graph)
        self._reads: defaultdict[Value, list[Read]] = defaultdict(list)
        for read in self._locations.reads(graph):
            self._reads[read.value].append(read)

    def run(self) -> dict[Node, str]:
        self._keep_shape_arithmetic()
        self._keep_islands()
        self._keep_measurements()
        self._keep_idle_control_flow()
        self._keep_mixed_control_flow()
        return {node: self._reasons[node] for node in self._nodes if node in self._reasons}

    def _assign(self, node: Node) -> None:
        node.provider, refusals, owner = "", [], node.graph.owner
        if owner is not None and (owner.op not in _CONTROL_FLOW or owner in self._enclosed):
            self._enclosed.add(node)
            self._reasons[node] = f"it is part of {owner}, which runs as a whole"
            return
        for provider in self._providers:
            if provider is self._cpu and self._host_takes(node):
                break
            refusal = provider.refusal(node)
            if refusal is None:
                node.provider = provider.name
                break
            refusals.append(f"{provider.name}: {refusal}")
        if refusals:
            self._reasons[node] = "; ".join(refusals)
        if not self._on_device(node):
            self._refused.add(node)

    def _keep_shape_arithmetic(self) -> None:
        """Work on tiny values stays on the host if its operands start there or its results are wanted there."""
        movable = self._computable_on_host()
        pending = [node for node in movable if self._touches_host(node)]
        while pending:
            node = pending.pop()
            if self._on_device(node):
                self._hand_back(node, "small shape arithmetic stays on the host")
                producers = [value.producer for value in node.operands]
                readers = [read.node for value in node.outputs for read in self._device_reads(value)]
                pending += [other for other in (*producers, *readers) if other is not None and other in movable]

    def _computable_on_host(self) -> dict[Node, None]:
        """The cheap device nodes with tiny results that the host could compute without a further download."""
        movable: dict[Node, None] = {}
        small: set[Value] = set()
        downloaded = {value for value, reads in self._reads.items() if any(read.device.is_host for read in reads)}

        def at_hand(value: Value) -> bool:
            if value in small:
                return True
            if value.constant is not None:
                return is_short(value)
            arrives = value not in self._made or self._made[value].is_host or value in downloaded
            return arrives and could_decide_shapes(value)

        for node in self._nodes:
            if Trait.MEASURING in node.traits and self._made[node.output].is_host:
                small.add(node.output)
            elif is_cheap(node) and all(map(at_hand, node.operands)) and makes_small_values(node, small):
                if not self._on_device(node):
                    small.update(node.outputs)
                elif self._host_takes(node):
                    small.update(node.outputs)
                    movable[node] = None
        return movable

    def _touches_host(self, node: Node) -> bool:
        """Whether it would cost a copy where it is."""
        if any(value in self._made and self._made[value].is_host for value in self._device_operands(node)):
            return True
        return any(len(self._device_reads(value)) < len(self._reads[value]) for value in node.outputs)

    def _keep_islands(self) -> None:
        """A few cheap nodes with nothing else on the device around them join their neighbor on the host."""
        for node in self._nodes:
            if node in self._refused:
                producers = [value.producer for value in node.operands if not self._is_on_host(value)]
                readers = [read.node for value in node.outputs for read in self._device_reads(value)]
                for neighbor in (*producers, *readers):
                    for member in self._island_around(neighbor):
                        self._hand_back(member, f"too cheap to be worth a copy, next to {node} on the host")

    def _island_around(self, start: Node | None) -> list[Node]:
        """The nodes that are joined to `start` by values on the device, if they are few and all cheap."""
        island: list[Node] = []
        pending = [start]
        while pending:
            node = pending.pop()
            if node in island:
                continue
            if node is None or len(island) == MAX_ISLAND or not self._could_be_on_island(node):
                self._mainland.update(island)
                return []
            island.append(node)
            made_there = [value for value in node.outputs if not self._is_on_host(value)]
            taken_there = [v for v in self._device_operands(node) if v in self._made and not self._is_on_host(v)]
            pending += [value.producer for value in taken_there]
            pending += [read.node for value in made_there for read in self._device_reads(value)]
        return island

    def _could_be_on_island(self, node: Node) -> bool:
        return node not in self._mainland and self._on_device(node) and is_cheap(node) and self._host_takes(node)

    def _keep_measurements(self) -> None:
        """Nothing is uploaded only to be measured."""
        needed_there: dict[Value, bool] = {}
        for node in self._nodes:
            if Trait.MEASURING in node.traits and self._on_device(node) and self._host_takes(node):
                value = node.operands[0]
                if value not in needed_there:
                    readers = [read.node for read in self._device_reads(value)]
                    needed_there[value] = any(other is None or Trait.MEASURING not in other.traits for other in readers)
                if self._made[value].is_host if value in self._made else not needed_there[value]:
                    self._hand_back(node, "it measures a value that is on the host")

    def _keep_idle_control_flow(self) -> None:
        for node in reversed(self._nodes):
            if node.bodies and self._on_device(node) and self._host_takes(node):
                inner = [other for body in node.bodies for other in body]
                arriving = [value for value in node.operands if value in self._made]
                if not any(map(self._on_device, inner)) and all(map(self._is_on_host, arriving)):
                    self._hand_back(node, "everything inside it runs on the host")

    def _keep_mixed_control_flow(self) -> None:
        """A compiler takes an If or a loop only with all that is inside. Else the bodies get their own regions."""
        compilers = {provider.name for provider in self._providers if isinstance(provider, CompilingProvider)}
        for node in reversed(self._nodes):
            if node.op in _CONTROL_FLOW and node.provider in compilers:
                inner = (other for body in node.bodies for other in body if other.op != "Constant")
                if stray := next((other for other in inner if other.provider != node.provider), None):
                    self._hand_back(node, f"{stray}, which is inside it, runs elsewhere")

    def _hand_back(self, node: Node, reason: str) -> None:
        node.provider = ""
        self._reasons[node] = reason
        self._made.update(dict.fromkeys(node.outputs, self._locations.node_device(node)))

    def _on_device(self, node: Node) -> bool:
        return not self._locations.node_device(node).is_host

    def _is_on_host(self, value: Value) -> bool:
        return value in self._made and self._made[value].is_host

    def _host_takes(self, node: Node) -> bool:
        return bool(node.bodies) or self._cpu.refusal(node) is None

    def _device_operands(self, node: Node) -> list[Value]:
        return [read.value for read in self._locations.reads_of(node) if not read.device.is_host]

    def _device_reads(self, value: Value) -> list[Read]:
        """The reads that still want the value on a device."""
        reads = (read for read in self._reads[value] if not read.device.is_host)
        return [read for read in reads if read.node is None or self._on_device(read.node)]
