"""Inputs that are really weights, and inputs that nothing reads."""

from graphopt.ir import Model
from graphopt.manager import Context, graph_pass


@graph_pass
def freeze_initializers(model: Model, context: Context) -> None:
    """Make constants of the weights that are also listed as inputs, as old exporters wrote them."""
    frozen = [value for value in model.graph.inputs if value.initializer is not None and not value.mutable]
    for value in frozen:
        model.graph.freeze_input(value)
    context.count("freeze_initializers", len(frozen))


@graph_pass
def suggest_freezing(model: Model, context: Context) -> None:
    """Change nothing, but say so if weights that are listed as inputs stand in the way."""
    count = sum(value.initializer is not None and bool(value.users) for value in model.graph.inputs)
    if count:
        weights = "1 weight is" if count == 1 else f"{count} weights are"
        context.hint(f"{weights} also listed as input, which blocks folding; see --freeze-initializers.")


@graph_pass
def drop_unused_inputs(model: Model, context: Context) -> None:
    """Remove the inputs that nothing reads."""
    for value in model.graph.inputs:
        if not value.users:
            model.graph.remove_input(value)
            context.count("drop_unused_inputs")
