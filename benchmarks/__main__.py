"""`python -m benchmarks [NAME...]`. Exit status: 1 on a miss, else 2 if a benchmark did not run."""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import sys
from pathlib import Path

from . import NotRunError


def main(arguments: list[str]) -> int:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    known = [module.name for module in modules if not module.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}; default: all")
    names = parser.parse_args(arguments).names or known
    for name in set(names) - set(known):
        parser.error(f"no benchmark {name}; there are {', '.join(known)}")
    missed = incomplete = False
    for name in names:
        module = importlib.import_module(f"benchmarks.{name}")
        print(f"{name}: {module.__doc__}", flush=True)
        try:
            for ratio in module.measure():
                verdict = (
                    f"target {ratio.target}: {'met' if ratio.is_met else 'MISSED'}" if ratio.target else ""
                )
                print(f"  {ratio.name:<56}{ratio.value:8.3f}  {verdict}".rstrip(), flush=True)
                missed |= not ratio.is_met
        except NotRunError as error:
            print(f"  DID NOT RUN: {error}")
            incomplete = True
    return 1 if missed else 2 if incomplete else 0


if __name__ == "__main__":
    # One thread everywhere. BLAS reads these when NumPy is first imported.
    for library in ("OPENBLAS_NUM", "OMP_NUM", "MKL_NUM", "VECLIB_MAXIMUM"):
        os.environ[f"{library}_THREADS"] = "1"
    sys.exit(main(sys.argv[1:]))
