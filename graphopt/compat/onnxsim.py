"""A stand-in for onnxsim: `from graphopt.compat import onnxsim`."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from graphopt.compat import _switching as shared
from graphopt.errors import GraphoptWarning, UnsupportedError, UsageError, unknown_name
from graphopt.io import save, to_proto
from graphopt.ir import Model, TensorType
from graphopt.ir.protos import ModelProto
from graphopt.ir.schema import newest_opsets
from graphopt.manager.base import listed
from graphopt.optimizer import Options, optimize
from graphopt.passes.deploy.interface import find_input

__all__ = ["__version__", "simplify"]

__version__ = "0.8.1"
"""The release of onnxsim whose interface this follows."""

_Shapes = Mapping[Any, Sequence[int]]

_NO_THRESHOLD = "1.5GB"
_UNSUPPORTED = {
    "custom_lib": None,
    "initializers_as_constants": True,
    "import_custom_schemas": True,
    "extra_optimizers": None,
    "custom_rewriter": None,
    "function_rewrite_rules": None,
    "check_rtol": 1e-4,
    "check_atol": 1e-5,
    "input_fill": "random",
    "providers": None,
    "gemm_fusion_backend": "ort_cpu",
    "profile": None,
    "ort_profile": None,
    "merge_ort_profile": False,
    "external_data_threshold": "100MB",
}
_OPTIMIZERS: dict[str, Sequence[str]] = {
    "eliminate_common_subexpression": ["merge_common_subexpressions"],
    "eliminate_consecutive_idempotent_ops": ["remove_repeated_operator", *shared.VIEWS],
    "eliminate_duplicate_initializer": ["merge_equal_initializers"],
    "eliminate_identity": ["remove_identity"],
    "eliminate_if_with_const_cond": ["inline_constant_if"],
    "eliminate_nop_cast": ["remove_idle_cast"],
    "eliminate_nop_dropout": ["remove_dropout"],
    "eliminate_nop_flatten": shared.VIEWS,
    "eliminate_nop_pad": ["remove_empty_pad"],
    "eliminate_nop_reshape": shared.VIEWS,
    "eliminate_nop_transpose": shared.TRANSPOSES,
    "eliminate_shape_gather": ["fold_known_contents"],
    "eliminate_shape_op": ["fold_known_contents"],
    "eliminate_slice_after_shape": ["fold_known_contents"],
    "eliminate_unused_initializer": ["remove_dead_initializers"],
    "extract_constant_to_initializer": ["constants_to_initializers"],
    "fuse_add_bias_into_conv": shared.SCALING,
    "fuse_bn_into_conv": shared.BATCH_NORMALIZATION,
    "fuse_consecutive_concats": ["flatten_concats"],
    "fuse_consecutive_slices": ["merge_slices", "merge_computed_slices"],
    "fuse_consecutive_squeezes": shared.VIEWS,
    "fuse_consecutive_transposes": shared.TRANSPOSES,
    "fuse_consecutive_unsqueezes": ["merge_unsqueezes", *shared.VIEWS],
    "fuse_matmul_add_bias_into_gemm": shared.GEMM,
    "fuse_pad_into_conv": ["pad_into_conv"],
    "fuse_pad_into_pool": ["pad_into_average_pool", "pad_into_max_pool"],
    "fuse_qkv": ["merge_sibling_projections"],
    "fuse_transpose_into_gemm": ["transpose_into_gemm", "transposed_product_to_gemm"],
}


def simplify(
    model: shared.Source,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: _Shapes | None = None,
    test_input_shapes: _Shapes | None = None,
    skipped_optimizers: Sequence[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Mapping[str, Any] | None = None,
    dynamic_input_shape: bool = False,
    custom_lib: str | None = None,
    include_subgraph: bool | None = None,
    unused_output: Sequence[str] | None = None,
    tensor_size_threshold: str = _NO_THRESHOLD,
    mutable_initializer: bool = False,
    *,
    input_shapes: _Shapes | None = None,
    inline_functions: bool | None = None,
    target_opset_version: int | Literal["latest"] | None = None,
    output_path: str | os.PathLike[str] | None = None,
    **others: Any,
) -> tuple[ModelProto, bool]:
    """Return the optimized model, and whether it passed the check on `check_n` sets of feeds.

    A check that fails, or reaches no verdict, gives False and a warning that says why; `output_path` is then not
    written. With `dynamic_input_shape`, `input_shapes` are those of the check, and the model stays dynamic. Bodies are
    always optimized, so `include_subgraph=False` is refused for a model that has any.
    """
    shared.refuse_unsupported("simplify", {"custom_lib": custom_lib, **others}, _UNSUPPORTED)
    if input_shapes and (test_input_shapes if dynamic_input_shape else overwrite_input_shapes):
        raise UsageError("input_shapes is the old name of overwrite_input_shapes and test_input_shapes; give only one")
    if input_shapes and dynamic_input_shape:
        test_input_shapes = input_shapes
    elif input_shapes:
        overwrite_input_shapes = input_shapes

    skip = shared.skipped("optimizer", skipped_optimizers, _OPTIMIZERS)
    for asked, names in (
        (not perform_optimization, shared.REWRITING),
        (skip_fuse_bn, shared.BATCH_NORMALIZATION),
        (skip_constant_folding, shared.FOLDING),
        (skip_shape_inference, ["annotate_shapes"]),
        (inline_functions is False, ["inline_functions"]),
    ):
        if asked:
            skip += names
    source = shared.load_source(model, freeze=not mutable_initializer)
    if include_subgraph is False and any(node.bodies for root in source.roots() for node in root):
        raise UnsupportedError("graphopt's simplify() always optimizes bodies; leave include_subgraph=False out")
    test_shapes = _by_name(source, test_input_shapes)
    options: Options = {
        "skip": skip,
        "input_shapes": _new_shapes(source, overwrite_input_shapes),
        "outputs": _outputs_without(source, listed(unused_output)),
        "opset": newest_opsets()[""] if target_opset_version == "latest" else target_opset_version,
        "size_budget": None if tensor_size_threshold == _NO_THRESHOLD else _bytes(tensor_size_threshold),
    }
    result = optimize(source, **options)
    result.check()

    passed = True
    if check_n > 0:
        verification = shared.check(source, result, options, check_n, test_shapes, input_data or {})
        if not (passed := verification.verdict == "same"):
            warnings.warn(f"the check did not pass: {verification}", GraphoptWarning, stacklevel=2)
    proto = to_proto(result)
    if output_path is not None and passed:
        save(result, output_path)
    return proto, passed


def _by_name(model: Model, shapes: _Shapes | None) -> dict[str, Sequence[int]]:
    """The key None stands for a model's only input."""
    return {find_input(model.graph, name or "").name: shape for name, shape in (shapes or {}).items()}


