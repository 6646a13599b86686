"""Normalizations of a sum: of a residual connection, or of embeddings."""

from graphopt.ir import DType, Node, Value
from graphopt.ops.microsoft.normalizations import (
    EmbedLayerNormalization,
    SkipLayerNormalization,
    SkipSimplifiedLayerNormalization,
)
from graphopt.passes.common.axes import static_size
from graphopt.passes.common.neighbours import counts_from_zero, made_by
from graphopt.passes.common.views import before_views, reshape
from graphopt.passes.fusions.assumptions import SizeAssumptions
from graphopt.passes.fusions.scalar_arithmetic import require_fusable_type
from graphopt.rewrite import Match, Ops, P, known, require, setting
from graphopt.targets.onnxruntime.biases import without_bias
from graphopt.targets.onnxruntime.options import REGULAR, SKIP_NORMS, optional_rule

_REGULAR = SizeAssumptions(regular=True)

left, right, gamma, beta = P.var("left"), P.var("right"), P.var("gamma"), P.var("beta")
total = P.Add(left, right).shared()


def _width(node: Node) -> int:
    """That of the rows of a batch of sequences, which the node must normalize."""
    source, *parameters = node.operands
    require_fusable_type(source)
    require(source.rank == 3 and node.get("axis") in (-1, 2), "it is not over the last of three axes")
    require(not any(value.is_wanted for value in node.outputs[1:]), "its statistics are read")
    width = static_size(source, 2)
    fits = all(value.shape == (width,) and value.dtype is source.dtype for value in parameters)
    require(fits, "its parameters are broadcast, or of another type")
    return width


@optional_rule(
    P.op({"LayerNormalization", "RMSNormalization"}, total, gamma, P.maybe(beta)), SKIP_NORMS, exact=False, late=True
)
def fuse_skip_normalization(m: Match, op: Ops) -> dict[Value, Value]:
    """The normalization of a sum is SkipLayerNormalization, or its simplified form. On a CPU both are slower."""
    width, summed = _width(m.root), m.value(total)
    require(m[left].shape == m[right].shape == summed.shape, "the sum may broadcast")
    x, skip, bias = m[left], m[right], None
    for one, other in ((x, skip), (skip, x)):
        if bias is None and one.sole_user and (parts := without_bias(one))[1] is not None:
            x, skip, bias = parts[0], other, reshape(op, known(parts[1]), (width,))
    is_rms = m.root.op == "RMSNormalization"
    fused = op.node(
        SkipSimplifiedLayerNormalization if is_rms else SkipLayerNormalization,
        *(x, skip, m[gamma], *(() if is_rms else (m.get(beta),)), bias),
        outputs=1 if summed.sole_user else 4,
        epsilon=m.root.get("epsilon"),
    )
    return {m.root.output: fused.output} | ({} if summed.sole_user else {summed: fused.outputs[3]})


def _terms(value: Value) -> list[Value]:
    is_private = sum(user.op != "Shape" for user in value.users) == 1
    node = made_by(value, "Add") if is_private else None
    return [value] if node is None else [term for operand in node.operands for term in _terms(operand)]


def _lookup(term: Value, width: int) -> tuple[Value, Value]:
    """The table and the ids of a Gather of rows."""
    node = known(made_by(term, "Gather"), "a Gather")
    table, ids = node.operands
    is_table = table.constant is not None and known(table.shape)[1:] == (width,)
    require(is_table and node.get("axis") == 0, "it takes no rows of a table")
    return table, ids


def _by_position(op: Ops, term: Value, width: int) -> Value | None:
    """The table, if the term is its first rows in order."""
    if (node := made_by(before_views(term), "Slice")) and (table := node.operands[0]).constant is not None:
        shape = known(table.shape)
        from_start = tuple(setting(node, "starts")) == (0,) and tuple(setting(node, "steps") or (1,)) == (1,)
        along_rows = tuple(setting(node, "axes") or (0,)) in ((len(shape) - 2,), (-2,))
        if from_start and along_rows and shape[:-2] in ((), (1,)) and shape[-1] == width:
            return reshape(op, table, shape[-2:])
    elif made_by(term, "Gather") and counts_from_zero(before_views(_lookup(term, width)[1])):
        return _lookup(term, width)[0]
    return None


@optional_rule(P.LayerNormalization(total, gamma, beta), REGULAR, exact=False, grows=True, trust_shape=True)
def fuse_embed_normalization(m: Match, op: Ops) -> Value:
    """The normalized sum of word, position and segment embeddings is EmbedLayerNormalization."""
    width, terms = _width(m.root), _terms(m.value(total))
    positional = [(term, table) for term in terms if (table := _by_position(op, term, width))]
    require(len(positional) == 1 and len(terms) in (2, 3), "it is not a sum of positions and one or two embeddings")
    ((rows, positions),) = positional
    tables, ids = zip(*(_lookup(term, width) for term in terms if term is not rows), strict=True)
    shapes = [known(value.shape, "the shape of the ids") for value in ids]
    require(all(len(shape) == 2 for shape in shapes) and all(map(_REGULAR.same, shapes[0], shapes[-1])), "ids differ")
    *batch, length, _ = known(rows.shape, "the shape of the positions")
    require(batch in ([], [1]) and _REGULAR.same(length, shapes[0][1]), "the positions are broadcast")
    words, *segments = (op.Cast(value, to=DType.INT32) if value.dtype is DType.INT64 else value for value in ids)
    inputs = words, *(segments or [None]), tables[0], positions, *(tables[1:] or [None]), m[gamma], m[beta]
    return op.node(EmbedLayerNormalization, *inputs, outputs=2, epsilon=m.root.get("epsilon")).output


RULES = [fuse_embed_normalization, fuse_skip_normalization]
