"""New constants for nodes that stay. They are planned first, so that no weight is read for a rewrite that fails."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphopt.ir import Array, DType, Node, Value
from graphopt.ops import Trait
from graphopt.passes.common.constants import is_dense
from graphopt.rewrite import Rewriter, require

SMALL_BYTES = 1024
"""A weight that several nodes read is copied for one of them only up to this size."""

_MAX_READERS = 8


@dataclass(frozen=True)
class Edit:
    """A node gets another constant in one input slot, or other attributes, or both."""

    node: Node
    slot: int | None
    compute: Callable[[], Array] | None = None
    attributes: Mapping[str, float] = field(default_factory=dict)


def readers(value: Value) -> list[Node]:
    """The users that see the elements of a value. Declines if they are many."""
    require(len(value.users) <= _MAX_READERS, "a value has many users")
    require(not value.quantization, "a value has quantization parameters")
    return [user for user in value.users if Trait.MEASURING not in user.traits]


def may_rewrite(weight: Value) -> bool:
    """Whether a weight can be replaced for one node, without the file holding it twice."""
    tensor = weight.constant
    if tensor is None or not is_dense(weight) or weight.quantization:
        return False
    return len(weight.users) == 1 or tensor.nbytes <= SMALL_BYTES


def rounded(exact: Array, dtype: DType) -> Array:
    """A bias or a factor in its own type. Declines if it overflows there."""
    result = np.asarray(exact.astype(dtype.numpy))
    require(np.isfinite(result).all(), "a folded constant overflows")
    return result


def shifted(bias: Array, shift: Array, dtype: DType) -> Array:
    """`bias + shift`. Declines if large terms cancel: adding a number and taking it off is how some models round."""
    total = bias + shift
    large = np.abs(bias) > np.finfo(dtype.numpy).eps ** -0.5
    require(not np.any(large & (np.abs(total) < np.abs(bias) / 4)), "the constants cancel")
    return rounded(total, dtype)


def scaled(weight: Array, factors: Array, within: tuple[int, ...] = ()) -> Array:
    """`weight * factors`, in the weight's type. Declines if that overflows or underflows.

    The weights along the axes `within` are summed together, and so only the largest of them must keep its precision.
    """
    wide = np.promote_types(weight.dtype, np.float32)
    try:
        with np.errstate(all="raise"):
            exact = weight * factors.astype(wide)
            if wide == weight.dtype:  # float16 is checked in full, as a product that is exactly subnormal sets no flag
                return np.asarray(exact)
    except FloatingPointError:
        exact = weight * factors
    result = np.asarray(exact.astype(weight.dtype))
    require(np.isfinite(result).all(), "a folded weight overflows")
    before, after = (np.abs(array).max(axis=within) for array in (weight, exact))
    kept = (after >= np.minimum(before, np.finfo(weight.dtype).tiny)) | ~np.any((weight != 0) & (factors != 0), within)
    require(np.all(kept), "a folded weight underflows")
    return result


def commit(rewriter: Rewriter, step: Node, source: Value, edits: Sequence[Edit], *, same_elements: bool) -> None:
    """Make the edits, after which `source` stands for the result of `step`, and if it equals it, takes its name."""
    graph = step.graph
    require(len({(edit.node, edit.slot) for edit in edits}) == len(edits), "a constant would change twice")
    require(graph.can_take_over(step.output, source), "it names an output")
    constants = [Value.of(edit.compute()) if edit.compute else None for edit in edits]
    growth = -sum(map(_exclusive_bytes, step.operands))
    changes = []
    for edit, new in zip(edits, constants, strict=True):
        if new is not None and new.constant is not None and edit.slot is not None:
            old = edit.node.input(edit.slot)
            growth += new.constant.nbytes - _exclusive_bytes(old)
            changes += [(edit.node, old, new)] if old is not None else []
            if old is not None and len(old.users) == 1:
                new.name, new.notes = old.name, old.notes
    require(rewriter.context.budget.allows(growth), "its constants are past the size budget")
    rewriter.begin(step, list(dict.fromkeys([step, *(edit.node for edit in edits)])), constants=changes)
    rewriter.context.budget.spend(growth)
    for edit, new in zip(edits, constants, strict=True):
        if edit.slot is not None:
            graph.set_input(edit.node, edit.slot, new)
        if edit.attributes:
            graph.set_attributes(edit.node, edit.attributes)
    renames = same_elements and not step.output.is_output
    graph.replace_uses(step.output, source)
    if renames:
        graph.pass_name(step.output, source)
    graph.remove(step)


def _exclusive_bytes(value: Value | None) -> int:
    return value.constant.nbytes if value is not None and value.constant is not None and len(value.users) == 1 else 0
