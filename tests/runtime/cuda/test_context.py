"""What the provider takes for granted of CuPy, as far as that can be checked without a GPU."""

import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from graphopt.runtime.cuda import context
from graphopt.runtime.cuda.options import CUDAOptions


@pytest.mark.skipif(sys.platform != "linux", reason="the test extra installs CuPy on Linux only")
def test_what_cupy_does_not_promise_is_still_there():
    import cupy
    from cuda import pathfinder

    assert hasattr(cupy.RawKernel, "kernel")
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
    gpu = context.Context(CUDAOptions())
    cupy.reset_mock()
    with gpu, gpu:
        pass
    assert scopes(cupy) == ["enter device", "enter stream", "enter pool", "exit pool", "exit stream", "exit device"]


def test_an_entry_that_fails_locks_no_thread_out(cupy):
    gpu = context.Context(CUDAOptions())
    cupy.reset_mock()
    gpu.stream.wait_event.side_effect = RuntimeError("an earlier kernel failed")
    with pytest.raises(RuntimeError), gpu:
        pass
    assert scopes(cupy) == ["enter device", "exit device"]
    with ThreadPoolExecutor(1) as other:
        assert other.submit(gpu._lock.acquire, blocking=False).result()
