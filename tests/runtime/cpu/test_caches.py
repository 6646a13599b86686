"""A decoder's cache: copied once in a plain run, and not at all where one buffer is bound as past and present."""

import numpy as np
import pytest

import graphopt
from graphopt.errors import GraphoptError
from graphopt.runtime.cpu import program
from tests.runtime.cpu.support import assert_close, commands, recordings, sample, tuned

rng = np.random.default_rng(0)
GROWING = {
    "Concat": "present = Concat<axis = 2>(past, x) y = Attention(x, present, present)",
    "Attention": "y, present, unused = Attention(x, x, x, , past, other)",
}
FIXED = {
    "TensorScatter": "present = TensorScatter(past, x, at)",
    "ScatterND": """rows = Transpose<perm = [0, 2, 1, 3]>(x) flat = Reshape(rows, shape)
        where = Unsqueeze(at, one) zeros = Sub(where, where) second = Add(zeros, one)
        a = Concat<axis = 1>(zeros, zeros, where) b = Concat<axis = 1>(zeros, second, where)
        places = Concat<axis = 0>(a, b) present = ScatterND(past, places, flat)""",
}


def decoder(nodes, outputs=""):
    return graphopt.load(
        f"""<ir_version: 11, opset_import: ["": 24]>
        g (float[1, 2, n, 8] x, float[1, 2, p, 8] past, float[1, 2, p, 8] other, int64[1] at)
        => (float[1, 2, n, 8] y, float[1, 2, ?, 8] present {outputs}) <int64[1] one = {{1}}, int64[2] shape = {{2, 8}}>
        {{ {nodes} }}""".encode()
    )


def sessions(model):
    return [graphopt.InferenceSession(model, graphopt.SessionOptions(config={"graphopt.jit": jit})) for jit in "10"]


def run_bound(session, feeds, present, *others):
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_ortvalue_output("present", present)
    for name in ("y", *others):
        binding.bind_output(name)
    session.run_with_iobinding(binding)
    return [value.numpy() for value in binding.get_outputs()[1:]]


def step(past, length=1, at=0):
    x, other = (sample(rng, shape, strided=False) for shape in ((1, 2, length, 8), past.shape))
    return {"x": x, "past": past, "other": other, "at": np.array([at])}


@pytest.fixture
def pasts_read(monkeypatch):
    """The address and the shape of each array that native code is given to read."""
    seen, replay = [], program.Program.replay

    def watched(self, binding, external, *others):
        seen.extend((array.ctypes.data, array.shape) for array in external)
        return replay(self, binding, external, *others)

    monkeypatch.setattr(program.Program, "replay", watched)
    return seen


@pytest.mark.parametrize("op", GROWING)
def test_a_growing_cache_is_appended_to_in_place(op, pasts_read):
    (native, plain), room, length = sessions(decoder(GROWING[op])), np.full((1, 2, 40, 8), np.nan, np.float32), 0
    for tokens in 5, *[1] * 20:
        feeds = step(room[:, :, :length], tokens)
        y, present = plain.run(None, feeds)
        pasts_read.clear()
        assert_close(*run_bound(native, feeds, room[:, :, : length + tokens]), y)
        assert (room.ctypes.data, present.shape) in pasts_read
        assert (room.ctypes.data, feeds["past"].shape) not in pasts_read
        length += tokens
        assert_close(room[:, :, :length], present, 0)
        assert np.isnan(room[:, :, length:]).all()
    assert recordings(native._executor, ["present", "y"]) == [2]


@pytest.mark.parametrize("op", FIXED)
@pytest.mark.parametrize("reader", ["present", "past"])
def test_a_cache_of_fixed_size_is_changed_in_place_unless_the_past_is_read(op, reader, pasts_read):
    native, plain = sessions(decoder(f"{FIXED[op]} y = Attention(x, {reader}, {reader})"))
    cache = sample(rng, (1, 2, 6, 8), strided=False)
    for at in range(6):
        y, present = plain.run(None, feeds := step(cache, at=at))
        pasts_read.clear()
        assert_close(*run_bound(native, feeds, cache), y)
        assert_close(cache, present, 0)
        assert ({address for address, shape in pasts_read if shape == cache.shape} == {cache.ctypes.data}) == (
            reader == "present"
        )
    with pytest.raises(GraphoptError, match=op):
        run_bound(native, step(cache, at=6), cache)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda room: (room[:, :, 1:6], room[:, :, :6]),  # shifted
        lambda room: (room[:, :, :5], room[:, :, :12:2]),  # at other strides
        lambda room: (room[:, :, :5], room[:, :, 5::-1]),  # backwards
        lambda room: (room.reshape(-1)[:80].reshape(1, 2, 5, 8), room.reshape(-1)[:96].reshape(1, 2, 6, 8)),
        lambda room: (room[:, :, :5].copy(), room[:, :, :6]),  # apart
    ],
)
@pytest.mark.parametrize("feeds_a_part", [False, True])
def test_any_other_overlap_gives_the_same_results(arrange, feeds_a_part):
    native, plain = sessions(decoder(GROWING["Concat"] + " z = Unsqueeze(present, one)", ", float[?, ?, ?, ?, ?] z"))
    past, present = arrange(room := sample(rng, (1, 2, 12, 8), strided=False))
    feeds = step(past) | ({"x": room[:, :, 2:3]} if feeds_a_part else {})
    expected = plain.run(None, feeds)
    y, z = run_bound(native, feeds, present, "z")
    for got, want in zip((y, present, z), expected, strict=True):
        assert_close(got, want)
    assert not np.shares_memory(z, room)


def test_a_plain_run_copies_the_cache_once_whatever_its_layout():
    executor = tuned(decoder("present = Concat<axis = 2>(past, x) y = Neg(x)"))
    past = sample(rng, (1, 30, 2, 8), strided=False).transpose(0, 2, 1, 3)
    assert executor.run(step(past))[1].flags.c_contiguous
    assert commands(executor) == 3


@pytest.mark.parametrize("binds", ["nothing", "slices", "one array"])
def test_the_cache_of_grouped_query_attention(binds, pasts_read):
    native, plain = sessions(b"""<ir_version: 11, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[2, n, 16] x, float[2, 2, p, 8] past, float[2, 2, p, 8] other, int32[2] last, int32 total)
        => (float[2, n, 16] y, float[2, 2, t, 8] present, float[2, 2, t, 8] values) { y, present, values =
        com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(x, x, x, past, other, last, total) }""")
    assert [node.op_type for node in native._executor.model.graph].count("Append") == 2
    room = sample(rng, (2, 2, 12, 8), strided=False)
    for total in range(4, 12):
        past, present = (room, room) if binds == "one array" else (room[:, :, : total - 1], room[:, :, :total])
        feeds = {"x": sample(rng, (2, 1, 16)), "past": past, "other": sample(rng, past.shape)}
        feeds |= {"last": np.int32([total - 1, total - 3]), "total": np.array(total, np.int32)}
        expected = plain.run(None, feeds)
        if binds == "one array":
            expected[1][:, :, total:] = room[:, :, total:]
        pasts_read.clear()
        if binds == "nothing":
            y, present, values = native.run(None, feeds)
        else:
            y, values = run_bound(native, feeds, present, "values")
            assert [shape for address, shape in pasts_read if address == room.ctypes.data] == [present.shape]
        for got, want in zip((y, present, values), expected, strict=True):
            assert_close(got, want)
