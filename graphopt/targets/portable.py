"""The default: a simpler model, with which the next runtime or quantizer can do all that it could before."""

from graphopt.ir import Node, Value
from graphopt.manager import Rewrite
from graphopt.manager.target import Objection
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.fusions.scalar_arithmetic import scaled, with_scalar
from graphopt.targets import smallest
from graphopt.targets.quantizability import hides_matmul, joins_unlike_weights, spreads_weights

_LEFT_OUT = (
    # An operator in disguise
    "layer_norm_as_instance_norm",  # onnxruntime 1.32 then forms no LayerNormalization
    "scale_and_shift_to_batch_normalization",
    "flatten_rows",  # the 4-bit quantizer of onnxruntime 1.32 then finds no MatMul
    # A rare operator or form, for a node or two
    "fuse_norm_sum",
    "fuse_softsign",
    "drop_unit_axis",
    "nonzero_to_cast",  # MNN 3.6 gives wrong values
    "remove_zero_state",  # in OpenCV 5.1, a GRU then fails when the batch changes
    "sink_common_tail",  # OpenCV 5.1 gives a wrong shape
    # Runtimes look for rotary embeddings and grouped queries as exporters write them
    "negation_into_shared_factor",
    "share_work_between_pieces",
    "stack_grouped_queries",
)

_NEW_OPERATORS = ("Attention", "Mish", "RMSNormalization", "RotaryEmbedding", "Swish")
"""MNN 3.6 has no Attention, and OpenVINO 2026 no RMSNormalization or RotaryEmbedding. `--opset` asks for them."""


def new_operator(rewrite: Rewrite) -> str | None:
    formed = rewrite.formed(*_NEW_OPERATORS)
    return f"not all runtimes have {formed[0].op}" if formed else None


def rare_operator(rewrite: Rewrite) -> str | None:
    return "Size is rare, and saves a node or two" if rewrite.formed("Size") else None


def unusual_gemm(rewrite: Rewrite) -> str | None:
    """Many runtimes take a Gemm for a dense layer, and know no other."""
    if any(map(_is_unusual_gemm, rewrite.added)) and not any(map(_is_unusual_gemm, rewrite.matched)):
        return "the Gemm would not be a plain dense layer"
    return None


def _is_unusual_gemm(node: Node) -> bool:
    if node.op != "Gemm":
        return False
    computed_bias = any(bias.constant is None for bias in node.operands[2:])
    return bool(computed_bias or node.get("transA") or node.get("beta") != 1)


def hides_layer_norm(rewrite: Rewrite) -> str | None:
    for node in rewrite.formed("InstanceNormalization"):
        is_moved = node.operands[0].producer in rewrite.added
        has_channels = isinstance((node.output.shape or (0, 0))[1], int)
        after = [*rewrite.added, *rewrite.root.output.users]
        if is_moved or not has_channels or any(map(_scales_last_axis, after)):
            return "runtimes would no longer recognize the LayerNormalization"
    return None


def _scales_last_axis(node: Node) -> bool:
    shapes = [value.constant.shape for value in node.operands if value.constant is not None]
    return node.op == "Mul" and any(shape[-1:] not in ((), (1,)) for shape in shapes)


def breaks_hard_swish(rewrite: Rewrite) -> str | None:
    """OpenVINO 2026 fuses `x * Clip(x + 3, 0, 6) / 6`, and is up to 80% slower on anything but that or HardSwish."""
    root = rewrite.root
    if root.op not in ("Div", "Mul") or root.opset >= 14 or not (rewrite.constants or rewrite.formed("HardSigmoid")):
        return None
    neighbours = [root, *(value.producer for value in root.operands), root.output.sole_user]
    is_sixth = (step := scaled(root.output)) and abs(6 * step[1] - 1) < 1e-2
    if (is_sixth or not rewrite.constants) and any(node and _gates_itself(node) for node in neighbours):
        return "runtimes look for this spelling of HardSwish"
    return None


def _gates_itself(node: Node) -> bool:
    if node.op != "Mul":
        return False
    first, second = node.operands
    return _clipped_source(first) is second or _clipped_source(second) is first


def _clipped_source(gate: Value) -> Value | None:
    """The `x` of `Clip(x + a)`, with or without a factor."""
    step = scaled(gate)
    clip = made_by(step[0] if step else gate, "Clip")
    shifted = with_scalar(clip.operands[0], "Add") if clip else None
    return shifted[0] if shifted else None


def joins_dynamic_pools(rewrite: Rewrite) -> str | None:
    """While it loads a model of dynamic sizes, OpenCV 4.14 takes a pool's result to be as large as its input."""
    for node in rewrite.formed("Concat"):
        pools = filter(None, (made_by(value, "GlobalAveragePool", "GlobalMaxPool") for value in node.operands))
        if any(not isinstance(size, int) for pool in pools for size in pool.operands[0].shape or ()):
            return "OpenCV 4 would refuse the Concat"
    return None


def unless_requested(objection: Objection) -> Objection:
    """A user who names a rule wants what it forms."""
    return lambda rewrite: None if rewrite.requested else objection(rewrite)


_OBJECTIONS = (
    smallest.about_new_nodes(
        new_operator, rare_operator, unusual_gemm, hides_layer_norm, joins_dynamic_pools, hides_matmul
    ),
    breaks_hard_swish,
    spreads_weights,
    joins_unlike_weights,
)

TARGET = smallest.TARGET.extend("portable", doc=__doc__, skip=_LEFT_OUT, objections=map(unless_requested, _OBJECTIONS))
