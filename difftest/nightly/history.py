"""history.json: what is carried from one nightly run to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import UsageError
from ..results import Finding, RunSummary, Verdict
from ..runner.out_folder import fetch
from .folder import HISTORY, SavedCase
from .option_changes import Flags
from .suite import DEFAULT_KEEP_RUNS


@dataclass(frozen=True)
class Sighting:
    """The conditions under which a model ran."""

    started: str
    model_hash: str
    versions: str  # a key of `HistoryState.versions`
    options: Flags = None


@dataclass(frozen=True)
class Reach:
    """How far one backend was tested on one model."""

    standing: str
    judged: int = 0  # operators
    processor: str = ""
    unjudged: int | None = None  # None: an older release wrote this, and counted more operators as judged


@dataclass(frozen=True)
class Target:
    """An earlier run's reach, which later runs are held to until they match it or the user accepts less."""

    reach: Reach
    model_hash: str
    is_lost: bool = False  # False if only a finding has ended the judging early


@dataclass(frozen=True)
class ModelRecord:
    path: str  # as the user named it
    verdict: Verdict
    model_hash: str
    lanes: dict[str, Sighting]  # for each lane, the last run in which it was compared
    runs_absent: int = 0
    backends: dict[str, Reach] = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)  # of the backends that fell short in this run
    lost_verdict: str = ""  # its verdict before it became unreadable, while that loss is not accepted
    options: Flags = None


@dataclass(frozen=True)
class OpenFinding:
    label: str
    finding: Finding
    case: SavedCase
    first_seen: str
    last_seen: str
    last_good: Sighting | None

    @property
    def key(self) -> tuple[str, str]:
        return self.label, self.finding.fingerprint


@dataclass(frozen=True)
class RunRecord:
    run_ids: tuple[str, ...]
    summary: RunSummary
    versions: str
    cases: tuple[SavedCase, ...]  # of the findings that the run reported, including fixed ones


@dataclass(frozen=True)
class HistoryState:
    runs: tuple[RunRecord, ...]
    models: dict[str, ModelRecord]  # by label
    findings: tuple[OpenFinding, ...]
    versions: dict[str, dict[str, str]]

    def __post_init__(self) -> None:
        sightings = [item for model in self.models.values() for item in model.lanes.values()]
        sightings += [item.last_good for item in self.findings if item.last_good]
        keys = {item.versions for item in sightings} | {run.versions for run in self.runs}
        if not keys <= self.versions.keys():
            raise ValueError("it refers to versions that it does not list")

    def relabelled(self, labels: Mapping[str, str]) -> HistoryState:
        """Returns the state with models renamed to their current labels.

        `labels` maps paths to labels. A model with the same path as before is the same model, even if its
        checkout has moved.
        """
        present = set(labels.values())
        moved = {
            label: labels[record.path]
            for label, record in self.models.items()
            if label not in present and labels.get(record.path, label) not in self.models
        }
        return replace(
            self,
            models={moved.get(label, label): record for label, record in self.models.items()},
            findings=tuple(replace(item, label=moved.get(item.label, item.label)) for item in self.findings),
        )

    @property
    def cases(self) -> set[SavedCase]:
        return {case for run in self.runs for case in run.cases} | {item.case for item in self.findings}


@dataclass(frozen=True)
class HistoryFile:
    """The history as it is now and as it was before the last run.

    With `earlier`, the last run can be entered again, as by a second merge, and still count once.
    """

    current: HistoryState
    earlier: HistoryState
    keep_runs: int  # the value last set, for a merge that has no suite file

    def before(self, run_ids: tuple[str, ...]) -> HistoryState:
        is_last = bool(self.current.runs) and set(self.current.runs[-1].run_ids) == set(run_ids)
        return self.earlier if is_last else self.current


def load_history(out: Path) -> HistoryFile:
    try:
        return fetch(HistoryFile, out / HISTORY)
    except FileNotFoundError:
        empty = HistoryState((), {}, (), {})
        return HistoryFile(empty, empty, DEFAULT_KEEP_RUNS)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(
            f"{out / HISTORY}: the history cannot be read: {cause}. Restore it, or move it away to start anew"
        ) from None
