"""A valid node with something changed gives what NumPy gives, and never touches memory that is not its own."""

import os

import numpy as np
import pytest

from graphopt.errors import GraphoptError
from graphopt.runtime.executor import Executor
from tests.runtime.cpu.fences import fenced
from tests.runtime.cpu.support import Fixed, Net, assert_close, sample, tuned, with_open_sizes

TRIALS = int(os.environ.get("GRAPHOPT_TEST_TRIALS", "8"))
SMALL, VAST = (0, 1, -1, 2, -2, 3, 7, -9), (2**62, -(2**63))
WINDOW = {"strides": [1, 2], "dilations": [1, 1], "pads": [1, 0, 1, 1]}
RECURRENT = {"hidden_size": 3, "layout": 0}


def ints(*numbers, dtype=np.int64):
    return np.array(numbers, dtype)


def bytes_of(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.uint8).reshape(shape)


# A tuple stands for floats of that shape.
NODES = [
    ("MatMul", [(2, 3, 5), (5, 9)], {}),
    ("Gemm", [(3, 5), (9, 5), (9,)], {"transA": 0, "transB": 1, "beta": 2.0}),
    ("Einsum", [(2, 3, 5), (2, 5, 4)], {"equation": "bij,bjk->bik"}),
    ("MatMulInteger", [bytes_of(3, 5), bytes_of(5, 9), bytes_of(), bytes_of(9)], {}),
    ("Conv", [(1, 4, 5, 6), (6, 2, 3, 2), (6,)], {"group": 2, **WINDOW}),
    ("Conv", [(1, 3, 5, 6), (3, 1, 3, 2), (3,)], {"group": 3, **WINDOW}),
    ("ConvTranspose", [(1, 2, 3, 4), (2, 3, 2, 2), (3,)], {"group": 1, "output_padding": [0, 1], **WINDOW}),
    ("ConvTranspose", [(1, 2, 4), (2, 3, 3), (3,)], {"strides": [2], "output_shape": [8]}),
    ("MaxPool", [(1, 3, 5, 6)], {"kernel_shape": [2, 2], "ceil_mode": 1, **WINDOW}),
    ("AveragePool", [(1, 3, 5, 6)], {"kernel_shape": [2, 2], "count_include_pad": 1, **WINDOW}),
    ("Resize", [(1, 2, 3, 4), None, None, ints(1, 2, 5, 3)], {"mode": "linear"}),
    ("Add", [(2, 1, 9), (3, 1)], {}),
    ("Clip", [(2, 9), (), ()], {}),
    ("ReduceSum", [(2, 3, 9), ints(0, 2)], {"keepdims": 0}),
    ("Softmax", [(3, 9)], {"axis": 1}),
    ("LayerNormalization", [(3, 9), (9,), (9,)], {"axis": -1}),
    ("InstanceNormalization", [(2, 3, 5), (3,), (3,)], {}),
    ("GroupNormalization", [(2, 4, 5), (4,), (4,)], {"num_groups": 2}),
    ("DequantizeLinear", [bytes_of(2, 9), (9,), bytes_of(9)], {"axis": 1}),
    ("Attention", [(1, 4, 5, 3), (1, 2, 6, 3), (1, 2, 6, 2), (5, 6)], {"is_causal": 0}),
    ("Attention", [(1, 1, 8), (1, 1, 4), (1, 1, 4), None, *[(1, 2, 3, 2)] * 2], {"q_num_heads": 4, "kv_num_heads": 2}),
    ("RotaryEmbedding", [(1, 2, 3, 4), (5, 2), (5, 2), ints(0, 4, 2)[None]], {"rotary_embedding_dim": 4}),
    ("LSTM", [(2, 2, 4), (1, 12, 4), (1, 12, 3), (1, 24), ints(2, 1, dtype=np.int32), *[(1, 2, 3)] * 2], RECURRENT),
    ("Gather", [(3, 4, 5), ints(0, -1)], {"axis": 1}),
    ("GatherElements", [(3, 2), ints(0, 2)[None]], {"axis": 0}),
    ("GatherND", [(2, 3, 4), ints(0, 2)[:, None]], {"batch_dims": 1}),
    ("ScatterND", [(3, 4), ints(0, 2)[:, None], (2, 4)], {}),
    ("Concat", [(2, 3), (2, 9)], {"axis": 1}),
    ("Pad", [(3, 4), ints(1, 2, 0, 1)], {"mode": "reflect"}),
    ("Pad", [(3, 4), ints(1, 2), (), ints(1)], {}),
    ("Tile", [(2, 3), ints(2, 3)], {}),
    ("Expand", [(1, 3), ints(2, 2, 3)], {}),
    ("Slice", [(4, 9), ints(0, 8), ints(3, 1), ints(0, 1), ints(2, -3)], {}),
    ("Transpose", [(2, 3, 4)], {"perm": [2, 0, 1]}),
    ("Reshape", [(2, 3, 4), ints(0, -1, 2)], {"allowzero": 0}),
    ("Squeeze", [(2, 1, 1), ints(1, -1)], {}),
    ("Unsqueeze", [(2, 3), ints(0, -1)], {}),
    ("Flatten", [(2, 3, 4)], {"axis": 1}),
    ("Split", [(2, 3), ints(3)], {"axis": 1}),
    ("Range", [np.array(1), np.array(9), np.array(2)], {}),
    ("Trilu", [(2, 3, 4), np.array(1)], {"upper": 0}),
    ("CumSum", [(2, 9), np.array(1)], {"exclusive": 0, "reverse": 1}),
    ("ArgMax", [(2, 3, 9)], {"axis": 1, "keepdims": 0}),
    ("Div", [ints(7, -9, 4), ints(2, 4, -1)], {}),
    ("ReduceSum", [ints(7, -9, 4)[None], ints(1)], {"keepdims": 1}),
    ("TensorScatter", [(2, 3, 5, 2), (2, 3, 2, 2), ints(0, 3)], {"axis": 2}),
    ("DepthToSpace", [(1, 8, 2, 3)], {"blocksize": 2}),
]


