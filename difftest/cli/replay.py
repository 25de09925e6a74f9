"""`difftest replay`."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..errors import UsageError
from ..options import OPTIONS
from .streams import complain

_FAILS, _PASSES, _UNTESTED = "still reproduces", "no longer reproduces", "not tested"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", metavar="DIR", nargs="+", type=Path, help="a reproducer, or a folder of them"
    )
    parser.add_argument("--backend", metavar="SPEC", help="test this backend in place of the one at fault")
    option = OPTIONS["backend_options"]
    parser.add_argument(f"--{option.flag}", **option.argparse_settings())
    parser.add_argument("--yes", action="store_true", help="run the programs that the folder names, unasked")


def _approve(programs: Sequence[str], asks: bool, approved: set[str]) -> None:
    if not (programs := [program for program in programs if program not in approved]):
        return
    for program in programs:
        complain(f"this reproducer runs {program}, which can do all that you can")
    if asks and sys.stdin is not None and sys.stdin.isatty():
        print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UsageError("nothing was run; --backend NAME tests a backend of your own instead")
    approved.update(programs)


def execute(arguments: argparse.Namespace) -> int:
    from ..report.terminal import FAILED, NOT_TESTED, PASSED
    from ..report.text import count, finding_lines, printable
    from ..report.wrapping import fitted
    from ..reproducer.replay import find_reproducers, replay

    options = dict(arguments.backend_options or ())
    approve = partial(_approve, asks=not arguments.yes, approved=set())
    folders, outcomes = find_reproducers(arguments.folders), Counter[str]()
    is_alone = folders == arguments.folders[:1]
    for folder in folders:
        try:
            outcome = replay(folder, arguments.backend, options=options, approve=approve)
        except UsageError as error:
            if is_alone:
                raise
            word, lines = _UNTESTED, [printable(str(error).removeprefix(f"{folder}: "))]
        else:
            word = _FAILS if outcome.now else _PASSES
            lines = finding_lines(outcome.now) if outcome.now else [printable(outcome.original.summary)]
        outcomes[word] += 1
        head = f"{word}: {lines[0]}" if word != _FAILS or not is_alone else lines[0]
        if not is_alone:
            head, lines = f"{printable(str(folder))}: {head}", [f"  {line}" for line in lines]
        print(fitted([head, *lines[1:]], [str(folder)]), flush=True)
    if not is_alone:
        counts = "; ".join(f"{word}: {number}" for word, number in outcomes.items())
        print(f"{count(len(folders), 'reproducer')}; {counts}")
    status = 1 if outcomes[_FAILS] else 2 if outcomes[_UNTESTED] else 0
    print((PASSED, FAILED, NOT_TESTED)[status])
    return status
