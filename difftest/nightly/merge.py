"""Merges several reports, such as those of shards, into one run."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from ..atomic import write_file, writing_folder
from ..errors import UsageError
from ..reproducer.folder import MANIFEST
from ..results import Finding, History, ModelResult, Provenance, Result, Status, Subject, Verdict
from ..runner.out_folder import file_hash, moved_to, reserved
from .checkpoint import now
from .conclusion import Conclusion, conclude
from .folder import JSON_REPORT, SHARDS, SavedCase, shard_reports
from .history import HistoryFile, load_history
from .reach import worst_first
from .shards import Shard
from .suite import suite_of
from .tracking import Run, summary_of

_OF_THE_MACHINE = ("python", "platform")


@dataclass(frozen=True)
class Part:
    file: Path
    result: Result
    provenance: Provenance
    shard: Shard | None

    @property
    def folder(self) -> Path:
        """The folder that holds this report's reproducers, if they were moved along with it."""
        parent = self.file.absolute().parent
        return parent.parent if parent.name == SHARDS else parent


def report_files(inputs: Iterable[Path]) -> list[Path]:
    files = []
    for path in inputs:
        if os.path.isdir(path):
            whole = path / JSON_REPORT
            # A shard that never ended leaves a folder without a report.
            if not (found := shard_reports(path) or [whole] * os.path.isfile(whole)):
                raise UsageError(f"{path}: it holds no report of a finished run or shard")
            files += found
        else:
            files.append(path)
    return files


def read_parts(inputs: Iterable[Path]) -> list[Part]:
    """Reads the reports in `inputs`. One that is named twice, as by its folder and its file, counts once."""
    return list({part.provenance.run_ids: part for part in map(_read, report_files(inputs))}.values())


def _read(file: Path) -> Part:
    try:
        result = Result.from_json(json.loads(file.read_bytes()))
        provenance = (result.history and result.history.provenance) or _of_plain_report(file, result)
        for model in result.models:
            if model.path not in provenance.subjects:
                raise ValueError(f"its history does not list {model.path}")
            for finding in model.findings:
                SavedCase.of(finding, model.sha256)
        return Part(file, result, provenance, Shard.parse(provenance.shard) if provenance.shard else None)
    except OSError as error:
        raise UsageError(f"{file}: {(error.strerror or str(error)).lower()}") from None
    except (ValueError, RecursionError, UsageError) as error:
        raise UsageError(f"{file}: not a readable JSON report: {error}") from None


def _of_plain_report(file: Path, result: Result) -> Provenance:
    paths = [model.path for model in result.models]
    suite = suite_of(paths or ["."], {})
    subjects = {path: Subject(suite.label_of(path), os.path.abspath(path)) for path in paths}
    return Provenance((file_hash(file)[:16] or str(file),), subjects)


def merge_reports(
    inputs: Sequence[Path],
    out: Path | None,
    keep_runs: int | None,
    warn: Callable[[str], None],
    accepts_lost_coverage: bool = False,
    public: Path | None = None,
) -> Conclusion:
    """Merges reports into one run. Without `out`, no history is updated and reproducers are not moved."""
    if out is None:
        parts = read_parts(inputs)
        if len(parts) == 1 and not parts[0].shard:
            return Conclusion(replace(parts[0].result, models=tuple(_models(parts[0], None))))
        return Conclusion(_with_losses(_merged(parts, _gaps(parts, ()), None), parts))
    with reserved(out, warn):
        parts = read_parts(inputs)
        stale = _stale(parts, load_history(out))
        for part in stale:
            if not part.shard or len(stale) == len(parts):
                raise UsageError(f"{part.file}: it is already in the history of {out}, with another run")
        parts = [part for part in parts if part not in stale]
        gaps = _gaps(parts, [part.shard for part in stale])
        run = _merged(parts, gaps, out)
        if accepts_lost_coverage:
            run = run.accepting()
        return conclude(out, run, keep_runs, is_whole=not gaps, public=public)


def _with_losses(run: Run, parts: Sequence[Part]) -> Result:
    """Returns a merged result that no history has seen, with the coverage that its parts have lost."""
    if not run.losses:
        return run.result
    histories = [part.result.history for part in parts if part.result.history]
    findings = tuple(item for history in histories for item in history.findings)
    runs = (*histories[0].runs[:-1], summary_of(run, run.result.models, findings, run.losses))
    history = History(runs, findings, provenance=run.provenance, lost_coverage=worst_first(run.losses))
    return replace(run.result, history=history)


def _run_ids(parts: Sequence[Part]) -> tuple[str, ...]:
    return tuple(run_id for part in parts for run_id in part.provenance.run_ids)


def _stale(parts: Sequence[Part], saved: HistoryFile) -> list[Part]:
    """Returns the parts left over from an earlier run.

    They must not replace a shard that failed in this run.
    """
    entered = {run_id for run in saved.before(_run_ids(parts)).runs for run_id in run.run_ids}
    return [part for part in parts if entered.intersection(part.provenance.run_ids)]


