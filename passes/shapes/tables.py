"""Constants that are cut or padded to a size known only at run time, as tables of positions are."""

import numpy as np

from graphopt.ir import Value
from graphopt.ops import Trait
from graphopt.passes.common.axes import axis_of, static_size
from graphopt.passes.common.neighbours import counts_from_zero
from graphopt.passes.common.views import reshape
from graphopt.rewrite import Match, Ops, P, known, require, rule, setting

x, table, positions = P.var("x"), P.const("table"), P.const("positions")
cut = P.op({"Slice"}, positions)
lookup = P.Gather(table, cut)


@rule(lookup)
def slice_table(m: Match, op: Ops) -> Value:
    """Looking up a Slice of constant positions is a Slice of the table."""
    rows = m.array(positions)
    require(axis_of(m[lookup].node) == 0, "it gathers along a later axis")
    count = static_size(m[table], 0)
    require(np.array_equal(rows.ravel(), np.arange(count)), "the positions do not count through the table")
    require(len(m[table].users) == 1 or rows.ndim == 1, "the table would be stored twice")
    node = m[cut].node
    axes = node.attributes.get("axes") or known(node.operands[3].ints if node.input(3) else (), "the axes")
    require(min(axes, default=0) >= 0, "it counts axes from the end")
    whole = reshape(op, m[table], (*rows.shape, *known(m[table].shape)[1:]))
    return op.like(node, whole, *node.inputs[1:])


counting = P.Range()
picked = P.Gather(x, counting)


@rule(picked, shared=True)
def remove_whole_gather(m: Match, op: Ops) -> Value:
    """Remove a Gather at all positions of an axis, in order."""
    require(counts_from_zero(m[counting].output), "it does not count from 0")
    require(m[x].shape is not None and m[x].shape == m.root.output.shape, "it may leave something out")
    return m[x]


pads = P.var("pads")
padding = P.op({"Pad"}, table, pads)


@rule(P.op({Trait.RESHAPING, "Transpose"}, padding), opset=11)
def arrange_before_padding(m: Match, op: Ops) -> Value:
    """Transpose or unsqueeze a constant before it is padded by computed amounts, and not after."""
    node, root = m[padding].node, m.root
    require(m[pads].constant is None and node.input(3) is None, "it can be folded, or names axes")
    before, after = known(node.output.shape, "the shape"), known(root.output.shape, "the shape")
    amounts = known(m[pads].contents, "the amounts")
    require(len(amounts) == 2 * len(before) and len(m[table].users) == 1, "the table would be stored twice")
    if root.op == "Transpose":
        order = list(setting(root, "perm"))
        picks = order + [axis + len(before) for axis in order]
        arranged = op.like(root, m[table])
    else:
        added = len(after) - len(before)
        require(added > 0 and after == (1,) * added + before and 0 in amounts, "it does not just add leading axes")
        zeros = [amounts.index(0)] * added
        picks = [*zeros, *range(len(before)), *zeros, *range(len(before), len(amounts))]
        arranged = reshape(op, m[table], (1,) * added + known(m[table].shape))
    return op.like(node, arranged, op.Gather(m[pads], picks), *node.inputs[2:])


RULES = [slice_table, remove_whole_gather, arrange_before_padding]
