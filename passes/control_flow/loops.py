"""A common interface to Loop and Scan: their loop-carried values and their scan outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphopt.ir import Graph, Node, Value, dims
from graphopt.passes.common.refutation import has_iterations
from graphopt.passes.control_flow.bodies import drop_outputs, drop_results
from graphopt.rewrite import require


@dataclass(frozen=True, eq=False)
class Carried:
    index: int
    initial: Value
    parameter: Value
    """What the body reads."""
    result: Value
    """What the body hands to the next iteration."""
    final: Value


class Loop:
    """A well-formed Loop or Scan, as it is now. Making one declines for any other."""

    def __init__(self, node: Node) -> None:
        require(len(node.bodies) == 1 and (node.op == "Loop" or node.opset >= 9), "it is of an old kind")
        self.node = node
        self.body: Graph = node.bodies[0]
        # A Loop has a limit and a condition ahead of its carried inputs, and its body returns a condition first.
        self._inputs_from, self._results_from = (2, 1) if node.op == "Loop" else (0, 0)
        parameters, results = self.body.inputs, self.body.outputs[self._results_from :]
        count = len(parameters) - self._inputs_from - node.get("num_scan_inputs", 0)
        initials = node.inputs[self._inputs_from :]
        require(len(initials) == len(parameters) - self._inputs_from and None not in initials, "it is ill-formed")
        require(0 <= count <= len(results) == len(node.outputs), "it is ill-formed")
        require(not any(value.initializer for value in parameters), "its body lists initializers as inputs")
        rows = zip(
            node.operands[-len(initials) :], parameters[self._inputs_from :], results, node.outputs, strict=False
        )
        self.carried = [Carried(index, *row) for index, row in zip(range(count), rows, strict=False)]
        self.stacked = list(zip(results[count:], node.outputs[count:], strict=True))
        """What each iteration yields, and the output that collects it."""

    @property
    def surely_runs(self) -> bool:
        """Whether there is at least one iteration."""
        if self.node.op == "Scan":
            return has_iterations(self.node)
        limit, condition = self.node.input(0), self.node.input(1)
        enough = limit is None or (bool(limit.contents) and min(map(dims.lower_bound, limit.contents or ())) > 0)
        return enough and (condition is None or condition.ints == (1,))

    def removable(self, carried: Sequence[Carried]) -> Sequence[Carried]:
        """Those that may go: before opset 11 a Loop must carry something."""
        must_keep_one = self.node.op == "Loop" and self.node.opset < 11 and len(carried) == len(self.carried)
        return carried[1:] if must_keep_one else carried

    def stop_returning(self, carried: Sequence[Carried], stacked: Sequence[int] = ()) -> None:
        """The first half of `remove`, after which the body's inputs can be replaced."""
        slots = [*(item.index for item in carried), *(len(self.carried) + index for index in stacked)]
        drop_results(self.body, {self._results_from + slot for slot in slots})

    def remove(self, carried: Sequence[Carried], stacked: Sequence[int] = ()) -> None:
        """Take out what `stop_returning` was given, now that nothing reads it inside or outside."""
        node, graph = self.node, self.node.graph
        for item in carried:
            self.body.remove_input(item.parameter)
        slots = {self._inputs_from + item.index for item in carried}
        inputs = [value for slot, value in enumerate(node.inputs) if slot not in slots]
        if inputs[-1] is None:  # a Loop has two inputs at least, and a last one that is omitted does not count
            inputs[-1] = Value.of(True)
        graph.set_inputs(node, inputs)
        drop_entries(node, ("scan_output_axes", "scan_output_directions"), stacked)
        drop_outputs(node, [*(item.final for item in carried), *(self.stacked[index][1] for index in stacked)])


def drop_entries(node: Node, attributes: Sequence[str], indices: Sequence[int]) -> None:
    """Remove some entries from those of a Scan's lists that are set."""
    for name in attributes:
        if indices and name in node.attributes:
            kept = [entry for index, entry in enumerate(node.attributes[name]) if index not in indices]
            node.graph.set_attributes(node, {name: kept or None})
