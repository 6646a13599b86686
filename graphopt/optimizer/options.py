"""The options of `optimize`, and the pipeline that they ask for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict, cast

from graphopt.errors import UsageError, unknown_name
from graphopt.io.samples import SampleSource
from graphopt.ir import DType
from graphopt.ir.domain import Domain
from graphopt.ir.registry import Registry
from graphopt.manager import Instrument, PassManager, Pipeline
from graphopt.manager.base import listed
from graphopt.manager.catalog import builtin_passes, resolve_target
from graphopt.manager.pipeline import PassLike
from graphopt.manager.target import Target, TargetLike
from graphopt.optimizer.conflicts import ConflictCheck
from graphopt.optimizer.extension import PluginLike, define_operators, extended, load_plugins, named_among, with_options
from graphopt.optimizer.legalizing import check_legal, fitted
from graphopt.passes.cleanup.inlining import inline_functions
from graphopt.passes.deploy.checking import check_result, remember_original
from graphopt.passes.deploy.cut import cut
from graphopt.passes.deploy.inputs import drop_unused_inputs, freeze_initializers
from graphopt.passes.deploy.interface import narrow_interface, redeclare_outputs
from graphopt.passes.deploy.shapes import drop_ill_formed_branches, set_input_shapes
from graphopt.passes.fusions import assume_regular_attention, request_new_operators
from graphopt.passes.initializers.sparsity import densify, sparsify
from graphopt.passes.opset import check_opset, convert_opset
from graphopt.passes.pipelines import DEFAULT, HALF_PRECISION, fold_before_lowering

_CHECKED_JOBS = ("inputs", "outputs", "opset", "fp16", "freeze_initializers", "drop_unused_inputs")


class Options(TypedDict, total=False):
    target: TargetLike | None
    """What to optimize for: a name such as `"onnxruntime"`, a TOML file or a `Target`. By default `"portable"`."""
    allow_illegal: bool
    """Return a result even if the target does not support all of its nodes."""
    narrow_interface: bool
    """Make int64 inputs and outputs int32, and double ones float, if the target lacks those types."""
    assume_fits: bool
    """Convert int64 to int32 and double to float for the target, even without proof that the values fit."""
    passes: Iterable[PassLike] | None
    """Run these in place of the default pipeline."""
    skip: Iterable[str]
    """Names of passes and rules to leave out."""
    plugins: Iterable[PluginLike]
    """Passes and rules to run too, domains, `.py` files, or installed plugins by name. With `passes`, none runs."""
    registry: Registry | None
    """Where operators from outside the standard are defined, in place of the model's own registry."""
    keep_functions: Iterable[str]
    """Names of local functions that are not inlined."""
    before: Mapping[str, str]
    """Run a plugin's pass just before a named one, as in `{"my_pass": "simplify"}`."""
    after: Mapping[str, str]
    """Run a plugin's pass just after a named one."""
    pass_options: Mapping[str, Mapping[str, Any]]
    """Options by the name of their pass, as in `{"my_pass": {"limit": 3}}`."""
    opset: int | None
    """Convert to this opset first, and fuse into its operators. Attention fusion then assumes regular inputs."""
    force_opset: bool
    """Convert to `opset` even if onnxruntime has no kernel there for one of the operators."""
    input_shapes: Mapping[str, Sequence[int | str | None]] | None
    """Shapes by input name. A size is a number, a name, or None for a dynamic size that stays as it is."""
    dims: Mapping[str, int] | None
    """Sizes by the name of a dimension, such as `{"batch": 1}`."""
    dynamic_axes: Mapping[str, Mapping[int, str]] | None
    """Fixed axes to make dynamic again, such as `{"x": {0: "batch"}}`."""
    inputs: Sequence[str] | None
    """Cut the model to start at these values."""
    outputs: Sequence[str] | None
    """Cut the model to end at these values."""
    fp16: bool
    """Use float16 inside, wherever it is safe. The interface stays float32."""
    calibration: SampleSource | None
    """Sample feeds, for `fp16` and for passes that need data: a folder of them, or any iterable."""
    providers: Sequence[Any] | None
    """Where the samples run, as for a session. By default, on a GPU if there is one."""
    freeze_initializers: bool
    """Turn initializers that are also graph inputs into constants."""
    drop_unused_inputs: bool
    """Remove unused graph inputs."""
    size_budget: int | None
    """Bytes by which folding may grow the model; by default 1% of its weights, and at least 4 KiB."""
    densify: bool
    """Convert every sparse tensor to dense, ignoring the size budget."""
    sparsify: bool
    """Store mostly-zero weights as sparse tensors."""
    validate: bool
    """Prove or test each rewrite. A wrong one raises, and one that cannot be checked warns."""
    instruments: Iterable[Instrument]
    """Objects that watch each pass and each rewrite."""


def manager_for(options: Options) -> PassManager:
    for name in sorted(options.keys() - Options.__annotations__.keys()):
        raise unknown_name("option", name, Options.__annotations__)
    if options.get("densify") and options.get("sparsify"):
        raise UsageError("densify and sparsify undo each other: choose one")
    if options.get("force_opset") and options.get("opset") is None:
        raise UsageError("there is no opset to force: give --opset too")
    plugins = options.get("plugins")
    plugged, domains = load_plugins([plugins] if isinstance(plugins, Domain) else listed(plugins))
    target = resolve_target(options.get("target"))
    _check_against(target, options)
    middle = [named_among(item, plugged) for item in _middle(options, target)]
    passes = [*_before(options), *middle, *_after(options)]
    if target.has_limits:
        passes.append(check_legal.configured(allow=bool(options.get("allow_illegal"))))
    if _changes_shapes(options) or any(options.get(job) for job in _CHECKED_JOBS):
        passes = [remember_original, *passes, check_result]
    if options.get("sparsify"):
        passes.append(sparsify)  # after the check, which accepts no sparse operand
    if domains:
        passes.insert(0, define_operators.configured(domains=domains))
    before, after = options.get("before") or {}, options.get("after") or {}
    pipeline = extended(Pipeline(passes), plugged, before, after, run_all=options.get("passes") is None)
    if (kept := listed(options.get("keep_functions"))) and any(part is inline_functions for part in pipeline.walk()):
        pipeline = with_options(pipeline, {"inline_functions": {"keep": kept}})
    if pass_options := options.get("pass_options"):
        pipeline = with_options(pipeline, pass_options)
    foreign = {part.name for item in plugged for part in item.walk()} - builtin_passes().keys()
    watching = [ConflictCheck(foreign)] if foreign else []
    return PassManager(
        pipeline.parts,
        instruments=[*watching, *listed(options.get("instruments"))],
        skip=options.get("skip", ()),
        size_budget=options.get("size_budget"),
        registry=options.get("registry"),
        target=target,
        samples=options.get("calibration"),
        providers=options.get("providers"),
    )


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