def _new_shapes(model: Model, shapes: _Shapes | None) -> dict[str, list[int | None]]:
    """A size of 0 or less leaves its axis as it is."""
    declared = {value.name: value.declared for value in model.graph.inputs}

    def size_at(name: str, axis: int, size: int) -> int | None:
        if isinstance(size, str) or size is None or size > 0:
            return size
        old = (found.shape or ())[axis:] if isinstance(found := declared[name], TensorType) else ()
        return old[0] if old and isinstance(old[0], int) else None

    named = _by_name(model, shapes)
    return {name: [size_at(name, axis, size) for axis, size in enumerate(shape)] for name, shape in named.items()}


def _outputs_without(model: Model, unused: list[str]) -> list[str] | None:
    names = [value.name for value in model.graph.outputs]
    for name in unused:
        if name not in names:
            raise unknown_name("output", name, names)
    kept = [name for name in names if name not in unused]
    if unused and not kept:
        raise UsageError("unused_output names every output, which leaves no model")
    return kept if unused else None


def _bytes(size: str) -> int:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]*)?)\s*(|K|M|G|T)B", str(size).strip().upper())
    if not found:
        raise UsageError(f"tensor_size_threshold is a size such as '1KB' or '1.5GB', not {size!r}")
    return int(float(found[1]) * (1 << 10 * ("", "K", "M", "G", "T").index(found[2])))
