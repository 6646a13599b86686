"""Time `graphopt optimize` on huge models, beside onnxsim, and check the ordinary and the bad files.

    python benchmarks/scale.py FOLDER [CASE ...]

The cases are those of stress.py, written into FOLDER unless they are there. `big` takes 6 GiB of disk.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import stress
from scoreboard import PRELUDE, TOOLS, session

MEMORY_CAP = 2 << 30
PATIENCE_SECONDS = 120


class Outcome(NamedTuple):
    status: int
    seconds: float
    peak_mib: int
    errors: list[str]


def model_of(folder: Path, case: str) -> Path:
    marker = folder / f"{case}.txt"
    if not marker.exists():
        paths = [stress.write(folder / case / name, content) for name, content in stress.CASES[case]().items()]
        marker.write_text(str(paths[0]), "utf-8")
    return Path(marker.read_text("utf-8"))


def optimize(tool: str, source: Path, target: Path, *, capped: bool = False) -> Outcome:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))

    start = time.perf_counter()
    command = [sys.executable, "-c", PRELUDE + TOOLS[tool], str(source), str(target)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, preexec_fn=cap if capped else None
        )
    except subprocess.TimeoutExpired:
        return Outcome(-1, PATIENCE_SECONDS, 0, ["no answer"])
    peak = Path(f"{target}.rss")
    peak_mib = int(peak.read_text()) // 1024 if peak.exists() else 0
    return Outcome(done.returncode, time.perf_counter() - start, peak_mib, done.stderr.splitlines())


def main(folder: Path, names: list[str]) -> int:
    feeds = {"x": np.random.default_rng(0).random((4, 32), np.float32)}
    expected, failed = session(model_of(folder, "plain")).run(None, feeds)[0], 0
    for case in (case for name in names or stress.FAMILIES for case in stress.FAMILIES.get(name, [name])):
        source = model_of(folder, case)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            target = Path(scratch, "out.onnx")
            ours = optimize("graphopt", source, target, capped=case in stress.BAD)
            remark = " ".join(ours.errors)
            if case in stress.BAD:
                holds = ours.status == 2 and len(ours.errors) == 1 and not target.exists()
            elif case in stress.ORDINARY:
                holds = not ours.status and np.allclose(session(target).run(None, feeds)[0], expected, 1e-5, 1e-5)
            else:
                holds = not ours.status
                if case in stress.SCALE:
                    peer = optimize("onnxsim", source, target)
                    remark += f"onnxsim {peer.seconds:.1f} s, {peer.peak_mib} MiB {'failed' * bool(peer.status)}"
        failed += not holds
        print(
            f"{case:22}{'ok' if holds else 'FAILED':7}{ours.seconds:6.1f} s {ours.peak_mib:5} MiB  {remark}", flush=True
        )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]) if len(sys.argv) > 1 else __doc__)
