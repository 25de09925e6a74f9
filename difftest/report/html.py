"""The HTML report: one file that fetches nothing."""

from __future__ import annotations

import base64
import hashlib
import os
import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import resources
from itertools import zip_longest
from pathlib import Path
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from ..processes.logs import excerpt
from ..results import LOST_COVERAGE, Finding, Loss, Result, Side, Status, TrackedFinding
from . import archive, charts, conversion, coverage, losses, magnitudes, overview, terminal, text, wording

_LOG_LINES, _MOST_FILES = 40, 30


@dataclass(frozen=True)
class _Entry:
    """A finding of this run, with its place on the page."""

    id: str
    row: int
    model: str
    finding: Finding
    tracked: TrackedFinding | None


@dataclass(frozen=True)
class _Reproducer:
    command: str
    link: str = ""
    is_relative: bool = False
    files: Sequence[tuple[str, str]] = ()  # each name, with its link


def render(result: Result, folder: Path | None = None) -> str:
    """Renders the page, to be saved in `folder`. Without `folder`, reproducers are named but not linked."""
    rows = overview.worst_first(result)
    entries = _entries(result, rows)
    entries_by_row: dict[int, list[_Entry]] = {}
    for entry in entries:
        entries_by_row.setdefault(entry.row, []).append(entry)
    lost: dict[str, list[Loss]] = {model.path: [] for model in result.models}
    for loss in result.history.lost_coverage if result.history else ():
        lost.get(loss.model, []).append(loss)
    style, script = _asset("report.css"), _asset("report.js")
    page = _environment().get_template("page.html")
    return page.render(
        result=result,
        history=result.history,
        rows=rows,
        root=_shared_root(result),
        backends=overview.backends_of(result, rows),
        entries=entries,
        entries_by_row=entries_by_row,
        lost=lost,
        ids={entry.id for entry in entries},
        id_of=partial(_id_of, result),
        added={change.subject for change in result.history.changed_verdicts if not change.before}
        if result.history
        else (),
        reproducer=partial(_reproducer, folder=folder),
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)};"
        " base-uri 'none'; form-action 'none'",
    )


def _shared_root(result: Result) -> str:
    """Returns the common folder of the model paths if they are absolute, so the matrix can name it once."""
    folders = [posixpath.dirname(model.path) for model in result.models]
    shared = posixpath.commonpath(folders) if folders and all(map(posixpath.isabs, folders)) else "/"
    return "" if shared == "/" else f"{shared}/"


def _entries(result: Result, rows: Sequence[overview.Row]) -> list[_Entry]:
    """Returns the page's findings, with new ones first and known ones last."""
    tracked = {
        (item.model, item.finding.fingerprint): item
        for item in (result.history.findings if result.history else ())
    }
    found = [
        (place, row.model.path, finding, tracked.get((row.model.path, finding.fingerprint)))
        for place, row in enumerate(rows)
        for finding in row.model.findings
    ]
    found.sort(
        key=lambda item: (
            bool(result.hunt and item[2].listed_cause),
            bool(item[2].known),
            not (item[3] and item[3].status is Status.NEW),
        )
    )
    return [_Entry(_id_of(result, item[1], item[2]), *item) for item in found]


def _id_of(result: Result, path: str, finding: Finding | None = None) -> str:
    """Returns the id of a model's row or of a finding's card, which is the same on every night's page."""
    subjects = result.history.provenance.subjects if result.history and result.history.provenance else {}
    label = subjects[path].label if path in subjects else path
    model = hashlib.sha256(label.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"finding-{re.sub(r'[^0-9a-z]', '', finding.fingerprint)}-{model}" if finding else f"model-{model}"


def _reproducer(finding: Finding, folder: Path | None) -> _Reproducer:
    if folder is None:
        return _Reproducer(text.replay_command(finding))
    try:
        relative = Path(os.path.relpath(os.path.realpath(finding.repro), os.path.realpath(folder)))
    except ValueError:  # it is on another drive, or its path is from another system and invalid here
        return _Reproducer(text.replay_command(finding))
    link = f"./{quote(os.fsencode(relative.as_posix()))}/"
    files = [
        (name, link + quote(os.fsencode(name)))
        for name in archive.files_of(Path(finding.repro))[:_MOST_FILES]
    ]
    if relative.parts[:1] == ("..",):
        return _Reproducer(f"difftest replay {shlex.quote(finding.repro)}", link, files=files)
    # The reproducer is inside the page's folder, so the command must work wherever that is unpacked.
    return _Reproducer(f"difftest replay {shlex.quote(f'./{relative}')}", link, True, files)


def _marked_bytes(side: Side, other: Side) -> list[tuple[str, bool]]:
    """Returns each byte of `side`, and whether it differs from `other`."""
    return [
        (mine, mine != theirs) for mine, theirs in zip_longest(side.hex.split(), other.hex.split()) if mine
    ]


def _log_tail(log: str) -> list[str]:
    return excerpt(log.expandtabs().splitlines(), _LOG_LINES)


def _lines(items: Sequence[str]) -> Markup:
    """For an attribute that the script splits. Each item is one printable line."""
    return Markup("\n").join(map(wording.line, items))


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _finalize(value: object) -> object:
    return wording.line(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        # Indentation is dropped, since every model would repeat it.
        loader=jinja2.FunctionLoader(lambda name: re.sub(r"(?m)^ +", "", _asset(name))),
        autoescape=True,
        finalize=_finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        archive=archive,
        charts=charts,
        conversion=conversion,
        coverage=coverage,
        losses=losses,
        magnitudes=magnitudes,
        overview=overview,
        terminal=terminal,
        text=text,
        wording=wording,
        LOST_COVERAGE=LOST_COVERAGE,
        marked_bytes=_marked_bytes,
    )
    environment.filters.update(
        counted=text.count,
        size=text.size_text,
        duration=wording.duration,
        moment=wording.moment,
        tail=_log_tail,
        lines=_lines,
    )
    return environment
