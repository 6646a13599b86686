"""How many threads this process can keep busy."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores that the affinity mask allows, capped by the CPU quota of any enclosing cgroup."""
    if not hasattr(os, "sched_getaffinity"):
        return _cores_without_sysfs()
    allowed = os.sched_getaffinity(0)
    cores = {_read(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed}
    return max(1, min([len(cores), *_quotas(root)]))


def _cores_without_sysfs() -> int:
    """On Windows and macOS. Of the two, only Windows has an affinity mask, which counts logical processors."""
    import psutil

    logical = psutil.cpu_count() or 1
    physical = psutil.cpu_count(logical=False) or logical
    allowed = psutil.Process().cpu_affinity() if hasattr(psutil.Process, "cpu_affinity") else None
    return int(min(physical, len(allowed)) if allowed else physical)


def _quotas(root: Path) -> Iterator[int]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / level
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            with contextlib.suppress(ValueError):  # no such files, or "max"
                quota, period = map(int, " ".join(_read(folder / file) for file in files).split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)


def _read(file: Path) -> str:
    try:
        return file.read_text().strip()
    except (OSError, ValueError):
        return ""
