"""What a hunt keeps in its folder: what it has tried, and the models in which it found something."""

from __future__ import annotations

import re
import shutil
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..atomic import write_file, writing_folder
from ..cases.store import remembered_folder
from ..errors import UsageError
from ..options import Options
from ..records import stored_as
from ..reproducer.replay import replay
from ..results import Finding, ModelResult
from ..runner.out_folder import fetch, moved_to, store

FILE = "hunt.json"

MODELS = "models"


@dataclass
class Record:
    """Counts for one generator or operator, with one scheme, on one backend."""

    uses: int = 0
    ran: int = 0
    refused: int = 0  # counted only when it was alone in the model
    findings: tuple[str, ...] = ()  # fingerprints
    is_fatal: bool = False


@dataclass
class BackendState:
    """What is known of one backend."""

    conditions: str  # the backend's version and options, and the kind of values
    # `generators` and `operators` are keyed by "FORMAT NAME SCHEME".
    generators: dict[str, Record] = field(default_factory=dict, metadata=stored_as("moulds"))
    operators: dict[str, Record] = field(default_factory=dict)
    formats: dict[str, Record] = field(default_factory=dict)
    options: dict[str, int] = field(default_factory=dict)  # how often each named choice was made
    verdicts: dict[str, int] = field(default_factory=dict)
    # Keyed by `key_of`. The first model with each other outcome that the report must show is kept under
    # that outcome's name.
    kept: dict[str, ModelResult] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.options, self.verdicts = Counter(self.options), Counter(self.verdicts)


@dataclass
class State:
    models: int = 0  # generated so far
    invalid: int = 0  # how many of those the reference interpreter did not run
    seconds: float = 0.0
    backends: dict[str, BackendState] = field(default_factory=dict, metadata=stored_as("grounds"))

    def save(self, out: Path) -> None:
        store(out / FILE, self)


def load_state(out: Path) -> State:
    try:
        return fetch(State, out / FILE)
    except FileNotFoundError:
        return State()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{out / FILE}: {cause}; restore it, or move it away to start anew") from None


def key_of(finding: Finding) -> str:
    """One kernel may have a known fault and a new one, under one fingerprint."""
    return finding.fingerprint + (f" {finding.defect.name}" if finding.defect else "")


def file_name(label: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", label).lstrip(".-")


def keep(
    result: ModelResult, finding: Finding | None, label: str, scratch_out: Path, out: Path
) -> ModelResult:
    """Copies a model and the files of `finding` to `out`, and returns the result with only that finding.

    `scratch_out` is the folder that the model's check wrote to.
    """
    source = Path(result.path)
    name = file_name(label)
    target = out / MODELS / f"{name}{source.suffix}"
    write_file(target, source.read_bytes())
    if finding is None:
        return replace(result, path=str(target))
    if finding.repro:
        with writing_folder(out / name) as folder:
            shutil.copytree(finding.repro, folder, dirs_exist_ok=True)
        finding = replace(finding, repro=str(out / name))
    for case in remembered_folder(scratch_out, result.sha256).glob(f"{finding.fingerprint}.npz"):
        write_file(remembered_folder(out, result.sha256) / case.name, case.read_bytes())
    return replace(result, path=str(target), findings=(finding,))


def as_of_now(result: ModelResult, options: Options) -> ModelResult:
    """Returns a stored result updated for the current output folder and list of known findings."""
    out = Path(options.out)
    findings = (moved_to(out, finding).marked(options.known) for finding in result.findings)
    return replace(result, path=str(out / MODELS / Path(result.path).name), findings=tuple(findings))


def still_failing(state: BackendState, options: Options) -> dict[str, ModelResult]:
    """Returns the kept results whose findings still reproduce, for use after the backend has changed.

    A finding whose reproducer cannot be replayed does not count as fixed.
    """
    kept = {}
    for key, result in state.kept.items():
        for finding in as_of_now(result, options).findings:
            try:
                if replay(Path(finding.repro)).now is None:
                    continue
            except UsageError:
                pass
            kept[key] = result
    return kept
