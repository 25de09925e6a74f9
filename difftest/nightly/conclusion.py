"""The end of a nightly run or a merge: its reports, then its history."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..atomic import write_file
from ..errors import UsageError
from ..report import json_report
from ..report.files import write_reports
from ..results import Result
from ..runner.out_folder import store
from .folder import HISTORY, JSON_REPORT, PAGES, SHARDS, prune
from .history import HistoryFile, load_history
from .public_folder import publish
from .shards import Shard
from .tracking import Run, track


@dataclass(frozen=True)
class Conclusion:
    result: Result
    failure: UsageError | None = None  # set if a file could not be written; the history is then unchanged


def conclude(
    out: Path, run: Run, keep_runs: int | None, is_whole: bool, public: Path | None = None
) -> Conclusion:
    """Writes a run's reports and, only if the run is whole, updates the history. `public` gets a public copy.

    The caller must hold the folder's lock.
    """
    saved = load_history(out)
    before = saved.before(run.provenance.run_ids)
    keep_runs = keep_runs or saved.keep_runs
    result, after = track(out, before, run, keep_runs)
    try:
        # Reports are written first, so a finding stays new until a report has shown it.
        _write_json(out, result, run.provenance.shard)
        if failure := write_reports(result, {name: out / file for name, file in PAGES.items()}):
            raise failure
        history = HistoryFile(after, before, keep_runs) if is_whole else saved
        if public:
            publish(out, public, result, history)
        if is_whole:
            store(out / HISTORY, history)
            prune(out, saved.current.cases, after.cases)
    except UsageError as error:
        return Conclusion(result, error)
    return Conclusion(result)


def _write_json(out: Path, result: Result, shard: str) -> None:
    content = json_report.render(result)
    write_file(out / JSON_REPORT, content)
    if shard:
        write_file(out / SHARDS / f"{Shard.parse(shard).stem}.json", content)
