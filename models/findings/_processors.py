"""Kinds of CPU. Runtimes choose their kernels by the instruction set, so some defects need one kind."""

from __future__ import annotations

from dataclasses import dataclass

from difftest.lanes.processor import describe_cpu


@dataclass(frozen=True)
class Processor:
    has: str = ""  # a word of the CPU's description
    lacks: str = ""
    emulated: str = ""  # a CPU that does as well

    @property
    def is_here(self) -> bool:
        return self.has in describe_cpu() and not (self.lacks and self.lacks in describe_cpu())


ANY = Processor()
WITHOUT_VNNI = Processor("avx2", "vnni", "haswell")
WITH_AVX512 = Processor("avx512f")
ARM = Processor("asimdhp", emulated="neoverse-n1")
