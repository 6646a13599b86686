"""The options of `optimize`, and the pipeline that they ask for."""

from collections.abc import Iterable
from typing import TypedDict

from graphopt.errors import UsageError, unknown_name
from graphopt.manager import Instrument, PassManager
from graphopt.manager.pipeline import PassLike
from graphopt.passes.cleanup.inlining import inline_functions
from graphopt.passes.fusions import assume_regular_attention
from graphopt.passes.initializers.sparsity import densify, sparsify
from graphopt.passes.opset import check_opset, convert_opset
from graphopt.passes.pipelines import DEFAULT


class Options(TypedDict, total=False):
    passes: Iterable[PassLike] | None
    """Run these in place of the default pipeline."""
    skip: Iterable[str]
    """Names of passes and rules to leave out."""
    opset: int | None
    """Convert to this opset first, and fuse into its operators. Attention then gets to assume regular inputs."""
    force_opset: bool
    """Go all the way to `opset`, even if onnxruntime has no kernel there for one of the operators."""
    size_budget: int | None
    """Bytes by which folding may grow the model; by default 1% of its weights, and at least 4 KiB."""
    densify: bool
    """Store every sparse tensor dense, whatever the budget."""
    sparsify: bool
    """Store mostly-zero weights sparse."""
    instruments: Iterable[Instrument]


def manager_for(options: Options) -> PassManager:
    for name in options.keys() - Options.__annotations__.keys():
        raise unknown_name("option", name, Options.__annotations__)
    if options.get("densify") and options.get("sparsify"):
        raise UsageError("densify and sparsify undo each other: choose one")
    chosen = options.get("passes")
    passes: list[PassLike] = []
    if (opset := options.get("opset")) is not None:
        passes += [inline_functions] if chosen is None else []  # calls settle the attributes that adapters read
        passes.append(convert_opset.configured(opset=check_opset(opset), force=options.get("force_opset", False)))
        passes.append(assume_regular_attention)
    if options.get("densify"):
        passes.append(densify.configured(force=True))
    passes += [DEFAULT] if chosen is None else [chosen] if isinstance(chosen, str) else chosen
    if options.get("sparsify"):
        passes.append(sparsify)
    return PassManager(
        passes,
        instruments=options.get("instruments", ()),
        skip=options.get("skip", ()),
        size_budget=options.get("size_budget"),
    )
