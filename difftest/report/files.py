"""Reports that are written to files. Each is requested by the flag of the same name."""

from __future__ import annotations

import argparse
import importlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ..atomic import is_stream, require_writable, write_file
from ..errors import UsageError
from ..formats.table import SUFFIXES
from ..results import Result
from . import archive

# For each flag: the module whose `render(result)` returns the report, and a description for the help.
REPORTS = {
    "json": ("json_report", "a JSON report"),
    "junit": ("junit", "a JUnit XML report"),
    "markdown": ("markdown", "a Markdown summary"),
    "html": ("html", "a self-contained HTML report"),
}
_OTHER_INPUTS = (
    ".npy",
    ".npz",
    ".task",
    ".litertlm",
    ".pt2",
    ".h5",
    ".ptd",
    ".c",
    ".cc",
    ".cpp",
    ".h",
    ".hpp",
    ".inc",
)


def add_report_flags(parser: argparse.ArgumentParser) -> None:
    for name, (_, noun) in REPORTS.items():
        parser.add_argument(f"--{name}", metavar="FILE", type=Path, help=f"write {noun}")


def requested_reports(arguments: argparse.Namespace, inputs: Iterable[str], out: Path) -> dict[str, Path]:
    """Returns the requested reports' paths. Bad paths are refused now, rather than after a long run."""
    reports: dict[str, Path] = {
        name: getattr(arguments, name) for name in REPORTS if getattr(arguments, name)
    }
    protected = {os.path.realpath(path) for path in (*inputs, str(out))}
    for path in reports.values():
        real = Path(os.path.realpath(path))
        if os.path.isdir(real):
            raise UsageError(f"{path}: a report cannot be written there: it is a folder")
        if str(real) in protected or real.name.lower().endswith((*SUFFIXES, *_OTHER_INPUTS)):
            raise UsageError(
                f"{path}: a report must not take the place of a model, an input or another output"
            )
        if not is_stream(path):
            protected.add(str(real))
            require_writable(real.parent if os.path.isfile(real) else real, path)
    return reports


def write_reports(result: Result, reports: Mapping[str, Path]) -> UsageError | None:
    """Writes every report that it can, and returns the first failure, if any."""
    failure = None
    for name, path in reports.items():
        try:
            write_file(path, _render(name, result, path))
        except UsageError as error:
            failure = failure or error
    return failure


def _render(name: str, result: Result, path: Path) -> str:
    render: Callable[..., str] = importlib.import_module(f".{REPORTS[name][0]}", __package__).render
    if name == "html" and not is_stream(path):
        for finding in (item for model in result.models for item in model.findings if item.repro):
            archive.pack(Path(finding.repro))
        return render(result, Path(os.path.realpath(path)).parent)
    return render(result)
