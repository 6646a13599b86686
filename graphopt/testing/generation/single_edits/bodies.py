"""Single edits at the borders of the bodies of If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphopt.ir import DType, Graph, Tensor, TensorType
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case
from graphopt.testing.generation.mutations import nodes
from graphopt.testing.generation.single_edits.seeds import Edit, Seed, edit, node_at, surroundings
from graphopt.testing.generation.storage import fresh_name


def branches(seed: Seed) -> Iterator[Edit]:
    """The border of an If lies ahead of each node in turn."""
    for start, node in enumerate(seed.case.model.graph):
        yield edit(surroundings(node), nodes.move_tail_into_branch, seed.rng, start)
        yield edit(surroundings(node), _move_tail_into_one_branch, seed, start)


def _move_tail_into_one_branch(draft: Case, seed: Seed, start: int) -> None:
    """A value then crosses the border and still has one consumer."""
    graph = draft.model.graph
    samples = dict(zip(graph.outputs, map(seed.samples.get, seed.case.model.graph.outputs), strict=True))
    results = [samples[value] for value in graph.outputs if value.producer in graph.nodes[start:]]
    nodes.move_tail_into_branch(draft, seed.rng, start)
    branching, other = graph.nodes[-1], Graph("else_branch", parent=graph)
    for number, sample in enumerate(results):
        if sample is None:
            raise Reject
        constant = other.add_node("Constant", (), {"value": Tensor(sample)}, outputs=[f"other_{number}"])
        other.set_outputs([*other.outputs, constant.output])
    graph.set_attributes(branching, {"else_branch": other})
    for feeds in draft.feeds:
        feeds[branching.operands[0].name] = np.array(True)


def results(seed: Seed) -> Iterator[Edit]:
    """A body returns another of its values in the place of one that is like it. A loop stacks one more."""
    for index, node in enumerate(seed.nodes):
        for number, body in enumerate(node.bodies):
            for place, value in enumerate(body.values()):
                if value not in seed.samples:
                    continue
                key = surroundings(node), number, value.producer.op if value.producer else place
                for slot, old in enumerate(body.outputs):
                    if old is not value and seed.are_alike(old, value):
                        yield edit((key, slot), _return_instead, index, number, slot, place)
                if node.op in ("Loop", "Scan") and node.graph is seed.case.model.graph:
                    yield edit(key, _stack, index, place, DType.of(seed.samples[value].dtype))


def _return_instead(draft: Case, index: int, number: int, slot: int, place: int) -> None:
    body = node_at(draft, index).bodies[number]
    outputs = list(body.outputs)
    new = body.values()[place]
    new.declared = new.declared or outputs[slot].declared
    outputs[slot] = new
    body.set_outputs(outputs)


def _stack(draft: Case, index: int, place: int, dtype: DType) -> None:
    loop = node_at(draft, index)
    (body,) = loop.bodies
    value = body.values()[place]
    value.declared = value.declared or TensorType(dtype)
    body.set_outputs([*body.outputs, value])
    loop.graph.set_outputs([*loop.graph.outputs, loop.graph.add_output(loop, fresh_name(draft, "v"))])
