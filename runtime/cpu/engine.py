"""What all recordings of one session share: its threads, its arenas and its weights."""

from __future__ import annotations

import os
import threading
import weakref

from graphopt.ir import Array, Tensor
from graphopt.runtime.cpu.codegen import CPUTarget, compiler, llvm
from graphopt.runtime.cpu.codegen.footprint import release_llvm_pages
from graphopt.runtime.cpu.limits import usable_cores
from graphopt.runtime.cpu.memory import Slabs, aligned
from graphopt.runtime.cpu.pool import shared_pool
from graphopt.runtime.cpu.scheduler import MAX_THREADS
from graphopt.runtime.cpu.view import Buffer, View
from graphopt.runtime.cpu.weights import ResidentWeight
from graphopt.runtime.strides import dense_strides


class Engine:
    def __init__(self, threads: int = 0, *, winograd: bool = True, rounds_activations: bool = False) -> None:
        """Loads LLVM, and raises whatever that raises. Zero threads are as many as the process may use."""
        self.target: CPUTarget = llvm.host()
        self.pool = shared_pool()
        release_llvm_pages()
        self.threads = min(threads if threads > 0 else usable_cores(), MAX_THREADS)
        self.winograd = winograd
        self.rounds_activations = rounds_activations
        """Whether a product with dequantized weights may round its other operand to int8."""
        self.lock = threading.RLock()
        """Held while recording."""
        self.idle_arenas: list[Array] = []
        """A replay takes one and puts it back, so there are as many as runs have overlapped."""
        self._slabs = Slabs()
        self._constants: dict[Tensor, View] = {}
        _engines.add(self)

    def constant(self, tensor: Tensor) -> View:
        """The one view of a constant."""
        if (view := self._constants.get(tensor)) is None:
            dtype = tensor.dtype.numpy
            buffer = Buffer(tensor.size * dtype.itemsize, ResidentWeight(tensor))
            view = self._constants[tensor] = View(buffer, dtype, tensor.shape, dense_strides(tensor.shape))
        return view

    def allocate_for(self, source: Buffer, nbytes: int) -> Array:
        """Bytes for something derived from known data, which live as long as that does."""
        return self._slabs.take(nbytes) if source.keeps_derived else aligned(nbytes)


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


def _unlock_engines() -> None:
    """The thread that was recording at the time of a fork does not exist in the child."""
    for engine in _engines:
        engine.lock = threading.RLock()


def _drop_idle_arenas() -> None:
    for engine in list(_engines):
        engine.idle_arenas.clear()


compiler.before_compiling.append(_drop_idle_arenas)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_engines)
