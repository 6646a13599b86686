"""An operator's definition: all that graphopt knows about it, in one object."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, TypedDict, TypeVar

from graphopt.ir.kernel import Kernel
from graphopt.ir.schema import OperatorSchema
from graphopt.ir.traits import Trait, with_implied

if TYPE_CHECKING:
    from graphopt.builder.ops import Ops
    from graphopt.ir.domain import Domain
    from graphopt.ir.dtype import DType
    from graphopt.ir.node import Node
    from graphopt.shapes.context import ContentsRule, ShapeRule, ShapesRule, TypesRule

_P = ParamSpec("_P")
_R = TypeVar("_R")
_F = TypeVar("_F", bound=Callable[..., Any])


class Facts(TypedDict, total=False):
    """The optional keywords of a definition. `Operator` explains each."""

    traits: Collection[Trait]
    shapes: ShapesRule
    dtypes: Callable[[Node], Sequence[DType]]
    cost: Callable[[Node], tuple[int, int]]
    packed: Callable[[Node], Mapping[int, int]]
    sample: Any
    opset: int
    since: int


@dataclass(eq=False, repr=False)
class Operator(Generic[_P, _R]):
    """An operator's definition. It needs a signature, and an expansion or a kernel. The rest can be derived.

    Called with a builder, as in `ConvRelu(op, x, w, group=2)`, it makes a node and returns its outputs.
    """

    op: str
    """`Relu`, or `domain::Name`."""
    traits: Collection[Trait] = frozenset()
    _: KW_ONLY
    schema: OperatorSchema | None = None
    """None for a standard operator, whose versions are in onnx's table."""
    since: int = 1
    """The version of its domain from which it holds."""
    expansion: Callable[..., Any] | None = None
    """Given a builder, the inputs and the attributes, it computes the outputs with other operators."""
    opset: int = 13
    """The lowest opset of the default domain for which the expansion is written."""
    dtypes: Callable[[Node], Sequence[DType]] | None = None
    """The element type of each output, where the signature leaves it open."""
    shape: ShapeRule | None = None
    """The shape that all outputs have."""
    shapes: ShapesRule | None = None
    """The shape of each output."""
    types: TypesRule | None = None
    """The whole type of each output, for those that are not plain tensors."""
    contents: ContentsRule | None = None
    """The elements of short integer outputs, all in a row."""
    cost: Callable[[Node], tuple[int, int]] | None = None
    """A node's multiply-adds, and its other operations."""
    packed: Callable[[Node], Mapping[int, int]] | None = None
    """For each input that packs several parameters into one element, how many parameters it holds."""
    input_ranks: Mapping[int, int] = field(default_factory=dict)
    """By slot, the ranks that the standard asks for where our kernels take any."""
    size_inputs: Collection[int] = ()
    """The slots whose contents set the size of the result."""
    factor_inputs: Collection[int] = ()
    """The slots whose contents multiply it."""
    sample: Any = None
    """How to generate an instance for tests: a function from a NumPy generator to a `Call`, or the name of an operator
    that takes the same inputs and attributes."""
    kernels: dict[str, Kernel] = field(default_factory=dict)
    """By the name of a provider. The one under "" serves every provider that can run it."""
    domain: Domain | None = None

    def __post_init__(self) -> None:
        self.traits = with_implied(self.traits)

    def __call__(self, op: Ops, /, *inputs: _P.args, **attributes: _P.kwargs) -> _R:
        parameters = self.schema.outputs if self.schema else ()
        node = op.node(self, *inputs, outputs=max(len(parameters), 1), **attributes)  # type: ignore[arg-type]
        for parameter, value in zip(parameters, node.outputs, strict=False) if not node.alive else ():
            value.omitted = parameter.optional
        return node.outputs if len(parameters) > 1 else node.output  # type: ignore[return-value]

    def kernel(
        self, provider: str = "", *, host_inputs: Collection[int] = (), host_outputs: Collection[int] = ()
    ) -> Callable[[_F], _F]:
        """A decorator that attaches a kernel, written as for `graphopt.kernel`, for one provider or for any."""

        def attach(function: _F) -> _F:
            self.kernels[provider] = Kernel(self.op, 0, function, frozenset(host_inputs), frozenset(host_outputs))
            return function

        return attach

    def __reduce__(self) -> str:
        """By name, like the function that it was made from."""
        return self.op.rpartition("::")[2]

    def __repr__(self) -> str:
        return f"<Operator {self.op}>"


Definitions: TypeAlias = list[Operator[..., Any]]
