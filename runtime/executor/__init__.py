"""Plans a model once, and runs it many times."""

from graphopt.runtime.executor.errors import FeedError, KernelError, RunError, RunStopped, describe
from graphopt.runtime.executor.executor import Executor, evaluate
from graphopt.runtime.executor.monitors import Monitor, Monitors, Stopwatch, ValueRecorder, WorkLimit
from graphopt.runtime.executor.plan import Plan

__all__ = [
    "Executor",
    "FeedError",
    "KernelError",
    "Monitor",
    "Monitors",
    "Plan",
    "RunError",
    "RunStopped",
    "Stopwatch",
    "ValueRecorder",
    "WorkLimit",
    "describe",
    "evaluate",
]
