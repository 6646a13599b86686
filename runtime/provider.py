"""Execution providers: what runs a node, and on which device."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from graphopt.errors import UnsupportedError
from graphopt.ir import Array, Model, Node
from graphopt.runtime.devices.device import CPU, Device
from graphopt.runtime.registry import Step, find_kernel

if TYPE_CHECKING:
    from graphopt.manager import Target
    from graphopt.runtime.devices.transfer import DataTransfer
    from graphopt.runtime.executor.plan import Plan

__all__ = ["Absorbing", "CPUProvider", "CompilingProvider", "Lowering", "Provider", "Stacker", "Step", "takes_call"]

Stacker: TypeAlias = Callable[[list[Any], int], Any]
"""Like `numpy.stack`."""


@dataclass(frozen=True)
class Absorbing:
    """A step that took the constants in `slots` for itself when it was bound, say to pack a weight.

    It receives None in those slots, and the executor does not load the constants for its sake.
    """

    step: Step
    slots: Collection[int]

    def __call__(self, *inputs: Any) -> Any:
        return self.step(*inputs)


@dataclass(frozen=True)
class Lowering:
    """The passes that fit a session's copy of a model to a provider."""

    before_placement: Callable[[Model], Model | None] | None = None
    """Gives a form that runs better there, or None, and leaves the model as it is. Only the first provider is asked,
    and only if the session optimizes."""
    after_placement: Callable[[Model, str], None] | None = None
    """Edits the nodes that are placed on the provider, whose name it is given. The copies are in place by then.
    A `CompilingProvider` gets the model of each region."""
    takes: Callable[[Model, Node], bool] = lambda model, node: False
    """Whether `after_placement` gives a kernel to a node from outside the standard, which is then not expanded."""


class Provider(abc.ABC):
    """Runs nodes on one device. If, Loop and Scan are the executor's own: no provider binds them."""

    name: str
    device: Device = CPU
    target: Target | None = None
    """What a session optimizes for, if this is its first provider."""
    lowering: Lowering | str = Lowering()
    """Or where to import it from when it is needed, as `module:name`."""

    def refusal(self, node: Node) -> str | None:
        """Why it cannot run the node, or None if it can. By default, why the node is illegal in its target.

        It is also asked about calls of local functions, and about nodes that a rule is about to add.
        """
        if self.target is None:
            return "it has no target"
        return "; ".join(self.target.why_illegal(node)) or None

    @abc.abstractmethod
    def bind(self, node: Node) -> Step:
        """Prepare a node, once, while its facts and constants are available.

        The step may be called from many threads at once. Its inputs may be read-only or strided, and it never writes
        to them. A result that is a view of memory which the step keeps must be read-only.
        """

    def host_slots(self, node: Node) -> tuple[Collection[int], Collection[int]]:
        """The input slots and the output slots that are in host memory, whatever the device."""
        return (), ()

    def place_constant(self, array: Array) -> Any:
        """A constant as this provider's steps want it. Asked once for each constant and device other than the host."""
        return array

    def transfer(self) -> DataTransfer | None:
        """What copies to and from its device. A provider on the host needs none."""
        return None

    def why_unavailable(self) -> str | None:
        """Why it cannot run on this machine, or None if it can. `refusal` and `host_slots` must work either way."""
        return None

    def options(self) -> dict[str, str]:
        """The options in effect."""
        return {}

    def runner(self, plan: Plan) -> Callable[..., list[Any]] | None:
        """A faster `plan.run`, for a plan with some of this provider's nodes. The first that is offered is taken.

        It runs the other nodes by their steps, serves the run's monitors, and takes `buffers` as `plan.run` does.
        """
        return None

    def for_passing_plans(self) -> Provider:
        """What binds the nodes of a plan that serves one shape, and is soon dropped. It must keep nothing of them."""
        return self

    def replayer(self, plan: Plan) -> Callable[[Callable[..., list[Any]], list[Any]], list[Any] | None] | None:
        """For a device: a shortcut past runs of the main graph that repeat, including their work on the host.

        Given what runs the plan and the arguments, it returns None or the results, which stay its own.
        """
        return None

    def stacker(self, node: Node) -> Stacker | None:
        """What joins a Loop's or Scan's results along a new axis on its device. Without one, they go to the host."""
        return None

    def running(self) -> AbstractContextManager[Any] | None:
        """A context to enter around each run, such as a stream's."""
        return None


class CompilingProvider(Provider):
    """Takes the largest convex regions of the nodes that it accepts, and compiles each once.

    An If, Loop or Scan is part of a region if the provider accepts it and all that is inside.
    """

    @abc.abstractmethod
    def compile(self, model: Model) -> Step:
        """A step from the model's inputs to a tuple of its outputs, with the same contract as `bind`.

        The model is the provider's own, with its facts and dense weights. Raise UnsupportedError to decline it: the
        nodes at fault are then found by bisection, and run on the CPU.
        """

    def bind(self, node: Node) -> Step:
        """As a region of one node, for callers that form no regions."""
        from graphopt.analysis import Region

        fed = [value for value in dict.fromkeys(node.operands) if value.constant is None]
        root = node.graph
        while root.parent is not None:
            root = root.parent
        region = Region.of([node])
        step, slots = (
            self.compile(region.as_model(Model(root), defaults=False)),
            [node.inputs.index(value) for value in fed],
        )

        def run(*inputs: Any) -> tuple[Any, ...]:
            results = step(*[inputs[slot] for slot in slots])
            given = dict(zip(region.outputs, results if isinstance(results, tuple) else (results,), strict=True))
            return tuple(map(given.get, node.outputs))

        return Absorbing(run, set(range(len(node.inputs))) - set(slots))


class CPUProvider(Provider):
    """Runs the NumPy kernels, which define what each operator means."""

    name = "CPUExecutionProvider"

    def refusal(self, node: Node) -> str | None:
        return None if find_kernel(node, self.name) else f"no kernel at opset {node.opset}"

    def bind(self, node: Node) -> Step:
        kernel = find_kernel(node, self.name)
        if kernel is None:
            raise UnsupportedError(f"cannot run {node}: {self.refusal(node)}")
        return kernel.bind(node)


def takes_call(provider: Provider, call: Node) -> bool:
    """Whether it runs a call of a local function as a whole. One named like a standard operator would mislead it."""
    return provider.name != CPUProvider.name and not call.is_standard and provider.refusal(call) is None
