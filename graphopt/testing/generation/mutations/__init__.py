"""Near misses: a case with one thing changed that a rule's guards should care about."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import DType
from graphopt.ir.conformance import signature_problem
from graphopt.ops.samplers.base import Reject
from graphopt.testing.case import Case, prune, settled
from graphopt.testing.generation.mutations import constants, drafts, inputs, nodes
from graphopt.testing.generation.mutations.drafts import draft_of
from graphopt.testing.generation.scope import ANYTHING, Scope
from graphopt.testing.generation.storage import store_constant_nodes

_MAX_ELEMENTS = 1 << 17
"""Long axes that broadcast against each other would take all the time of a check."""


def mutated(rng: random.Random, case: Case, scope: Scope = ANYTHING) -> Case | None:
    """A case that differs in a thing or two, or None if the change left nothing that runs."""
    draft = draft_of(case)
    if rng.random() < 0.8:  # where mutations can reach them
        store_constant_nodes(draft.model)
    wanted = rng.choice((1, 1, 2, 3))
    for mutation in rng.choices(list(_MUTATIONS), list(_MUTATIONS.values()), k=8):
        try:
            mutation(rng, draft, scope)
        except Reject:
            continue
        except GraphoptError:
            return None
        if not (wanted := wanted - 1):
            break
    if not _has_dead_nodes(case) and _has_dead_nodes(draft):  # a rewrite of those would agree, and show nothing
        prune(draft.model)
    return finished(draft)


def edited(case: Case, edit: Callable[[Case], None], tries: int = 1) -> Case | None:
    """The case after one given mutation, or None if that leaves nothing that runs."""
    for _ in range(tries):
        draft = draft_of(case)
        with contextlib.suppress(Reject, GraphoptError), np.errstate(all="ignore"):
            edit(draft)
            if result := finished(draft):
                return result
    return None


def retyped(rng: random.Random, case: Case, dtype: DType, scope: Scope = ANYTHING) -> Case | None:
    def retype(draft: Case) -> None:
        inputs.change_type(rng, draft, scope, dtype)
        with contextlib.suppress(Reject):
            inputs.feed_steps_of_magnitude(rng, draft, scope)

    return edited(case, retype)


def at_opset(case: Case, opset: int) -> Case | None:
    return edited(case, lambda draft: nodes.set_opset(draft, opset))


def _has_dead_nodes(case: Case) -> bool:
    return not all(any(value.users for value in node.outputs) for node in case.model.graph)


def finished(draft: Case) -> Case | None:
    if any(map(signature_problem, draft.model.graph.walk())):
        return None
    case = settled(draft.model, draft.feeds, max_elements=_MAX_ELEMENTS)
    return case if case and _runs_both_branches(case) else None


def _runs_both_branches(case: Case) -> bool:
    """Where an input chooses. A mutation in the branch that no feed takes may have made it ill-formed."""
    first = case.feeds[0]
    for value in case.model.graph.inputs:
        is_condition = value.name in first and any(user.op == "If" for user in value.users)
        if is_condition and all(np.array_equal(feeds.get(value.name, ()), first[value.name]) for feeds in case.feeds):
            other = {**first, value.name: np.asarray(np.logical_not(first[value.name]))}
            if settled(case.model.copy(), [other]) is None:
                return False
    return True


_MUTATIONS: dict[Callable[[random.Random, Case, Scope], None], int] = {
    nodes.change_attribute: 16,
    nodes.swap_operands: 4,
    nodes.rewire: 3,
    nodes.change_operator: 4,
    nodes.insert_operator: 2,
    nodes.expose_value: 3,
    nodes.add_reader: 4,
    nodes.change_shared_use: 3,
    nodes.reverse_some_slice: 4,
    nodes.start_training: 2,
    nodes.add_output: 2,
    nodes.toggle_input: 3,
    nodes.change_opset: 3,
    nodes.move_into_branch: 1,
    constants.change_constant: 14,
    constants.push_constants_to_edges: 8,
    constants.reshape_constant: 4,
    constants.override_constant: 1,
    constants.feed_constant: 2,
    constants.freeze_input: 1,
    inputs.change_type: 6,
    inputs.change_shape: 7,
    inputs.enlarge: 7,
    inputs.equalize_sizes: 3,
    inputs.open_sizes: 5,
    inputs.broadcast_operand: 6,
    inputs.feed_steps_of_magnitude: 2,
    drafts.feed_anew: 2,
}
"""With how often each is drawn."""
