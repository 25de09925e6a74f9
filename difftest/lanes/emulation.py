"""Environments whose Python runs on an emulated CPU, under QEMU."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageError
from ..specs import CPUS
from . import environments

SLOWDOWN = 20  # of each time limit
_PYTHON = "3.11"
_PLATFORMS = {"aarch64": "linux-aarch64", "x86_64": "linux-64"}
_GLIBC = 34  # LiteRT does not load with the sysroot of 2.28
# `-0` makes this file `sys.executable`, so that the Python's own children are emulated too.
# The variables that it unsets choose NumPy's kernels for the host, whose instructions this CPU may lack.
_LAUNCHER = """\
#!/bin/sh
here=$(cd "$(dirname "$0")/.." && pwd)
unset OPENBLAS_CORETYPE NPY_ENABLE_CPU_FEATURES
export PYTHONHOME={python} PYTHONPATH="$here/packages" PYTHONNOUSERSITE=1 DIFFTEST_CPU={name}
exec {qemu} -cpu {model} -L {root} -0 "$0" \\
    "$PYTHONHOME/bin/python{version}" "$@"
"""


def distribution_on(cpu: str, distribution: str) -> str:
    """The CPUs of one architecture share an environment."""
    return f"{distribution}-{CPUS[cpu].machine}"


def python_on(cpu: str, python: str) -> str:
    return os.path.join(os.path.dirname(python), cpu)


def build(cpu: str, folder: Path, requirements: Sequence[str]) -> None:
    machine = CPUS[cpu].machine
    if sys.platform != "linux":
        raise UsageError("QEMU emulates single programs only on Linux")
    qemu, platform = _qemu(machine), _PLATFORMS[machine]
    is_foreign = machine != os.uname().machine  # or the system's own C library serves, and another clashes
    specs = [f"python={_PYTHON}", "libstdcxx", *[f"sysroot_{platform}=2.{_GLIBC}"] * is_foreign]
    python = environments.programs(f"python-{machine}", specs, platform)
    root = python / f"{machine}-conda-linux-gnu" / "sysroot" if is_foreign else Path("/")
    tags = [f"manylinux_2_{minor}" for minor in range(_GLIBC, 16, -1)] + ["manylinux2014"]
    target = ["--target", str(folder / "packages"), "--only-binary=:all:", "--python-version", _PYTHON]
    (folder / "bin").mkdir(parents=True)
    environments.pip_install(
        folder, [*target, *(f"--platform={tag}_{machine}" for tag in tags), *requirements], sys.executable
    )
    for name in (name for name, item in CPUS.items() if item.machine == machine):
        fields = {"name": name, "model": CPUS[name].model, "root": shlex.quote(str(root)), "version": _PYTHON}
        (folder / "bin" / name).write_text(
            _LAUNCHER.format(python=shlex.quote(str(python)), qemu=shlex.quote(qemu), **fields)
        )
        (folder / "bin" / name).chmod(0o755)
    (folder / "bin" / "python").symlink_to(cpu)


def _qemu(machine: str) -> str:
    """conda-forge has an emulator only of Arm, and only for x86. It is newer than most systems' own."""
    if (machine, os.uname().machine) == ("aarch64", "x86_64"):
        return str(environments.programs("qemu", ["qemu-execve-aarch64>=10"]) / "bin" / "qemu-execve-aarch64")
    if found := shutil.which(f"qemu-{machine}") or shutil.which(f"qemu-{machine}-static"):
        return found
    raise UsageError(f"qemu-{machine} is missing; on Debian or Ubuntu, run `sudo apt install qemu-user`")
