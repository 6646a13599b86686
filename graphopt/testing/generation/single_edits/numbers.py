"""Single edits of the numbers that a node reads."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from graphopt.ir import Array, DType, TensorType
from graphopt.ir.traits import Trait
from graphopt.testing.case import Case
from graphopt.testing.generation.edges import edge_numbers
from graphopt.testing.generation.mutations.drafts import feed_more, other_integers
from graphopt.testing.generation.single_edits.feeding import feed_thresholds
from graphopt.testing.generation.single_edits.seeds import Edit, Seed, Use, edit, set_constant
from graphopt.testing.generation.storage import fresh_name

_MOST_PAIRS = 4


def floats(seed: Seed) -> Iterator[Edit]:
    for use in _float_constants(seed):
        largest = edge_numbers(DType.of(use.sample.dtype))[0]
        old, tiny = use.sample.astype(np.float64), largest ** (-0.75 if _sums(seed) else -1)
        options = [-old, old * 1.5, old * 1e4, old * 1e-4]
        options += [np.full_like(old, number) for number in (0, -0.0, np.inf, -np.inf, np.nan, largest, tiny)]
        for new in (0, -old.flat[-1] - 1, np.inf, largest) if old.size > 1 else ():
            options.append(old.copy())
            options[-1].flat[-1] = new
        for number, array in enumerate(options):
            yield edit((use.key, number), _set_floats, seed, [(use, array)])


def pairs(seed: Seed) -> Iterator[Edit]:
    """Two extreme constants, which may cancel so that only the value between them is out of range."""
    found = sorted(itertools.combinations(_float_constants(seed), 2), key=lambda pair: pair[1].index - pair[0].index)
    for first, second in [pair for pair in found if pair[0].node is not pair[1].node][:_MOST_PAIRS]:
        largest = edge_numbers(DType.of(first.sample.dtype))[0]
        root, rounding = largest**0.5, 4 / float(np.spacing(np.ones((), first.sample.dtype)))
        magnitudes = [largest, root, rounding, 0.25, 1 / rounding, 1 / root]
        if not _sums(seed):
            magnitudes.append(2 / largest / rounding**0.8)
        options = [*itertools.product(magnitudes, repeat=2), (largest, -largest), (largest, -largest / 2)]
        options += [(rounding, -rounding), (rounding, 3 - rounding), (-1, 0), (0, -1), (-2, -0.0), (1, -1)]
        for number, (a, b) in enumerate(options):
            changes = [(first, np.full(first.sample.shape, a)), (second, np.full(second.sample.shape, b))]
            yield edit((first.key, second.key, number), _set_floats, seed, changes)


def _sums(seed: Seed) -> bool:
    """With a subnormal weight, a layer loses other digits in each of its forms."""
    return any(Trait.SUMS in node.traits or Trait.NORMALIZATION in node.traits for node in seed.nodes)


def _float_constants(seed: Seed) -> list[Use]:
    typed = [(use, DType.of(use.sample.dtype)) for use in seed.constants()]
    return [use for use, dtype in typed if dtype.is_float and edge_numbers(dtype)]


def _set_floats(draft: Case, seed: Seed, changes: Sequence[tuple[Use, Array]]) -> None:
    for use, array in changes:
        set_constant(draft, use, np.asarray(array).astype(use.sample.dtype))
    feed_more(seed.rng, draft)
    feed_thresholds(draft)


def computed(seed: Seed) -> Iterator[Edit]:
    """A constant becomes an input, which holds the same at first. An input or a result becomes a constant."""
    for use in seed.uses():
        if use.value.constant is not None:
            yield edit(use.key, _feed, seed, use)
        else:
            yield edit(use.key, set_constant, use, use.sample)


def _feed(draft: Case, seed: Seed, use: Use) -> None:
    old = use.sample
    new = draft.model.graph.add_input(fresh_name(draft, "x"), TensorType(DType.of(old.dtype), old.shape))
    use.write(draft, new)
    for feeds in draft.feeds:
        feeds[new.name] = old
    if old.size and old.dtype.kind in "iuf":
        other = (
            np.asarray(old * 1.5 + 0.25).astype(old.dtype) if old.dtype.kind == "f" else other_integers(seed.rng, old)
        )
        draft.feeds.append({**draft.feeds[0], new.name: other})