def _gaps(parts: Sequence[Part], stale: Collection[Shard | None]) -> list[ModelResult]:
    """Returns an error result for each missing shard."""
    shards = {part.file: (part.shard, part.provenance.suite) for part in parts if part.shard}
    if not shards:
        return []
    first, (model_shard, suite) = next(iter(shards.items()))
    seen: dict[Shard, Path] = {}
    for file, (shard, own_suite) in shards.items():
        if (shard.count, own_suite) != (model_shard.count, suite):
            raise UsageError(f"{file}: its models or its number of shards differ from those of {first}")
        if seen.setdefault(shard, file) != file:
            raise UsageError(f"{file}: shard {shard} is also in {seen[shard]}")
    wanted = (Shard(number + 1, model_shard.count) for number in range(model_shard.count))
    return [
        ModelResult(
            f"shard {shard}",
            Verdict.ERROR,
            f"its report is {'from an earlier run' if shard in stale else 'missing'},"
            " so its models were not checked",
        )
        for shard in wanted
        if shard not in seen
    ]


def _merged(parts: Sequence[Part], gaps: Sequence[ModelResult], out: Path | None) -> Run:
    parts = sorted(parts, key=lambda part: part.shard.number if part.shard else 0)
    versions, subjects, seed = _versions(parts), _subjects(parts), parts[0].result.seed
    columns = []
    for part in parts:
        own = part.result.seed
        remark = (f"it was checked with seed {own}",) * (own != seed)
        columns.append([replace(model, warnings=model.warnings + remark) for model in _models(part, out)])
    models = [model for row in zip_longest(*columns) for model in row if model]
    if len(parts) > 1:
        models.sort(key=lambda model: subjects[model.path].label)
    subjects |= {gap.path: Subject(gap.path, "") for gap in gaps}
    named = tuple(dict.fromkeys(name for part in parts for name in part.result.named_backends))
    result = Result(seed, (*models, *gaps), named, any(part.result.strict for part in parts), versions)
    is_demanded = any(part.result.fail_on_lost_coverage for part in parts)
    result = replace(
        result,
        fail_on_lost_coverage=is_demanded,
        hunt=next(filter(None, (part.result.hunt for part in parts)), None),
    )
    histories = [part.result.history for part in parts if part.result.history]
    summaries = [run for history in histories for run in history.runs[-1:]]
    return Run(
        result,
        Provenance(_run_ids(parts), subjects),
        min((summary.started for summary in summaries), default=now()),
        max((summary.seconds for summary in summaries), default=0.0),
        frozenset(
            (subjects[item.model].label, item.finding.fingerprint, item.last_seen)
            for history in histories
            for item in history.findings
            if item.status is Status.FIXED and item.model in subjects
        ),
        tuple(loss for history in histories for loss in history.lost_coverage),
    )


def _versions(parts: Sequence[Part]) -> dict[str, str]:
    first: dict[str, Part] = {}
    for part in parts:
        for name, version in part.result.versions.items():
            other = first.setdefault(name, part)
            if other.result.versions[name] != version and name not in _OF_THE_MACHINE:
                raise UsageError(
                    f"{part.file}: it has {name} {version}, and {other.file} has"
                    f" {other.result.versions[name]}, so they are not of one run"
                )
    return {name: part.result.versions[name] for name, part in first.items()}


def _subjects(parts: Sequence[Part]) -> dict[str, Subject]:
    subjects: dict[str, Subject] = {}
    owners: dict[str, Part] = {}
    for part in parts:
        for model in part.result.models:
            subject = subjects[model.path] = part.provenance.subjects[model.path]
            for name in (model.path, subject.label):
                if owners.setdefault(name, part) is not part:
                    raise UsageError(f"{part.file}: {model.path} is also in {owners[name].file}")
    return subjects


def _models(part: Part, out: Path | None) -> Iterator[ModelResult]:
    for model in part.result.models:
        findings = tuple(_brought(part, finding, model.sha256, out) for finding in model.findings)
        lost = [old.repro for old, new in zip(model.findings, findings, strict=True) if not new.repro]
        warnings = tuple(f"a reproducer was not found: {folder}" for folder in lost if folder)
        yield replace(model, findings=findings, warnings=model.warnings + warnings)


def _brought(part: Part, finding: Finding, model_hash: str, out: Path | None) -> Finding:
    """Copies a finding's reproducer and remembered case to `out`, and returns it with the new path."""
    case = SavedCase.of(finding, model_hash)
    homes = filter(None, (part.folder, Path(finding.repro).parent, out)) if finding.repro else ()
    home = next((place for place in homes if (place / case.reproducer / MANIFEST).is_file()), None)
    if home is None:
        return replace(finding, repro="")
    if out and not out.samefile(home):
        with writing_folder(out / case.reproducer) as folder:
            shutil.copytree(home / case.reproducer, folder, dirs_exist_ok=True)
            if case.remembered(home).is_file():
                write_file(case.remembered(out), case.remembered(home).read_bytes())
    return moved_to(out or home, finding)
