"""Multi-node patterns that optimizers often get wrong, and that random nodes would rarely form."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from graphopt.ir import DType, Value
from graphopt.ir.protos import ModelProto
from graphopt.ops.samplers.arrays import dynamic_sizes
from graphopt.ops.samplers.base import Reject, fixed, maybe, sizes, weight
from graphopt.testing.case import Case
from graphopt.testing.generation.builder import ModelGenerator
from graphopt.testing.generation.scope import OPSETS

Motif = Callable[[ModelGenerator], list[Value]]
"""Adds its nodes, and returns the model's outputs."""

UNKNOWN_OPERATOR = "Search"

_INEXACT = (3, 7, 10, 50, 49, 160, 255, 16000, 0.1, 0.3, 0.7, 1.1)


def motif_case(rng: random.Random, motif: Motif) -> Case | None:
    builder = ModelGenerator(rng, rng.choice(OPSETS))
    with contextlib.suppress(Reject):
        return builder.finish(motif(builder))
    return None


def discrete_result(b: ModelGenerator) -> list[Value]:
    """Float arithmetic on whole numbers that mostly comes out whole again, so its last bit decides the result."""
    dtype = b.rng.choice((DType.FLOAT, DType.FLOAT, DType.FLOAT, DType.DOUBLE))

    def number(item: float) -> Any:
        return np.array(item, dtype.numpy)

    size = b.add("Shape", b.input(dtype, [b.rng.choice(b.dynamic_axes)]))
    x = whole = b.add("Cast", b.add("Add", size, np.arange(b.rng.choice((1, 64, 200)))), to=int(dtype))
    for _ in range(b.rng.randint(1, 2)):
        first, second = b.rng.choice((("Div", "Mul"), ("Mul", "Div"), ("Add", "Sub"), ("Sub", "Add")))
        amount = b.rng.choice(_INEXACT)
        x = b.add(first, x, number(amount))
        if b.chance(0.3):
            x = b.add(b.rng.choice(("Identity", "Neg", "Abs", "Relu")), x)
        if b.chance(0.2):
            x = b.add("Mul", b.add("Reciprocal", b.add("Reciprocal", x)), number(1))
        x = b.add(second, x, number(amount * b.rng.choice((1, 1, 2, 3))))
    sink = b.rng.choice(("Floor", "Ceil", "Round", "Cast", "Equal", "Less", "Greater"))
    if sink in ("Equal", "Less", "Greater"):
        return [b.add(sink, x, whole)]
    if sink != "Cast":
        x = b.add(sink, b.add("Add", x, number(0.5)) if sink == "Round" else x)
    return [x if sink != "Cast" and b.chance(0.5) else b.add("Cast", x, to=int(DType.INT64))]


def forced_sizes(b: ModelGenerator) -> list[Value]:
    """One output that fails unless some sizes agree, and others that measure those sizes and never fail."""
    rows = dynamic_sizes(b.rng)
    first, second = (b.input(DType.FLOAT, [rows, 3]) for _ in range(2))
    forcing: list[Callable[[], Value]] = [
        lambda: b.add("Concat", first, second, axis=1),
        lambda: b.add("MatMul", b.add("Transpose", first), second),
        lambda: b.add("MatMul", weight(b, second, 2, rows[0]), second),
        lambda: b.add("Reshape", second, b.add("Shape", first)),
        lambda: b.add("Gather", second, np.array(1, np.int64)),
    ]
    measuring: list[Callable[[], Value]] = [
        lambda: b.add("Shape", second),
        lambda: b.add("Sub", b.add("Size", second), b.add("Size", first)),
        lambda: b.add("Shape", b.add("Slice", second, starts=[0], ends=[2])),
        lambda: b.add("Div", b.add("ReduceSum", second), b.add("Cast", b.add("Size", second), to=int(DType.FLOAT))),
        lambda: b.add("Expand", np.ones((), np.float32), b.add("Shape", second)),
    ]
    return [b.rng.choice(forcing)(), *(make() for make in b.rng.sample(measuring, b.rng.randint(1, 2)))]


