"""What a hunt keeps in its folder: what it has tried, and the models in which it found something."""

from __future__ import annotations

import re
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..atomic import write_file, writing_folder
from ..cases.store import remembered_folder
from ..errors import UsageError
from ..options import Options
from ..records import stored_as
from ..results import Finding, ModelResult
from ..runner.job import Job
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
    seeds: dict[str, int] = field(default_factory=dict)  # of the cases that showed each kept finding
    files: str = ""  # a digest of the backend's modules, programs and libraries, if it was recorded
    code: str = ""  # a digest of the difftest that gave the kept findings their fingerprints

    def __post_init__(self) -> None:
        self.options, self.verdicts = Counter(self.options), Counter(self.verdicts)

    def forget(self, key: str, heirs: Sequence[str]) -> None:
        """Drops a kept finding. In the coverage, the fingerprints `heirs` take the place of its own."""
        old = self.kept.pop(key).findings[0].fingerprint
        self.seeds.pop(key, None)
        is_shared = any(item.fingerprint == old for result in self.kept.values() for item in result.findings)
        for record in (*self.generators.values(), *self.operators.values()):
            if old in record.findings:
                others = [item for item in record.findings if item != old or is_shared]
                record.findings = tuple(dict.fromkeys([*others, *heirs]))
                record.is_fatal &= bool(record.findings)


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
    parts = finding.fingerprint, finding.listed_cause, finding.novelty if finding.is_in_baseline else None
    return " ".join(filter(None, parts))


def file_name(label: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", label).lstrip(".-")


def keep_finding(
    state: BackendState, job: Job, result: ModelResult, finding: Finding, out: Path, name: str = ""
) -> None:
    """Keeps a finding with its model. Without `name`, its files are named after it."""
    if not name:
        subject = finding.operator.name.rpartition("::")[2] if finding.operator else finding.kind.value
        name = f"{job.backends[-1].name}-{subject.lower()}-{finding.fingerprint[:8]}"
        if cause := finding.listed_cause:
            name += f"-{cause.partition('-')[2]}"
        if finding.is_in_baseline:
            name += f"-{finding.novelty}"
    state.kept[key_of(finding)] = keep(result, finding, name, Path(job.options.out), out)
    state.seeds[key_of(finding)] = job.seed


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
    own = (item if options.baseline else replace(item, novelty=None) for item in result.findings)
    findings = (moved_to(out, finding).marked(options.known) for finding in own)
    return replace(result, path=str(out / MODELS / Path(result.path).name), findings=tuple(findings))
