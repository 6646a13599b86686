"""From the options of `optimize` to a pass manager."""

from graphopt.errors import UsageError, unknown_name
from graphopt.ir.domain import Domain
from graphopt.manager import PassManager, Pipeline
from graphopt.manager.base import listed
from graphopt.manager.catalog import builtin_pass, resolve_target
from graphopt.manager.pipeline import PassLike
from graphopt.manager.target import Target
from graphopt.optimizer.conflicts import ConflictCheck
from graphopt.optimizer.extension import define_operators, extended, load_plugins, with_options
from graphopt.optimizer.options import Options
from graphopt.passes.cleanup.inlining import inline_functions
from graphopt.passes.pipelines import DEFAULT

_NO_JOBS = frozenset(
    {"after", "before", "calibration", "instruments", "pass_options", "plugins", "providers", "registry", "size_budget"}
    | {"keep_functions", "skip", "target", "validate"}
)
"""The options that add no built-in pass."""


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
    passes: list[PassLike] = [DEFAULT]
    if _has_jobs(options, target):
        from graphopt.optimizer.jobs import passes_for

        passes = passes_for(options, target, plugged)
    if domains:
        passes.insert(0, define_operators.configured(domains=domains))
    before, after = options.get("before") or {}, options.get("after") or {}
    pipeline = extended(Pipeline(passes), plugged, before, after, run_all=options.get("passes") is None)
    if (kept := listed(options.get("keep_functions"))) and any(part is inline_functions for part in pipeline.walk()):
        pipeline = with_options(pipeline, {"inline_functions": {"keep": kept}})
    if pass_options := options.get("pass_options"):
        pipeline = with_options(pipeline, pass_options)
    foreign = {part.name for item in plugged for part in item.walk() if not builtin_pass(part.name)}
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


def _has_jobs(options: Options, target: Target) -> bool:
    if options.get("passes") is not None or options.get("opset") is not None:
        return True
    brings_passes = target.has_limits or target.before or target.rules or target.after
    return bool(brings_passes or any(map(options.get, options.keys() - _NO_JOBS)))
