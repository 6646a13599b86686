"""A drop-in replacement for onnxsim: `from graphopt.compat import onnxsim`."""

from __future__ import annotations

import copy
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from graphopt.compat import _switching as shared
from graphopt.errors import GraphoptWarning, UsageError, unknown_name
from graphopt.io import load, save, serialized_size, to_proto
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
_MAX_REWRITER_ROUNDS = 50
_UNSUPPORTED = {
    "custom_lib": None,
    "initializers_as_constants": True,
    "extra_optimizers": None,
    "function_rewrite_rules": None,
    "check_hazards": False,
    "check_gradients": False,
}
_IGNORED = ("import_custom_schemas", "providers", "gemm_fusion_backend", "range_opt", "gradient_precision")
"""They choose how onnxsim works, or allow it further rewrites. The result is right without them."""
_NOT_REPORTED = ("certify", "profile", "ort_profile", "merge_ort_profile")
"""They ask for a report beside the result."""
_FILLS: dict[str, shared.Fill | None] = {
    "random": None,
    "ones": np.ones_like,
    "zeros": np.zeros_like,
    "arange": lambda like: np.arange(like.size).astype(like.dtype).reshape(like.shape),
}
_WITHOUT_COUNTERPART = (
    "adjust_add adjust_slice_and_matmul eliminate_nop_monotone_argmax eliminate_nop_softmax "
    "eliminate_optional_get_element eliminate_optional_has_element lift_lexical_references nop rename_input_output "
    "replace_einsum_with_matmul rewrite_arg_reduce_select_last_index rewrite_input_dtype set_unique_name_for_nodes "
    "split_init split_predict"
)
"""Optimizers whose job no rule of ours does, so that there is nothing to skip."""
_OPTIMIZERS: dict[str, Sequence[str]] = {
    **dict.fromkeys(_WITHOUT_COUNTERPART.split(), ()),
    "eliminate_common_subexpression": ["merge_common_subexpressions"],
    "eliminate_consecutive_idempotent_ops": ["remove_repeated_operator", *shared.VIEWS],
    "eliminate_deadend": ["remove_dead_nodes"],
    "eliminate_duplicate_initializer": ["merge_equal_initializers"],
    "eliminate_identity": ["remove_identity"],
    "eliminate_if_with_const_cond": ["inline_constant_if"],
    "eliminate_loop_with_const_trip_count": ["remove_loop_without_trips", "inline_single_trip"],
    "eliminate_nop_cast": ["remove_idle_cast"],
    "eliminate_nop_concat": ["remove_single_operand", "drop_empty_concat_operands", "join_concat_constants"],
    "eliminate_nop_dropout": ["remove_dropout"],
    "eliminate_nop_expand": ["drop_explicit_broadcast", "remove_single_tile", *shared.VIEWS],
    "eliminate_nop_flatten": shared.VIEWS,
    "eliminate_nop_pad": ["remove_empty_pad"],
    "eliminate_nop_reduce": ["remove_trivial_reduction"],
    "eliminate_nop_reshape": shared.VIEWS,
    "eliminate_nop_split": ["remove_single_split", "hoist_unary_before_split"],
    "eliminate_nop_transpose": shared.TRANSPOSES,
    "eliminate_nop_with_unit": ["remove_neutral_operand", "remove_added_zero"],
    "eliminate_reshape_around_elementwise": ["flatten_rows", *shared.VIEWS],
    "eliminate_reshape_family_on_constant": ["fold_constants"],
    "eliminate_sequence_at_construct": ["read_constructed_sequence"],
    "eliminate_sequence_length_construct": ["fold_known_contents"],
    "eliminate_shape_gather": ["fold_known_contents"],
    "eliminate_shape_op": ["fold_known_contents"],
    "eliminate_slice_after_shape": ["fold_known_contents"],
    "eliminate_unused_initializer": ["remove_dead_initializers"],
    "extract_constant_to_initializer": ["constants_to_initializers"],
    "fuse_add_bias_into_conv": shared.SCALING,
    "fuse_attention": ["fuse_attention"],
    "fuse_bn_into_conv": shared.BATCH_NORMALIZATION,
    "fuse_concat_into_reshape": ["constant_reshape_target"],
    "fuse_consecutive_concats": ["flatten_concats"],
    "fuse_consecutive_log_softmax": ["fuse_log_softmax"],
    "fuse_consecutive_mul": ["merge_constant_factors", *shared.SCALING],
    "fuse_consecutive_reduce": ["merge_reductions"],
    "fuse_consecutive_reduce_unsqueeze": ["absorb_view_into_keepdims"],
    "fuse_consecutive_reshapes": ["merge_computed_reshape", *shared.VIEWS],
    "fuse_consecutive_slices": ["merge_slices", "merge_computed_slices"],
    "fuse_consecutive_squeeze_unsqueeze": ["cancel_unsqueeze", *shared.VIEWS],
    "fuse_consecutive_squeezes": shared.VIEWS,
    "fuse_consecutive_transposes": shared.TRANSPOSES,
    "fuse_consecutive_unsqueezes": ["merge_unsqueezes", *shared.VIEWS],
    "fuse_gelu": ["fuse_gelu"],
    "fuse_gqa": ["share_attention_heads", "stack_grouped_queries"],
    "fuse_layer_norm": ["fuse_layer_normalization", "instance_norm_to_layer_norm"],
    "fuse_lp_normalization": ["fuse_l2_norm", "fuse_norm_sum"],
    "fuse_matmul_add_bias_into_gemm": shared.GEMM,
    "fuse_matmul_add_bias_into_gemm_batched": [*shared.GEMM, "bias_through_view_into_gemm", "flatten_rows"],
    "fuse_mul_into_conv": shared.SCALING,
    "fuse_pad_into_conv": ["pad_into_conv"],
    "fuse_pad_into_pool": ["pad_into_average_pool", "pad_into_max_pool"],
    "fuse_preceding_mul_into_conv": shared.SCALING,
    "fuse_qkv": ["merge_sibling_projections"],
    "fuse_reshape_family": ["merge_computed_reshape", "merge_unsqueezes", "cancel_unsqueeze", *shared.VIEWS],
    "fuse_rms_norm": ["fuse_rms_normalization"],
    "fuse_rope": ["fuse_rotary_embedding", "fuse_rotated_pairs"],
    "fuse_split_gather_concat": ["rejoin_pieces", "merge_gathers"],
    "fuse_transpose_into_gemm": ["transpose_into_gemm", "transposed_product_to_gemm"],
    "rewrite_bool_where": ["where_to_cast"],
    "rewrite_where": ["swap_negated_where"],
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
    custom_rewriter: Callable[[ModelProto], ModelProto | bool | None] | None = None,
    check_rtol: float = shared.Tolerance().rtol,
    check_atol: float = shared.Tolerance().atol,
    input_fill: str = "random",
    external_data_threshold: str | None = None,
    **others: Any,
) -> tuple[ModelProto, bool]:
    """Return the optimized model, and whether it passed the check on `check_n` sets of feeds.

    A check that fails, or reaches no verdict, gives False and a warning that says why; `output_path` is then not
    written. With `dynamic_input_shape`, `input_shapes` are those of the check, and the model stays dynamic. Bodies are
    optimized whatever `include_subgraph` says, as in onnxsim.
    """
    shared.refuse_unsupported("simplify", {"custom_lib": custom_lib, **others}, _UNSUPPORTED, _IGNORED + _NOT_REPORTED)
    for name in _NOT_REPORTED:
        if others.get(name) not in (None, False):
            warnings.warn(f"graphopt's simplify() makes no report for {name}", GraphoptWarning, stacklevel=2)
    if input_fill not in _FILLS:
        raise unknown_name("input_fill", input_fill, _FILLS)
    inline_limit = (
        None if external_data_threshold is None else _bytes("external_data_threshold", external_data_threshold)
    )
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
    test_shapes = _by_name(source, test_input_shapes)
    options: Options = {
        "skip": skip,
        "input_shapes": _new_shapes(source, overwrite_input_shapes),
        "outputs": _outputs_without(source, listed(unused_output)),
        "opset": newest_opsets()[""] if target_opset_version == "latest" else target_opset_version,
        "size_budget": None
        if tensor_size_threshold == _NO_THRESHOLD
        else _bytes("tensor_size_threshold", tensor_size_threshold),
    }
    result = optimize(source, **options)
    if custom_rewriter is not None:
        result = _rewritten(result, custom_rewriter, {"skip": skip, "size_budget": options["size_budget"]})
    result.check()

    passed = True
    if check_n > 0:
        tolerance, fill = shared.Tolerance(check_rtol, check_atol), _FILLS[input_fill]
        verification = shared.check(source, result, options, check_n, test_shapes, input_data or {}, tolerance, fill)
        if not (passed := verification.verdict == "same"):
            warnings.warn(f"the check did not pass: {verification}", GraphoptWarning, stacklevel=2)
    proto = to_proto(result)
    if output_path is not None and passed:
        is_large = inline_limit is not None and serialized_size(result) > inline_limit
        save(result, output_path, external_data=is_large or None)
    return proto, passed


def __getattr__(name: str) -> Any:
    raise shared.missing("onnxsim", name, "simplify")


def _rewritten(model: Model, rewriter: Callable[[ModelProto], ModelProto | bool | None], options: Options) -> Model:
    """Take turns with a rewriter, which returns a new proto, or None after editing its own, or False for no change."""
    before = to_proto(model)
    for _ in range(_MAX_REWRITER_ROUNDS):
        answer = rewriter(given := copy.deepcopy(before))
        if answer is False:
            break
        model = optimize(load(answer if isinstance(answer, ModelProto) else given), **options)
        if (after := to_proto(model)) == before:
            break
        before = after
    return model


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


def _bytes(option: str, size: str) -> int:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]*)?)\s*(|K|M|G|T)B", str(size).strip().upper())
    if not found:
        raise UsageError(f"{option} is a size such as '1KB' or '1.5GB', not {size!r}")
    return int(float(found[1]) * (1 << 10 * ("", "K", "M", "G", "T").index(found[2])))
