"""graphopt leaves the state that a whole process shares as it found it, whatever its threads and forks do."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
import warnings

import pytest

from graphopt.collector import fewer_collections
from graphopt.errors import warnings_ignored
from graphopt.ir import storage
from graphopt.session import InferenceSession
from tests.support import parse

MODEL = '<ir_version: 10, opset_import: ["": 18]> g (float[n] x) => (float[n] y, float[n] z) { y = Exp(x) z = Neg(x) }'
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")


@pytest.fixture(autouse=True)
def threshold():
    before = gc.get_threshold()
    gc.set_threshold(701, 11, 12)
    yield gc.get_threshold()
    gc.set_threshold(*before)


@contextlib.contextmanager
def held_by_another_thread(scope):
    entered, done = threading.Event(), threading.Event()

    def hold():
        with scope:
            entered.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    entered.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


def holds_in_a_child(condition):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            os._exit(not condition())
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def run(program, **variables):
    environment = {name: text for name, text in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | variables
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_work_that_overlaps_restores_the_threshold_when_the_last_ends(threshold):
    with contextlib.ExitStack() as first:
        first.enter_context(fewer_collections())
        with held_by_another_thread(fewer_collections()):
            first.close()
            assert gc.get_threshold()[0] > threshold[0] and gc.isenabled()
    assert gc.get_threshold() == threshold


@pytest.mark.parametrize("chosen", [(0, 11, 12), (5000, 3, 4), (10**6, 11, 12)])
def test_a_threshold_that_the_application_sets_meanwhile_stays(chosen):
    with held_by_another_thread(fewer_collections()):
        gc.set_threshold(*chosen)
    assert gc.get_threshold() == chosen
    with fewer_collections():
        assert bool(gc.get_threshold()[0]) == bool(chosen[0])
    assert gc.get_threshold() == chosen


@needs_fork
def test_a_forked_child_has_the_applications_threshold(threshold):
    def is_restored():
        at_once = gc.get_threshold()
        with fewer_collections():
            pass
        return at_once == gc.get_threshold() == threshold and gc.isenabled()

    with held_by_another_thread(fewer_collections()):
        assert holds_in_a_child(is_restored)
    with fewer_collections():
        assert holds_in_a_child(is_restored)


@needs_fork
def test_a_forked_child_waits_for_no_lock_of_its_parents_threads():
    session = InferenceSession(parse(MODEL))
    with held_by_another_thread(session._executor._planner.lock), held_by_another_thread(storage._spill_lock):
        assert holds_in_a_child(lambda: session.run(["z"], {"x": [1]})[0] == -1 and storage.spill(memoryview(b"a")))


def test_ignoring_warnings_reaches_no_other_thread_and_does_not_last():
    with pytest.warns(UserWarning) as heard:
        before = list(warnings.filters)
        with contextlib.ExitStack() as first:
            first.enter_context(warnings_ignored())
            warnings.warn("ignored", stacklevel=1)
            with held_by_another_thread(warnings_ignored()):
                first.close()
                warnings.warn("heard", stacklevel=1)
        assert warnings.filters == before
    assert [str(warning.message) for warning in heard] == ["heard"]


def test_loading_optimizing_running_and_verifying_change_no_setting():
    run(f"""
import gc, logging, os, random, signal, sys, warnings, numpy, onnx
def settings():
    return [
        gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), sys.getrecursionlimit(), sys.getswitchinterval(),
        dict(os.environ), os.getcwd(), list(sys.path), list(warnings.filters), signal.getsignal(signal.SIGINT),
        logging.root.level, list(logging.root.handlers), random.getstate(), numpy.random.get_state()[1].tolist(),
        numpy.geterr(), numpy.get_printoptions(), float(numpy.float32(1e-40) * numpy.float32(2)),
    ]
before = settings()
import graphopt, graphopt.testing
model = graphopt.load({MODEL.encode()!r})
graphopt.testing.verify(model, graphopt.optimize(model))
graphopt.InferenceSession(model).run(None, dict(x=[1]))
changed = [(old, new) for old, new in zip(before, settings()) if old != new]
assert not changed, changed
""")


@pytest.mark.parametrize(("variables", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_the_judge_starts_onnxruntime_without_telemetry_unless_told_otherwise(variables, expected):
    program = f"""
import os, sys, graphopt
from graphopt.testing.judges import open_judge
class Spy:  # it ends the process before onnxruntime can start
    def find_spec(self, name, *rest):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Spy())
open_judge(graphopt.load({MODEL.encode()!r}), "onnxruntime")
"""
    assert run(program, **variables) == expected
