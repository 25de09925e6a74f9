"""`difftest bisect`."""

from __future__ import annotations

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a reproducer")
    parser.add_argument("--backend", metavar="NAME", required=True, help="whose releases are searched")
    parser.add_argument("--good", metavar="VERSION", required=True, help="a release on which it passes")
    parser.add_argument(
        "--bad", metavar="VERSION", required=True, help="one on which it fails, older or newer"
    )


def execute(arguments: argparse.Namespace) -> int:
    from ..report.text import listed, printable
    from ..report.wrapping import fitted
    from ..reproducer.bisection import bisect

    def tell(line: str) -> None:
        print(fitted([printable(f"{arguments.backend} {line}")]), flush=True)

    change = bisect(arguments.folder, arguments.backend, arguments.good, arguments.bad, tell)
    if change.left_out:
        print(f"left out, since they could not be installed or tested: {listed(change.left_out)}")
    first = " or ".join([*change.between, change.after])
    now, before = ("mended", "fails") if change.is_mended else ("failing", "passes")
    print(f"first {now} in {arguments.backend} {first}; {change.before} is the last that {before}")
    return 0
