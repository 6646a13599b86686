import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.kernels.one_node import OneNode, assert_same, normal

STEPS, BATCH, WIDTH, HIDDEN = 5, 3, 4, 6
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DIRECTIONS = ["forward", "reverse", "bidirectional"]


def layer(op, direction="forward", lengths=None, *, dtype=np.float32, peepholes=False, **attributes):
    count, gates = 1 + (direction == "bidirectional"), GATES[op] * HIDDEN
    x = normal(STEPS, BATCH, WIDTH)
    weights = [normal(count, gates, WIDTH), normal(count, gates, HIDDEN) / 2, normal(count, 2 * gates)]
    states = [normal(count, BATCH, HIDDEN, seed=seed) for seed in range(1 + (op == "LSTM"))]
    if attributes.get("layout"):
        x, *states = (array.swapaxes(0, 1) for array in (x, *states))
    inputs = [
        *(array.astype(dtype) for array in (x, *weights)),
        None if lengths is None else np.array(lengths, np.int32),
        *(state.astype(dtype) for state in states),
        *[normal(count, 3 * HIDDEN)] * peepholes,
    ]
    return OneNode(op, *inputs, outputs=1 + len(states), direction=direction, hidden_size=HIDDEN, **attributes)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("lengths", [None, [5, 2, 3], [1, 0, 4]], ids=str)
def test_directions_and_lengths(op, direction, lengths):
    layer(op, direction, lengths, opset=7).assert_matches_onnxruntime()


@pytest.mark.parametrize(
    "case",
    [
        *(layer(op, "bidirectional", clip=0.4) for op in GATES),
        layer("GRU", "bidirectional", [2, 5, 1], linear_before_reset=1),
        layer("LSTM", "bidirectional", [2, 5, 1], peepholes=True),
        layer("LSTM", peepholes=True, clip=0.7),
        layer("LSTM", input_forget=1),
        layer("RNN", "bidirectional", activations=["Relu", "Softsign"]),
        layer("GRU", activations=["HardSigmoid", "Softplus"], activation_alpha=[0.3], activation_beta=[0.4]),
        layer("GRU", activations=["HardSigmoid", "LeakyRelu"]),
        layer("LSTM", activations=["Sigmoid", "Elu", "ScaledTanh"], activation_alpha=[0.5, 2.0], activation_beta=[0.3]),
        layer(
            "LSTM",
            activations=["Sigmoid", "ThresholdedRelu", "Affine"],
            activation_alpha=[0.5, 0.2],
            activation_beta=[0.1],
        ),
    ],
    ids=str,
)
def test_options(case):
    case.assert_matches_onnxruntime(1e-4)


@pytest.mark.parametrize("op", GATES)
def test_batch_first_layout_only_moves_axes(op):
    y, *states = layer(op, "bidirectional", [2, 5, 1]).run()
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_same(layer(op, "bidirectional", [2, 5, 1], layout=1).run(), expected, 1e-6)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-2), (np.float64, 1e-5)])
def test_other_float_types_are_kept(op, dtype, tolerance):
    assert_same(layer(op, dtype=dtype).run(), [y.astype(dtype) for y in layer(op).run()], tolerance)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (layer("GRU", lengths=[1, 2, 6]), "between 0 and 5"),
        (layer("GRU", lengths=[1]), "sequence_lens must have the shape"),
        (layer("RNN", activations=["Gelu"]), "unknown activation 'Gelu'"),
        (layer("LSTM", "sideways"), "unknown direction"),
    ],
    ids=str,
)
def test_bad_operands_are_refused(case, message):
    with pytest.raises(GraphoptError, match=message):
        case.run()
