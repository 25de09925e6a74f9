"""`difftest replay`."""

from __future__ import annotations

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a reproducer")
    parser.add_argument("--backend", metavar="SPEC", help="test this backend in place of the one at fault")


def execute(arguments: argparse.Namespace) -> int:
    from ..report.terminal import FAILED, PASSED
    from ..report.text import finding_lines, printable
    from ..reproducer.replay import replay

    outcome = replay(arguments.folder, arguments.backend)
    if outcome.now is None:
        print(f"no longer reproduces: {printable(outcome.original.summary)}\n{PASSED}")
        return 0
    print("\n".join([*finding_lines(outcome.now), FAILED]))
    return 1
