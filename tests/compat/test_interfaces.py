"""Walks the installed originals: each name, keyword and option works, is knowingly ignored, or is refused by name."""

import inspect
import re

import onnxruntime
import onnxsim
import onnxslim
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as native
from onnxsim import onnxsim_cpp2py_export
from onnxslim.argparser import OnnxSlimKwargs
from onnxslim.core.optimization import OptimizationSettings
from onnxslim.core.pattern.registry import DEFAULT_FUSION_PATTERNS

from graphopt import compat
from graphopt.compat.onnxruntime.unsupported import PLACEHOLDERS
from graphopt.errors import UnsupportedError
from graphopt.runtime.cuda.options import CUDAOptions
from tests.support import parse

ort = compat.onnxruntime
MODEL = parse("(float[2] x) => (float[2] y) { i = Identity(x) y = Sin(i) }")

# The package that the tests install has no CUDA provider to ask. These are from cuda_execution_provider_info.cc.
CUDA_OPTIONS = {
    "arena_extend_strategy": "kSameAsRequested",
    "cudnn_conv1d_pad_to_nc1d": "1",
    "cudnn_conv_algo_search": "HEURISTIC",
    "cudnn_conv_use_max_workspace": "1",
    "device_id": 0,
    "do_copy_in_default_stream": True,
    "enable_cuda_graph": "0",
    "enable_cudnn": "1",
    "enable_skip_layer_norm_strict_mode": "1",
    "external_data_loader_reading_threads": "4",
    "fuse_conv_bias": "1",
    "gpu_device_mem_limit": "0",
    "gpu_external_alloc": "0",
    "gpu_external_empty_cache": "0",
    "gpu_external_free": "0",
    "gpu_mem_limit": "18446744073709551615",
    "has_user_compute_stream": "0",
    "prefer_nhwc": "1",
    "sdpa_kernel": "0",
    "tunable_op_enable": "0",
    "tunable_op_max_tuning_duration_ms": "0",
    "tunable_op_tuning_enable": "0",
    "use_ep_level_unified_stream": "0",
    "use_tf32": False,
    "user_compute_stream": "0",
}


