"""`difftest nightly`."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..options import given_options
from ..report.files import add_report_flags, requested_reports, write_reports
from .arguments import add_flags, add_model_flag, add_verbose_flag
from .streams import complain, streams_are_apart

if TYPE_CHECKING:
    from ..nightly.conclusion import Conclusion
    from .progress import Printer


def _run_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def _folder(text: str) -> Path:
    if not text:  # as from an unset shell variable
        raise argparse.ArgumentTypeError("must name a folder")
    return Path(text).expanduser()


def add_history_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep-runs", metavar="N", type=_run_count, help="how many runs the history keeps")
    parser.add_argument(
        "--accept-lost-coverage",
        action="store_true",
        help="hold later runs to what this one checks, even if that is less than before",
    )
    parser.add_argument(
        "--public",
        metavar="DIR",
        type=_folder,
        help="also write the reports and the history there, without samples or weights, and print none",
    )


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_flag(parser, required=False)
    parser.add_argument("--suite", metavar="FILE", type=Path, help="a TOML suite, in place of --model")
    parser.add_argument("--shard", metavar="I/N", help="check the I-th of N shares; `difftest report` merges")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="check the models on this Dask cluster")
    add_history_flags(parser)
    add_verbose_flag(parser)
    add_flags(parser)
    add_report_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    from ..errors import UsageError
    from ..nightly.folder import HISTORY
    from ..nightly.public_folder import require_usable
    from ..nightly.run import run_nightly
    from ..nightly.shards import Shard
    from ..nightly.suite import load_suite, suite_of
    from .progress import Printer, Progress, PublicProgress

    if bool(arguments.model) == bool(arguments.suite):
        raise UsageError("give either --model or --suite (see `difftest nightly --help`)")
    if arguments.scheduler == "":  # as from an unset shell variable
        raise UsageError("--scheduler needs an address, such as tcp://HOST:8786")
    shard = None if arguments.shard is None else Shard.parse(arguments.shard)
    given = given_options(vars(arguments))
    suite = load_suite(arguments.suite, given) if arguments.suite else suite_of(arguments.model, given)
    if arguments.accept_lost_coverage:
        suite = replace(suite, accept_lost_coverage=True)
    options, out = suite.options, Path(suite.options.out)
    inputs = [*suite.patterns, *options.files, str(out / HISTORY)]
    reports = requested_reports(arguments, [*inputs, str(arguments.suite or out)], out)
    if public := arguments.public:
        require_usable(public, out)
    printer = Printer(arguments.verbose, options.strict)
    observer = PublicProgress if public and not suite.publish_data else Progress
    with observer(printer, options.cases) as progress:
        conclusion = run_nightly(suite, progress, shard, arguments.scheduler, arguments.keep_runs, public)
    return finish(conclusion, reports, printer, is_public=bool(public))


def finish(
    conclusion: Conclusion, reports: Mapping[str, Path], printer: Printer, is_public: bool = False
) -> int:
    """Ends as the main command does, with the news ahead of the summary."""
    from ..nightly.news import news_lines
    from ..report.redaction import public_result
    from ..report.wrapping import fitted

    result = conclusion.result
    failure = write_reports(result, reports)
    if failure := conclusion.failure or failure:
        if result.passed:
            raise failure
        complain(str(failure))
    shown = public_result(result) if is_public else result
    if streams_are_apart():
        for problem in shown.problems:
            complain(problem)
    if shown.history:
        news = news_lines(shown.history, printer.said(shown))
        print(f"\n{fitted(news, [model.path for model in shown.models])}")
    printer.closing(shown)
    return result.exit_status