def renumbered(rng, numbers, choices=SMALL + VAST):
    numbers = np.array(numbers)
    if numbers.size:
        numbers.flat[rng.integers(numbers.size)] = np.array(rng.choice(choices)).astype(numbers.dtype)
    return numbers


def resized(rng, array):
    shape, axis = list(array.shape), rng.integers(array.ndim or 1)
    size = shape[axis] if shape else 1
    sizes = [[0], [1], [size + 1], [max(size - 1, 0)], [2 * size], [], [1, size]]
    shape[axis : axis + 1] = sizes[rng.integers(len(sizes))]
    return sample(rng, tuple(shape)) if array.dtype.kind == "f" else np.resize(array, shape)


def changed(rng, operands, attributes):
    operands, attributes = [sample(rng, x) if type(x) is tuple else x for x in operands], dict(attributes)
    names = [name for name, content in attributes.items() if type(content) in (int, list)]
    places = [*(slot for slot, x in enumerate(operands) if x is not None), *names]
    for place in (places[index] for index in rng.integers(len(places), size=rng.integers(1, 3))):
        if place in attributes:
            attributes[place] = renumbered(rng, attributes[place], SMALL).tolist()
        else:
            change = renumbered if operands[place].dtype.kind == "i" and rng.random() < 0.7 else resized
            operands[place] = change(rng, operands[place])
    return [
        Fixed(x) if slot and x is not None and rng.random() < 0.5 else x for slot, x in enumerate(operands)
    ], attributes


def outcome(make_executor, model, feeds):
    try:
        return make_executor(model).run(feeds)[0]
    except GraphoptError as error:
        return error


@pytest.mark.parametrize(("op", "operands", "attributes"), NODES, ids=[op for op, *_ in NODES])
def test_both_paths_agree(op, operands, attributes):
    for trial in range(TRIALS):
        net, (inputs, given) = Net(24), changed(np.random.default_rng(trial), operands, attributes)
        model = net.model(getattr(net, op)(*inputs, **given))
        want = outcome(Executor, model, net.feeds)
        with fenced(in_front=trial % 2):
            got = outcome(tuned, with_open_sizes(model) if trial % 4 > 1 else model, net.feeds)
        assert type(got) is type(want), (trial, given, [np.shape(getattr(x, "array", x)) for x in inputs], got, want)
        if not isinstance(want, GraphoptError):
            assert_close(got, want, 1e-4)
