"""A value: a graph input, an initializer or the output of a node."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy.typing as npt

from graphopt.ir.dims import Dim, Shape
from graphopt.ir.dtype import Array, DType, DTypeLike
from graphopt.ir.notes import NO_NOTES
from graphopt.ir.tensor import SparseTensor, Tensor
from graphopt.ir.types import TensorType, Type

if TYPE_CHECKING:
    from graphopt.ir.graph import Graph
    from graphopt.ir.node import Node

MAX_CONTENTS = 64
"""Integer and boolean tensors of up to this many elements carry their contents."""

NOBODY: Mapping[Any, Any] = MappingProxyType({})

WITH_CONTENTS = frozenset(dtype for dtype in DType if dtype.is_integer or dtype is DType.BOOL)
_ONLY_INT = frozenset({int})
_CONSTANT_FORMS = {"float": DType.FLOAT, "int": DType.INT64, "string": DType.STRING}


class Value:
    """An SSA value: an edge of the dataflow graph. It is compared by identity; its name is made unique on saving.

    `type` and `contents` are facts that hold in every run; shape inference finds them. `declared` is what the file
    says, which may be stale, and is what gets saved.
    """

    __slots__ = (
        "_annotation",
        "_contents",
        "_graph",
        "_is_input",
        "_producer",
        "_tensor",
        "_users",
        "declared",
        "mutable",
        "name",
        "notes",
        "omitted",
        "type",
    )

    def __init__(self, name: str = "", type: Type | None = None) -> None:
        self.name = name
        self.type = type
        self.declared: Type | None = None
        self.notes = NO_NOTES
        self.omitted = False
        """An optional output that the file leaves out. It is saved only if it gains a user."""
        self.mutable = False
        """An initializer that training replaces, so it is not a constant."""
        self._graph: Graph | None = None
        self._producer: Node | None = None
        self._tensor: Tensor | None = None
        self._is_input = False
        self._contents: tuple[Dim, ...] | None = None
        self._annotation: Node | None = None
        self._users: Mapping[Node, Any] = NOBODY  # this value's row of the networkx adjacency

    @staticmethod
    def of(data: Tensor | npt.ArrayLike, dtype: DTypeLike | None = None, *, name: str = "") -> Value:
        """Make a constant. It becomes an initializer of the first graph that uses it."""
        tensor = data if isinstance(data, Tensor) else Tensor(data, dtype)
        value = Value(name, TensorType(tensor.dtype, tensor.shape))
        value._tensor = tensor
        return value

    @property
    def graph(self) -> Graph | None:
        """The graph that defines it; None before it is inserted and after it is removed."""
        return self._graph

    @property
    def producer(self) -> Node | None:
        return self._producer

    @property
    def users(self) -> Collection[Node]:
        """A live view of the nodes that read it, at any depth. A graph output has the graph's end marker among them."""
        return self._users.keys()

    @property
    def sole_user(self) -> Node | None:
        return next(iter(self._users)) if len(self._users) == 1 else None

    @property
    def is_input(self) -> bool:
        return self._is_input

    @property
    def is_output(self) -> bool:
        """Whether its graph returns it, or something outside the graph reads it by name."""
        graph = self._graph
        return graph is not None and (graph._end in self._users or graph._pins in self._users)

    @property
    def is_wanted(self) -> bool:
        """False for an optional output that is omitted and that nothing reads. It need not be computed."""
        return not self.omitted or bool(self._users)

    @property
    def initializer(self) -> Tensor | None:
        """Its stored data, which for an input is only a default."""
        return self._tensor

    @property
    def constant(self) -> Tensor | None:
        """Its data, if that is the same in every run: an initializer that nothing can override, or a Constant."""
        if self._tensor is not None:
            return None if self._is_input or self.mutable else self._tensor
        if self._producer is not None and self._producer.op == "Constant":
            return _constant_of(self._producer)
        return None

    @property
    def array(self) -> Array | None:
        """The data of a dense constant, read-only."""
        tensor = self.constant
        return None if tensor is None or isinstance(tensor, SparseTensor) else tensor.numpy()

    @property
    def contents(self) -> tuple[Dim, ...] | None:
        """The elements of a short integer or boolean tensor in row-major order, as numbers or expressions."""
        if self._contents is None and self._tensor is not None:
            tensor = self.constant
            if tensor and tensor.dtype in WITH_CONTENTS and tensor.size <= MAX_CONTENTS:
                self._contents = tuple(map(int, tensor.numpy().ravel().tolist()))
        return self._contents

    @contents.setter
    def contents(self, contents: tuple[Dim, ...] | None) -> None:
        self._contents = contents

    @property
    def ints(self) -> tuple[int, ...] | None:
        """Its contents, if all of them are known numbers."""
        contents = self._contents if self._tensor is None else self.contents
        known = contents is not None and _ONLY_INT.issuperset(map(type, contents))
        return contents if known else None  # type: ignore[return-value]

    @property
    def dtype(self) -> DType:
        """The element type of a tensor; UNDEFINED, which is false, if it is unknown or this is not a tensor."""
        found = self.type
        return found.dtype if type(found) is TensorType else DType.UNDEFINED

    @property
    def shape(self) -> Shape | None:
        found = self.type
        return found.shape if type(found) is TensorType else None

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """Its shape, if every size is a known number."""
        shape = self.shape
        known = shape is not None and _ONLY_INT.issuperset(map(type, shape))
        return shape if known else None  # type: ignore[return-value]

    @property
    def rank(self) -> int | None:
        found = self.type
        return len(found.shape) if type(found) is TensorType and found.shape is not None else None

    @property
    def is_annotated(self) -> bool:
        """Whether it has a quantization annotation, which may be empty."""
        return self._annotation is not None

    @property
    def quantization(self) -> dict[str, Value]:
        """The parameters in its quantization annotation, by key."""
        node = self._annotation
        return dict(zip(node.attributes["keys"], node.operands, strict=True)) if node else {}

    def __repr__(self) -> str:
        return f"Value({self.name!r}, {self.type})"


def _constant_of(node: Node) -> Tensor | None:
    for name, content in node.attributes.items():
        if isinstance(content, Tensor):
            return content
        dtype = _CONSTANT_FORMS.get(name.removeprefix("value_").removesuffix("s"))
        if dtype and isinstance(content, int | float | str | tuple):
            return Tensor(content, dtype)
    return None
