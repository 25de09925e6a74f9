"""Kinds of CPU. Runtimes choose their kernels by the instruction set, so some defects need one kind."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Processor:
    name: str
    has: tuple[str, ...] = ()  # flags, as Linux names them
    lacks: tuple[str, ...] = ()

    @property
    def is_here(self) -> bool:
        info = Path("/proc/cpuinfo")
        flags = set(info.read_text().split()) if info.exists() else set()
        return flags.issuperset(self.has) and flags.isdisjoint(self.lacks)


ANY = Processor("")
WITHOUT_VNNI = Processor("AVX2 without VNNI", ("avx2",), ("avx_vnni", "avx512_vnni"))
WITH_AVX512 = Processor("AVX-512", ("avx512f",))
