"""Walks nodes with views in place of arrays, until it meets one that has to run in Python."""

from __future__ import annotations

import logging
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.errors import one_line
from graphopt.ir import Array, DType, Graph, Node, Tensor, Value
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.history import History, Outcome, unchanged
from graphopt.runtime.cpu.precedents import can_be_copied, follow, situation
from graphopt.runtime.cpu.tape import Tape
from graphopt.runtime.cpu.view import NATIVE_TYPES, Buffer, Decline, View, is_addressable, require
from graphopt.runtime.executor.constants import stored
from graphopt.runtime.registry import Step

_log = logging.getLogger("graphopt.cpu")

MAX_READ = 64
"""The most elements of an input whose contents a recording may depend on."""

MAX_EVALUATED = 1 << 14
"""The most elements of a value that is computed while recording, rather than in every replay."""


class Ways(NamedTuple):
    """How a node can be carried out."""

    step: Step | None
    planner: Step | None
    pure: bool
    """Whether the step may run once, while recording, when all its inputs are known."""
    kind: str | None = None
    """Equal for nodes that the planner treats alike."""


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
    return tensor.dtype is not DType.STRING and tensor.dtype.bits >= 8 and tensor.dtype.numpy in NATIVE_TYPES


class Recorder(Tape):
    def __init__(
        self,
        engine: Engine,
        ways: Mapping[Node, Ways],
        steering: Collection[Value],
        slots: Mapping[Value, int],
        frame: list[Any],
        history: History,
    ) -> None:
        super().__init__(engine)
        self.frame = frame
        self.views: dict[Value, View | None] = {}
        self.inputs: dict[int, View | None] = {}
        """By slot, the arrays whose layout the recording depends on."""
        self.read_inputs: dict[int, None] = {}
        """The slots whose contents it depends on, too."""
        self._ways, self._steering, self._slots = ways, steering, slots
        self._history = history
        self._planned: set[Node] = set()
        self._precedents: dict[Hashable, Outcome] = {}
        self._draft = Outcome([], [])

    def record(self, node: Node) -> None:
        """Plan a node of the outermost graph. If it declines, nothing of it stays behind."""
        commands, cancelled = len(self.commands), len(self.cancelled)
        try:
            self._plan(node)
        except Exception as problem:
            _log.debug("%s runs with NumPy", self.node if node.bodies else node, exc_info=True)
            del self.commands[commands:], self.cancelled[cancelled:]
            self._draft, self.loop_depth = Outcome([], []), 0
            if isinstance(problem, Decline):
                raise
            if isinstance(problem, MemoryError):
                raise Decline from problem
            raise Invalid(f"{type(problem).__name__}: {one_line(problem)}") from problem

    def read(self, view: View) -> Array:
        if view.is_known:
            return view.numpy()
        require(view.size <= MAX_READ)
        slot = view.buffer.slot
        if slot is None:
            raise NotComputedYet
        array: Array = self.frame[slot]
        if view is not self.inputs[slot]:
            if array.size > MAX_READ or not array.flags.c_contiguous:
                raise NotComputedYet
            array = view.over(array)
        self.read_inputs[slot] = None
        self._draft.is_repeatable = False
        return array.copy()

    @property
    def step(self) -> Step:
        assert self.node is not None
        step = self._ways[self.node].step
        assert step is not None
        return step

    def pure_step(self, node: Node) -> Step:
        ways = self._ways.get(node)
        if ways is None or ways.step is None or not ways.pure:
            raise Decline
        return ways.step

    def view_of(self, value: Value) -> View:
        return self._operand(value)

    def inline(self, body: Graph, arguments: Sequence[View]) -> list[Any]:
        holder = self.node
        require(len(arguments) == len(body.inputs))
        for value, view in zip(body.inputs, arguments, strict=True):
            self._assign(value, view)
        for node in body.nodes:
            if node.op != "Constant" and any(value.users for value in node.outputs):
                self._plan(node)
        self.node = holder
        return [self._operand(value) for value in body.outputs]

    def _plan(self, node: Node) -> None:
        ways = self._ways.get(node)
        if ways is None or not (ways.planner or (ways.pure and all(map(self._may_be_known, node.operands)))):
            raise Decline
        views, constants = self.views, self._history.constants
        operands = [
            None if value is None else views.get(value) or constants.get(value) or self._operand(value)
            for value in node.inputs
        ]
        # In an unrolled loop, only the first trip has a history.
        has_history = not node.bodies and node not in self._planned
        self._planned.add(node)
        outcome = self._history.outcomes.get(node) if has_history else None
        if outcome is not None and outcome.holds_for(operands, self):
            self.commands += outcome.commands
            self.cancelled += outcome.cancelled
            views.update(zip(node.outputs, outcome.results, strict=True))  # their buffers are marked already
            return
        outcome = self._plan_anew(node, ways, operands, outcome)
        if has_history:
            self._history.outcomes[node] = outcome
        for value, view in zip(node.outputs, outcome.results, strict=True):
            self._assign(value, view)

    def _plan_anew(self, node: Node, ways: Ways, operands: list[View | None], earlier: Outcome | None) -> Outcome:
        commands, cancelled, enclosing = len(self.commands), len(self.cancelled), self._draft
        self.node = node
        self._draft = outcome = Outcome(operands, [] if earlier is None else earlier.buffers[::-1])
        results: Any = self._evaluate(node, ways, operands) if ways.pure else None
        key = situation(ways.kind, operands) if results is None and ways.kind and not self.loop_depth else None
        if (precedent := self._precedents.get(key)) is not None:
            copies, results = follow(precedent, outcome, node)
            self.commands += copies
        elif results is None:
            if ways.planner is None:
                raise Decline
            results = ways.planner(self, *operands)
        results = results if isinstance(results, tuple | list) else (results,)
        for index, value in enumerate(node.outputs):
            view = results[index] if index < len(results) else None
            require(not value.users if view is None else is_addressable(view.shape, view.dtype))
            outcome.results.append(view if earlier is None else unchanged(earlier.results[index], view))
        outcome.commands, outcome.cancelled = self.commands[commands:], self.cancelled[cancelled:]
        if key is not None and precedent is None and can_be_copied(outcome):
            self._precedents[key] = outcome
        self._draft = enclosing
        return outcome

    def _temporary(self, nbytes: int) -> Buffer:
        return self._draft.temporary(nbytes)

    def _may_be_known(self, value: Value) -> bool:
        """A quick test that looks at no input, so that the recording does not come to depend on one for nothing."""
        if value in self.views:
            view = self.views[value]
            return view is not None and (view.is_known or value in self._steering)
        return value in self._steering if (tensor := stored(value)) is None else tensor.size <= MAX_EVALUATED

    def _evaluate(self, node: Node, ways: Ways, operands: Sequence[View | None]) -> list[View | None] | None:
        """Run the NumPy kernel now, if its inputs are small, and known or worth depending on."""
        for value, view in zip(node.inputs, operands, strict=True):
            if view is not None and not (view.size <= MAX_EVALUATED if view.is_known else self._steers(value, view)):
                return None
            if view is not None and not view.is_known and node.output not in self._steering:
                return None
        assert ways.step is not None
        results = ways.step(*[None if view is None else self.read(view) for view in operands])
        results = results if type(results) is tuple else (results,)
        require(all(array is None or (type(array) is np.ndarray and array.dtype in NATIVE_TYPES) for array in results))
        if any(array is not None and array.size > MAX_EVALUATED for array in results) and ways.planner:
            return None
        return [None if array is None else View.of(array) for array in results]

    def _steers(self, value: Value | None, view: View) -> bool:
        return view.buffer.slot is not None and value in self._steering and view.size <= MAX_READ

    def _operand(self, value: Value) -> View:
        view = self.views.get(value)
        if view is None:
            if (tensor := stored(value)) is not None:
                require(is_viewable(tensor))
                view = self._history.constants[value] = self.engine.constant(tensor)
                return view
            require(value not in self.views)
            view = self.views[value] = self._input(value)
        return view

    def _input(self, value: Value) -> View:
        slot = self._slots[value]
        array = self.frame[slot]
        require(type(array) is np.ndarray)
        self.inputs[slot] = None
        width = array.itemsize
        require(array.dtype in NATIVE_TYPES and is_addressable(array.shape, array.dtype))
        require(not any(stride % width for stride in array.strides))
        strides = tuple([stride // width for stride in array.strides])
        view = View(Buffer(array.nbytes, slot=slot), array.dtype, array.shape, strides)
        if (earlier := self._history.inputs.get(value)) is not None and earlier.is_like(view):
            view = earlier
        self.inputs[slot] = self._history.inputs[value] = view
        return view

    def _assign(self, value: Value, view: View | None) -> None:
        self.views[value] = view
        if view is not None and not ((user := value.sole_user) and user.graph is value.graph and not user.is_marker):
            view.buffer.shared = True
