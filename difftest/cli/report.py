"""`difftest report`."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..report.files import add_report_flags, requested_reports
from .arguments import add_verbose_flag
from .nightly import add_history_flags, finish
from .streams import complain


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        nargs="+",
        type=Path,
        help="a folder of `difftest nightly`, or a JSON report",
    )
    parser.add_argument("--out", metavar="DIR", help="write the reports there, and advance its history")
    add_verbose_flag(parser)
    add_history_flags(parser)
    add_report_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    from ..errors import UsageError
    from ..nightly.folder import HISTORY
    from ..nightly.merge import merge_reports, report_files
    from ..nightly.public_folder import require_usable
    from ..report.redaction import public_result
    from .progress import Printer

    out = None if arguments.out is None else Path(arguments.out).expanduser().absolute()
    if arguments.accept_lost_coverage and not out:
        raise UsageError("--accept-lost-coverage needs --out, the folder whose history is to record it")
    if public := arguments.public:
        if not out:
            raise UsageError("--public needs --out, the folder that it is a public copy of")
        require_usable(public, out)
    home = out or Path.cwd()
    reports = requested_reports(arguments, map(str, [*report_files(arguments.inputs), home / HISTORY]), home)
    conclusion = merge_reports(
        arguments.inputs,
        out,
        arguments.keep_runs,
        lambda message: complain(f"warning: {message}"),
        arguments.accept_lost_coverage,
        public,
    )
    print(f"seed {conclusion.result.seed}")
    printer = Printer(arguments.verbose, conclusion.result.strict)
    for model in (public_result(conclusion.result) if public else conclusion.result).models:
        printer.model(model, is_alone=len(conclusion.result.models) == 1)
    return finish(conclusion, reports, printer, is_public=bool(public))
