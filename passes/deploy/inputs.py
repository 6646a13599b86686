"""Graph inputs that are really weights, and unused ones."""

from graphopt.ir import Model
from graphopt.manager import Context, graph_pass


@graph_pass
def freeze_initializers(model: Model, context: Context) -> None:
    """Turn initializers that are also graph inputs, as old exporters wrote them, into constants."""
    frozen = [value for value in model.graph.inputs if value.initializer is not None and not value.mutable]
    for value in frozen:
        model.graph.freeze_input(value)
    context.count("freeze_initializers", len(frozen))


@graph_pass
def suggest_freezing(model: Model, context: Context) -> None:
    """Give a hint if initializers that are also graph inputs block constant folding. It changes nothing."""
    count = sum(value.initializer is not None and bool(value.users) for value in model.graph.inputs)
    if count:
        weights = "1 weight is" if count == 1 else f"{count} weights are"
        context.hint(f"{weights} also listed as input, which blocks folding; see --freeze-initializers.")


@graph_pass
def drop_unused_inputs(model: Model, context: Context) -> None:
    """Remove unused graph inputs."""
    for value in model.graph.inputs:
        if not value.users:
            model.graph.remove_input(value)
            context.count("drop_unused_inputs")
