"""Seeds the random operators of a session, so that runs are repeatable."""

from __future__ import annotations

import random

from graphopt.ir import Model
from graphopt.ir.traits import is_random
from graphopt.manager import PassManager

_SEEDS = 1 << 24  # most operators take their seed as a float32, which holds this many integers


def seed_random_nodes(model: Model, seed: str) -> None:
    """Give each random node that has no seed a different one, which follows from `seed`."""
    if any(is_random(node) for function in model.functions.values() for node in function.body.walk()):
        PassManager(["inline_functions"]).run(model)  # so that each call draws numbers of its own
    first = random.Random(seed).randrange(_SEEDS)
    for number, node in enumerate(filter(is_random, model.graph.walk()), first):
        if node.schema and "seed" in node.schema.attributes and node.get("seed") is None:
            model.graph.set_attributes(node, {"seed": number % _SEEDS})
