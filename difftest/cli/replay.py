"""`difftest replay`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..errors import UsageError
from ..options import OPTIONS
from .streams import complain


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a reproducer")
    parser.add_argument("--backend", metavar="SPEC", help="test this backend in place of the one at fault")
    option = OPTIONS["backend_options"]
    parser.add_argument(f"--{option.flag}", **option.argparse_settings())
    parser.add_argument("--yes", action="store_true", help="run the programs that the folder names, unasked")


def _approve(programs: Sequence[str], asks: bool) -> None:
    for program in programs:
        complain(f"this reproducer runs {program}, which can do all that you can")
    if asks and sys.stdin is not None and sys.stdin.isatty():
        print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UsageError("nothing was run; --backend NAME tests a backend of your own instead")


def execute(arguments: argparse.Namespace) -> int:
    from ..report.terminal import FAILED, PASSED
    from ..report.text import finding_lines, printable
    from ..report.wrapping import fitted
    from ..reproducer.replay import replay

    options, approve = dict(arguments.backend_options or ()), partial(_approve, asks=not arguments.yes)
    outcome = replay(arguments.folder, arguments.backend, options=options, approve=approve)
    if outcome.now is None:
        print(fitted([f"no longer reproduces: {printable(outcome.original.summary)}", PASSED]))
        return 0
    print(fitted([*finding_lines(outcome.now), FAILED]))
    return 1
