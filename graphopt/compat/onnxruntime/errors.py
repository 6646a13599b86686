"""onnxruntime's exception classes. Here they are GraphoptErrors too."""

import os

from graphopt import io
from graphopt.errors import GraphoptError, ModelError, UnsupportedError, UsageError
from graphopt.session import FeedError, RunError


class Fail(GraphoptError):
    """A run failed or was terminated, or the model cannot be prepared."""


class InvalidArgument(FeedError):
    """A feed, an output's name or an option is wrong."""


class NoSuchFile(ModelError):
    pass


class InvalidProtobuf(ModelError):
    pass


class InvalidGraph(ModelError):
    pass


class NotImplemented(UnsupportedError):
    """The model has operators that cannot be run."""


# Programs name these in `except` clauses. Nothing raises them.


class RuntimeException(GraphoptError):
    pass


class EPFail(GraphoptError):
    pass


class EngineError(GraphoptError):
    pass


class NoModel(GraphoptError):
    pass


class ModelLoaded(GraphoptError):
    pass


class DeviceReset(GraphoptError):
    pass


class ModelLoadCanceled(GraphoptError):
    pass


class ModelRequiresCompilation(GraphoptError):
    pass


class NotFound(GraphoptError):
    pass


CLASSES = {name: item for name, item in dict(globals()).items() if getattr(item, "__module__", "") == __name__}


class _BoundRunFailed(Fail, RuntimeError):
    pass


class _InvalidBinding(InvalidArgument, RuntimeError):
    pass


def from_bound_run(problem: GraphoptError) -> GraphoptError:
    """onnxruntime raises a RuntimeError for whatever goes wrong in a run with a binding."""
    return (_InvalidBinding if isinstance(problem, UsageError) else _BoundRunFailed)(str(problem))


def from_run(problem: GraphoptError) -> GraphoptError:
    return (InvalidArgument if isinstance(problem, UsageError) else Fail)(str(problem))


def from_load(problem: GraphoptError, source: object) -> GraphoptError:
    if isinstance(problem, UsageError | RunError):
        return from_run(problem)
    if isinstance(problem, UnsupportedError):
        return NotImplemented(str(problem))
    if isinstance(source, str | os.PathLike) and not os.path.exists(source):
        return NoSuchFile(str(problem))
    if isinstance(source, str | os.PathLike | bytes):
        try:
            io.load(source)
        except GraphoptError:
            return InvalidProtobuf(str(problem))
    return InvalidGraph(str(problem))
