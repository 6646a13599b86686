"""The tool under test: a function, here or in a process of its own, or a command."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from graphopt import io
from graphopt.errors import ModelError, UsageError, one_line
from graphopt.ir import Model
from graphopt.ir.protos import ModelProto
from graphopt.passes.common.checker import checker_error, proto_objection
from graphopt.targets.isolation import (
    Isolated,
    RunnerError,
    RunnerTimeout,
    Worker,
    describe_status,
    imported,
    kill_tree,
)

Transform: TypeAlias = Callable[[ModelProto], ModelProto]
Tool: TypeAlias = Callable[[Model], Model]
"""Leaves its argument as it is. Raises ToolFailure if it gives no valid model."""

_KEPT_OUTPUT_BYTES = 1 << 16
_PYTHON_ERROR = re.compile(r'^  File "(.*)", line (\d+), in .*\n(?:    .*\n)*([\w.]+)(.*)', re.MULTILINE)


@dataclass
class ToolFailure(Exception):
    """`signature` is equal for failures of one cause. It is empty if they do not tell, as a crash does not."""

    fault: str
    detail: str
    signature: str = ""
    output: str = ""
    """What the tool printed, or the traceback."""

    def __reduce__(self) -> tuple[object, ...]:
        return ToolFailure, (self.fault, self.detail, self.signature, self.output)


class FunctionTool:
    def __init__(self, function: Transform) -> None:
        self._function = function

    def __call__(self, model: Model) -> Model:
        return _checked(model, _call(self._function, model.to_proto()))


class IsolatedFunctionTool:
    """`FILE.py:function` or `module:function`, in a process that is started again after a crash or a hang."""

    def __init__(self, reference: str, timeout: float) -> None:
        self._reference, self._timeout = Isolated.parse(reference, called="function").reference, timeout
        self._worker: Worker | None = None

    def __call__(self, model: Model) -> Model:
        if self._worker is None:
            try:
                self._worker = Worker(f"{__name__}:serve_function", self._reference)
            except RunnerError as problem:
                raise UsageError(f"cannot import {self._reference}: {problem}") from None
        try:
            reply = self._worker.ask(model.to_proto().SerializeToString(), self._timeout)
        except RunnerError as problem:
            self._worker = None
            if isinstance(problem, RunnerTimeout):
                raise _hang(self._timeout) from None
            raise ToolFailure("crashes", str(problem).removeprefix("it crashes with ")) from None
        if isinstance(reply, ToolFailure):
            raise reply
        return _checked(model, ModelProto.FromString(reply))


def serve_function(reference: str) -> Callable[[bytes], bytes | ToolFailure]:
    """The other end of an `IsolatedFunctionTool`."""
    function = imported(reference)

    def answer(request: bytes) -> bytes | ToolFailure:
        try:
            return _call(function, ModelProto.FromString(request)).SerializeToString()
        except ToolFailure as failure:
            return failure

    return answer


class CommandTool:
    """A command line that reads the file `{in}`, and writes `{out}` if it names that. No shell is involved."""

    def __init__(self, line: str, timeout: float) -> None:
        try:
            self._words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
        except ValueError as problem:
            raise UsageError(f"cannot split the command into words: {problem}") from None
        if "{in}" not in line:
            raise UsageError('the command must say where the model goes, as in "mytool {in} {out}"')
        if not shutil.which(self._words[0]):
            raise UsageError(f"there is no program {self._words[0]!r}")
        self._writes, self._timeout = "{out}" in line, timeout

    def __call__(self, model: Model) -> Model:
        with tempfile.TemporaryDirectory(prefix="graphopt-", ignore_cleanup_errors=True) as folder:
            source, target = Path(folder, "in.onnx"), Path(folder, "out.onnx")
            io.save(model, source)
            status, output = self._run(source, target)
            output = output.replace(folder + os.sep, "")
            if status:
                raise _exit_failure(status, output)
            if not self._writes:
                return model
            if not target.is_file():
                raise ToolFailure("writes no model", _last_line(output), generic_words(_last_line(output)), output)
            try:
                result = io.load(target)
            except ModelError as problem:
                raise _invalid(str(problem).removeprefix(f"{target}: ")) from None
            _require_valid(model, proto_objection(target))
            return result

    def _run(self, source: Path, target: Path) -> tuple[int, str]:
        """The output goes to a file: a pipe would stay open for as long as any child of the command lives."""
        words = [word.replace("{in}", str(source)).replace("{out}", str(target)) for word in self._words]
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            try:
                status = process.wait(self._timeout)
            except subprocess.TimeoutExpired:
                raise _hang(self._timeout) from None
            finally:
                if process.poll() is None:
                    kill_tree(process.pid)
                    process.wait()
            log.seek(max(log.seek(0, os.SEEK_END) - _KEPT_OUTPUT_BYTES, 0))
            return status, log.read().decode(errors="replace").replace("\r\n", "\n")


class Memoized:
    """Remembers the last answer. Shrinking often changes the feeds alone, of which a tool sees nothing."""

    def __init__(self, tool: Tool) -> None:
        self._tool, self._key = tool, b""
        self._answer: Model | ToolFailure

    def __call__(self, model: Model) -> Model:
        if (key := digest(model)) != self._key:
            try:
                self._answer = self._tool(model)
            except ToolFailure as failure:
                self._answer = failure
            self._key = key
        if isinstance(self._answer, ToolFailure):
            raise self._answer
        return self._answer


def digest(model: Model) -> bytes:
    total = hashlib.blake2b()
    for chunk in io.serialized_chunks(model):
        total.update(chunk)
    return total.digest()


def _call(function: Transform, proto: ModelProto) -> ModelProto:
    try:
        result = function(proto)
    except (Exception, SystemExit) as problem:
        raise _exception_failure(problem) from None
    if not isinstance(result, ModelProto):
        raise ToolFailure("returns no ModelProto", f"it returns {type(result).__name__}", type(result).__name__)
    return result


def _checked(original: Model, proto: ModelProto) -> Model:
    try:
        result = io.load(proto)
    except ModelError as problem:
        raise _invalid(str(problem)) from None
    _require_valid(original, proto_objection(proto))  # as the tool left it, since loading repairs some faults
    return result


def _require_valid(original: Model, objection: str | None) -> None:
    if objection and not checker_error(original):
        raise _invalid(objection)


def _invalid(message: str) -> ToolFailure:
    return ToolFailure("gives an invalid model", one_line(message), generic_words(message))


def _hang(timeout: float) -> ToolFailure:
    return ToolFailure("hangs", f"no answer in {timeout:g} s")


def _exception_failure(problem: BaseException) -> ToolFailure:
    """Named by the first exception of the chain: frameworks wrap them all in one of their own."""
    output, chain = "".join(traceback.format_exception(problem)), [problem]
    while (cause := chain[-1].__cause__) and cause.__traceback__ and cause not in chain:
        chain.append(cause)
    frame = traceback.extract_tb(chain[-1].__traceback__)[-1]
    return _raised(type(chain[-1]).__name__, str(chain[-1]), frame.filename, frame.lineno, output)


def _raised(kind: str, message: str, file: str, line: object, output: str) -> ToolFailure:
    """One call into native code raises for many causes, so the start of the message counts too."""
    place = f"{Path(file).name}:{line}"
    detail = f"{kind} at {place}" + (f": {one_line(message)}" if message else "")
    return ToolFailure("raises", detail, f"{kind} {place} {generic_words(message)}", output)


def _exit_failure(status: int, output: str) -> ToolFailure:
    if status not in range(256):  # a signal, or an exception code of Windows
        return ToolFailure("crashes", describe_status(status), output=output)
    if error := _PYTHON_ERROR.search(output):
        return _raised(error[3], error[4].removeprefix(": "), error[1], error[2], output)
    last = _last_line(output)
    detail = f"exit status {status}" + f": {last}" * bool(last)
    return ToolFailure("fails", detail, last and f"{status} {generic_words(last)}", output)


def _last_line(output: str) -> str:
    return one_line(output.strip().rpartition("\n")[2])


def generic_words(message: str) -> str:
    """The first words of a message, without the names, numbers and shapes of the model at hand."""
    message = re.sub(r"^\[\w+\]", "", message)
    plain = re.sub(r"""'[^']*'|"[^"]*"|\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|\S*[\d_/]\S*""", " ", message)
    return " ".join(re.findall(r"[^\W\d]+", plain)[:12])
