"""The rarer forms of the attention operators' caches and outputs, against onnxruntime."""

from functools import partial

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.manager import PassManager
from graphopt.ops import Call
from graphopt.ops.microsoft.float_types import floats, one_of
from graphopt.passes.lowering.expansion import expand_operators
from tests.ops.test_microsoft_floats import assert_agree, judge, model_of, sample

GROUP_QUERY, MULTI_HEAD = "com.microsoft::GroupQueryAttention", "com.microsoft::MultiHeadAttention"
SEEDS = range(8)


def check(op, call, seed, specified=lambda outputs: outputs):
    """Shapes, the expansion, and now and then a session. `specified` blanks what the operator leaves open."""
    proto, feeds = model_of(op, call, symbolic=seed % 2)
    if call.outputs == 4:
        proto.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    expected, model = specified(judge(proto, feeds)), graphopt.infer_shapes(graphopt.load(proto))
    for value, array in zip(model.graph.outputs, expected, strict=True):
        assert (value.dtype.numpy, value.rank) == (array.dtype, array.ndim)
        assert all(dim == size for dim, size in zip(value.shape, array.shape, strict=True) if isinstance(dim, int))
    PassManager([expand_operators]).run(model)
    assert all(node.is_standard for node in model.graph)
    assert_agree(specified(judge(model.to_proto(), feeds)), expected)
    if seed == 1:
        assert_agree(specified(graphopt.InferenceSession(proto).run(None, feeds)), expected)


def group_query(seed):
    """A generated call that has a past, and all of its inputs' slots."""
    calls = (sample(GROUP_QUERY, 100 * seed + attempt) for attempt in range(100))
    call = next(call for call in calls if call.inputs[3] is not None)
    call.inputs = [*call.inputs, *[None] * (17 - len(call.inputs))]
    return call


def quantize_cache(call, rng, bits):
    mode, (*outer, size) = one_of(rng, "PER_TENSOR", "PER_CHANNEL"), call.inputs[3].shape
    shape = (1,) if mode == "PER_TENSOR" else (1, outer[1], 1, size)
    stored = rng.integers(0, 256, (2, *outer, size * bits // 8), np.uint8)
    call.inputs[3:5] = stored.view(np.int8) if bits == 8 else stored
    call.inputs[12:14] = rng.uniform(1, 3, (2, *shape)).astype(np.float32) / 2**bits  # the smaller ones clip
    call.settings |= {"k_quant_type": mode, "v_quant_type": mode, "kv_cache_bit_width": bits}


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantized_cache(bits):
    for seed in SEEDS:
        quantize_cache(call := group_query(seed), np.random.default_rng(seed), bits)
        check(GROUP_QUERY, call, seed)


@pytest.mark.parametrize("mode", [1, 2])
def test_the_scores(mode):
    for seed in SEEDS:
        call = group_query(seed)
        check(GROUP_QUERY, Call(*call.inputs, outputs=4, qk_output=mode, **call.settings), seed)


def test_a_key_of_no_tokens_attends_to_the_past():
    for seed in SEEDS:
        call, rng = group_query(seed), np.random.default_rng(seed)
        (batch, queries, _), settings = call.inputs[0].shape, call.settings
        call.inputs[0] = floats(rng, batch, queries, settings["num_heads"] * 16)
        call.inputs[1:3] = floats(rng, 2, batch, 0, settings["kv_num_heads"] * 16)
        call.inputs[3:5] = floats(rng, 2, batch, settings["kv_num_heads"], call.inputs[6] + one_of(rng, 0, 2), 16)
        check(GROUP_QUERY, call, seed)


def blank_unheld_slots(is_held, outputs):
    """onnxruntime leaves them uninitialized, so they may hold NaN, which a product with zero would keep."""
    return [outputs[0], *(np.where(is_held, cache, 0) for cache in outputs[1:])]


@pytest.mark.parametrize("bits", [0, 4])
def test_a_sliding_window(bits):
    for seed in SEEDS:
        rng, window = np.random.default_rng(seed), 3
        (batch, queries), capacity = one_of(rng, (3, 1), (1, 2), (1, 7)), one_of(rng, 3, 4, 6)
        lengths = rng.integers(queries + (batch > 1), 16, batch, np.int32)
        total = np.array(lengths.max())
        call = Call(
            *(floats(rng, batch, queries, heads * 32) for heads in (4, 2, 2)),
            *(*floats(rng, 2, batch, 2, capacity, 32), lengths - 1, total, *floats(rng, 2, 16, 8), None),
            *(
                one_of(rng, None, floats(rng, one_of(rng, 1, batch), one_of(rng, 1, 4), queries, total)),
                None,
                None,
                None,
            ),
            num_heads=4,
            kv_num_heads=2,
            do_rotary=1,
            smooth_softmax=one_of(rng, None, 1),
            local_window_size=window,
            sliding_window_cache=1,
            outputs=3,
        )
        if bits:
            call.inputs = list(call.inputs)
            quantize_cache(call, rng, bits)
        stride = capacity - window + 1
        held = lengths - stride * np.ceil(np.maximum(lengths - capacity, 0) / stride)
        is_held = (np.arange(capacity) < held[:, None])[:, None, :, None]
        check(GROUP_QUERY, call, seed, partial(blank_unheld_slots, is_held))


@pytest.mark.parametrize("form", ["by head", "buffer", "beams"])
def test_pasts_of_multi_head_attention(form):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        queries, cached = 1 if form == "beams" else one_of(rng, 1, 2), one_of(rng, 1, 3)
        total, capacity = cached + queries, cached if form == "by head" else 6
        mask = rng.integers(0, 2, (4, total), np.int32) | (np.arange(total) == 0)
        call = Call(
            floats(rng, 4, queries, 16),
            *floats(rng, 2, *((4, 2, queries, 8) if form == "by head" else (4, queries, 16))),
            None if form == "by head" else one_of(rng, None, floats(rng, 48)),
            one_of(rng, None, mask),
            None if seed % 2 else floats(rng, 1 if form == "beams" else one_of(rng, 1, 4), 2, queries, total),
            *floats(rng, 2, 4, 2, capacity, 8),
            None if form == "by head" else np.array([cached], np.int32),
            rng.integers(0, 2, (2, 2, capacity), np.int32) if form == "beams" else None,
            num_heads=2,
            unidirectional=one_of(rng, None, 1),
            scale=one_of(rng, None, 0.7),
            outputs=one_of(rng, 3, 4),
        )
        check(MULTI_HEAD, call, seed)
