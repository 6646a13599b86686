"""Reshape, Flatten, Squeeze, Unsqueeze, and other nodes that happen to change only the shape."""

from graphopt.ir import Node, Value, dims
from graphopt.passes.common.axes import normalized_axes
from graphopt.passes.common.views import VIEW, is_view, reshape
from graphopt.rewrite import Match, Ops, P, known, require, rule

_LONGEST_CHAIN = 4

x, target = P.var("x"), P.var("target")
view = P.op(VIEW)
inner = P.op(VIEW)


def _keeps_shape(node: Node) -> bool:
    return node.operands[0].shape == node.output.shape


def _follows_view(node: Node) -> bool:
    source = node.operands[0].producer
    return source is not None and is_view(source)


@rule(view, when=_keeps_shape)
def remove_idle_view(m: Match, op: Ops) -> Value:
    """Remove a Reshape, Squeeze, Transpose, Expand, Slice, Gather or Tile that changes neither shape nor order."""
    source = m[view].inputs[0]
    require(source.shape is not None, "the shape may change")
    require(is_view(m.root), "the order may change")
    return source


@rule(P.op(VIEW, inner), shared=True, when=lambda root: is_view(root) and _follows_view(root))
def merge_views(m: Match, op: Ops) -> Value:
    """Replace a chain of nodes that only change the shape by one node, or by none."""
    shape, node = known(m.root.output.shape, "the shape"), m[inner].node
    chain = [node]
    while len(chain) < _LONGEST_CHAIN and (node := node.operands[0].producer or node) not in chain and is_view(node):
        chain.append(node)
    # A longer chain may have a single equivalent where its last two nodes have none.
    for first in reversed(chain[1:]):
        if first.operands[0].shape == shape:
            return first.operands[0]
    return reshape(op, m[inner].inputs[0], shape)


outer = P.Reshape(inner, target)


@rule(outer, shared=True, when=_follows_view)
def skip_view_before_reshape(m: Match, op: Ops) -> Value:
    """Let a Reshape read from before a node that only changes the shape."""
    source = m[inner].inputs[0]
    if m[outer].allowzero:
        return op.like(m.root, source, m[target])
    sizes = known(m[target].contents, "the target")
    copying = [axis for axis, size in enumerate(sizes) if dims.may_equal(size, 0)]
    if all(_same_size(source, m[inner].output, axis) for axis in copying):
        return op.like(m.root, source, m[target])
    # Where a 0 in the target stood for a size that was 0 anyway, it may be taken literally.
    shape = known(m.root.output.shape, "the shape")
    literal = all(shape[axis] == sizes[axis] for axis in copying)
    require(literal and not (0 in sizes and -1 in sizes), "a 0 in the target copies a size that would differ")
    return op.Reshape(source, m[target], allowzero=1)


def _same_size(a: Value, b: Value, axis: int) -> bool:
    return a.shape is not None and b.shape is not None and a.shape[axis : axis + 1] == b.shape[axis : axis + 1]


unsqueeze = P.Unsqueeze(x)
squeezed = P.Squeeze(unsqueeze)


@rule(squeezed, shared=True)
def cancel_unsqueeze(m: Match, op: Ops) -> Value:
    """Squeeze undoes an Unsqueeze of the same axes, whatever the rank."""
    require(m[squeezed].axes and set(m[squeezed].axes or ()) == set(m[unsqueeze].axes), "the axes differ")
    return m[x]


twice = P.Unsqueeze(unsqueeze)


@rule(twice, shared=True)
def merge_unsqueezes(m: Match, op: Ops) -> Value:
    """Two Unsqueezes are one, whatever the rank."""
    added = sorted(normalized_axes(m[twice].axes, m.root.output.rank))
    earlier = normalized_axes(m[unsqueeze].axes, m[unsqueeze].output.rank)
    kept = [axis for axis in range(max(earlier, default=0) + len(added) + 1) if axis not in added]
    return op.Unsqueeze(m[x], axes=sorted([*added, *(kept[axis] for axis in earlier)]))


RULES = [remove_idle_view, merge_views, skip_view_before_reshape, cancel_unsqueeze, merge_unsqueezes]
