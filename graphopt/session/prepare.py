"""The way from a model as it was given to one that is ready to run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from graphopt import io
from graphopt.errors import UsageError, unknown_name
from graphopt.ir import Dim, Model, TensorType, Value
from graphopt.ir.dims import label_of
from graphopt.manager import PassManager
from graphopt.optimizer import optimize_in_place
from graphopt.runtime.executor import Executor
from graphopt.runtime.provider import CPUProvider, Provider
from graphopt.session.options import GraphOptimizationLevel, SessionOptions
from graphopt.shapes import infer_shapes

Source: TypeAlias = io.Source | Model


def portable_model(source: Source, options: SessionOptions) -> Model:
    """The session's own model: optimized and inferred, but still standard ONNX that any provider can take."""
    model = source.copy() if isinstance(source, Model) else io.load(source)
    _replace_initializers(model, options)
    if options.sizes_by_name or options.sizes_by_denotation:
        for value in model.graph.inputs:
            _fix_sizes(value, options)
    if options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL:
        optimize_in_place(model)
    if options.optimized_model_filepath:
        io.save(model, options.optimized_model_filepath)
    infer_shapes(model)
    return model


def build_executor(portable: Model, providers: Sequence[Provider], options: SessionOptions) -> Executor:
    """Fit a copy of the model to the providers, and plan it."""
    model = portable.copy()
    if [type(provider) for provider in providers] == [CPUProvider] and _wants_jit(options):
        providers = _tuned(model, options) or providers
    return Executor(model, providers)


def _wants_jit(options: SessionOptions) -> bool:
    return options.config.get("graphopt.jit", os.environ.get("GRAPHOPT_JIT", "1")) != "0"


def _tuned(model: Model, options: SessionOptions) -> list[Provider] | None:
    """The tuned CPU provider, with the model lowered for it. None if it cannot load."""
    from graphopt.passes.lowering.cpu import LOWER_FOR_CPU
    from graphopt.runtime.cpu.provider import load_tuned_provider

    winograd = options.config.get("graphopt.winograd") != "0"
    if (provider := load_tuned_provider(threads=options.intra_op_num_threads, winograd=winograd)) is None:
        return None
    PassManager([LOWER_FOR_CPU]).run(model)
    return [provider]


def _replace_initializers(model: Model, options: SessionOptions) -> None:
    stored = {value.name: (value, value.initializer) for value in model.graph.initializers if value.initializer}
    for name, tensor in options.initializers.items():
        if name not in stored:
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