def disputed_size(b: ModelGenerator) -> list[Value]:
    """A node in a form that onnx's inference may give another size than a run, and nodes that depend on that size."""
    length = b.rng.choice((3, 4, 5, 6, 7, 9, 10, 15, 20))
    x = b.input(DType.FLOAT, [b.rng.choice((1, b.dynamic_axes[0])), 2, length if b.chance(0.8) else (length, 5, 6, 7)])
    if b.chance(0.3):  # only folding shows onnx the sizes
        target = np.array([0, 2, length], np.float32)
        x = b.add("Reshape", x, b.add("Cast", b.add("Abs", target), to=int(DType.INT64)))
    y = b.rng.choice((_pool, _pool, _pool, _conv_transpose, _resize, _stretching))(b, x)
    shape, roll = b.shape(y), b.rng.random()
    if roll < 0.5 and isinstance(shape[-1], int):
        cuts = 0, shape[-1] // 2, shape[-1]
        return [b.add("Slice", y, starts=[cuts[i]], ends=[cuts[i + 1]], axes=[len(shape) - 1]) for i in range(2)]
    if roll < 0.7:
        return [b.add("Concat", y, b.input(DType.FLOAT, shape), axis=1)]
    return [b.add("Shape", y) if roll < 0.85 else b.add("Reshape", y, sizes(b, shape[::-1]))]


def _pool(b: ModelGenerator, x: Value) -> Value:
    kernel, stride = b.rng.randint(1, 3), b.rng.randint(2, 3)
    auto_pad = maybe(b, b.rng.choice(("VALID", "SAME_UPPER", "SAME_LOWER")), 0.25 * (kernel >= stride))
    pads = maybe(b, [b.rng.randrange(kernel), kernel - 1], 0.3 if auto_pad else 0.9)
    op = b.rng.choice(("MaxPool", "AveragePool"))
    settings = {"count_include_pad": maybe(b, 1, 0.5 * (op == "AveragePool")), "ceil_mode": maybe(b, 1, 0.9)}
    return b.add(op, x, kernel_shape=[kernel], strides=[stride], auto_pad=auto_pad, pads=pads, outputs=1, **settings)


def _conv_transpose(b: ModelGenerator, x: Value) -> Value:
    auto_pad = b.rng.choice(("SAME_UPPER", "SAME_LOWER"))
    return b.add("ConvTranspose", x, weight(b, x, 2, 2, 3), strides=[2], auto_pad=auto_pad, output_padding=[1])


def _resize(b: ModelGenerator, x: Value) -> Value:
    if b.opset < 13:
        raise Reject
    scale = b.rng.choice((0.7, 0.9, 1.3, 1.4, 1.9, 2.3))
    return b.add("Resize", x, None, np.array([1, 1, scale], np.float32), mode=maybe(b, "linear"))


def _stretching(b: ModelGenerator, x: Value) -> Value:
    column, row = b.add("ReduceMax", x, axes=[2]), weight(b, x, 1, 1, fixed(b.shape(x)[2]))
    return b.add("PRelu", column, row) if b.chance(0.5) else b.add("Einsum", column, row, equation="bij,bij->bij")


MOTIFS: tuple[Motif, ...] = discrete_result, forced_sizes, disputed_size


def inside_unknown_operator(case: Case) -> ModelProto:
    """The model with a first node of an unknown operator, whose body is that same model, name for name.

    So BeamSearch holds a decoder. It is a proto, since the names clash and saving is what has to keep them.
    """
    import onnx.helper

    proto = case.model.to_proto()
    proto.opset_import.add(domain="unknown", version=1)
    node = onnx.helper.make_node(UNKNOWN_OPERATOR, [], ["found"], domain="unknown", step=proto.graph)
    proto.graph.node.insert(0, node)
    proto.graph.output.append(onnx.helper.make_tensor_value_info("found", DType.FLOAT, [1]))
    return proto
