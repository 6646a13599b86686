"""A whole toolchain for a chip that does not exist: an operator, a target, a lowering and a provider.

python examples/pretend_chip.py
graphopt optimize model.onnx out.onnx --target examples/pretend_chip.py --plugin examples/pretend_chip.py
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import graphopt
from graphopt import Model, Value, surgery
from graphopt.ops import Domain
from graphopt.rewrite import Match, Ops, P, rule
from graphopt.runtime.devices.device import Device
from graphopt.runtime.devices.transfer import DataTransfer
from graphopt.runtime.provider import CompilingProvider, Lowering, Step
from graphopt.session import place
from graphopt.targets import find_target

# An operator. Its expansion gives it shapes and a cost, and lets any other device run it.

pretend = Domain("pretend")


@pretend.operator()
def Dense(op: Ops, x: Value, w: Value, b: Value) -> Value:
    return op.Relu(op.Add(op.MatMul(x, w), b))


x, w, b = P.var(), P.var(), P.var()


@rule(P.Relu(P.MatMul(x, w) + b))
def fuse_dense(m: Match, op: Ops) -> Value:
    return Dense(op, m[x], m[w], m[b])


# A target. No rule forms an operator that the chip lacks, such as Gemm, and those that the model has are expanded.

INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "pretend::Dense": lambda x, w, b: np.maximum(x @ w + b, 0),
    "MatMul": np.matmul,
    "Add": np.add,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Tanh": np.tanh,
    "Relu": lambda x: np.maximum(x, 0),
}
TARGET = find_target("standard").extend(
    "pretend", operators=[*INSTRUCTIONS, "Sub"], types=["float"], rules=[fuse_dense]
)


# A lowering. The chip takes Sub, but has no instruction for it.


@rule(x - b, grows=True)
def lower_sub(m: Match, op: Ops) -> Value:
    return op.Add(m[x], op.Neg(m[b]))


def lower(model: Model, provider: str) -> None:
    graphopt.PassManager([lower_sub], target=TARGET).run(model)


# The chip's memory.

CHIP = Device("pretend")


class Buffer:
    def __init__(self, cells: Any) -> None:
        self.cells = np.asarray(cells)
        self.shape, self.dtype, self.nbytes = self.cells.shape, self.cells.dtype, self.cells.nbytes


class Bus(DataTransfer):
    def can_copy(self, source: Device, target: Device) -> bool:
        return CHIP in (source, target)

    def locate(self, array: Any) -> Device | None:
        return CHIP if isinstance(array, Buffer) else None

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any], device: Device) -> Any:
        return Buffer(np.empty(shape, dtype)) if device == CHIP else np.empty(shape, dtype)

    def copy(self, pairs: Sequence[tuple[Any, Any]], source: Device, target: Device) -> None:
        for array, into in pairs:
            np.copyto(into.cells if target == CHIP else into, array.cells if source == CHIP else array)


# A provider. It accepts what is legal in its target, and compiles each region into a list of instructions.


class PretendProvider(CompilingProvider):
    name = "PretendExecutionProvider"
    device = CHIP
    target = TARGET
    lowering = Lowering(after_placement=lower)

    def transfer(self) -> DataTransfer:
        return Bus()

    def place_constant(self, array: Any) -> Buffer:
        return Buffer(array)

    def compile(self, model: Model) -> Step:
        graph = model.graph
        weights = {value: value.array for value in graph.values() if value.array is not None}
        program = [(INSTRUCTIONS[node.op], node.operands, node.output) for node in graph]

        def run(*inputs: Buffer) -> tuple[Buffer, ...]:
            memory = weights | {value: buffer.cells for value, buffer in zip(graph.inputs, inputs, strict=True)}
            for instruction, operands, result in program:
                memory[result] = instruction(*[memory[value] for value in operands])
            return tuple(Buffer(memory[value]) for value in graph.outputs)

        return run


def main() -> None:
    model, rng = surgery.new_model(), np.random.default_rng(0)
    op, hidden = model.builder(), model.graph.add_input("x", "float32[N, 8]")
    for _ in range(2):
        product = op.MatMul(hidden, rng.standard_normal((8, 8), np.float32))
        hidden = op.Relu(op.Add(product, rng.standard_normal(8, np.float32)))
    model.graph.add_output(op.Softmax(op.Sub(op.Tanh(hidden), hidden)), "y")

    for provider, part in surgery.partitions(place(model, [PretendProvider()])):
        print(f"{provider or 'CPU'}: {', '.join(node.op for node in part.graph)}")
    session = graphopt.InferenceSession(model, providers=[PretendProvider()], strict=True)
    feeds = {"x": rng.standard_normal((4, 8), np.float32)}
    error = np.abs(session.run(None, feeds)[0] - graphopt.InferenceSession(model).run(None, feeds)[0]).max()
    print(f"{session.get_copy_stats().copies} copies; at most {error:.0e} from the CPU's result")


if __name__ == "__main__":
    main()
