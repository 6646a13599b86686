"""CUDA graphs. With a GPU, the other tests of devices run with them too."""

import numpy as np
import pytest

import graphopt
from graphopt.runtime.cuda.replay import MAX_RECORDINGS, can_record
from graphopt.session import KernelError
from tests.runtime.cuda import models
from tests.runtime.devices.harness import ON_GPU, assert_close, assert_matches_cpu, on_real_gpu, replays, session_on
from tests.runtime.devices.strict import StrictProvider
from tests.support import build

REPLAYING = ("cuda", {"enable_cuda_graph": 1})


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("s = Shape(x) n = Cast<to=1>(s) y = Mul(x, n)", True),
        ("r = RandomUniformLike(x) y = Add(x, r)", False),
        ("k = Shape(x) y, i = TopK(x, k)", False),
        ("a = MatMul(x, x) b = Unsqueeze(a, zero) y = Unique(b)", False),
    ],
)
def test_what_can_be_recorded(nodes, expected):
    session = session_on(StrictProvider(), build(f"(float[N] x) => (float[N] y) {{ {nodes} }}", zero=[0]))
    assert can_record(session._executor.plan(), StrictProvider.name) is expected


@on_real_gpu
@pytest.mark.parametrize("make", [models.encoder, models.decoder_step, models.resnet, models.segmenter, models.lstm])
def test_a_replay_reads_the_new_feeds(make):
    model, feeds = make()
    other = {name: x // 2 if x.dtype.kind == "i" else -x for name, x in feeds.items()}
    assert replays(assert_matches_cpu(REPLAYING, model, feeds, other, feeds, optimize=True)) == 1


def test_host_feeds_steer_branches_loops_and_uploads():
    text = """(float[N,100] x, bool c, int64 n) => (float[N,100] y, float[M,N,100] rows, float[K,100] j, int64[2] s) {
        s = Shape(x)
        f = Cast<to=1>(n)
        size = Size(x)
        g = Cast<to=1>(size)
        scaled = Mul(x, g)
        a = If(c) <then_branch = t () => (p) { p = Sin(x) }, else_branch = e () => (q) { q = Neg(scaled) }>
        y, rows = Loop(n, , a) <body = b (int64 i, bool go, float[N,100] h) => (bool on, next, row) {
            on = Identity(go)
            next = Add(h, f)
            row = Identity(h)
        }>
        j = Concat<axis=0>(x, y, x, y, x, y, x, y, x, y, x, y)
    }"""
    rng = np.random.default_rng(0)
    keys = [(rows, flag, trips) for rows in (1, 3) for flag in (False, True) for trips in (0, 12)]
    feeds = [{"x": rng.random((r, 100), np.float32), "c": np.array(c), "n": np.array(n)} for r, c, n in keys * 2]
    session = assert_matches_cpu(REPLAYING if ON_GPU else StrictProvider(), build(text), *feeds)
    assert can_record(session._executor.plan(), session.get_providers()[0])
    assert replays(session) == len(keys) * ON_GPU


@on_real_gpu
def test_old_recordings_go_and_the_tables_of_the_others_stay():
    model = build(
        '(float[1,1,H,W] x) => (float[1,1,P,Q] y) { y = Resize<mode="linear">(x, , s) }', s=np.float32([1, 1, 2, 2])
    )
    feeds = [{"x": np.random.default_rng(n).random((1, 1, n, n + 200), np.float32)} for n in range(2, 200)]
    session = assert_matches_cpu(REPLAYING, model, *feeds[: 2 * MAX_RECORDINGS])
    assert replays(session) == MAX_RECORDINGS
    for once in feeds[2 * MAX_RECORDINGS :]:
        session.run(None, once)
    last = feeds[2 * MAX_RECORDINGS - 1]
    assert_close(session.run(None, last), session_on("cpu", model).run(None, last))


@on_real_gpu
def test_a_replay_still_checks_indices_and_its_results_are_the_callers():
    model, feeds = models.encoder()
    session = assert_matches_cpu(REPLAYING, model, feeds)
    with pytest.raises(KernelError, match="index 50 is out of range"):
        session.run(None, {"tokens": np.full_like(feeds["tokens"], 50)})
    binding, kept = session.io_binding(), []
    binding.bind_output("pooled", "cuda")
    for tokens in (feeds["tokens"], feeds["tokens"] // 2) * 2:
        binding.bind_cpu_input("tokens", tokens)
        session.run_with_iobinding(binding)
        kept.append((binding.get_outputs()[0], graphopt.InferenceSession(model).run(None, {"tokens": tokens})[0]))
    for result, expected in kept:
        assert_close(result.numpy(), expected)


@on_real_gpu
def test_a_run_that_is_too_large_to_record_still_runs():
    limited = ("cuda", {"enable_cuda_graph": 1, "gpu_mem_limit": 8 << 20})
    model = build("(float[N] x) => (float[N] y) { y = Relu(x) }")
    assert replays(assert_matches_cpu(limited, model, *({"x": np.ones(n, np.float32)} for n in (50_000, 5)))) == 1
