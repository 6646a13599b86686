"""Puts one node in the place of each region that a provider compiles."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphopt.analysis import Region, partition_by
from graphopt.errors import GraphoptError, GraphoptWarning, ModelError, UnsupportedError, abridged, one_line
from graphopt.ir import Graph, Model, Node, SparseTensor, Value
from graphopt.manager import PassManager
from graphopt.passes.initializers.sparsity import densify
from graphopt.passes.lowering.providers import lower_placed
from graphopt.runtime.provider import CompilingProvider, Provider
from graphopt.runtime.registry import Step
from graphopt.shapes import Declarer

_DOMAIN = "graphopt.region"
_SHOWN = 3


class _Compiled(NamedTuple):
    region: Region
    step: Step


def compile_regions(model: Model, providers: Sequence[Provider], *, may_fall_back: bool) -> dict[Node, Step]:
    """Edit a model that is placed and has no copies yet. Gives the step of each new node."""
    compilers = {provider.name: provider for provider in providers if isinstance(provider, CompilingProvider)}
    compiler, steps = _Compiler(model, compilers, may_fall_back), dict[Node, Step]()
    pending = [model.graph] if compilers else []
    while pending:
        graph, successors = pending.pop(), dict[Value, Value]()
        for region, step in compiler.compile_graph(graph):
            steps[_replace(model, region, f"{region.nodes[0].provider}_{len(steps)}", successors)] = step
        pending += [body for node in graph for body in node.bodies]
    if compiler.declined:
        warnings.warn(f"falling back to the CPU: {abridged(compiler.declined, _SHOWN)}", GraphoptWarning, stacklevel=2)
    return steps


class _Compiler:
    def __init__(self, model: Model, providers: dict[str, CompilingProvider], may_fall_back: bool) -> None:
        self.declined: list[str] = []
        """Why each node that its provider had accepted did not compile."""
        self._model, self._providers, self._may_fall_back = model, providers, may_fall_back

    def compile_graph(self, graph: Graph) -> list[_Compiled]:
        """Without the nodes that were declined, what bisection has cut apart may be one region again."""
        cache: dict[Region, Step | UnsupportedError] = {}
        while True:
            declined = len(self.declined)
            regions = partition_by(graph, lambda node: node.provider if node.provider in self._providers else "")
            claimed = [region for region in regions if region.nodes[0].provider in self._providers]
            pieces = [piece for region in claimed for piece in self._pieces(region, cache)]
            if len(self.declined) == declined:
                return pieces

    def _pieces(self, region: Region, cache: dict[Region, Step | UnsupportedError]) -> Iterator[_Compiled]:
        """Both halves of a convex region, taken in order, are convex."""
        nodes = region.nodes
        if not region.outputs:
            return
        if region not in cache:
            cache[region] = self._compile(region)
        outcome = cache[region]
        if not isinstance(outcome, UnsupportedError):
            yield _Compiled(region, outcome)
        elif len(nodes) > 1:
            for half in nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]:
                yield from self._pieces(Region.of(half), cache)
        else:
            reason = f"{nodes[0].provider} does not compile {nodes[0]} ({one_line(outcome)})"
            if not self._may_fall_back:
                raise UnsupportedError(f"{reason}, and the options forbid falling back to the CPU")
            self.declined.append(reason)
            nodes[0].provider = ""

    def _compile(self, region: Region) -> Step | UnsupportedError:
        first = region.nodes[0]
        provider = self._providers[first.provider]
        try:
            model = region.as_model(self._model, defaults=False)  # a compiler might take one for a constant
            if any(isinstance(value.constant, SparseTensor) for node in model.graph.walk() for value in node.operands):
                PassManager([densify.configured(force=True)]).run(model)
            lower_placed(model, [provider])
            return provider.compile(model)
        except UnsupportedError as refusal:
            return refusal.with_traceback(None)
        except GraphoptError:
            raise
        except Exception as problem:  # someone else's code
            raise ModelError(f"{provider.name} fails on the region from {first}: {one_line(problem)}") from problem


def _replace(model: Model, region: Region, name: str, successors: dict[Value, Value]) -> Node:
    """`successors` has what stands for each output of the regions before this one, and is extended."""
    last, declarer = region.nodes[-1], Declarer(model.graph)
    graph, inputs = last.graph, [successors.get(value, value) for value in region.inputs if value.constant is None]
    node = graph.insert(Node(graph, "Region", inputs, outputs=len(region.outputs), domain=_DOMAIN, name=name), last)
    node.provider = last.provider
    for old, new in zip(region.outputs, node.outputs, strict=True):
        new.type, new.contents, successors[old] = old.type, old.contents, new
        graph.supersede(old, new)
        if not new.is_output or graph.parent is not None:  # inference cannot see through the node, and relies on this
            new.declared = new.type if new.shape is None else declarer.declare(new, trust_names=False)
    for inner in reversed(region.nodes):
        graph.remove(inner)
    return node
