"""A place where an array can live."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


class MemoryType(Enum):
    DEFAULT = "default"
    PINNED = "pinned"  # page-locked host memory, which a GPU can reach without the processor's help


@dataclass(frozen=True)
class Device:
    """A kind of hardware ("cpu", "cuda", or a third party's own), a type of memory, and which one of its kind."""

    kind: str = "cpu"
    memory: MemoryType = MemoryType.DEFAULT
    id: int = 0

    @property
    def is_host(self) -> bool:
        """Whether arrays there are NumPy arrays."""
        return self.kind == "cpu"

    def __str__(self) -> str:
        place = self.kind if self.is_host and not self.id else f"{self.kind}:{self.id}"
        return f"{place} (pinned)" if self.memory is MemoryType.PINNED else place


CPU = Device()
PINNED = Device(memory=MemoryType.PINNED)
