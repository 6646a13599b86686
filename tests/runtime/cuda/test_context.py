"""What the provider takes for granted of CuPy, as far as that can be checked without a GPU."""

import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from graphopt.runtime.cuda import context
from graphopt.runtime.cuda.options import CUDAOptions
from graphopt.session import InferenceSession
from tests.support import parse


@pytest.mark.skipif(sys.platform != "linux", reason="the test extra installs CuPy on Linux only")
def test_what_cupy_does_not_promise_is_still_there():
    import cupy
    from cuda import pathfinder

    assert hasattr(cupy.RawKernel, "kernel")
    assert callable(cupy.cuda.Stream.from_external)
    assert callable(pathfinder.load_nvidia_dynamic_lib)


@pytest.fixture
def cupy(monkeypatch):
    stand_in = mock.MagicMock()
    stand_in.cuda.runtime.getDeviceCount.return_value = 1
    stand_in.cuda.PinnedMemoryPool().malloc = bytearray
    monkeypatch.setattr(context, "_load_cupy", lambda: (stand_in, ""))
    return stand_in


def scopes(cupy):
    cuda = cupy.cuda
    names = {"Device": "device", "Stream": "stream", "using_allocator": "pool"}
    calls = [name.split("().__") for name, *_ in cuda.mock_calls if "().__" in name]
    return [f"{what.strip('_')} {names[scope]}" for scope, what in calls if what in ("enter__", "exit__")]


def test_only_the_outermost_entry_changes_what_is_current(cupy):
    gpu = context.CUDAContext(CUDAOptions())
    cupy.reset_mock()
    with gpu, gpu:
        pass
    assert scopes(cupy) == ["enter device", "enter stream", "enter pool", "exit pool", "exit stream", "exit device"]


def test_an_entry_that_fails_locks_no_thread_out(cupy):
    gpu = context.CUDAContext(CUDAOptions())
    cupy.reset_mock()
    gpu.stream.wait_event.side_effect = RuntimeError("an earlier kernel failed")
    with pytest.raises(RuntimeError), gpu:
        pass
    assert scopes(cupy) == ["enter device", "exit device"]
    with ThreadPoolExecutor(1) as other:
        assert other.submit(gpu._lock.acquire, blocking=False).result()


@pytest.mark.parametrize(
    ("options", "limits"),
    [
        ({}, []),
        ({"gpu_mem_limit": 0}, []),
        ({"gpu_mem_limit": str(2**64 - 1)}, []),
        ({"gpu_mem_limit": 1.5 * 2**30}, [3 << 29]),
        ({"gpu_mem_limit": 500, "gpu_device_mem_limit": 300}, [300]),
    ],
)
def test_the_pool_keeps_the_limit_of_the_environment_unless_given_one(cupy, options, limits):
    gpu = context.CUDAContext(CUDAOptions.parse(options))
    assert gpu.pool.set_limit.call_args_list == [mock.call(limit) for limit in limits]


def test_a_run_starts_after_the_work_on_the_users_stream(cupy):
    cupy.cuda.get_current_stream().ptr = 0
    gpu = context.CUDAContext(CUDAOptions.parse({"has_user_compute_stream": "1", "user_compute_stream": "94210"}))
    assert cupy.cuda.Stream.from_external.call_args.args[0].__cuda_stream__() == (0, 94210)
    with gpu:
        gpu.stream.wait_event.assert_called_once_with(cupy.cuda.Stream.from_external().record())


@pytest.mark.parametrize("method", ["synchronize_inputs", "synchronize_outputs"])
def test_a_binding_waits_for_the_whole_device(cupy, method):
    model = parse("(float[2] x) => (float[2] x) {}")
    binding = InferenceSession(model, providers=["cuda"], strict=True).io_binding()
    cupy.reset_mock()
    getattr(binding, method)()
    cupy.cuda.Device(0).synchronize.assert_called_once_with()
