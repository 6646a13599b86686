"""An LSTM with 8-bit weights. It quantizes its state at every step, so it is a Scan and no standard LSTM."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphopt.ir import DType, Node, Shape, TensorType, Value
from graphopt.ops import Call, ShapeContext, Trait
from graphopt.ops.microsoft.domain import MICROSOFT
from graphopt.ops.microsoft.integer_products import dynamic_product
from graphopt.ops.microsoft.quantization import draw_codes, draw_type
from graphopt.ops.microsoft.quantized_types import Float32, Int32, QuantizedWeight
from graphopt.rewrite import Ops, known, require

_Activation: TypeAlias = Callable[[Ops, Value], Value]

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "affine": (lambda op, x, alpha, beta: op.Add(op.Mul(x, alpha), beta), (0.0, 0.0)),
    "elu": (lambda op, x, alpha: op.Elu(x, alpha=alpha), (1.0,)),
    "hardsigmoid": (lambda op, x, alpha, beta: op.HardSigmoid(x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "leakyrelu": (lambda op, x, alpha: op.LeakyRelu(x, alpha=alpha), (0.01,)),
    "relu": (lambda op, x: op.Relu(x), ()),
    "scaledtanh": (lambda op, x, alpha, beta: op.Mul(op.Tanh(op.Mul(x, beta)), alpha), (0.0, 0.0)),
    "sigmoid": (lambda op, x: op.Sigmoid(x), ()),
    "softplus": (lambda op, x: op.Softplus(x), ()),
    "softsign": (lambda op, x: op.Softsign(x), ()),
    "tanh": (lambda op, x: op.Tanh(x), ()),
    "thresholdedrelu": (lambda op, x, alpha: op.ThresholdedRelu(x, alpha=alpha), (0.0,)),
}
"""Each with onnxruntime's defaults for the alpha and the beta that it takes."""


def _activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> _Activation:
    require(name.lower() in _ACTIVATIONS, f"the activation {name!r} is not implemented")
    function, defaults = _ACTIVATIONS[name.lower()]
    arguments = [next(given, default) for given, default in zip((alphas, betas), defaults, strict=False)]
    return lambda op, x: function(op, x, *arguments)


@dataclass(frozen=True)
class _Cell:
    activations: Sequence[_Activation]
    clip: float | None
    couples_gates: bool

    def step(self, op: Ops, sums: Value, c: Value, peepholes: Value | None) -> tuple[Value, Value]:
        """The next hidden state and cell state."""
        gate, candidate, output = self.activations
        i, o, f, new = _split(op, sums, 4)
        peep_i, peep_o, peep_f = [None] * 3 if peepholes is None else _split(op, peepholes, 3)

        def before_activation(x: Value, peephole: Value | None, state: Value) -> Value:
            x = x if peephole is None else op.Add(x, op.Mul(peephole, state))
            return x if self.clip is None else op.Clip(x, min=-self.clip, max=self.clip)

        i = gate(op, before_activation(i, peep_i, c))
        f = op.Sub(1.0, i) if self.couples_gates else gate(op, before_activation(f, peep_f, c))
        c = op.Add(op.Mul(c, f), op.Mul(i, candidate(op, before_activation(new, None, c))))
        return op.Mul(gate(op, before_activation(o, peep_o, c)), output(op, c)), c


def _split(op: Ops, x: Value, count: int) -> Sequence[Value]:
    return op.node("Split", x, outputs=count, axis=-1, num_outputs=count if op.opset >= 18 else None).outputs


def _part(op: Ops, x: Value, direction: int) -> Value:
    return op.Gather(x, direction) if x.array is None else op.constant(x.array[direction])


def _scan(
    op: Ops,
    cell: _Cell,
    sums: Value,
    states: Sequence[Value],
    weights: Sequence[Value],
    live: Value | None,
    zeroes: bool,
) -> Sequence[Value]:
    """The last hidden state, the last cell state, and all hidden states.

    `weights` are R, its scale and zero point, and any peepholes. `live` says which rows still run at each step.
    The others share in the range that the state is quantized by: as zeros if `zeroes`, else with their last state.
    """
    computed = [weight for weight in weights if weight.constant is None]
    scanned = [sums] if live is None else [sums, live]
    carried = [*states, *([] if live is None else states[:1]), *computed]

    def body(inner: Ops, *inputs: Value) -> list[Value]:
        h, c = inputs[:2]
        passed = inputs[len(carried) - len(computed) : len(carried)]
        r, scale, zero_point, *peepholes = (
            passed[computed.index(weight)] if weight.constant is None else inner.constant(weight.constant)
            for weight in weights
        )
        product = dynamic_product(inner, h if live is None else inputs[2], r, scale, zero_point)
        next_h, next_c = cell.step(inner, inner.Add(inputs[len(carried)], product), c, next(iter(peepholes), None))
        if live is None:
            return [next_h, next_c, *map(inner.Identity, passed), inner.Identity(next_h)]
        y, h, c = (inner.Where(inputs[-1], new, old) for new, old in ((next_h, 0.0), (next_h, h), (next_c, c)))
        return [h, c, inner.Identity(y if zeroes else h), *map(inner.Identity, passed), y]

    types = [TensorType(value.dtype, known(value.shape)) for value in carried]
    types += [TensorType(value.dtype, known(value.shape)[1:]) for value in scanned]
    settings: dict[str, Any] = {"body": op.body(body, *types), "num_scan_inputs": len(scanned)}
    h, c, *_, y = op.node("Scan", *carried, *scanned, outputs=len(carried) + 1, **settings).outputs
    return h, c, y


