"""Gets a kernel's machine code from the cheapest source: the memory cache, the disk cache, or LLVM."""

from __future__ import annotations

import functools
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

from graphopt.runtime.cpu.codegen import llvm
from graphopt.runtime.cpu.codegen.builder import Builder
from graphopt.runtime.cpu.codegen.cache import ObjectCache, default_folder
from graphopt.runtime.cpu.codegen.footprint import release_llvm_pages

_KEY_LENGTH = 32
_PACKAGE = Path(__file__).parent.parent

before_compiling: list[Callable[[], None]] = []
"""Ways to free memory. LLVM takes some 50 MB while it works, on top of a loaded model."""

_addresses: dict[str, int] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM in the middle of a call.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def address_of(description: str, source_file: str, write: Callable[[Builder], None]) -> int:
    """The address of the kernel that `write` writes, which `description` and the source code determine fully.

    It is stored twice. Under its description, so that a warm start writes no IR; and under its IR, so that a change
    elsewhere in the source compiles nothing.
    """
    with _lock:
        cache, key = _cache(), _key(description, _package_digest(), _file_digest(source_file))
        if (entry := cache.get(key)) is None:
            builder = Builder(llvm.host())
            write(builder)
            name = _key(builder.module("kernel"), _file_digest(llvm.__file__))
            if (entry := cache.get(name)) is None:
                for make_room in before_compiling:
                    make_room()
                entry = name.encode() + llvm.compile_module(builder.module(f"k{name}"), llvm.host())
                release_llvm_pages()
                cache.put(name, entry)
            cache.put(key, entry)
        name = entry[:_KEY_LENGTH].decode()
        if name not in _addresses:
            _addresses[name] = llvm.link(entry[_KEY_LENGTH:], f"k{name}")
        return _addresses[name]


@functools.cache
def _cache() -> ObjectCache:
    return ObjectCache(default_folder())


def _key(*parts: str) -> str:
    return hashlib.sha256("\0".join((llvm.version(), repr(llvm.host()), *parts)).encode()).hexdigest()[:_KEY_LENGTH]


@functools.cache
def _package_digest() -> str:
    return "".join(_file_digest(str(file)) for file in sorted(_PACKAGE.rglob("*.py")))


@functools.cache
def _file_digest(file: str) -> str:
    try:
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()
    except OSError:  # without the source, nothing proves that stored code is current
        return os.urandom(16).hex()
