"""Topological sort of a graph's nodes."""

import heapq

from graphopt.errors import ModelError
from graphopt.io.records import GraphRecord, NodeRecord


def sort_nodes(graph: GraphRecord, *, is_body: bool) -> None:
    """Sort stably, and find what a body captures. A name means its innermost definition."""
    nodes, producers = graph.nodes, _producers(graph)
    if not _is_sorted(nodes, producers):
        ordered = _sorted(nodes, producers)
        if len(ordered) == len(nodes):
            graph.nodes = ordered
        elif not is_body:
            raise _cycle(nodes, producers, set(ordered))
        # In a body, `x = Relu(x)` is no cycle if there is an outer x. The builder finds out.
    if is_body:
        graph.captures = _captures(graph)


def _producers(graph: GraphRecord) -> dict[str, int]:
    producers = dict.fromkeys(graph.given_names(), -1)
    for index, node in enumerate(graph.nodes):
        for name in node.outputs:
            if name in producers:
                first = graph.nodes[producers[name]] if producers[name] >= 0 else "an input or initializer"
                raise ModelError(f"{name!r} has two producers, {first} and {node}; give each its own output name")
            if name:
                producers[name] = index
    return producers


def _is_sorted(nodes: list[NodeRecord], producers: dict[str, int]) -> bool:
    for index, node in enumerate(nodes):
        for name in node.reads() if node.bodies else node.inputs:
            if producers.get(name, -1) >= index:
                return False
    return True


def _sources(node: NodeRecord, producers: dict[str, int]) -> list[int]:
    return [index for name in node.reads() if (index := producers.get(name, -1)) >= 0]


def _sorted(nodes: list[NodeRecord], producers: dict[str, int]) -> list[NodeRecord]:
    """Always takes the first node that is ready. Those on or behind a cycle are left out."""
    readers: list[list[int]] = [[] for _ in nodes]
    waiting = [0] * len(nodes)
    for index, node in enumerate(nodes):
        for source in _sources(node, producers):
            readers[source].append(index)
            waiting[index] += 1
    ready, ordered = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for reader in readers[index]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    return ordered


def _cycle(nodes: list[NodeRecord], producers: dict[str, int], placed: set[NodeRecord]) -> ModelError:
    node, seen = next(node for node in nodes if node not in placed), set()
    while node not in seen:
        seen.add(node)
        node = next(nodes[index] for index in _sources(node, producers) if nodes[index] not in placed)
    return cycle_error(node)


def cycle_error(node: NodeRecord) -> ModelError:
    return ModelError(f"the graph has a cycle: {node} depends on its own result; export the model again")


def _captures(graph: GraphRecord) -> list[str]:
    defined, captured = {"", *graph.given_names()}, []
    for node in graph.nodes:
        captured += [name for name in node.reads() if name not in defined]
        defined.update(node.outputs)
    captured += [output.name for output in graph.outputs if output.name not in defined]
    return list(dict.fromkeys(captured))
