"""Describes the CPU of this process, which may be an emulated one. Workers import this."""

from __future__ import annotations

import ctypes
import importlib
import os
import platform
import sys
from pathlib import Path

import numpy as np

# The features by which runtimes choose their kernels, under Linux's names.
_X86 = {"avx": "AVX", "avx2": "AVX2", "avx512f": "AVX512F", "avx512_vnni": "AVX512VNNI"}  # with NumPy's
_X86_IN_CPUINFO = ("avx_vnni", "avx512_bf16", "amx_int8")  # which NumPy does not look for
_HWCAP, _HWCAP2 = 16, 26
_ARM = {
    "asimdhp": (_HWCAP, 10),
    "asimddp": (_HWCAP, 20),
    "sve": (_HWCAP, 22),
    "i8mm": (_HWCAP2, 13),
    "sme": (_HWCAP2, 23),
}


def describe_cpu() -> str:
    emulated = os.environ.get("DIFFTEST_CPU")
    features = " ".join(_features(bool(emulated)))
    return (
        f"{platform.system()} {platform.machine()}"
        + f" ({features})" * bool(features)
        + f", emulated {emulated}" * bool(emulated)
    )


def _features(is_emulated: bool) -> list[str]:
    if sys.platform == "linux" and platform.machine() == "aarch64":
        getauxval = ctypes.CDLL(None).getauxval
        getauxval.restype = ctypes.c_ulong
        return [name for name, (word, bit) in _ARM.items() if getauxval(word) >> bit & 1]
    core = "core" if np.__version__.startswith("1.") else "_core"
    known = importlib.import_module(f"numpy.{core}._multiarray_umath").__cpu_features__
    found = [name for name, own in _X86.items() if known.get(own)]
    if sys.platform == "linux" and not is_emulated:  # QEMU shows the host's file
        with Path("/proc/cpuinfo").open() as file:
            flags = file.read(8192).split()
        found += [name for name in _X86_IN_CPUINFO if name in flags]
    return found
