"""Race graphopt's executor against onnxruntime on work whose shapes keep changing, as a service's do.

    python benchmarks/serve.py FOLDER... [--one-thread] [--max-ratio 0.8] [--max-worst 1.1]

A FOLDER is a zoo model or a derived one; those without a workload below are skipped. Each engine runs in a process of
its own, twice, taking turns. A lap answers one request to warm up, and then every request once: no shape is rehearsed.
The time is the whole lap's, from the better of the two. A last lap of graphopt's answers each request twice, to compare
a new shape with a repeated one. The means of that lap include each change of kind, which the medians leave out.
"""

import argparse
import multiprocessing
import statistics
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zoo
from race import ONE_THREAD, clock_for, open_session

Run = Callable[[zoo.Feeds], list[Any]]
Workload = Callable[[Any, Run], list[Any]]
"""Given the session and what runs it, it gives one result for each request."""


def lengths(low: int, high: int, count: int) -> list[int]:
    return [int(n) for n in zoo.RNG.choice(np.arange(low, high), count, replace=False)]


def requests(make: Callable[[int], zoo.Feeds], low: int, high: int, count: int) -> Workload:
    """Independent requests, each of another length."""
    return lambda session, run: [run(feeds)[-1] for feeds in list(map(make, lengths(low, high, count)))]


def generation(session: Any, run: Run, prompt: int = 24, steps: int = 96) -> list[Any]:
    """A prompt, then one token at a time with a growing cache. Both engines are given the same tokens."""
    caches = [arg for arg in session.get_inputs() if arg.name.startswith("past")]
    past = [np.zeros((1, 3, 0, 64), np.float32) for _ in caches]
    text, seen, results = zoo.RNG.integers(1000, 20000, (1, prompt + steps)), 0, []
    for end in range(prompt, prompt + steps + 1):
        feeds = {"input_ids": text[:, seen:end].copy(), "attention_mask": np.ones((1, end), np.int64)}
        logits, *past = run(feeds | {arg.name: cache for arg, cache in zip(caches, past, strict=True)})
        results.append(logits[:, -1].copy())
        seen = end
    return results


SENTENCES = requests(lambda n: zoo.tokens(1, n, types=True), 4, 100, 90)
WORKLOADS: dict[str, Workload] = {
    "distilgpt2": requests(lambda n: zoo.tokens(1, n), 4, 64, 30),
    "minilm": SENTENCES,
    "minilm_fused": SENTENCES,
    "minilm_int8": SENTENCES,
    "minilm_q4": SENTENCES,
    "nakdimon": requests(lambda n: {"input_1": zoo.RNG.integers(1, 40, (1, n)).astype(np.float32)}, 8, 100, 60),
    "ocr_cls": requests(lambda n: {"x": zoo.noise(1, 3, 48, n)}, 48, 320, 150),
    "ocr_det": requests(lambda n: zoo.page(32 * (4 + n // 8), 32 * (4 + n % 8)), 0, 64, 40),
    "piper": requests(zoo.phonemes, 10, 80, 25),
    "smollm2_genai": generation,
    "smollm2_q4_fast": generation,
    "smollm2_step": generation,
}


class Lap(NamedTuple):
    times: list[float]
    results: list[dict[str, Any]]


def lap(engine: str, folder: Path, one_thread: bool, repeats: int) -> Lap:
    zoo.RNG = np.random.default_rng(0)
    session, clock = open_session(engine, folder, ["CPUExecutionProvider"], one_thread), clock_for(one_thread)
    session.run(None, dict(np.load(folder / "inputs_0.npz")))
    times = []

    def run(feeds: zoo.Feeds) -> list[Any]:
        for _ in range(repeats):
            start = clock()
            outputs: list[Any] = session.run(None, feeds)
            times.append(clock() - start)
        return outputs

    results = WORKLOADS[folder.name](session, run)
    return Lap(times, [{"y": result} for result in results[:: max(1, len(results) // 8)]])


def apart(engine: str, folder: Path, one_thread: bool, repeats: int = 1) -> Lap:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(lap, engine, folder, one_thread, repeats).result()


def mean_ms(times: Iterable[float]) -> str:
    return f"{1000 * statistics.mean(times):7.2f} ms"


def median_ms(times: Iterable[float]) -> str:
    return f"{1000 * statistics.median(times):.2f}"


def main() -> int:
    from scoreboard import error, tolerance

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--one-thread", action="store_true", help=ONE_THREAD)
    parser.add_argument("--max-ratio", type=float, default=float("inf"), help="bound on the geometric mean")
    parser.add_argument("--max-worst", type=float, default=float("inf"), help="bound on each model's ratio")
    args = parser.parse_args()
    folders = [folder for folder in args.folders if folder.name in WORKLOADS]
    if not folders:
        parser.error(f"no folder has a workload: those that do are {', '.join(WORKLOADS)}")
    ratios, wrong = [], 0
    for folder in folders:
        try:
            laps = [apart(engine, folder, args.one_thread) for engine in ("onnxruntime", "graphopt") * 2]
            twice = apart("graphopt", folder, args.one_thread, repeats=2).times
        except Exception as problem:
            wrong += 1
            print(f"{folder.name:16} {type(problem).__name__}: {str(problem)[:150]}", flush=True)
            continue
        peer, ours = (min(pair, key=lambda one: sum(one.times)) for pair in (laps[0::2], laps[1::2]))
        gap = error(ours.results, peer.results)
        ratios.append(sum(ours.times) / sum(peer.times))
        wrong += gap > 2 * tolerance(folder.name)  # the worst of many more inputs than the zoo's two
        print(
            f"{folder.name:16} {len(peer.times):4} requests  onnxruntime {mean_ms(peer.times)}",
            f" graphopt {mean_ms(ours.times)}  ratio {ratios[-1]:5.2f}  new {mean_ms(twice[0::2])}",
            f" repeated {mean_ms(twice[1::2])}  (medians {median_ms(twice[0::2])} and {median_ms(twice[1::2])})",
            f" error {gap:.0e}",
            flush=True,
        )
    mean, worst = (statistics.geometric_mean(ratios), max(ratios)) if ratios else (float("inf"),) * 2
    print(f"{wrong} failed or wrong; time against onnxruntime: geometric mean {mean:.2f}, worst {worst:.2f}")
    return 1 if wrong or mean > args.max_ratio or worst > args.max_worst else 0


if __name__ == "__main__":
    sys.exit(main())
