"""Inserts an explicit Memcpy node for each transfer between host and device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from graphopt.ir import Graph, Node, Value, encloses
from graphopt.runtime import CPU, DOWNLOAD, UPLOAD, Device, Locations, Read
from graphopt.runtime.provider import Provider


def insert_copies(graph: Graph, providers: Sequence[Provider]) -> list[Node]:
    """Give each value at most one copy on each device that reads it, and return the new nodes.

    Afterwards every value is read on one device only: the one where it is made, or, for a constant or an input of the
    main graph, the one where it is to be placed.
    """
    locations = Locations(providers)
    made = locations.sources(graph)
    wanted: defaultdict[Value, defaultdict[Device, list[Read]]] = defaultdict(lambda: defaultdict(list))
    for read in locations.reads(graph):
        wanted[read.value][read.device].append(read)

    editor = _Editor(graph, providers)
    for value, reads in wanted.items():
        if value in made:
            editor.serve(value, made[value], reads)
        elif value.constant is not None:
            editor.serve_constant(value, reads)
        elif len(reads) > 1:
            editor.serve(value, CPU, reads)
    editor.rewire()
    return editor.copies


class _Editor:
    """Adds copies at once, but rewires each reader only at the end, so that a node of many inputs is edited once."""

    def __init__(self, root: Graph, providers: Sequence[Provider]) -> None:
        self.copies: list[Node] = []
        self._root = root
        self._owners = {provider.device: provider.name for provider in reversed(providers)}
        self._names = {value.name for graph in root.graphs() for value in graph.values()}
        self._inputs: defaultdict[Node, dict[int, Value]] = defaultdict(dict)
        self._outputs: defaultdict[Graph, dict[int, Value]] = defaultdict(dict)
        self._fetched: dict[Value, Value] = {}

    def serve(self, value: Value, home: Device, reads: dict[Device, list[Read]]) -> None:
        away = {device: group for device, group in reads.items() if device != home}
        on_host = value
        if away and not home.is_host:  # one device reaches another by way of the host
            on_host = self._copy(DOWNLOAD, value, home, [read for group in away.values() for read in group], value.name)
            if on_host.graph is value.graph and not value.is_input:
                self._swap_names(value, on_host, home)
            else:
                on_host.name = self._fresh(value.name, CPU)
        for device, group in away.items():
            if device.is_host:
                self._redirect(group, on_host)
            else:
                self._redirect(group, self._copy(UPLOAD, on_host, device, group, self._fresh(value.name, device)))

    def serve_constant(self, value: Value, reads: dict[Device, list[Read]]) -> None:
        """No node: each further device gets an initializer of its own, which shares the data until it is placed."""
        tensor, graph = value.constant, value.graph
        assert tensor is not None and graph is not None
        keeps = CPU if CPU in reads or (graph is self._root and value.is_output) else next(iter(reads))
        for device, group in reads.items():
            if device != keeps:
                self._redirect(group, graph.add_initializer(tensor, self._fresh(value.name, device)))

    def rewire(self) -> None:
        for node, changes in self._inputs.items():
            self._root.set_inputs(node, [changes.get(slot, value) for slot, value in enumerate(node.inputs)])
        for graph, changes in self._outputs.items():
            graph.set_outputs(changes.get(slot, value) for slot, value in enumerate(graph.outputs))
        if self._fetched:
            self._root.set_outputs(self._fetched.get(value, value) for value in self._root.outputs)

    def _copy(self, op: str, value: Value, device: Device, reads: list[Read], name: str) -> Value:
        graph = _scope_of_copy(value, reads)
        first: Node | None = None
        for read in reads:
            reader = read.node or read.graph.owner
            reader = reader and reader.within(graph)
            if reader is not None and (first is None or reader.precedes(first)):
                first = reader
        node = graph.insert(Node(first.graph if first else graph, op, [value], outputs=[name]), first)
        node.provider = self._owners[device]
        node.output.type, node.output.contents = value.type, value.contents
        self.copies.append(node)
        return node.output

    def _swap_names(self, value: Value, on_host: Value, home: Device) -> None:
        """The host's copy takes the original name, and with it the place among the model's outputs."""
        name = self._fresh(value.name, home)
        self._root.pass_name(value, on_host)
        value.name = name
        if value.graph is self._root and value.is_output:
            self._fetched[value] = on_host

    def _redirect(self, reads: list[Read], value: Value) -> None:
        for read in reads:
            changes = self._outputs[read.graph] if read.node is None else self._inputs[read.node]
            changes[read.slot] = value

    def _fresh(self, name: str, device: Device) -> str:
        if not name:
            return ""
        name = f"{name}_{device.kind}"
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def _scope_of_copy(value: Value, reads: list[Read]) -> Graph:
    """As deep in If branches as all readers are, since a branch may not run, but outside loops that only capture it."""
    scope = reads[0].graph
    for read in reads:
        while not encloses(scope, read.graph):
            assert scope.parent is not None
            scope = scope.parent
    graph = scope
    while graph is not value.graph:
        assert graph.owner is not None and graph.parent is not None
        if graph.owner.op != "If":
            scope = graph.parent
        graph = graph.parent
    return scope
