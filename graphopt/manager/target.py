"""`Target`: the runtime or chip to optimize for. It says which nodes are legal, and which forms are better."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from graphopt.errors import UsageError, unknown_name
from graphopt.ir import Array, DType, Node, Value
from graphopt.ir.conformance import typed_parameters
from graphopt.ir.schema import find_schema, newest_opsets, operators, versions
from graphopt.manager.base import Pass, listed
from graphopt.manager.instruments import Rewrite

Limit: TypeAlias = Callable[[Node], str | None]
"""A legality check: returns why a node is illegal, or None."""

Objection: TypeAlias = Callable[[Rewrite], str | None]
"""A profitability check: returns why a rewrite would make the model worse, or None."""

Runner: TypeAlias = Callable[[str], Callable[[Mapping[str, Array]], Sequence[Any]]]
"""Loads the model at a path, and gives a function from feeds to its outputs, in order."""

_ADDED_TO = ("without_operators", "without_types", "limits", "objections", "skip", "rules", "before", "after")
_ONLY_INT64 = frozenset({DType.INT64})


@dataclass(frozen=True, kw_only=True)
class IntegerForms:
    """How to write a quantized model so that a runtime uses its integer kernels. The defaults are onnxruntime's."""

    convolution_outputs: bool = True
    """Whether a convolution needs its output and its bias quantized too."""
    symmetric: bool = False
    """Whether it supports only signed integers, with zero points of 0."""
    saturates: bool = True
    """Whether it may run on an x86 processor without VNNI, for which 8-bit weights must keep to 7 bits."""
    dynamic: Literal["explicit", "implicit"] | None = "explicit"
    """Whether it takes DynamicQuantizeLinear, quantizes the input of an 8-bit weight by itself, or does neither."""
    block_size: int = 32
    """How many 4-bit weights share a scale."""
    whole_blocks: bool = False
    """Whether the block size must divide a layer's number of inputs."""
    private_weights: bool = True
    """Whether it fuses only a weight that nothing else reads."""
    dynamic_lstm: bool = False
    """Whether it has `com.microsoft::DynamicQuantizeLSTM`."""
    forms_gemm: bool = True
    """Whether it turns a MatMul and an Add into a Gemm that it then runs in float."""
    gathers_integers: bool = True
    """Whether Gather takes quantized rows. If not, an embedding table has 8 bits, and is dequantized as a whole."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Target:
    """A runtime, a chip or a goal to optimize for. Derive your own from a built-in one, with `extend`."""

    name: str
    doc: str = ""

    # Is this node legal here?
    operators: Collection[str] | None = None
    """The only operators that it supports, as `Relu` or `com.acme::Rope`."""
    without_operators: Collection[str] = ()
    domains: Collection[str] | None = None
    """The only domains that it fully supports, besides ONNX's own."""
    types: Collection[DType | str] | None = None
    """The only element types that it supports. Operands that ONNX fixes as int64, such as a shape, are exempt."""
    without_types: Collection[DType | str] = ()
    max_rank: int | None = None
    max_opset: int | None = None
    dynamic_sizes: bool = True
    limits: Sequence[Limit] = ()
    """Other legality checks, such as on an attribute or on an operand that must be constant."""

    # Is this form better here?
    objections: Sequence[Objection] = ()
    skip: Collection[str] = ()
    """Built-in passes and rules that do not run, unless the user names them."""
    integer_forms: IntegerForms = IntegerForms()
    """For `quantize`."""

    # What it brings
    rules: Sequence[Pass] = ()
    """They share the worklist of the built-in rules, and are tried first."""
    before: Sequence[Pass] = ()
    """They run before the built-in rules."""
    after: Sequence[Pass] = ()
    """They run after the built-in rules, so those cannot undo them."""
    runner: Runner | None = None
    """Runs a model there, for `--verify`. It is called in a process of its own."""

    def __post_init__(self) -> None:
        """Names are checked here, and a type may be given by its name."""
        for key, read in _NAMED.items():
            if (given := getattr(self, key)) is not None:
                object.__setattr__(self, key, frozenset(map(read, listed(given))))
        for key in ("limits", "objections", "rules", "before", "after"):
            object.__setattr__(self, key, tuple(listed(getattr(self, key))))
        if self.max_rank is not None and self.max_rank < 1:
            raise UsageError(f"max_rank must be at least 1, not {self.max_rank}")
        if self.max_opset is not None and not 7 <= self.max_opset <= newest_opsets()[""]:
            raise UsageError(f"max_opset must be from 7 to {newest_opsets()['']}, not {self.max_opset}")

    def extend(self, name: str, **changes: Any) -> Target:
        """A target like this one. Exclusions, limits, objections, skips and passes are added; all else is replaced."""
        fields = [field.name for field in dataclasses.fields(self)]
        for key in sorted(changes.keys() - fields):
            raise unknown_name("field of a target", key, fields)
        added = {key: (*getattr(self, key), *listed(changes[key])) for key in _ADDED_TO if key in changes}
        return dataclasses.replace(self, name=name, **{"doc": "", **changes, **added})

    @functools.cached_property
    def has_limits(self) -> bool:
        """Whether any node or model can be illegal."""
        bounds = self.operators, self.domains, self.types, self.max_rank, self.max_opset
        excludes = self.without_operators or self.without_types or self.limits or not self.dynamic_sizes
        return bool(excludes) or any(bound is not None for bound in bounds)

    def takes_operator(self, op: str) -> bool:
        """`op` is as in `Node.op`."""
        if op in self.without_operators:
            return False
        if op == "Constant" or op.rpartition("::")[0] in (self.domains or ()):
            return True
        return op in self.operators if self.operators is not None else self.domains is None or bool(versions(op))

    def takes_type(self, dtype: DType) -> bool:
        """Whether tensors of this element type are legal."""
        return dtype not in self.without_types and (self.types is None or dtype in self.types)

    def why_illegal(self, node: Node) -> list[str]:
        """The reasons why a node is illegal; empty if it is legal. Shapes must have been inferred."""
        return list(dict.fromkeys(self._problems(node)))

    def _value_problems(self, value: Value) -> Iterator[str]:
        if value.dtype and not self.takes_type(value.dtype):
            yield f"{value.dtype} is not supported"
        if self.max_rank is not None and (value.rank or 0) > self.max_rank:
            yield f"a rank above {self.max_rank} is not supported"
        if not self.dynamic_sizes and not (value.shape is not None and all(type(n) is int for n in value.shape)):
            yield "dynamic sizes are not supported"

    def why_not(self, rewrite: Rewrite) -> str | None:
        """Why a rewrite must not be made. It may leave a problem that its nodes had, but must bring no new one."""
        if (
            rewrite.added
            and self.has_limits
            and (problems := [why for node in rewrite.added for why in self._problems(node)])
        ):
            known = {why for node in rewrite.matched for why in self._problems(node)}
            if new := next((why for why in problems if why not in known), None):
                return f"{new} by the target {self.name}"
        for objection in self.objections:
            if reason := objection(rewrite):
                return reason
        return None

    def needs_expansion(self, node: Node) -> bool:
        """Whether it is illegal because of its operator or form, which expanding it may fix."""
        return not self.takes_operator(node.op) or any(limit(node) for limit in self.limits)

    def _problems(self, node: Node) -> Iterator[str]:
        if not self.takes_operator(node.op):
            yield f"{node.op} is not supported"
        elif self.max_opset and not node.domain and node.is_standard and not find_schema(node.op, self.max_opset):
            yield f"{node.op} is not supported at opset {self.max_opset}"
        if self.types is not None or self.without_types or self.max_rank is not None or not self.dynamic_sizes:
            for value in _data_of(node):
                yield from self._value_problems(value)
        yield from filter(None, (limit(node) for limit in self.limits))

    def __repr__(self) -> str:
        return f"<Target {self.name}>"


