import contextlib
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.errors import ModelError, UnsupportedError
from graphopt.ir import Graph, Model
from graphopt.runtime.executor import Executor, FeedError, KernelError, Stopwatch, ValueRecorder, constants
from graphopt.runtime.provider import Absorbing, CPUProvider
from tests.session.models import floats, parse

FORK = """g (float[n] x, float[m] y) => (float[n] a, float[n] b) <float[1] w = {2}> {
    t = Mul(x, w)  a = Neg(t)  [adder] b = Add(t, y) }"""
TIERS = range(3)  # a plan is interpreted first, and compiled when it runs again


def load(text, **options):
    return graphopt.load(parse(text, **options))


class Spy(CPUProvider):
    def __init__(self):
        super().__init__()
        self.bound = []

    def bind(self, node):
        self.bound.append(node.op)
        return super().bind(node)


def test_only_what_is_fetched_is_run_and_needed():
    spy = Spy()
    executor = Executor(load(FORK), [spy])
    for _ in TIERS:
        assert executor.run({"x": floats(1)}, ["a"])[0].tolist() == [-2]
    assert [step.node.op for step in executor.plan(["a"]).instructions] == ["Mul", "Neg"]
    assert sorted(spy.bound) == ["Add", "Mul", "Neg"]
    with pytest.raises(FeedError, match="missing inputs 'x', 'y'"):
        executor.run({})


def test_any_value_can_be_fetched_or_recorded():
    executor, feeds = Executor(load(FORK)), {"x": floats(1), "y": floats(5)}
    assert [value.tolist() for value in executor.run(feeds, ["t", "w", "x", "t"])] == [[2], [2], [1], [2]]
    recorder, stopwatch = ValueRecorder(), Stopwatch()
    executor.run(feeds, None, [recorder, stopwatch])
    assert {value.name: array.item() for value, array in recorder.values.items()} == {"t": 2, "a": -2, "b": 7}
    assert [timing.node.op for timing in stopwatch.timings] == ["Mul", "Neg", "Add"]
    with pytest.raises(FeedError, match="unknown value 'tt'"):
        executor.run(feeds, ["tt"])


def test_a_failure_names_the_node_and_the_shapes():
    executor = Executor(load(FORK))
    for _ in TIERS:
        with pytest.raises(KernelError, match=r"Add node 'adder' failed on float32\[2\], float32\[3\]: ") as caught:
            executor.run({"x": floats(1, 2), "y": floats(1, 2, 3)})
        assert isinstance(caught.value.__cause__, ValueError)


def test_values_are_dropped_after_their_last_use():
    made, alive = [], []

    class Counting(CPUProvider):
        def bind(self, node):
            def step(*inputs):
                alive.append(sum(reference() is not None for reference in made))
                results = tuple(np.zeros(1) for _ in node.outputs)
                made.extend(map(weakref.ref, results))
                return results if len(results) > 1 else results[0]

            return step

    text = "g (float[2] x) => (float[1] y) { a, unused = Split(x) b = Neg(a) c = Add(a, b) d = Neg(c) y = Neg(d) }"
    executor = Executor(load(text), [Counting()])
    for _ in TIERS:
        alive.clear()
        executor.run({"x": floats(1, 2)})
        assert alive == [0, 1, 2, 1, 1]


def test_all_missing_operators_are_listed_at_load():
    text = """g (float[1] x, bool c) => (float[1] y) {
        a = custom.First(x)  b = custom.Local(a)
        y = If(c) <then_branch = t () => (float[1] r) { r = custom.Second(b) },
                   else_branch = e () => (float[1] s) { s = custom.First(b) }> }
        <domain: "custom", opset_import: ["custom": 1]> Local (p) => (q) { q = custom.Third(p) }"""
    with pytest.raises(
        UnsupportedError, match=r"custom::First \([^;]*; custom::Second \([^;]*; custom::Third \([^;]*$"
    ):
        Executor(load(text))


def test_a_name_in_the_model_is_never_code():
    graph = Graph(opsets={"": 21})
    name = "x)\nraise SystemExit(#"
    graph.set_outputs(graph.add_node("Neg", [graph.add_input(name, None)], name=name, outputs=[name + "y"]).outputs)
    executor = Executor(Model(graph))
    assert [executor.run({name: floats(1)})[0].item() for _ in TIERS] == [-1] * 3


def test_an_absorbed_constant_is_not_loaded(monkeypatch):
    class Packing(CPUProvider):
        def bind(self, node):
            factor = node.inputs[1].array.item()
            return Absorbing(lambda x, w: x * factor if w is None else None, [1])

    monkeypatch.setattr(constants, "resident", lambda tensor: pytest.fail("loaded"))
    executor = Executor(load("g (float[1] x) => (float[1] y) <float[1] w = {3}> { y = Mul(x, w) }"), [Packing()])
    assert executor.run({"x": floats(2)})[0].item() == 6


def test_a_provider_surrounds_each_run():
    events = []

    class Scoped(CPUProvider):
        @contextlib.contextmanager
        def running(self):
            events.append("in")
            yield
            events.append("out")

    Executor(load(FORK), [Scoped()]).run({"x": floats(1)}, ["a"])
    assert events == ["in", "out"]


def test_weights_inside_a_file_are_aligned_copies(tmp_path):
    model = parse("g () => (float[20000] w) {}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(20000, dtype=np.float32), "w"))
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    executor = Executor(graphopt.load(path))
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    (weight,) = executor.run({})
    assert weight.flags.aligned and not weight.flags.writeable
    assert np.array_equal(weight, np.arange(20000))


def test_functions_take_attributes_defaults_and_omitted_inputs():
    text = """g (float[2] x) => (float[2] a, float[2] b) <float top = {1}> {
        a = custom.Outer<slope = 0.5>(x)  b = custom.Outer(x, top) }
        <domain: "custom", opset_import: ["": 21, "custom": 1]>
        Outer <slope: float = 0.25> (p, limit) => (q) {
            r = custom.Inner<alpha: float = @slope>(p)  q = Clip(r, "", limit) }
        <domain: "custom", opset_import: ["": 21]>
        Inner <alpha> (p) => (q) { q = LeakyRelu<alpha: float = @alpha>(p) }"""
    executor = Executor(load(text))
    for _ in TIERS:
        assert [value.tolist() for value in executor.run({"x": floats(-4, 4)})] == [[-2, 4], [-1, 1]]


def test_a_function_that_calls_itself_is_refused():
    text = """g (float[1] x) => (float[1] y) { y = custom.F(x) }
        <domain: "custom", opset_import: ["custom": 1]> F (p) => (q) { q = custom.F(p) }"""
    with pytest.raises(ModelError, match=r"recursive|itself"):
        Executor(load(text))


def test_threads_share_an_executor():
    executor = Executor(load(FORK))

    def work(number):
        fetches = [["a"], ["b"], None][number % 3]
        results = executor.run({"x": np.full(5000, number, np.float32), "y": floats(1)}, fetches)
        return results[0][-1] == (2 * number + 1 if fetches == ["b"] else -2 * number)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(300)))


def test_a_long_chain_needs_two_slots():
    graph = Graph(opsets={"": 21})
    value = graph.add_input("x", None)
    for _ in range(5001):
        value = graph.add_node("Neg", [value]).output
    graph.set_outputs([value])
    executor = Executor(Model(graph))
    assert executor.plan().slot_count == 2
    assert [executor.run({"x": floats(1)})[0].item() for _ in TIERS] == [-1] * 3
