"""The main command."""

from __future__ import annotations

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

from ..errors import DifftestError
from ..options import Options, given_options
from ..report.files import add_report_flags, requested_reports, write_reports
from ..report.text import printable
from .arguments import add_flags, add_model_flag, add_verbose_flag
from .streams import complain, streams_are_apart


class _Version(argparse.Action):
    def __call__(self, *_: Any) -> None:
        from ..versions import installed_version

        print(f"difftest {installed_version('model-difftest')}")
        sys.exit(0)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    add_model_flag(parser)
    add_verbose_flag(parser)
    add_flags(parser)
    add_report_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    try:
        return _check(arguments)
    except DifftestError as error:
        if streams_are_apart():
            print(f"difftest: {printable(str(error))}")
        raise


def _check(arguments: argparse.Namespace) -> int:
    options = Options(**given_options(vars(arguments)))
    reports = requested_reports(arguments, [*arguments.model, *options.files], Path(options.out))

    from ..runner.run import run_check
    from .progress import Printer, Progress

    printer = Printer(arguments.verbose, options.strict)
    progress = Progress(printer, options.cases)
    try:
        with progress:
            result = run_check(arguments.model, options, progress)
    except KeyboardInterrupt:
        if progress.partial:
            if failure := write_reports(progress.partial, reports):
                complain(str(failure))
            with contextlib.suppress(OSError):  # after SIGHUP there may be no terminal
                printer.closing(progress.partial)
        raise
    failure = write_reports(result, reports)
    if failure and result.passed:
        raise failure
    if failure:
        complain(str(failure))
    if streams_are_apart():
        for problem in result.problems:
            complain(problem)
    printer.closing(result)
    return result.exit_status
