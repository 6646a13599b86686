"""The devices that tests run on. With GRAPHOPT_TEST_GPU=1, which `make test-gpu` sets, a real GPU replaces them all."""

import functools
import os

import numpy as np
import pytest

import graphopt
from graphopt.runtime.cuda.provider import CUDAProvider
from tests.runtime.cuda import emulator
from tests.runtime.devices.strict import Misuse, StrictProvider

ON_GPU = os.environ.get("GRAPHOPT_TEST_GPU") == "1"

_needs_compiler = pytest.mark.skipif(not ON_GPU and not emulator.is_available(), reason="needs g++ 12 or later")
_GPU = [
    pytest.param(CUDAProvider, id="gpu"),
    pytest.param(functools.partial(CUDAProvider, enable_cuda_graph=1), id="replayed"),
]

on_device = pytest.mark.parametrize("provider", _GPU if ON_GPU else [pytest.param(StrictProvider, id="strict")])
"""For tests of placement, copies and the shared kernels."""

on_cuda = pytest.mark.parametrize(
    "provider", _GPU if ON_GPU else [pytest.param(emulator.EmulatedCUDAProvider, id="emulated", marks=_needs_compiler)]
)
"""For tests of the CUDA provider's own kernels."""

on_real_gpu = pytest.mark.skipif(not ON_GPU, reason="run `make test-gpu` on a machine with a GPU")


def _forbid_uploads_in_recordings():
    """CuPy stages its own uploads in pinned memory that it then reuses, so a replay of one would read garbage."""
    import cupy

    def allocate(size):
        if cupy.cuda.get_current_stream().ptr and cupy.cuda.get_current_stream().is_capturing():
            raise Misuse("CuPy uploads something inside a recording")
        return cupy.get_default_pinned_memory_pool().malloc(size)

    cupy.cuda.set_pinned_memory_allocator(allocate)


if ON_GPU:
    _forbid_uploads_in_recordings()

_TOLERANCES = {"bfloat16": 6e-2, "float16": 1e-2, "float32": 1e-4, "float64": 1e-9}


def session_on(provider, model, *, optimize=False):
    options = graphopt.SessionOptions()
    if not optimize:
        options.graph_optimization_level = graphopt.GraphOptimizationLevel.ORT_DISABLE_ALL
    return graphopt.InferenceSession(model, options, [provider], strict=True)


def placed_ops(session):
    """The operators that a session runs away from the CPU, after fusion, with its copies."""
    graphs = [graph for graph in session._executor.model.graph.graphs() if not (graph.owner and graph.owner.domain)]
    return [node.op_type for graph in graphs for node in graph if node.provider]


def replays(session):
    """How many CUDA graphs a session holds."""
    return sum(len(plan.replayer._replays) for plan in session._device_runner._plans.values() if plan.replayer)


def assert_close(got, want):
    if isinstance(want, list):
        assert isinstance(got, list)
        for pair in zip(got, want, strict=True):
            assert_close(*pair)
    elif isinstance(want, np.ndarray) and want.dtype.name in _TOLERANCES:
        bound = _TOLERANCES[want.dtype.name]
        if got.dtype.name == want.dtype.name == "bfloat16":
            got, want = got.astype(np.float32), want.astype(np.float32)
        scale = (
            max(1.0, float(np.abs(want[np.isfinite(want)]).mean(dtype=np.float64))) if np.isfinite(want).any() else 1
        )
        np.testing.assert_allclose(got, want, bound, bound * scale, strict=True)
    else:
        np.testing.assert_equal(got, want, strict=isinstance(want, np.ndarray))


def assert_matches_cpu(provider, model, *feed_sets, optimize=False):
    """Each set of feeds runs thrice: the second run compiles or records the plan. Returns the device's session."""
    session, reference = (session_on(each, model, optimize=optimize) for each in (provider, "cpu"))
    for feeds in feed_sets:
        expected = reference.run(None, feeds)
        for _ in range(3):
            assert_close(session.run(None, feeds), expected)
    return session
