"""A drop-in replacement for onnxslim: `from graphopt.compat import onnxslim`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np

from graphopt.compat import _switching as shared
from graphopt.errors import UnsupportedError, UsageError, one_line
from graphopt.io import save, to_proto
from graphopt.ir import DType, Model, TensorType
from graphopt.ir.protos import ModelProto
from graphopt.manager.base import listed
from graphopt.optimizer import Options, optimize_in_place
from graphopt.shapes import infer_shapes

__all__ = ["__version__", "slim"]

__version__ = "0.1.98"
"""The release of onnxslim whose interface this follows."""

_IGNORED = ("inspect", "dump_to_disk")
"""In onnxslim too, they do nothing for one model."""
_TYPE_SUFFIXES = (":fp16", ":fp32", ":int32", ":bool")
_OPTIMIZATIONS: dict[str, Sequence[str]] = {
    "constant_folding": shared.FOLDING,
    "graph_fusion": shared.REWRITING,
    "dead_node_elimination": ["remove_dead_nodes", "remove_identity", "remove_dropout"],
    "subexpression_elimination": ["merge_common_subexpressions"],
    "weight_tying": ["merge_equal_initializers"],
}
_PATTERNS: dict[str, Sequence[str]] = {
    "EliminationConcat": ["flatten_concats", "drop_empty_concat_operands", "join_concat_constants"],
    "EliminationReshape": shared.VIEWS,
    "EliminationReshapeAs": ["constant_reshape_target", "shorten_size_arithmetic"],
    "EliminationSlice": ["merge_slices", "merge_computed_slices"],
    "EliminationTranspose": shared.TRANSPOSES,
    "EliminationTransposeAsReshape": [*shared.TRANSPOSES, *shared.VIEWS],
    "EliminationTransposeViewTranspose": ["relayout"],
    "EliminationUnsqueeze": ["merge_unsqueezes", *shared.VIEWS],
    "FusionConcatReshape": ["constant_reshape_target"],
    "FusionConvAdd": shared.SCALING,
    "FusionConvBN": shared.BATCH_NORMALIZATION,
    "FusionConvMul": shared.SCALING,
    "FusionConvTransposeAdd": shared.SCALING,
    "FusionConvTransposeBN": shared.BATCH_NORMALIZATION,
    "FusionConvTransposeMul": shared.SCALING,
    "FusionGelu": ["fuse_gelu"],
    "FusionGemm": shared.GEMM,
    "FusionGemmAdd": [*shared.SCALING, "add_into_gemm", "add_into_inner_gemm"],
    "FusionGemmMul": shared.SCALING,
    "FusionPadConv": ["pad_into_conv"],
    "FusionReduce": ["absorb_view_into_keepdims"],
}


@overload
def slim(model: shared.Source, output_model: None = None, **options: Any) -> ModelProto: ...
@overload
def slim(model: shared.Source, output_model: str | os.PathLike[str], **options: Any) -> None: ...
def slim(
    model: shared.Source,
    output_model: str | os.PathLike[str] | None = None,
    *,
    model_check: bool = False,
    model_check_inputs: Sequence[str] | None = None,
    input_shapes: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    no_shape_infer: bool = False,
    skip_optimizations: Sequence[str] | None = None,
    skip_fusion_patterns: Sequence[str] | None = None,
    dtype: str | None = None,
    size_threshold: int | str | None = None,
    save_as_external_data: bool = False,
    verbose: bool = False,
    **others: Any,
) -> ModelProto | None:
    """Return the optimized model, or write it to `output_model`, which may be its own path, and return None.

    A `model_check` that fails, or reaches no verdict, raises an error, and nothing is written.
    """
    shared.refuse_unsupported("slim", others, {}, _IGNORED)
    if isinstance(model, list):
        raise UnsupportedError("graphopt's slim() takes one model; to compare two, run 'graphopt diff A B'")
    if dtype not in (None, "", "fp16", "fp32"):
        raise UnsupportedError(f"graphopt's slim() does not support dtype={dtype!r}; it converts to 'fp16'")
    if isinstance(size_threshold, str) and size_threshold and not size_threshold.strip().isdecimal():
        raise UsageError(f"size_threshold is a number of bytes, not {size_threshold!r}")
    skip = shared.skipped("optimization", skip_optimizations, _OPTIMIZATIONS)
    skip += shared.skipped("fusion pattern", skip_fusion_patterns, _PATTERNS)
    if no_shape_infer:
        skip.append("annotate_shapes")
    check_shapes, check_data = _check_inputs(listed(model_check_inputs))
    source = shared.load_source(model, freeze=True)
    if dtype == "fp32" and _has_half_precision(source):
        raise UnsupportedError("graphopt's slim() does not support dtype='fp32' for a model that has float16 in it")
    options: Options = {
        "skip": skip,
        "input_shapes": dict(map(_named_shape, listed(input_shapes))),
        "inputs": _boundary(source, listed(inputs)),
        "outputs": _boundary(source, listed(outputs)),
        "size_budget": int(size_threshold) if size_threshold else None,
    }
    result = source.copy()
    report = optimize_in_place(result, **options)
    if verbose:
        print(report)
    if model_check:
        from graphopt.testing import NotEquivalent

        verification = shared.check(source, result, options, 1, check_shapes, check_data)
        if verification.verdict != "same":
            raise NotEquivalent(f"model_check did not pass: {verification}")
    if dtype == "fp16":
        _halve_interface(result)
        optimize_in_place(result, skip=skip, fp16=True)
        optimize_in_place(result, skip=skip)  # the Casts at the interface now do nothing
    result.check()
    if not output_model:
        return to_proto(result)
    save(result, output_model, external_data=save_as_external_data or None)
    return None


def __getattr__(name: str) -> Any:
    raise shared.missing("onnxslim", name, "slim")


def _named_shape(text: str) -> tuple[str, list[int | str | None]]:
    name, _, shape = text.rpartition(":")
    words = [word.strip() for word in shape.split(",")] if shape else []
    if not name or not all(word.isdecimal() or word == "-1" or word.isidentifier() for word in words):
        raise UsageError(f"expected an input and its shape, as in 'images:1,3,224,224', not {text!r}")
    return name, [word if word.isidentifier() else int(word) for word in words]


def _check_inputs(items: list[str]) -> tuple[dict[str, list[int]], dict[str, Any]]:
    """Each is `name:1,3,8,8` or `name:file.npy`."""
    shapes, data = {}, {}
    for item in items:
        if item.endswith(".npy"):
            name, _, path = item.rpartition(":")
            try:
                data[name] = np.load(path, allow_pickle=False)
            except (OSError, ValueError, EOFError) as problem:
                raise UsageError(f"cannot read {path!r} for model_check_inputs: {one_line(problem)}") from problem
            continue
        name, shape = _named_shape(item)
        shapes[name] = [size for size in shape if isinstance(size, int) and size >= 0]
        if shapes[name] != shape:
            raise UsageError(f"model_check_inputs needs a number for each size, unlike {item!r}")
    return shapes, data


def _boundary(model: Model, names: list[str]) -> list[str]:
    for name in names:
        if name.endswith(_TYPE_SUFFIXES) and all(value.name != name for value in model.graph.values()):
            raise UnsupportedError(f"graphopt's slim() infers the type at a cut; leave it out of {name!r}")
    return names


def _has_half_precision(model: Model) -> bool:
    graphs = infer_shapes(model.copy()).graph.graphs()
    return any(value.dtype is DType.FLOAT16 for graph in graphs for value in graph.values())


def _halve_interface(model: Model) -> None:
    """onnxslim's half precision takes and returns float16."""
    graph = model.graph
    first = next(iter(graph), None)
    for value in graph.inputs:
        if isinstance(value.declared, TensorType) and value.declared.dtype is DType.FLOAT:
            readers = [user for user in value.users if not user.is_marker]
            graph.set_input_type(value, replace(value.declared, dtype=DType.FLOAT16))
            if readers:
                cast = graph.add_node("Cast", [value], {"to": DType.FLOAT}, before=first)
                for reader in readers:
                    graph.set_inputs(reader, [cast.output if item is value else item for item in reader.inputs])
    halved = {}
    for value in dict.fromkeys(graph.outputs):
        if isinstance(declared := value.declared, TensorType) and declared.dtype is DType.FLOAT:
            halved[value] = graph.add_node("Cast", [value], {"to": DType.FLOAT16}).output
            halved[value].name, halved[value].declared = value.name, replace(declared, dtype=DType.FLOAT16)
            value.name, value.declared = f"{value.name}_float32", None
    graph.set_outputs(halved.get(value, value) for value in graph.outputs)
