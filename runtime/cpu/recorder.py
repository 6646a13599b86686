"""The tracer: records nodes with views in place of arrays, until it meets one that has to run in Python."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.errors import one_line
from graphopt.ir import DType, Graph, Node, Tensor, Value
from graphopt.runtime.cpu.codegen import ElementType
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.inputs import MAX_READ, Inputs
from graphopt.runtime.cpu.sizes import SizeTable, is_fixed
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import Buffer, Decline, View, is_addressable, is_native, require
from graphopt.runtime.executor.constants import stored
from graphopt.runtime.registry import Step
from graphopt.runtime.strides import Ints

_log = logging.getLogger("graphopt.cpu")

MAX_EVALUATED = 1 << 14
"""The most elements of a value that is computed while recording, rather than in every replay."""


class Implementations(NamedTuple):
    """The available implementations of one node."""

    step: Step | None
    planner: Step | None
    pure: bool
    """Whether the step may run once, while recording, when all its inputs are known."""
    on_sizes: Step | None = None
    """Its rule for short operands whose elements are known, or symbolic."""


class NotComputedYet(Decline):
    """A planner needs the contents of something that this very segment computes."""


class Invalid(Decline):
    """Planning raised an error. That is right only if the node is invalid, so the NumPy kernel has to fail as well."""

    def checked(self, step: Step) -> Step:
        cause = str(self)

        def run(*inputs: Any) -> Any:
            step(*inputs)
            raise RuntimeError(f"graphopt's native planner has a fault, which GRAPHOPT_JIT=0 avoids ({cause})")

        return run


def is_viewable(tensor: Tensor) -> bool:
    return tensor.dtype is not DType.STRING and tensor.dtype.bits >= 8 and is_native(tensor.dtype.numpy)


class RecordingScope(NamedTuple):
    """What the recordings of one plan have in common."""

    engine: Engine
    implementations: Mapping[Node, Implementations]
    control_values: Collection[Value]
    slots: Mapping[Value, int]
    destinations: Mapping[Value, int]


class SegmentRecorder(Tape):
    def __init__(self, scope: RecordingScope, frame: list[Any], size_table: SizeTable) -> None:
        super().__init__(scope.engine)
        self.size_table = size_table
        self.inputs = Inputs(self.size_table, frame)
        self.views: dict[Value, View | None] = {}
        self._scope, self._frame = scope, frame
        self._written: set[Buffer] = set()
        """The caller's buffers, which are inputs of the segment but have no contents yet."""

    def record(self, node: Node) -> None:
        """Plan a node of the outermost graph. If it declines, nothing of it stays behind but its guards."""
        commands, cancelled = len(self.commands), len(self.cancelled)
        try:
            self._plan(node)
        except Exception as problem:
            _log.debug("%s runs with NumPy", self.node if node.bodies else node, exc_info=True)
            del self.commands[commands:], self.cancelled[cancelled:]
            self.loop_depth = 0
            if isinstance(problem, Decline):
                raise
            if isinstance(problem, MemoryError | OverflowError):
                raise Decline from problem
            raise Invalid(f"{type(problem).__name__}: {one_line(problem)}") from problem

    def elements(self, view: View) -> list[int]:
        require(view.size <= (MAX_EVALUATED if view.is_known else MAX_READ))
        buffer = view.buffer
        if view.is_known:
            numbers: list[int] = view.numpy().view(f"i{view.dtype.itemsize}").ravel().tolist()
            return numbers
        if buffer.numbers is not None:
            return view.picked_from(buffer.numbers)
        if buffer.slot is None or not self._is_readable(view):
            raise NotComputedYet
        contents = self.inputs.contents(buffer.slot)
        return contents if view is self.inputs.views[buffer.slot] else view.picked_from(contents)

    def _is_readable(self, view: View) -> bool:
        """Whether it is a short input, or a part of one."""
        slot = view.buffer.slot
        if slot is None or view.buffer in self._written:
            return False
        whole = self.inputs.views[slot]
        return view is whole or (whole.size <= MAX_READ and whole.is_contiguous)

    @property
    def step(self) -> Step:
        assert self.node is not None
        step = self._scope.implementations[self.node].step
        assert step is not None
        return step

    def result(self, output: int | None, shape: Ints, dtype: ElementType, order: Ints | None) -> tuple[View, bool]:
        assert self.node is not None
        value = None if output is None or output >= len(self.node.outputs) else self.node.outputs[output]
        if value is None or (slot := self._scope.destinations.get(value)) is None:
            return self.empty(shape, dtype, order), False
        for holds_past in False, True:
            view = self.inputs.view(slot + holds_past, None)
            if view.size and view.dtype == dtype and view.shape == shape:
                self._written.add(view.buffer)
                return view, holds_past
        return self.empty(shape, dtype), False

    def view_of(self, value: Value) -> View:
        view = self.views.get(value)
        if view is None:
            if (tensor := stored(value)) is not None:
                require(is_viewable(tensor))
                return self.engine.constant(tensor)
            require(value not in self.views)
            view = self.views[value] = self.inputs.view(self._scope.slots[value], value)
        return view

    def inline(self, body: Graph, arguments: Sequence[View | None]) -> list[Any]:
        holder = self.node
        require(len(arguments) == len(body.inputs))
        for value, view in zip(body.inputs, arguments, strict=True):
            self._assign(value, view)
        for node in body.nodes:
            if node.op != "Constant" and any(value.users for value in node.outputs):
                self._plan(node)
        self.node = holder
        return [self.view_of(value) for value in body.outputs]

    def _plan(self, node: Node) -> None:
        implementations = self._scope.implementations.get(node)
        if implementations is None or not (
            implementations.planner
            or implementations.on_sizes
            or (implementations.pure and all(map(self._is_known, node.operands)))
        ):
            raise Decline
        operands = [None if value is None else self.view_of(value) for value in node.inputs]
        self.node = node
        results: Any = self._evaluate(implementations, operands) or self._on_sizes(node, implementations, operands)
        if results is None:
            if implementations.planner is None:
                raise Decline
            results = implementations.planner(self, *operands)
        results = results if isinstance(results, tuple | list) else (results,)
        views = [*results, *[None] * len(node.outputs)][: len(node.outputs)]
        for value, view in zip(node.outputs, views, strict=True):
            require(not value.users if view is None else is_addressable(view.shape, view.dtype))
        for value, view in zip(node.outputs, views, strict=True):
            self._assign(value, view)

    def _is_known(self, value: Value) -> bool:
        """It looks at no input, so that the recording does not come to depend on one for nothing."""
        if (tensor := stored(value)) is not None:
            return tensor.size <= MAX_EVALUATED
        return (view := self.views.get(value)) is not None and view.is_known

    def _evaluate(self, implementations: Implementations, operands: Sequence[View | None]) -> list[View | None] | None:
        """Run the NumPy kernel now, if its inputs are small and known."""
        if not implementations.pure or not all(
            view is None or (view.is_known and view.size <= MAX_EVALUATED) for view in operands
        ):
            return None
        results = self.step(*[None if view is None else view.numpy() for view in operands])
        results = results if type(results) is tuple else (results,)
        require(all(array is None or (type(array) is np.ndarray and is_native(array.dtype)) for array in results))
        if any(array is not None and array.size > MAX_EVALUATED for array in results) and implementations.planner:
            return None
        return [None if array is None else View.of(array) for array in results]

    def _on_sizes(self, node: Node, implementations: Implementations, operands: Sequence[View | None]) -> View | None:
        """Arithmetic on sizes becomes entries of the table. So does that on inputs, if it goes on to decide a shape."""
        if implementations.on_sizes is None:
            return None
        is_control = node.outputs[0] in self._scope.control_values
        for view in filter(None, operands):
            if not is_fixed(*view.shape, *view.strides, view.offset) or view.size > MAX_READ:
                return None
            if not (view.is_known or view.buffer.numbers is not None or (is_control and self._is_readable(view))):
                return None
        try:
            result: View = implementations.on_sizes(self, *operands)
        except Decline:
            return None
        return result

    def _assign(self, value: Value, view: View | None) -> None:
        self.views[value] = view
        if view is not None and not ((user := value.sole_user) and user.graph is value.graph and not user.is_marker):
            view.buffer.shared = True
