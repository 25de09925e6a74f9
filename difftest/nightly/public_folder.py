"""The folder of `--public`: a run's reports and history, without the user's samples and weights."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from ..atomic import require_writable, write_file
from ..cases.store import remembered_folder
from ..errors import UsageError
from ..hunt import state as hunt_state
from ..report import archive
from ..report.files import write_reports
from ..report.redaction import public_finding, public_model, public_option, public_result, shared_models
from ..results import Finding, OutputDiff, Result, Side
from ..runner.out_folder import fetch, moved_to, store
from .folder import HISTORY, HUNT, JSON_REPORT, PAGES, SavedCase
from .history import HistoryFile, HistoryState, ModelRecord, Sighting

Checked = TypeVar("Checked", ModelRecord, Sighting)

_LISTING = "published.json"
_REPORTS = {"json": JSON_REPORT, **PAGES}


@dataclass(frozen=True)
class _Listing:
    """The files that difftest has written to the folder. The next run removes these and no others."""

    files: tuple[str, ...]


def require_usable(public: Path, out: Path) -> None:
    """Raises UsageError if writing to `public` would publish `out`, or replace someone else's files."""
    if Path(os.path.realpath(out)).is_relative_to(os.path.realpath(public)):
        raise UsageError(f"{public}: --public must not hold --out, which has the samples and weights")
    require_writable(public, public)
    listed = _listed(public)
    for name in (HISTORY, *_REPORTS.values()):
        if name not in listed and os.path.lexists(public / name):
            raise UsageError(f"{public / name}: --public did not write it; move it, or name another folder")


def publish(out: Path, public: Path, result: Result, history: HistoryFile) -> None:
    """Replaces what the last run has published. Raises UsageError."""
    shared = shared_models(result)
    labels = {subject.label for subject in shared.values()}
    cases = {item.case for item in history.current.findings if item.label in labels}
    for model in (model for model in result.models if model.path in shared):
        cases.update(SavedCase.of(finding, model.sha256) for finding in model.findings)
    hunt = _public_hunt(out / HUNT) if result.hunt else None
    copies = {*_files_of_cases(out, cases), *(_files_of_hunt(out / HUNT, hunt) if hunt else ())}
    copied = {path.relative_to(out).as_posix() for path in copies if path.is_file() and not path.is_symlink()}
    names = {HISTORY, *_REPORTS.values(), *copied}
    names.update(
        f"{case.reproducer}/{archive.zip_name(case.reproducer)}" for case in cases if case.reproducer
    )
    if hunt:
        names.add(f"{HUNT}/{hunt_state.FILE}")
    # In this order, a run that is killed leaves a history, and no file that the listing lacks.
    _remove(public, _listed(public) - names)
    store(public / _LISTING, _Listing(tuple(sorted(names))))
    current, earlier = (_public_state(state, labels) for state in (history.current, history.earlier))
    store(public / HISTORY, HistoryFile(current, earlier, history.keep_runs))
    if hunt:
        hunt.save(public / HUNT)
    for name in copied:
        _copy(out / name, public / name)
    reports = {name: public / file for name, file in _REPORTS.items()}
    if failure := write_reports(_linked_to(public, public_result(result)), reports):
        raise failure


def published_files(public: Path | None) -> set[str]:
    """Returns their real paths. The folder may lie among the suite's models, and its copies are not those."""
    return {os.path.realpath(public / name) for name in _listed(public)} if public else set()


def _listed(public: Path) -> set[str]:
    try:
        return set(fetch(_Listing, public / _LISTING).files)
    except FileNotFoundError:
        return set()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{public / _LISTING}: {cause}; move the folder away to start anew") from None


def _remove(public: Path, names: Iterable[str]) -> None:
    """Removes files, and the folders that this leaves empty. A name that leads outside is ignored."""
    root = Path(os.path.realpath(public))
    for path in (root / name for name in names):
        folder = Path(os.path.realpath(path.parent))
        if not folder.is_relative_to(root):
            continue
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(f"{path}: cannot be removed: {(error.strerror or str(error)).lower()}") from None
        with contextlib.suppress(OSError):
            while folder != root:
                folder.rmdir()
                folder = folder.parent


def _copy(source: Path, target: Path) -> None:
    try:
        write_file(target, source.read_bytes())
    except OSError as error:
        raise UsageError(f"{source}: {(error.strerror or str(error)).lower()}") from None


def _files_of_cases(out: Path, cases: Iterable[SavedCase]) -> Iterator[Path]:
    for case in cases:
        yield case.remembered(out)
        if case.reproducer:
            yield from (out / case.reproducer / name for name in archive.files_of(out / case.reproducer))


def _public_hunt(folder: Path) -> hunt_state.State:
    state = hunt_state.load_state(folder)
    for backend in state.backends.values():
        backend.kept = {key: public_model(result) for key, result in backend.kept.items()}
    return state


def _files_of_hunt(folder: Path, state: hunt_state.State) -> Iterator[Path]:
    """Yields a hunt's models and cases, which are all generated. Its reproducers hold the user's scripts."""
    for result in (item for backend in state.backends.values() for item in backend.kept.values()):
        yield folder / hunt_state.MODELS / Path(result.path).name
        if result.findings:
            yield from remembered_folder(folder, result.sha256).glob("*.npz")


def _public_state(state: HistoryState, shared_labels: Collection[str]) -> HistoryState:
    findings = (
        replace(
            item,
            finding=item.finding if item.label in shared_labels else _for_history(item.finding),
            last_good=item.last_good and _with_public_options(item.last_good),
        )
        for item in state.findings
    )
    models = {
        label: replace(
            _with_public_options(record),
            lanes={lane: _with_public_options(seen) for lane, seen in record.lanes.items()},
        )
        for label, record in state.models.items()
    }
    return replace(state, models=models, findings=tuple(findings))


def _with_public_options(record: Checked) -> Checked:
    flags = record.options
    return replace(record, options=flags and {flag: public_option(flag, flags[flag]) for flag in flags})


def _for_history(finding: Finding) -> Finding:
    """Keeps what a recheck needs besides: the reproducer's name, and which lanes were compared."""
    outputs = tuple(
        OutputDiff(item.index, "", Side(item.baseline.lane, "", ()), Side(item.candidate.lane, "", ()))
        for item in finding.outputs
    )
    return replace(public_finding(finding), repro=Path(finding.repro).name, outputs=outputs)


def _linked_to(public: Path, result: Result) -> Result:
    """Returns the result with its findings pointing to the published copies of their reproducers."""
    models = (
        replace(model, findings=tuple(moved_to(public, finding) for finding in model.findings))
        for model in result.models
    )
    return replace(result, models=tuple(models))