def _shapes(node: Node, context: ShapeContext) -> list[Shape]:
    length, batch, _ = known(node.operands[0].shape)
    state = (len(_BACKWARDS[node.get("direction")]), batch, node.get("hidden_size") or known(node.operands[2].shape)[1])
    return [(length, *state), state, state]


def _cost(node: Node) -> tuple[int, int]:
    length, batch, depth = known(node.operands[0].static_shape)
    directions, hidden, gates = known(node.operands[2].static_shape)
    sums = math.prod((length, batch, directions, gates))
    return sums * (depth + hidden), 2 * sums


def _sample(rng: np.random.Generator) -> Call:
    length, batch, depth, hidden = (int(size) for size in rng.integers(1, 5, 4))
    direction, dtype = str(rng.choice(list(_BACKWARDS))), draw_type(rng)
    count = len(_BACKWARDS[direction])
    per = (count, 4 * hidden) if rng.random() < 0.5 else (count,)

    def optional(*shape: int) -> Any:
        return rng.standard_normal(shape, np.float32) if rng.random() < 0.5 else None

    def parameters() -> tuple[Any, Any]:
        return rng.uniform(0.005, 0.02, per).astype(np.float32), np.full(per, 60 * (dtype == "uint8"), dtype)

    names = ["HardSigmoid", str(rng.choice(["Softsign", "LeakyRelu", "ScaledTanh", "Affine", "Elu"])), "Tanh"]
    unusual = {"activations": names * count, "activation_alpha": [0.3, 0.6] * 2, "activation_beta": [0.4, 0.7] * 2}
    return Call(
        rng.standard_normal((length, batch, depth), np.float32),
        *(draw_codes(rng, dtype, (count, size, 4 * hidden), bits=7) for size in (depth, hidden)),
        optional(count, 8 * hidden),
        rng.integers(1, length + 1, batch, np.int32) if rng.random() < 0.5 else None,
        *(optional(count, batch, hidden) for _ in range(2)),
        optional(count, 3 * hidden),
        *parameters(),
        *parameters(),
        outputs=3,
        direction=direction,
        hidden_size=hidden,
        clip=0.8 if rng.random() < 0.3 else None,
        input_forget=int(rng.random() < 0.3),
        **(unusual if rng.random() < 0.3 else {}),
    )


@MICROSOFT.operator(
    traits=[Trait.HEAVY, Trait.QUANTIZING, Trait.ORDERS, Trait.ROUNDS],
    shapes=_shapes,
    cost=_cost,
    sample=_sample,
    opset=15,
)
def DynamicQuantizeLSTM(
    op: Ops,
    X: Float32,
    W: QuantizedWeight,
    R: QuantizedWeight,
    B: Float32 | None,
    sequence_lens: Int32 | None,
    initial_h: Float32 | None,
    initial_c: Float32 | None,
    P: Float32 | None,
    W_scale: Float32,
    W_zero_point: QuantizedWeight,
    R_scale: Float32,
    R_zero_point: QuantizedWeight,
    *,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    wanted: Sequence[bool] = (),
) -> tuple[Float32 | None, Float32 | None, Float32 | None]:
    """W and R are transposed against those of LSTM."""
    require(direction in _BACKWARDS, f"direction={direction!r} is not implemented")
    names = activations or ["Sigmoid", "Tanh", "Tanh"] * len(_BACKWARDS[direction])
    require(len(names) == 3 * len(_BACKWARDS[direction]), "it needs three activations for each direction")
    alphas, betas = iter(activation_alpha or ()), iter(activation_beta or ())
    functions = [_activation(name, alphas, betas) for name in names]
    hidden = hidden_size or known(R.static_shape, "the shape of R")[1]
    batch = op.Shape(X, start=1, end=2)
    zeros = op.Expand(op.constant(0, DType.FLOAT), op.Concat(batch, [hidden], axis=0))
    lengths = op.Expand(op.Shape(X, end=1), batch) if sequence_lens is None else op.Cast(sequence_lens, to=DType.INT64)
    x, live = X, None
    if sequence_lens is not None:
        steps = op.Unsqueeze(op.Range(op.constant(0), op.Gather(op.Shape(X), 0), 1), axes=[1, 2])
        live = op.Less(steps, op.Unsqueeze(lengths, axes=[1]))
        x = op.Where(op.Less(steps, op.ReduceMax(lengths)), X, 0.0)  # steps that no row takes stay out of the range

    results = []
    for index, backwards in enumerate(_BACKWARDS[direction]):
        w = [_part(op, value, index) for value in (W, W_scale, W_zero_point)]
        ordered = op.ReverseSequence(x, lengths) if backwards else x
        sums = dynamic_product(op, ordered, *w, *([] if B is None else [op.Add(*_split(op, _part(op, B, index), 2))]))
        states = [zeros if value is None else _part(op, value, index) for value in (initial_h, initial_c)]
        weights = [_part(op, value, index) for value in (R, R_scale, R_zero_point, P) if value is not None]
        cell = _Cell(functions[3 * index : 3 * index + 3], clip, bool(input_forget))
        h, c, y = _scan(op, cell, sums, states, weights, live, zeroes=wanted[0])
        if live is not None:
            h, c = (op.Where(op.Unsqueeze(op.Greater(lengths, 0), axes=[1]), state, 0.0) for state in (h, c))
        y = op.ReverseSequence(y, lengths) if backwards else y
        results.append((op.Unsqueeze(y, axes=[1]), op.Unsqueeze(h, axes=[0]), op.Unsqueeze(c, axes=[0])))
    ys, hs, cs = zip(*results, strict=True)
    return op.Concat(*ys, axis=1), op.Concat(*hs, axis=0), op.Concat(*cs, axis=0)
