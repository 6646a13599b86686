"""An execution plan: ordered steps over numbered slots, which are either interpreted or compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphopt.ir import Node, Value
from graphopt.runtime.devices.device import Device
from graphopt.runtime.executor.errors import blame
from graphopt.runtime.executor.monitors import Monitors
from graphopt.runtime.registry import Step

MONITORS = 0
"""The slot that holds the run's monitors, for the steps that run other plans. A plan's inputs follow it."""

MAX_COMPILED_STEPS = 20_000
"""Python's compiler takes as long for one step as a hundred runs save, and kilobytes of memory."""


class Instruction(NamedTuple):
    """Slots from 0 up belong to one run. Negative ones are the plan's constants, counted from the end."""

    node: Node
    step: Step
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    frees: tuple[int, ...]


@dataclass(eq=False, repr=False)
class Plan:
    """How to compute some values from others. It holds nothing of a run, so that threads can share it.

    `run(monitors, *inputs)` gives the outputs as a list. It starts out interpreting the instructions. A plan that is
    run again becomes one straight-line Python function, so only those that repay the compilation wait for it.
    """

    inputs: tuple[Value, ...]
    input_devices: tuple[Device | None, ...]
    """Where each input is read. None if any place will do."""
    outputs: tuple[Value, ...]
    instructions: Sequence[Instruction]
    results: tuple[int, ...]
    slot_count: int
    constants: list[Any]
    runner: Callable[..., list[Any]] | None = None
    """A provider's own way to run it."""

    def __post_init__(self) -> None:
        self._blank = [None] * (self.slot_count - 1 - len(self.inputs)) + self.constants
        self._has_run = False
        self._compiled: Callable[..., list[Any]] | None = None

    def run(self, monitors: Monitors, *inputs: Any, buffers: Sequence[Any] = ()) -> list[Any]:
        """`buffers` has an array or None for each output. An output that was written to its array is that array."""
        if monitors or buffers:
            for monitor in monitors:
                monitor.enter()
            if self.runner is not None and not any(monitor.needs_values for monitor in monitors):
                return self.runner(monitors, *inputs, buffers=buffers)
        elif (run := self.runner or self._compiled) is not None:
            return run(monitors, *inputs)
        elif self._has_run and len(self.instructions) <= MAX_COMPILED_STEPS:
            self._compiled = _compile(self)
            return self._compiled(monitors, *inputs)
        self._has_run = True
        frame = self.frame(monitors, inputs)
        interpret(self.instructions, frame)
        return [frame[slot] for slot in self.results]

    def frame(self, monitors: Monitors, inputs: Sequence[Any]) -> list[Any]:
        """The slots of a new run."""
        return [monitors, *inputs, *self._blank]


def interpret(instructions: Sequence[Instruction], frame: list[Any]) -> None:
    """Interpret a plan's instructions, or any range of them."""
    read, monitors = frame.__getitem__, frame[MONITORS]
    for node, step, reads, writes, frees in instructions:
        inputs = [*map(read, reads)]
        if monitors:
            for monitor in monitors:
                monitor.before(node)
        try:
            outputs = step(*inputs)
        except Exception as problem:
            raise blame(node, _operands(node, reads, inputs), problem)  # noqa: B904
        if monitors or type(outputs) is tuple or len(writes) != 1:
            outputs = _exactly(outputs, len(writes))
            for monitor in reversed(monitors):
                monitor.after(node, _operands(node, reads, inputs), outputs)
            for index, slot in enumerate(writes):
                frame[slot] = outputs[index]
        else:
            frame[writes[0]] = outputs
        outputs = None
        for slot in frees:
            frame[slot] = None


def _exactly(result: Any, count: int) -> tuple[Any, ...]:
    """A step may return more outputs than its node has, or leave out unwanted ones at the end."""
    outputs = result if type(result) is tuple else (result,)
    return outputs if len(outputs) == count else (outputs + (None,) * count)[:count]


def _operands(node: Node, reads: Sequence[int], inputs: Sequence[Any]) -> Sequence[Any]:
    """What a step received for the node's inputs, without the monitors and the captured values."""
    return inputs[1 : 1 + len(node.inputs)] if reads and reads[0] == MONITORS else inputs


def _compile(plan: Plan) -> Callable[..., list[Any]]:
    """One line for each instruction. The source is made of fixed words and numbers: nothing in it is a model's text."""
    instructions, constants = plan.instructions, plan.constants

    def names(slots: Sequence[int]) -> str:
        return "".join(f"v{slot}, " if slot >= 0 else f"c{-slot}, " for slot in slots)

    def explain(problem: Exception, variables: dict[str, Any]) -> Exception:
        assert problem.__traceback__ is not None
        node, _, reads, _, _ = instructions[problem.__traceback__.tb_lineno - len(header) - 1]
        inputs = [variables.get(f"v{slot}") if slot >= 0 else constants[slot] for slot in reads]
        return blame(node, _operands(node, reads, inputs), problem)

    header = [f"def run({names(range(1 + len(plan.inputs)))}):", " try:"]
    lines = [*header]
    scope: dict[str, Any] = {"exactly": _exactly, "explain": explain}
    scope.update((f"c{index}", constant) for index, constant in enumerate(reversed(constants), 1))
    for index, (_, step, reads, writes, frees) in enumerate(instructions):
        scope[f"s{index}"] = step
        call = f"s{index}({names(reads)})"
        if len(writes) == 1:
            result = f"v{writes[0]}"
            line = f"  {result} = {result}[0] if type({result} := {call}) is tuple else {result}"
        else:
            line = f"  ({names(writes)}) = exactly({call}, {len(writes)})"
        lines.append(line + "".join(f"; v{slot} = None" for slot in frees))
    lines += [
        f"  return [{names(plan.results)}]",
        " except Exception as problem:",
        "  raise explain(problem, locals())",
    ]
    exec(compile("\n".join(lines), "<graphopt plan>", "exec"), scope)
    run: Callable[..., list[Any]] = scope.pop("run")
    return run
