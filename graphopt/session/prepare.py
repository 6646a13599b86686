"""Prepares a session's own copy of a model: checked, optimized and still portable."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from graphopt import io
from graphopt.errors import ModelError, UsageError, unknown_name
from graphopt.ir import Dim, DType, Model, TensorType, Value
from graphopt.ir.conformance import type_problem
from graphopt.ir.dims import label_of
from graphopt.ir.registry import Registry
from graphopt.runtime.provider import Provider
from graphopt.session.options import GraphOptimizationLevel, SessionOptions
from graphopt.session.seeding import seed_random_nodes
from graphopt.session.subnormals import flush_subnormal_weights
from graphopt.session.targeting import optimize_for
from graphopt.shapes import Inference, infer_shapes

Source: TypeAlias = io.Source | Model

SEED = "graphopt.seed"
SHARED_INITIALIZERS = "graphopt.shared_initializers"
"""If "1", the options may hold initializers that this model lacks, as when several models share them."""
_DENORMAL_AS_ZERO = "session.set_denormal_as_zero"
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_SAVED_DATA_NAME = "session.optimized_model_external_initializers_file_name"
_FOR_FILES = "limit_annotations", "suggest_opset", "suggest_freezing"
"""Passes that cannot pay unless the model is saved."""


def given_model(source: Source, options: SessionOptions, registry: Registry | None = None) -> Model:
    """A copy of the model with the weights and sizes of the options, with its types checked, for `make_portable`."""
    if options.optimized_model_filepath:
        _check_saved_format(options)
    model = source.copy() if isinstance(source, Model) else _load(source, options)
    model.registry = registry or model.registry
    for root in model.roots():
        for node in root.walk():
            node.provider = ""  # a session places the nodes itself
    _replace_initializers(model, options)
    if options.sizes_by_name or options.sizes_by_denotation:
        for value in model.graph.inputs:
            _fix_sizes(value, options)
    if optimizes(options):
        Inference(model).run_without_constraints()  # the optimizer infers in full
    else:
        infer_shapes(model)
    _check_types(model)
    return model


def make_portable(model: Model, options: SessionOptions, providers: Sequence[Provider]) -> Model:
    """Make a model the session's own: optimized for its providers, but still ONNX that any other can run.

    The result has its shapes inferred. With optimizations off, the model must come with them.
    """
    if optimizes(options):
        optimize_for(model, providers, skip=() if options.optimized_model_filepath else _FOR_FILES)
    if options.optimized_model_filepath:
        _save(model, options)
    if options.config.get(_DENORMAL_AS_ZERO) == "1":
        flush_subnormal_weights(model)
        infer_shapes(model)
    if SEED in options.config:
        seed_random_nodes(model, options.config[SEED])
        infer_shapes(model)
    return model


def optimizes(options: SessionOptions) -> bool:
    return options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL


def _load(source: io.Source, options: SessionOptions) -> Model:
    """As in onnxruntime, the folder in the options is for a model that has no folder of its own."""
    folder = None if isinstance(source, str | os.PathLike) else options.config.get(_DATA_FOLDER) or None
    return io.load_with(io.InMemoryData(options.initializers, options.data_files), source, data_folder=folder)


def _check_saved_format(options: SessionOptions) -> None:
    io.check_suffix(options.optimized_model_filepath)
    if options.config.get("session.save_model_format") == "ORT":
        raise UsageError("session.save_model_format cannot be 'ORT': graphopt saves standard ONNX only")


def _save(model: Model, options: SessionOptions) -> None:
    if data_name := options.config.get(_SAVED_DATA_NAME):
        io.save_with_data_named(model, options.optimized_model_filepath, data_name)
    else:
        io.save(model, options.optimized_model_filepath)


def _check_types(model: Model) -> None:
    """Done before optimizing, so that the error names a node of the file."""
    for node in model.graph.walk():
        if problem := type_problem(node, [value.dtype if value else DType.UNDEFINED for value in node.inputs]):
            raise ModelError(f"{node} {problem}")
    for value in model.graph.outputs:
        declared = value.declared.dtype if isinstance(value.declared, TensorType) else DType.UNDEFINED
        if declared and value.dtype and declared != value.dtype:
            raise ModelError(f"the output {value.name!r} is declared as {declared}, but is {value.dtype}")


def _replace_initializers(model: Model, options: SessionOptions) -> None:
    stored = {value.name: (value, value.initializer) for value in model.graph.initializers if value.initializer}
    for name, tensor in options.initializers.items():
        if name not in stored:
            if options.config.get(SHARED_INITIALIZERS) == "1":
                continue
            raise unknown_name("initializer", name, stored)
        value, old = stored[name]
        if (old.dtype, old.shape) != (tensor.dtype, tensor.shape):
            raise UsageError(f"the initializer {name!r} is a {old!r}, which a {tensor!r} cannot replace")
        model.graph.set_initializer(value, tensor)


def _fix_sizes(value: Value, options: SessionOptions) -> None:
    declared = value.declared
    if not isinstance(declared, TensorType) or declared.shape is None:
        return
    by_denotation = {denotation.lower(): size for denotation, size in options.sizes_by_denotation.items()}
    denotations = dict(enumerate(declared.dim_denotations))

    def fixed(axis: int, dim: Dim) -> Dim:
        size = by_denotation.get(denotations.get(axis, "").lower())
        if not isinstance(dim, int):
            size = options.sizes_by_name.get(label_of(dim) or "", size)
        if size is not None and (size < 0 or (isinstance(dim, int) and dim >= 0 and dim != size)):
            raise UsageError(f"cannot fix axis {axis} of the input {value.name!r}, a {declared}, at {size}")
        return dim if size is None else int(size)

    value.declared = replace(declared, shape=tuple(fixed(axis, dim) for axis, dim in enumerate(declared.shape)))
