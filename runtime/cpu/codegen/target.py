"""The processor that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class CPUTarget:
    """LLVM's names for a system, a processor and the instruction sets that it has."""

    triple: str
    cpu: str
    features: tuple[str, ...]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_byte_products(self) -> bool:
        """Whether one instruction adds four products of bytes to each lane (VNNI)."""
        return self.is_x86 and ("avx512vnni" in self.features or (self.lanes < 16 and "avxvnni" in self.features))

    @property
    def has_signed_byte_products(self) -> bool:
        """The same, where both bytes are signed (Arm's SDOT)."""
        return self.is_arm and "dotprod" in self.features

    @property
    def has_pair_products(self) -> bool:
        """Whether one instruction sums two products of bytes, and another two of int16, across a whole register."""
        return self.is_x86 and ("ssse3" if self.lanes == 4 else "avx2") in self.features

    @property
    def lanes(self) -> int:
        """The 32-bit elements in a vector register."""
        return 16 if "avx512bw" in self.features else 8 if "avx" in self.features else 4
