"""A model for OpenCV's dnn module."""

import itertools
import math

from graphopt.ir import DType, Model, Node, Value
from graphopt.manager import graph_pass
from graphopt.passes.common.neighbours import made_by
from graphopt.passes.fusions.activations import GELU, gelu_source
from graphopt.rewrite import Match, Ops, require, rule
from graphopt.targets import portable, runners

_BLOCKED = ("AveragePool", "Conv", "ConvTranspose", "MaxPool")
_PACKING = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_NO_END = 2**31 - 1
_MISSING = """
    Bernoulli Col2Im DeformConv DequantizePacked Expm1 GeGLU GlobalLpPool GroupedMatMul Log1p LogCumSumExp
    MeanVarianceNormalization MelWeightMatrix OptionalGetElement OptionalHasElement Pack ReverseSequence STFT SwiGLU
    TensorScatter TfIdfVectorizer Unpack
"""
"""OpenCV 5.1 loads no case of these from onnx's test suite."""


def constant_in_attention(node: Node) -> str | None:
    """OpenCV 5.1 does not count constants among the three inputs that it requires."""
    is_refused = node.op in ("Attention", "RotaryEmbedding") and any(value.constant for value in node.operands[:3])
    return f"{node.op} of a constant is not supported" if is_refused else None


@rule(GELU, exact=False, grows=True)
def cube_gelu_with_pow(m: Match, op: Ops) -> Value:
    """Write Gelu's approximation with Pow. OpenCV 5.1 crashes as it loads one whose cube is a product."""
    x, curve = gelu_source(m)
    require(curve.op == "Tanh" and not any(user.op == "Pow" for user in x.users), "it has no such product")
    inner = op.Mul(op.Add(x, op.Mul(op.Pow(x, op.constant(3, x.dtype)), 0.044715)), math.sqrt(2 / math.pi))
    return op.Mul(op.Mul(x, 0.5), op.Add(op.Tanh(inner), 1.0))


@graph_pass
def reshape_loop_scalars(model: Model) -> None:
    """Reshape the scalars that a Loop's body is given. OpenCV 5.1 gives them one axis, which a Gather passes on."""
    for body in (node.bodies[0] for node in model.graph.walk() if node.op == "Loop"):
        for value in body.inputs:
            users = [user for user in value.users if not user.is_marker and user.op not in ("Identity", "Reshape")]
            if value.shape == () and users:
                scalar = body.add_node("Reshape", [value, Value.of([], DType.INT64)], before=body.nodes[0]).output
                for user in users:
                    user.graph.set_inputs(user, [scalar if given is value else given for given in user.inputs])


@graph_pass
def copy_carried_values(model: Model) -> None:
    """Give a Loop its own copy of each value that it carries.

    OpenCV 5.1 writes each trip's value over the initial one, and cannot do so with an input or an output of the model.
    """
    serials = itertools.count()
    for node in (node for node in model.graph.walk() if node.op == "Loop" and node.opset >= 10):
        graph, initials = node.graph, node.inputs[2:]
        for slot, value in enumerate(initials, 2):
            if value and value.rank is not None and value.constant is None and not _is_private(value, node):
                graph.set_input(node, slot, _copy(value, node, next(serials)))
        for final in node.outputs[: len(initials)]:
            if final.is_output:
                graph.supersede(final, graph.add_node("Identity", [final]).output)


def _is_private(value: Value, loop: Node) -> bool:
    return value.producer is not None and value.sole_user is loop and loop.inputs.count(value) == 1


def _copy(value: Value, before: Node, serial: int) -> Value:
    """A Slice of everything. Its end is its own, as OpenCV merges equal nodes, and an Identity shares its memory."""

    def add(op: str, source: Value, *settings: list[int]) -> Value:
        inputs = [source, *(Value.of(numbers, DType.INT64) for numbers in settings)]
        return before.graph.add_node(op, inputs, before=before).output

    whole = add("Slice", value if value.rank else add("Reshape", value, [1]), [0], [_NO_END - serial], [0])
    return whole if value.rank else add("Reshape", whole, [])


@graph_pass
def copy_images_out_of_bodies(model: Model) -> None:
    """Return images through an Identity. OpenCV 5.1 otherwise passes on its blocks of channels as an extra axis."""
    if not any(node.op in _BLOCKED for node in model.graph.walk()):
        return
    for body in model.graph.graphs()[1:]:
        results = list(body.outputs)
        for slot, value in enumerate(results):
            if value.dtype.is_float and value.rank not in (0, 1, 2) and not made_by(value, "Identity"):
                results[slot] = body.add_node("Identity", [value]).output
                results[slot].declared = value.declared
        body.set_outputs(results)


@graph_pass
def move_weights_into_bodies(model: Model) -> None:
    """Store a layer's weights in the body that has the layer. OpenCV 5.1 packs no others, and then fails."""
    for body in model.graph.graphs()[1:]:
        copies: dict[Value, Value] = {}
        for node in (node for node in body if node.op in _PACKING):
            for slot, value in enumerate(node.inputs):
                if slot and value and value.graph is not body and value.constant is not None:
                    if value not in copies:
                        copies[value] = body.add_initializer(value.constant)
                    body.set_input(node, slot, copies[value])


TARGET = portable.TARGET.extend(
    "opencv",
    doc=__doc__,
    runner=runners.OPENCV,
    without_operators=_MISSING.split(),
    limits=[constant_in_attention],
    after=[
        cube_gelu_with_pow,
        reshape_loop_scalars,
        copy_carried_values,
        copy_images_out_of_bodies,
        move_weights_into_bodies,
    ],
)
