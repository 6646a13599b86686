import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from graphopt.runtime.cpu.codegen import I64, native
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.limits import usable_cores
from graphopt.runtime.cpu.program import Command, Program
from graphopt.runtime.cpu.view import Buffer, View
from tests.runtime.cpu.support import Fixed, Net, assert_close, sample, tuned


@native
def _sign_in(k, counts, threads, failing):
    counts[k.task] += 1
    threads[k.task] = k.max(threads[k.task], k.thread)
    k.require(k.task.ne(failing))


def roll_call(threads, sizes, failing=-1):
    views = [View(Buffer(8 * max(sizes)), I64, (max(sizes),), (1,)) for _ in range(2)]
    commands = [Command(_sign_in(*views, failing), size, None) for size in sizes]
    counts, seen = np.zeros((2, max(sizes)), np.int64)
    return Program(Engine(threads), commands, [view.buffer for view in views]).run(counts, seen), counts, seen


@pytest.mark.parametrize("threads", [5, 2, 1])
def test_each_task_runs_once_on_an_allowed_thread(threads):
    sizes = np.random.default_rng(0).integers(1, 300, 2000)
    done, counts, seen = roll_call(threads, sizes.tolist())
    assert done and seen.max() < threads
    assert counts.tolist() == [(sizes > task).sum() for task in range(len(counts))]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_failure_ends_the_replay(threads):
    done, counts, _ = roll_call(threads, [4, 9, 9], failing=8)
    assert not done and counts[0] == 2
    assert roll_call(threads, [4, 9, 9])[0]


def test_runs_from_many_threads():
    rng, net = np.random.default_rng(0), Net()
    w = sample(rng, (150, 150))
    executor = tuned(net.model(net.MatMul(net.MatMul(sample(rng, (1, 150)), Fixed(w)), Fixed(w))), threads=3)
    inputs = [sample(rng, (1 + index % 7 * 9, 150)) for index in range(120)]
    with ThreadPoolExecutor(6) as callers:
        results = list(callers.map(lambda x: executor.run({"x0": x})[0], inputs))
    for x, y in zip(inputs, results, strict=True):
        assert_close(y, x @ w @ w)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_sleep_when_idle_and_come_back_after_a_fork():
    script = """
        import os, time, pathlib, numpy as np
        from tests.runtime.cpu.support import Fixed, Net, tuned

        def states():
            others = [task for task in pathlib.Path("/proc/self/task").iterdir() if int(task.name) != os.getpid()]
            return [(task / "stat").read_text().rpartition(")")[2].split()[0] for task in others]

        def work():
            assert (executor.run(net.feeds)[0] == 200).all()
            while states() != ["S", "S"]:
                time.sleep(0.01)

        net, ones = Net(), np.ones((200, 200), np.float32)
        executor = tuned(net.model(net.MatMul(ones, Fixed(ones))), threads=3)
        work()
        child = os.fork()
        work()
        if child:
            assert os.waitpid(child, 0)[1] == 0
    """
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, timeout=120, env=environment)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "250 100", "sys/fs/cgroup/cpu.max": "max 1"}, 3),
        (
            {
                "proc/self/cgroup": "2:cpu,cpuacct:/a",
                **{f"sys/fs/cgroup/cpu/cpu.cfs_{x}_us": "5" for x in ("quota", "period")},
            },
            1,
        ),
        ({f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}, 4),
    ],
)
def test_limits(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == expected


@pytest.mark.parametrize(("physical", "mask", "expected"), [(4, None, 4), (4, 8, 4), (4, 3, 3), (None, None, 8)])
def test_cores_on_windows_and_macos(monkeypatch, physical, mask, expected):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr("psutil.cpu_count", lambda logical=True: 8 if logical else physical)
    methods = {"cpu_affinity": lambda _: list(range(mask))} if mask else {}
    monkeypatch.setattr("psutil.Process", type("Process", (), methods))
    assert usable_cores() == expected