TargetLike: TypeAlias = Target | str | os.PathLike[str]
"""A target, the name of a built-in or installed one, or a TOML file."""


def check_operator(op: str) -> str:
    """The name as `Node.op` has it. One in a domain of ONNX must exist."""
    name = op.removeprefix("ai.onnx::")
    if name.rpartition("::")[0] not in newest_opsets() or name in _standard_names():
        return name
    if "." in name and "::" not in name:
        raise UsageError(f"unknown operator {op!r}; did you mean {'::'.join(name.rsplit('.', 1))!r}?")
    same_letters = [other for other in _standard_names() if other.lower() == name.lower()]
    raise unknown_name("operator", op, same_letters or sorted(_standard_names()))


@functools.cache
def _standard_names() -> frozenset[str]:
    return frozenset(operators())


def parse_dtype(given: DType | str) -> DType:
    names = {str(dtype): dtype for dtype in DType if dtype} | {"float32": DType.FLOAT, "float64": DType.DOUBLE}
    if isinstance(given, str) and given.lower() not in names:
        raise unknown_name("type", given, names)
    return names[given.lower()] if isinstance(given, str) else DType(given)


_NAMED: dict[str, Callable[[Any], object]] = {
    "operators": check_operator,
    "without_operators": check_operator,
    "domains": str,
    "types": parse_dtype,
    "without_types": parse_dtype,
    "skip": str,
}


def _data_of(node: Node) -> list[Value]:
    """Its values, but for those that ONNX fixes as int64, such as a shape, and a Cast to or from one of them."""
    exempt = _fixed_as_int64(node)
    if node.op == "Cast":
        source, result = node.operands[0], node.output
        exempt += [source] * (source.producer is not None and source in _fixed_as_int64(source.producer))
        exempt += [result] * all(result in _fixed_as_int64(user) for user in result.users)
    values = [*node.operands, *(value for value in node.outputs if value.is_wanted)]
    return [value for value in values if value not in exempt]


def _fixed_as_int64(node: Node) -> list[Value]:
    return [value for parameter, value in typed_parameters(node) if parameter.dtypes == _ONLY_INT64]
