"""What only a real GPU can show: memory, streams, and other libraries' arrays."""

import numpy as np
import pytest

import graphopt
from graphopt.runtime.devices.device import CPU, PINNED
from graphopt.runtime.devices.transfer import OutOfMemoryError
from graphopt.session import OrtValue
from tests.runtime.cuda import models
from tests.runtime.devices.harness import assert_close, assert_matches_cpu, on_real_gpu, session_on
from tests.support import build

pytestmark = on_real_gpu

DOUBLE = "(float[N,M] x) => (float[N,M] y) { y = Add(x, x) }"
X = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_running_out_of_memory_leaves_the_session_usable():
    model = build("(float[N,1] x) => (float y) { t = Transpose(x) m = MatMul(x, t) y = ReduceMax<keepdims=0>(m) }")
    session = session_on(("cuda", {"gpu_mem_limit": 64 << 20}), model)
    for rows, where in [(10_000, "MatMul node"), (20 << 20, "")] * 2:
        with pytest.raises(OutOfMemoryError, match=f"cuda:0 is out of memory: {where}") as caught:
            session.run(None, {"x": np.ones((rows, 1), np.float32)})
        assert "\n" not in str(caught.value)
        assert session._resolved[0].gpu.pool.used_bytes() == 0
        assert session.run(None, {"x": np.full((3500, 1), 3, np.float32)})[0] == 9


def test_weights_that_do_not_fit_are_the_same_error():
    model = build("(float[N,1024] x) => (float[N,1024] y) { y = MatMul(x, w) }", w=(1024, 1024))
    with pytest.raises(OutOfMemoryError, match="cuda:0 is out of memory"):
        session_on(("cuda", {"gpu_mem_limit": 1 << 20}), model)


def test_repeated_runs_reuse_the_pool():
    model, feeds = models.resnet()
    session = assert_matches_cpu("cuda", model, feeds)
    pool = session._resolved[0].gpu.pool
    before = pool.used_bytes(), pool.total_bytes()
    for _ in range(20):
        session.run(None, feeds)
    assert (pool.used_bytes(), pool.total_bytes()) == before


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_models_of_a_real_size(dtype):
    assert_matches_cpu("cuda", *models.encoder(dtype, length=128, width=384, heads=12), optimize=True)
    assert_matches_cpu("cuda", *models.resnet(dtype, size=224, width=64, blocks=(2, 2, 2, 2)), optimize=True)
    assert_matches_cpu("cuda", *models.lstm(dtype, length=50, width=512, hidden=256), optimize=True)


def test_tf32_is_an_option():
    b = models.Builder()
    model, feeds = b.done(y=b.MatMul(b.input("x", b.random(512, 512)), b.random(512, 512)))
    exact, rounded = (session_on(("cuda", {"use_tf32": flag}), model).run(None, feeds)[0] for flag in (0, 1))
    np.testing.assert_allclose(rounded, exact, atol=0.2)


def test_cupy_feeds_that_are_still_being_written_on_another_stream():
    import cupy

    session, stream = session_on("cuda", build(DOUBLE)), cupy.cuda.Stream(non_blocking=True)
    with stream:
        x = cupy.zeros((4096, 4096), np.float32)
        for _ in range(200):
            x += 1
        [y] = session.run(None, {"x": x.T[::2]})
        assert cupy.cuda.get_current_stream() == stream
    assert (y == 400).all()
    assert_close(session_on("cpu", build(DOUBLE)).run(None, {"x": cupy.asarray(X)}), [2 * X])


def test_pytorch_tensors_in_and_out_without_a_copy():
    torch = pytest.importorskip("torch")
    session = session_on("cuda", build(DOUBLE))
    x, y = torch.from_numpy(X).cuda(), torch.zeros(3, 4, device="cuda")
    assert_close(session.run(None, {"x": x}), [2 * X])
    assert_close(session.run(None, {"x": x.cpu()}), [2 * X])

    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_ortvalue_output("y", y)
    x += 1
    session.run_with_iobinding(binding)
    assert (y == 2 * x).all()
    assert session.get_copy_stats().uploads == session.get_copy_stats().downloads == 0
    assert torch.from_dlpack(binding.get_outputs()[0]).data_ptr() == y.data_ptr() == OrtValue.from_dlpack(y).data_ptr()


def test_values_made_outside_a_session():
    x = OrtValue.ortvalue_from_numpy(X[:, ::2], "cuda")
    assert (x.device_name(), x.shape()) == ("cuda", [3, 2])
    assert_close(session_on("cuda", build(DOUBLE)).run(None, {"x": x}), [2 * X[:, ::2]])


def test_pinned_memory_is_copied_directly():
    devices = session_on("cuda", build(DOUBLE))._devices
    transfers, [gpu] = devices.transfers, devices.devices
    with devices.running():
        pinned = transfers.copy(transfers.copy(X, CPU, gpu), gpu, PINNED)
        again = transfers.copy(transfers.copy(pinned, PINNED, gpu), gpu, CPU)
        transfers.synchronize()
    assert_close([pinned, again], [X, X])


def test_random_draws():
    model = build("(float[N] x) => (float[N] a, float[N] b) { a = RandomNormalLike(x) b = RandomUniformLike(x) }")
    normal, uniform = session_on("cuda", model).run(None, {"x": np.zeros(100_000, np.float32)})
    np.testing.assert_allclose([normal.mean(), normal.std(), uniform.mean()], [0, 1, 0.5], atol=0.02)


def test_the_backend_and_the_stand_in_see_the_gpu():
    from graphopt.compat import onnxruntime

    assert graphopt.backend.supports_device("CUDA")
    assert onnxruntime.get_device() == "GPU"
