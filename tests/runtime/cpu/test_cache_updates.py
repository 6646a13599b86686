import numpy as np
import pytest

import graphopt
from tests.runtime.cpu.support import assert_close, numpy_steps

LAYERS = b"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
step (float[b, n, 64] x, float[b, 1, p, 16] k0, float[b, 1, p, 16] v0, float[b, 1, p, 16] k1, float[b, 1, p, 16] v1,
      int32[b] last, int32 total)
  => (float[b, n, 32] y, float[b, 1, t, 16] K0, float[b, 1, t, 16] V0, float[b, 1, t, 16] K1, float[b, 1, t, 16] V1) {
  h, K0, V0 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(x, "", "", k0, v0, last, total)
  twice = Concat<axis = 2>(h, h)
  y, K1, V1 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(twice, "", "", k1, v1, last, total)
}"""
CACHES = "k0", "v0", "k1", "v1"


@pytest.fixture(scope="module")
def sessions():
    options = graphopt.SessionOptions()
    options.add_session_config_entry("graphopt.jit", "0")
    return graphopt.InferenceSession(LAYERS), graphopt.InferenceSession(LAYERS, options)


def feeds_for(rng, lengths, queries, room):
    shapes = {"x": (len(lengths), queries, 64)} | dict.fromkeys(CACHES, (len(lengths), 1, room, 16))
    feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return feeds | {"last": np.int32(lengths) - 1, "total": np.array(max(lengths), np.int32)}


def test_each_cache_is_one_node_and_the_layers_share_a_mask(sessions):
    nodes = list(sessions[0]._executor.model.graph)
    assert [node.op_type for node in nodes if node.op_type in ("Pad", "TensorScatter", "Append")] == ["Append"] * 4
    assert len({node.inputs[3] for node in nodes if node.op == "Attention"}) == 1


@pytest.mark.parametrize(("lengths", "queries", "room"), [([5, 3], 5, 0), ([7, 4], 1, 6), ([6], 2, 4), ([3, 6], 1, 9)])
def test_a_plain_run(sessions, lengths, queries, room):
    ours, plain = sessions
    feeds = feeds_for(np.random.default_rng(0), lengths, queries, room)
    assert not numpy_steps(ours._executor, feeds)
    for got, want in zip(ours.run(None, feeds), plain.run(None, feeds), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("grows", [False, True])
def test_a_shared_buffer_is_appended_to_and_its_unused_end_left_alone(sessions, grows):
    ours, plain = sessions
    feeds, binding = feeds_for(np.random.default_rng(0), [6, 4], 1, 9), ours.io_binding()
    buffers = {name: feeds[name] for name in CACHES}
    for name, buffer in buffers.items():
        buffer[0, :, 5:] = buffer[1, :, 3:] = np.nan
        feeds[name] = buffer[:, :, :5] if grows else buffer
    expected = plain.run(None, feeds)
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y")
    for name, buffer in buffers.items():
        binding.bind_ortvalue_output(name.upper(), buffer[:, :, :6] if grows else buffer)
    ours.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu()[0], expected[0])
    for buffer, want in zip(buffers.values(), expected[1:], strict=True):
        assert_close(buffer[:, :, :6], want[:, :, :6])
        assert np.isnan(buffer[:, :, 6:]).all()


def test_a_length_past_the_cache_is_an_error(sessions):
    feeds = feeds_for(np.random.default_rng(0), [4], 1, 3) | {"last": np.int32([8])}
    with pytest.raises(graphopt.GraphoptError):
        sessions[0].run(None, feeds)