def public(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


def names_of(module):
    return [name for name in public(module) if not inspect.ismodule(getattr(module, name))]


def keywords(function):
    """None for a native function, which takes its arguments by position."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def assert_takes_the_keywords(ours, theirs):
    if (expected := keywords(theirs)) and not any(
        p.kind is p.VAR_KEYWORD for p in inspect.signature(ours).parameters.values()
    ):
        assert set(expected) - {"self"} <= set(keywords(ours)), theirs


def example(name):
    """An instance, for the classes whose fields only instances have."""
    session = ort.InferenceSession(MODEL)
    return {
        "NodeArg": session.get_inputs()[0],
        "ModelMetadata": session.get_modelmeta(),
        "OrtMemoryInfo": ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT),
    }.get(name, getattr(ort, name))


@pytest.mark.parametrize("name", sorted(set(names_of(onnxruntime)) - {"import_capi_exception"}))
def test_a_name_of_onnxruntime(name):
    ours, theirs = getattr(ort, name), getattr(onnxruntime, name)
    if name in PLACEHOLDERS:
        with pytest.raises(UnsupportedError, match=name):
            ours()
    elif hasattr(theirs, "__members__"):
        assert ours.__members__ == {member: int(number) for member, number in theirs.__members__.items()}
    elif inspect.isclass(theirs):
        owner = example(name)
        for member in public(theirs):
            assert_takes_the_keywords(getattr(owner, member), getattr(theirs, member))
    elif callable(theirs):
        assert_takes_the_keywords(ours, theirs)
    else:
        assert type(ours) is type(theirs)


def test_a_refused_member_names_itself():
    classes = [item for name in ort.__all__ if inspect.isclass(item := getattr(ort, name))]
    members = [(name, getattr(owner, name)) for owner in classes for name in public(owner) if hasattr(owner, name)]
    refused = [(name, member) for name, member in members if (member.__doc__ or "").startswith("Not supported")]
    assert refused
    for name, member in refused:
        with pytest.raises(UnsupportedError, match=name):
            member(None)
    with pytest.raises(UnsupportedError, match="sparse_coo_from_numpy"):
        ort.SparseTensor.sparse_coo_from_numpy()
    assert not hasattr(ort, "quantization") and not isinstance(1, ort.SparseTensor)


def test_the_exceptions_of_onnxruntime():
    for name in public(native):
        if inspect.isclass(theirs := getattr(native, name)) and issubclass(theirs, Exception):
            assert issubclass(getattr(ort.capi.onnxruntime_pybind11_state, name), Exception)


def test_the_defaults_of_the_options():
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, name)(), getattr(onnxruntime, name)()
        for member in set(public(theirs)) - {"profile_file_prefix"}:
            if not callable(default := getattr(theirs, member)):
                assert getattr(ours, member) == (default.value if hasattr(default, "value") else default), member
                setattr(ours, member, getattr(ours, member))


def test_the_cuda_options_of_onnxruntime():
    options = CUDAOptions.parse(CUDA_OPTIONS)
    assert (options.memory_limit, options.user_compute_stream, options.use_tf32) == (0, 0, 0)


@pytest.mark.parametrize("provider", onnxruntime.get_all_providers()[:-1])
def test_a_provider_that_is_not_here_is_left_out_whatever_its_options(provider):
    if provider in ort.get_available_providers():
        pytest.skip("it is here")
    with pytest.warns(UserWarning, match=provider):
        session = ort.InferenceSession(MODEL, providers=[(provider, {"device_id": -1, "from_the_future": None})])
    assert session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize(("theirs", "ours"), [(onnxsim, compat.onnxsim), (onnxslim, compat.onnxslim)])
def test_the_other_names_of_an_optimizer_are_refused(theirs, ours):
    for name in set(names_of(theirs)) - set(dir(ours)):
        with pytest.raises(UnsupportedError, match=name):
            getattr(ours, name)
        assert not hasattr(ours, name)


def test_simplify_takes_its_arguments_in_order_and_each_at_its_default():
    ours, theirs = (inspect.signature(module.simplify).parameters for module in (compat.onnxsim, onnxsim))
    in_order = [
        [name for name, each in one.items() if each.kind is each.POSITIONAL_OR_KEYWORD] for one in (ours, theirs)
    ]
    assert in_order[0] == in_order[1]
    defaults = {name: each.default for name, each in theirs.items() if name != "model"}
    assert compat.onnxsim.simplify(MODEL, **defaults) == compat.onnxsim.simplify(MODEL)


@pytest.mark.filterwarnings("ignore:.*makes no report")
def test_each_switch_of_an_optimizer_works_or_is_refused_by_name():
    simplify = {name: each.default for name, each in inspect.signature(onnxsim.simplify).parameters.items()}
    calls = [
        (compat.onnxsim.simplify, name, not default) for name, default in simplify.items() if type(default) is bool
    ]
    for name, kind in OnnxSlimKwargs.__annotations__.items():
        calls.append((compat.onnxslim.slim, name, True if re.search(r"\bbool\b", str(kind)) else None))
    refused = set()
    for function, name, content in calls:
        try:
            result = function(MODEL, **{name: content})
            assert (result[0] if isinstance(result, tuple) else result).graph.node[-1].op_type == "Sin"
        except UnsupportedError as problem:
            assert name in str(problem)
            refused.add(name)
    assert refused == {"initializers_as_constants", "check_hazards", "check_gradients"}


def test_every_step_of_an_optimizer_can_be_skipped():
    onnxsim.simplify(MODEL)  # which registers the optimizers that are onnxsim's own
    results = [
        compat.onnxsim.simplify(MODEL, skipped_optimizers=onnxsim_cpp2py_export._list_optimizers())[0],
        compat.onnxslim.slim(
            MODEL, skip_optimizations=OptimizationSettings.keys(), skip_fusion_patterns=list(DEFAULT_FUSION_PATTERNS)
        ),
    ]
    assert [[node.op_type for node in result.graph.node] for result in results] == [["Identity", "Sin"]] * 2
