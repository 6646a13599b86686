"""What the functions of this package accept for a model and for a value."""

from typing import TypeAlias

from graphopt import io
from graphopt.errors import GraphError, UsageError
from graphopt.ir import Model, Value

Source: TypeAlias = Model | io.Source
ValueLike: TypeAlias = Value | str


def as_model(source: Source) -> Model:
    return source if isinstance(source, Model) else io.load(source)


def editable(model: Model) -> Model:
    if not isinstance(model, Model):
        raise UsageError(f"this edits a graphopt.Model in place, not a {type(model).__name__}: see graphopt.load")
    return model


def main_value(model: Model, value: ValueLike) -> Value:
    """A value of the main graph, given itself or by its name."""
    found = value if isinstance(value, Value) else model.graph.value(value)
    if found.graph is not model.graph:
        where = "inside the body of an If, Loop or Scan" if found.graph and found.graph.parent else "not in this model"
        raise GraphError(f"{found.name!r} is {where}: choose a value of the main graph")
    return found


def free_name(name: str, taken: set[str]) -> str:
    """The name, or else that with a number. It is added to `taken`."""
    found, number = name, 0
    while not found or found in taken:
        found = f"{name or 'value'}_{(number := number + 1)}"
    taken.add(found)
    return found
