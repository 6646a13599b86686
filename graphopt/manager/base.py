"""The `Pass` base class, and passes made from functions."""

from __future__ import annotations

import abc
import copy
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from graphopt.errors import GraphoptError, UsageError, printable, unknown_name
from graphopt.ir import Model, Node

if TYPE_CHECKING:
    from graphopt.manager.context import Context

_T = TypeVar("_T")


class Pass(abc.ABC):
    """A named, in-place transformation of a model. It returns nothing: the graph counts edits by itself.

    A subclass is named after its class, in snake case, and documented by its docstring.
    """

    is_pipeline = False
    """Whether it only runs its parts, and so is neither recorded nor announced to instruments."""

    @property
    def name(self) -> str:
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def doc(self) -> str:
        return inspect.cleandoc(self.__doc__ or "")

    @property
    def summary(self) -> str:
        """The first paragraph of `doc`, on one line."""
        return " ".join(self.doc.partition("\n\n")[0].split())

    @property
    def parts(self) -> Sequence[Pass]:
        """The passes or rules that it is made of."""
        return ()

    @abc.abstractmethod
    def run(self, model: Model, context: Context) -> None: ...

    def walk(self) -> Iterator[Pass]:
        """Itself, then its parts at every depth."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Group(Pass):
    """A pass made of others, under a name of its own."""

    def __init__(self, parts: Iterable[Pass], name: str, doc: str) -> None:
        self._parts = tuple(parts)
        self._name = name
        self.__doc__ = doc or type(self).__doc__

    @property
    def name(self) -> str:
        return self._name

    @property
    def parts(self) -> Sequence[Pass]:
        return self._parts

    def with_parts(self, parts: Iterable[Pass]) -> Self:
        """A copy that is made of other parts."""
        group = copy.copy(self)
        group._parts = tuple(parts)
        return group


class FunctionPass(Pass):
    """A function of the model, and of the context if it needs a second argument. Keyword-only ones are its options."""

    def __init__(self, function: Callable[..., object], options: dict[str, Any] | None = None) -> None:
        self.function = function
        self.options = options or {}
        self.__doc__ = function.__doc__
        parameters = inspect.signature(function).parameters.values()
        self.option_parameters = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._takes_context = any(p.default is p.empty or p.name == "context" for p in positional[1:2])

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def configured(self, **options: Any) -> FunctionPass:
        """The same pass with options set."""
        for option in options:
            if option not in self.option_parameters:
                raise unknown_name(f"option of {self.name}", option, self.option_parameters)
        return FunctionPass(self.function, self.options | options)

    def run(self, model: Model, context: Context) -> None:
        self.function(*((model, context) if self._takes_context else (model,)), **self.options)


def graph_pass(function: Callable[..., object]) -> FunctionPass:
    """Make a pass of `function(model)` or `function(model, context)`, under its name and docstring."""
    return FunctionPass(function)


def as_pass(item: Pass | Callable[..., object]) -> Pass:
    if isinstance(item, Pass):
        return item
    if isinstance(item, type) and issubclass(item, Pass):
        return item()
    if callable(item):
        return FunctionPass(item)
    raise UsageError(f"a pass is a Pass, a rule or a function, not {type(item).__name__}")


@overload
def listed(items: Iterable[_T] | None) -> list[_T]: ...
@overload
def listed(items: _T) -> list[_T]: ...
def listed(items: object) -> list[Any]:
    """Wrap a single item in a list. A string is one item, not a sequence of characters."""
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


class PassError(GraphoptError):
    """A pass raised. The original exception is the `__cause__`."""

    def __init__(self, pass_name: str, node: str | None, problem: str) -> None:
        super().__init__(pass_name, node, problem)
        self.pass_name = pass_name
        self.node = node

    @classmethod
    def from_exception(cls, pass_name: str, error: Exception, node: Node | None = None) -> PassError:
        node = node or _current_node(error)
        problem = str(error) if isinstance(error, GraphoptError) else f"{type(error).__name__}: {error}"
        return cls(pass_name, str(node) if node else None, printable(problem))

    def __str__(self) -> str:
        return f"pass {self.pass_name!r} failed{f' at {self.node}' if self.node else ''}: {self.args[2]}"


def _current_node(error: Exception) -> Node | None:
    """The node that the outermost frame of the failed pass was working on, found among its local variables."""
    trace = error.__traceback__
    while trace is not None:
        local = trace.tb_frame.f_locals
        for candidate in (local.get("node"), *local.values()):
            if isinstance(candidate, Node):
                return candidate
        trace = trace.tb_next
    return None
