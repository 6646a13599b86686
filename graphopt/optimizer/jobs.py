"""The passes that options and targets add to the default pipeline. A run without any does not import this."""

from collections.abc import Iterator, Sequence
from typing import cast

from graphopt.errors import UsageError
from graphopt.ir import DType
from graphopt.manager import Pass, PassManager
from graphopt.manager.base import listed
from graphopt.manager.pipeline import PassLike
from graphopt.manager.target import Target
from graphopt.optimizer.extension import extended, named_among
from graphopt.optimizer.legalizing import check_legal, fitted
from graphopt.optimizer.options import Options
from graphopt.passes.catalog import HALF_PRECISION, fold_before_lowering
from graphopt.passes.cleanup.inlining import inline_functions
from graphopt.passes.deploy.checking import check_result, remember_original
from graphopt.passes.deploy.cut import cut
from graphopt.passes.deploy.inputs import drop_unused_inputs, freeze_initializers
from graphopt.passes.deploy.interface import narrow_interface, redeclare_outputs
from graphopt.passes.deploy.shapes import drop_ill_formed_branches, set_input_shapes
from graphopt.passes.fusions import assume_regular_attention, request_new_operators
from graphopt.passes.initializers.sparsity import densify, sparsify
from graphopt.passes.opset import check_opset, convert_opset
from graphopt.passes.pipelines import DEFAULT

_CHECKED_JOBS = ("inputs", "outputs", "opset", "fp16", "freeze_initializers", "drop_unused_inputs")


def passes_for(options: Options, target: Target, plugged: Sequence[Pass]) -> list[PassLike]:
    """All that a run does, before its plugins are placed."""
    _check_against(target, options)
    middle = [named_among(item, plugged) for item in _middle(options, target)]
    passes = [*_before(options), *middle, *_after(options)]
    if target.has_limits:
        passes.append(check_legal.configured(allow=bool(options.get("allow_illegal"))))
    if _changes_shapes(options) or any(options.get(job) for job in _CHECKED_JOBS):
        passes = [remember_original, *passes, check_result]
    if options.get("sparsify"):
        passes.append(sparsify)  # after the check, which accepts no sparse operand
    return passes


def interface_jobs(options: Options) -> PassManager:
    """Only the passes that change the interface on request. Their result is what the rest must stay equal to."""
    names = ("freeze_initializers", "inputs", "outputs", "input_shapes", "dims", "dynamic_axes", "narrow_interface")
    jobs = _before(cast(Options, {name: options.get(name) for name in names}))
    return PassManager(jobs, target=options.get("target"))


def _check_against(target: Target, options: Options) -> None:
    opset = options.get("opset")
    if opset is not None and target.max_opset is not None and check_opset(opset) > target.max_opset:
        raise UsageError(f"the target {target.name} takes no opset above {target.max_opset}")
    if target.takes_type(DType.INT64) and target.takes_type(DType.DOUBLE):
        for name in filter(options.get, ("narrow_interface", "assume_fits")):
            raise UsageError(f"--{name.replace('_', '-')} needs a target without int64 or double")


def _before(options: Options) -> Iterator[PassLike]:
    if options.get("freeze_initializers"):
        yield freeze_initializers
    if options.get("inputs") or options.get("outputs"):
        yield cut.configured(inputs=listed(options.get("inputs")), outputs=listed(options.get("outputs")))
    if (opset := options.get("opset")) is not None:
        if options.get("passes") is None:
            yield inline_functions  # calls settle the attributes that adapters read
            yield fold_before_lowering.configured(opset=check_opset(opset))
        yield convert_opset.configured(opset=check_opset(opset), force=options.get("force_opset", False))
        yield assume_regular_attention
        yield request_new_operators
    if _changes_shapes(options):
        shapes, sizes, dynamic = options.get("input_shapes"), options.get("dims"), options.get("dynamic_axes")
        yield set_input_shapes.configured(shapes=shapes, sizes=sizes, dynamic=dynamic)
        yield drop_ill_formed_branches
    if options.get("narrow_interface"):
        yield narrow_interface
    if options.get("densify"):
        yield densify.configured(force=True)


def _middle(options: Options, target: Target) -> list[PassLike]:
    chosen = options.get("passes")
    if chosen is not None:
        return listed(chosen)
    pipeline = DEFAULT
    if _changes_shapes(options):  # each round of rewriting may reveal more of what the new shapes imply
        pipeline = pipeline.inserted(drop_ill_formed_branches, before="rewrite")
        pipeline = pipeline.inserted(redeclare_outputs, after="simplify")
    pipeline = fitted(pipeline, target, assume_fits=bool(options.get("assume_fits")))
    return [extended(pipeline, target.rules, {}, {}, run_all=True)]


def _after(options: Options) -> Iterator[PassLike]:
    if options.get("fp16"):
        yield HALF_PRECISION
    if options.get("drop_unused_inputs"):
        yield drop_unused_inputs


def _changes_shapes(options: Options) -> bool:
    return bool(options.get("input_shapes") or options.get("dims") or options.get("dynamic_axes"))
