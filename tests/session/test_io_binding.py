from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from graphopt.runtime.devices.transfer import DeviceError
from graphopt.session import FeedError, OrtValue
from tests.runtime.cuda import models
from tests.runtime.devices.harness import assert_close, assert_matches_cpu, on_device, session_on
from tests.support import build

X = np.array([[1, -2], [-3, 4]], np.float32)
VIEWS = """(float[2,2] x) => (float[2,2] x, float[2,2] t, float[2,2] w, float[2,2] s) {
    t = Transpose(x)
    s = Add(x, w)
}"""


def kind_of(session):
    return session._resolved[0].device.kind


def on_the_device(session, array):
    """An OrtValue there, made by running a model."""
    identity = session_on(session._resolved[0], build("(float[2,2] x) => (float[2,2] y) { y = Relu(x) }"))
    binding = identity.io_binding()
    binding.bind_cpu_input("x", array)
    binding.bind_output("y", kind_of(session))
    identity.run_with_iobinding(binding)
    value = binding.get_outputs()[0]
    value.update_inplace(array)
    return value


@on_device
def test_a_decoders_cache_never_leaves_the_device(provider):
    model, feeds = models.decoder_step(past=0)
    session, reference = session_on(provider(), model), session_on("cpu", model)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for name, kind in (("logits", "cpu"), ("k", kind_of(session)), ("v", kind_of(session))):
        binding.bind_output(name, kind)
    for _ in range(4):
        session.run_with_iobinding(binding)
        stats = session.get_copy_stats()
        assert (stats.uploads, stats.downloads, stats.local_copies, stats.synchronizations) == (0, 1, 0, 1)
        expected = reference.run(None, feeds)
        logits, k, v = binding.get_outputs()
        assert (logits.device_name(), k.device_name()) == ("cpu", kind_of(session))
        assert_close(binding.copy_outputs_to_cpu(), expected)
        token = logits.numpy().argmax(-1)
        feeds = {"token": token, "past_k": expected[1], "past_v": expected[2]}
        binding.bind_cpu_input("token", token)
        binding.bind_ortvalue_input("past_k", k)
        binding.bind_ortvalue_input("past_v", v)


@on_device
def test_results_on_the_device_share_no_memory(provider):
    session = session_on(provider(), build(VIEWS, w=X))
    x, binding = on_the_device(session, X), session.io_binding()
    binding.bind_ortvalue_input("x", x)
    for name in "xtws":
        binding.bind_output(name, kind_of(session))
    for _ in range(2):
        session.run_with_iobinding(binding)
        for result, expected in zip(binding.get_outputs(), [X, X.T, X, 2 * X], strict=True):
            np.testing.assert_array_equal(result.numpy(), expected)
            result.update_inplace(np.zeros_like(X))
    np.testing.assert_array_equal(x.numpy(), X)


@on_device
@pytest.mark.parametrize("buffers_on_device", [False, True])
def test_buffers_are_filled_even_if_one_is_also_the_input(provider, buffers_on_device):
    session = session_on(provider(), build(VIEWS, w=X))
    make = (lambda x: on_the_device(session, x)) if buffers_on_device else lambda x: OrtValue(x.copy())
    buffers, binding = {name: make(X * (name == "s")) for name in "swtx"}, session.io_binding()
    binding.bind_ortvalue_input("x", buffers["s"])
    for name, buffer in buffers.items():
        binding.bind_ortvalue_output(name, buffer)
    session.run_with_iobinding(binding)
    assert_close([buffer.numpy() for buffer in buffers.values()], [2 * X, X, X.T, X])
    assert [value.data_ptr() for value in binding.get_outputs()] == [value.data_ptr() for value in buffers.values()]


@on_device
def test_device_arrays_are_feeds_and_are_checked(provider):
    session = session_on(provider(), build(VIEWS, w=X))
    x = on_the_device(session, X)
    for feed in (x, x.value):
        assert_close(session.run(["s"], {"x": feed}), [2 * X])
        assert session.get_copy_stats().uploads == 0
    assert_close(session_on("cpu", build(VIEWS, w=X)).run(["s"], {"x": x}), [2 * X])
    with pytest.raises(FeedError, match=r"input 'x' expects float\[2, 2\], but was given float32\[1, 2\]"):
        session.run(None, {"x": x.value[:1]})
    with pytest.raises(FeedError, match="missing input 'x'"):
        session.run(["s"], {})


@on_device
def test_sequences_and_odd_host_arrays(provider):
    model = build("(seq(float[N]) s, float[N] x) => (seq(float[N]) t) { t = SequenceInsert(s, x) }")
    x = np.arange(6, dtype=np.float32)
    feeds = [{"s": [], "x": x[::-2]}, {"s": [x, x[:0]], "x": x.astype(">f4")}, {"s": [x], "x": OnlyDLPack(x)}]
    assert_matches_cpu(provider(), model, *feeds)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@on_device
def test_the_copy_plan_is_made_once_for_each_set_of_names(provider):
    session = session_on(provider(), build(VIEWS, w=X))
    for fetches in (["s"], ["t"], ["s"], ["t"]):
        session.run(fetches, {"x": X})
    assert len(session._device_runner._plans) == 2


def test_a_cpu_run_asks_no_device(monkeypatch):
    session = session_on("cpu", build(VIEWS, w=X))
    monkeypatch.setattr(session, "_devices", None)
    assert_close(session.run(["s"], {"x": X}), [2 * X])


def test_binding_on_the_host_by_address():
    session = session_on("cpu", build(VIEWS, w=X))
    x, s, binding = X.copy(), np.zeros_like(X), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("s", "cpu", 0, 1, s.shape, s.ctypes.data)
    binding.bind_output("t")
    x += 1
    session.run_with_iobinding(binding)
    assert_close([s, binding.copy_outputs_to_cpu()[1]], [2 * X + 1, X.T + 1])
    [result] = session.run_with_ort_values(["s"], {"x": OrtValue.ortvalue_from_numpy(X)})
    assert (result.shape(), result.data_type(), np.from_dlpack(result).tolist()) == (
        [2, 2],
        "tensor(float)",
        (2 * X).tolist(),
    )


def test_bad_bindings():
    session = session_on("cpu", build(VIEWS, w=X))
    binding = session.io_binding()
    with pytest.raises(FeedError, match="unknown input 'q'"):
        binding.bind_cpu_input("q", X)
    with pytest.raises(DeviceError, match="none of the session's providers runs on cuda:0"):
        binding.bind_output("s", "cuda")
    with pytest.raises(DeviceError, match="read-only"):
        binding.bind_ortvalue_output("s", OrtValue(np.broadcast_to(X, (2, 2))))
    with pytest.raises(FeedError, match="no output is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(FeedError, match="another session"):
        session_on("cpu", build(VIEWS, w=X)).run_with_iobinding(binding)
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("s", OrtValue.ortvalue_from_shape_and_type([4], np.float32))
    with pytest.raises(DeviceError, match=r"output 's' is float32\[2, 2\], but is bound to float32\[4\]"):
        session.run_with_iobinding(binding)


@on_device
def test_threads_share_a_session(provider):
    session = session_on(provider(), build(VIEWS, w=X))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: session.run(["s"], {"x": X * n})[0], range(200)))
    assert_close(results, [X * (n + 1) for n in range(200)])
