"""Runs a model with the tuned provider and with the NumPy kernels, and compares."""

import numpy as np

import graphopt
from graphopt.ir import DType, Graph, Model, TensorType, Value
from graphopt.manager import PassManager
from graphopt.passes.lowering.cpu import LOWER_FOR_CPU
from graphopt.runtime.cpu.provider import TunedProvider
from graphopt.runtime.executor import Executor
from tests.runtime.cpu.fences import fenced


class Fixed:
    """Marks an array as a constant of the model. Other arrays are fed."""

    def __init__(self, array):
        self.array = np.asarray(array)


class Net:
    """Builds a model and its feeds: `net.Relu(net.MatMul(x, Fixed(w)))`."""

    def __init__(self, opset=21):
        self.graph = Graph("net", opsets={"": opset})
        self.feeds = {}

    def value(self, item):
        if item is None or isinstance(item, Value):
            return item
        if isinstance(item, Fixed):
            return Value.of(item.array)
        name = f"x{len(self.feeds)}"
        self.feeds[name] = item
        return self.graph.add_input(name, TensorType(DType.of(item.dtype), item.shape))

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            node = self.graph.add_node(op, [self.value(item) for item in inputs], attributes, outputs=outputs)
            return node.output if outputs == 1 else node.outputs

        return add

    def model(self, *outputs):
        for index, value in enumerate(outputs):
            value.name = f"y{index}"
        self.graph.set_outputs(outputs)
        return Model(self.graph)

    def check(self, *outputs, **options):
        return check(self.model(*outputs), self.feeds, **options)


def tuned(model, threads=2):
    return Executor(model, [TunedProvider(threads=threads)])


def numpy_steps(executor, feeds):
    """The operators that a run leaves to the NumPy kernels."""
    plan = executor.plan()
    called, originals = [], list(plan.instructions)

    def spy(instruction):
        def step(*inputs):
            called.append(instruction.node.op)
            return instruction.step(*inputs)

        return instruction._replace(step=step)

    plan.instructions[:] = map(spy, originals)
    plan.runner._segments.clear()
    executor.run(feeds)
    plan.instructions[:] = originals
    plan.runner._segments.clear()
    return called


def lower(model):
    graphopt.infer_shapes(model)
    PassManager([LOWER_FOR_CPU]).run(model)


def commands(executor):
    (segment,) = executor.plan().runner._segments[0]
    return sum(count for _, _, count in segment._program._whole)


def recordings(executor, outputs=None):
    """For each segment of the main graph, how many kinds it has met."""
    return [len(segments) for segments in executor.plan(outputs).runner._segments.values()]


def with_open_sizes(model):
    """A copy whose inputs have no declared sizes, so that those of a run are symbolic."""
    model = model.copy()
    for value in model.graph.inputs:
        value.declared = value.type = TensorType(value.dtype)
    return model


def check(model, feeds, *, native=True, tolerance=1e-5, threads=2, prepare=None):
    """Both providers agree. With `native`, no node may fall back. `prepare` lowers the tuned one's copy."""
    expected = Executor(model).run(feeds)
    if prepare is not None:
        prepare(model := model.copy())
    symbolic = with_open_sizes(model)
    for form, in_front in (model, False), (symbolic, False), (symbolic, True):
        with fenced(in_front):
            fallbacks = numpy_steps(tuned(form, threads), feeds)
        assert not (native and fallbacks)
    executor = tuned(model, threads)
    for runner in executor, executor, tuned(symbolic, threads):  # recorded, replayed, and with symbolic sizes
        for got, want in zip(runner.run(feeds), expected, strict=True):
            assert_close(got, want, tolerance)
    return executor


def check_node(op, *inputs, outputs=1, opset=21, native=True, tolerance=1e-5, **attributes):
    net = Net(opset)
    results = getattr(net, op)(*inputs, outputs=outputs, **attributes)
    return net.check(*([results] if outputs == 1 else results), native=native, tolerance=tolerance)


def assert_close(got, want, tolerance=1e-5):
    """NaN and infinity in the same places, and the rest within a share of the largest finite magnitude."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
    else:
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * float(scale))


def sample(rng, shape, dtype=np.float32, *, strided=True, special=False):
    """Random elements, in a random layout: permuted, with gaps, or reversed. `special` adds NaN and infinities."""
    dtype, rank = np.dtype(dtype), len(shape)
    if dtype.kind == "f":
        array = np.asarray(rng.standard_normal(shape), dtype)
        if special and array.size:
            array.flat[rng.integers(array.size, size=3)] = np.nan, np.inf, -np.inf
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        array = np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
    if not (strided and rank and rng.random() < 0.6):
        return array
    order = rng.permutation(rank)
    steps = rng.choice([1, 1, 1, 2, -1], rank)
    room = np.zeros([shape[axis] * abs(steps[axis]) for axis in order], dtype).transpose(np.argsort(order))
    view = room[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    return view


def random_shape(rng, rank, sizes=(0, 1, 1, 2, 3, 3, 5, 7, 8, 9, 17)):
    return tuple(int(size) for size in rng.choice(sizes, rank))
