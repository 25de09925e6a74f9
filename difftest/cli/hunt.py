"""`difftest hunt`."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from ..options import given_options
from ..report.files import add_report_flags, requested_reports
from .arguments import add_flags, add_verbose_flag

_DEFAULT_SECONDS = 60.0


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number of seconds above 0, not {text!r}")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--time", metavar="SECONDS", type=_seconds, default=_DEFAULT_SECONDS, help="default: 60"
    )
    for flag, help in (
        ("--ops", "generate only these operators, as in CONV_2D,ADD"),
        ("--dtypes", "and only these dtypes, as in float32,int8"),
        ("--skip-ops", "leave these operators out"),
        ("--skip-dtypes", "leave these dtypes out"),
        ("--formats", "of tflite,circle,pte,onnx (default: the backend's own)"),
    ):
        parser.add_argument(flag, metavar="LIST", type=_names, action="extend", default=[], help=help)
    add_verbose_flag(parser)
    add_flags(parser)
    add_report_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    from ..errors import UsageError
    from ..hunt import run, state
    from ..hunt.selection import Selection
    from ..nightly.conclusion import Conclusion
    from ..nightly.folder import JSON_REPORT, PAGES
    from ..options import OPTIONS, Options, Scope
    from ..report.files import write_reports
    from .nightly import finish
    from .progress import Printer, Progress

    given = given_options(vars(arguments))
    for option in (OPTIONS[name] for name in given if OPTIONS[name].scope is Scope.ONE_MODEL):
        raise UsageError(f"--{option.flag} is about one model, and a hunt makes its own")
    given.setdefault("timeout", run.TIMEOUT)
    options = Options(**given)
    out = Path(options.out)
    reports = requested_reports(arguments, [*options.files, str(out / state.FILE)], out)
    printer = Printer(arguments.verbose, options.strict)
    selection = Selection(arguments.ops, arguments.dtypes, arguments.skip_ops, arguments.skip_dtypes)
    with Progress(printer, options.cases) as progress:
        result = run.run_hunt(run.HuntConfig(arguments.time, selection, arguments.formats), options, progress)
    pages = {name: out / file for name, file in {"json": JSON_REPORT, **PAGES}.items()}
    return finish(Conclusion(result, write_reports(result, pages)), reports, printer)
