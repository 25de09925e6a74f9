"""What a check found. Every report is rendered from these alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any

from .conversion_results import Advice, LayerLoss, OutputFigures
from .records import from_plain, to_plain

FORMAT = 1
_LONGEST_NODE = 80  # characters of a node's name in a sentence
LOST_COVERAGE = "coverage was lost: a model is checked less than it was in an earlier run"
NOT_RUN = "not run"  # how a model stands on a backend that it did not reach
SOURCE, CONVERTED = "source", "converted"  # stand for lanes where two models are compared by layers


class Verdict(StrEnum):
    """Best first."""

    IDENTICAL = "identical"
    ROUNDING = "rounding"
    UNDECIDED = "undecided"
    MISMATCH = "mismatch"
    CRASH = "crash"
    UNSUPPORTED = "unsupported"
    ERROR = "error"

    @property
    def failed(self) -> bool:
        return self in (Verdict.MISMATCH, Verdict.CRASH)

    @property
    def compared(self) -> bool:
        return self not in (Verdict.UNSUPPORTED, Verdict.ERROR)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """`unsupported` only when nothing was compared."""
    compared = (verdict for verdict in verdicts if verdict.compared)
    return max(compared, key=list(Verdict).index, default=Verdict.UNSUPPORTED)


class Kind(StrEnum):
    WRONG_VALUE = "wrong-value"
    WRONG_SHAPE = "wrong-shape"  # or the wrong number of outputs
    WRONG_DTYPE = "wrong-dtype"
    BIASED_ROUNDING = "biased-rounding"
    PATH_MISMATCH = "path-mismatch"
    NOT_EXACT = "not-exact"  # it differs from the backend that `--exact` names
    CONVERSION = "conversion"  # the model itself is too far from the source that `--against` names
    UNSTABLE = "unstable"
    CHANGED_INPUT = "changed-input"
    CHANGED_MODEL = "changed-model"
    CHANGED_OUTPUT = "changed-output"  # after the runtime had handed it to the caller
    METHOD_CHECK = "method-check"
    CRASH = "crash"
    HANG = "hang"
    MEMORY = "memory"
    ERROR = "error"

    @property
    def verdict(self) -> Verdict:
        fatal = self in (Kind.CRASH, Kind.HANG, Kind.MEMORY, Kind.ERROR)
        return Verdict.CRASH if fatal else Verdict.MISMATCH


class Reason(StrEnum):
    """Why a finding names its operator, or none."""

    NOT_LOCATED = "not-located"  # no part of the model shows the fault
    ALONE = "alone"  # the operator shows it when it is cut out
    GROUP = "group"  # it does the work of the smallest group that shows it
    STOPS = "stops"  # the run fails at it, in the smallest part that fails
    CONTEXT = "context"  # a wrong value is first seen there on right operands, within the model
    FIRST_DIFFERENCE = "first-difference"  # two lanes or two models begin to differ there
    ANY_MODEL = "any-model"  # a model of one plain operator shows the fault too
    MEMORY_PLAN = "memory-plan"  # the model's own plan has it overwrite a tensor that is still needed


class Cause(StrEnum):
    """What an experiment has shown about a finding, beyond where it is."""

    HIDDEN_TENSOR = "hidden-tensor"  # it goes once a tensor inside the failing part is an output
    OVERWRITTEN = "overwritten"  # the wrong values change with the data of an unrelated operator
    LAYOUT = "layout"  # the layout of the import path breaks a plain model with weights too
    PRECISION = (
        "precision"  # a plain sum and product in that dtype are as imprecise, and `--precision` accepts it
    )


class Novelty(StrEnum):
    """How a finding stands to the backend that `--baseline` names."""

    NEW = "new"  # the baseline lacks it
    SHARED = "shared"
    MENDED = "mended"  # the baseline has it, and the other backends pass its reproducer
    BASELINE_ONLY = "baseline-only"  # the baseline has it, and nothing has shown whether the others do

    @property
    def excuse(self) -> str:
        """Why such a finding does not fail the run, or ""."""
        return {
            Novelty.SHARED: "shared with the baseline",
            Novelty.MENDED: "mended since the baseline",
            Novelty.BASELINE_ONLY: "seen only on the baseline",
        }.get(self, "")


@dataclass(frozen=True)
class Side:
    """One lane's side of a differing output."""

    lane: str
    dtype: str  # "" if the lane gave no such output
    shape: tuple[int, ...]
    hex: str = ""  # the first differing element's bytes, in memory order
    value: str = ""  # and its decimal value


@dataclass(frozen=True)
class OutputDiff:
    """How one output differs in one case. Where dtype or shape differ, only the sides are filled in."""

    index: int
    name: str
    baseline: Side
    candidate: Side
    bytes_total: int = 0
    bytes_differing: int = 0
    first_offset: int | None = None
    element: tuple[int, ...] | None = None
    max_abs: float | None = None
    max_ulp: int | None = None  # for floats
    max_steps: int | None = None  # for integers
    # Where it differs: rows of equal length, each cell a digit from 0 (nowhere) to 9 (everywhere).
    picture: tuple[str, ...] = ()


@dataclass(frozen=True)
class Comparison:
    baseline: str
    candidate: str
    verdict: Verdict
    cases: int = 0  # generated cases that were compared
    recorded_cases: int = 0
    remembered_cases: int = 0
    differing_cases: int = 0
    judged_cases: int = 0  # that were held against the reference, stretch by stretch
    undefined_elements: int = 0  # held against no backend
    reason: str = ""
    case: str = ""  # which case `outputs` shows
    outputs: tuple[OutputDiff, ...] = ()
    operators_total: int = 0
    operators_judged: int = 0  # that were held against their exact results, on each lane that is a runtime
    unjudged_operators: tuple[str, ...] = ()  # the names of the others
    is_exact: bool = False  # `--exact` demands every byte of it
    question: str = ""  # that `--against` asks of these two models
    notes: tuple[str, ...] = ()
    layers: tuple[LayerLoss, ...] = ()
    refused_cases: int = 0  # that one of the lanes would not run
    # The smallest relative error of an operator's result that would have been caught, at the worst one.
    resolution: float | None = None  # of a quantised result, as a fraction of its type's range
    resolution_steps: int | None = None  # the same in steps, at the worst quantised one
    source: str = ""  # the file that `--against` names. The rest are of that comparison too.
    figures: tuple[OutputFigures, ...] = ()  # of the main outputs, and then of the caches
    keep_in_float: tuple[str, ...] = ()  # the source's nodes, the most useful first
    advice: Advice | None = None

    @property
    def lanes(self) -> tuple[str, str]:
        return self.baseline, self.candidate

    @property
    def operators_unjudged(self) -> int:
        """How many operators a runtime ran unjudged. The reference's own lanes have none."""
        is_counted = self.verdict.compared and backend_of(self.candidate) not in ("reference", CONVERTED)
        return self.operators_total - self.operators_judged if is_counted else 0

    @property
    def shortfall(self) -> str:
        """What `--strict` holds against it, or ""."""
        if self.verdict in (Verdict.UNDECIDED, Verdict.UNSUPPORTED):
            return f"{self.verdict}: {self.reason}"
        if self.verdict.failed or not (self.refused_cases or self.operators_unjudged):
            return ""
        if self.refused_cases:
            return f"{self.refused_cases} of its cases were refused"
        return f"{self.operators_unjudged} of {self.operators_total} operators were not judged"

    @property
    def ran(self) -> bool:
        """Whether it compared anything."""
        cases = self.cases + self.recorded_cases + self.remembered_cases
        return self.verdict.failed or (self.verdict.compared and cases > 0)


@dataclass(frozen=True)
class OperatorRef:
    index: int
    name: str
    subgraph: int = 0
    output: str = ""  # its first output's type, such as float32[32]
    node: str = ""  # its name in the file, if it has one; in TFLite and Circle, that of its first output
    line: str = ""  # of a PyTorch source, as FILE:LINE

    @property
    def quoted_node(self) -> str:
        """Returns a space and the node's name in quotes, or "". Converters join names into very long ones."""
        half = _LONGEST_NODE // 2
        name = self.node if len(self.node) <= _LONGEST_NODE else f"{self.node[:half]}...{self.node[-half:]}"
        return name and f' "{name}"'


@dataclass(frozen=True)
class Evidence:
    """The element that is furthest out. Quantised values are in steps."""

    output: int
    element: tuple[int, ...]
    exact: float
    actual: float
    allowed: float
    wrong_elements: int
    elements: int
    inputs: tuple[float, ...] = ()  # the operands' values there, for an element-wise operator
    source: str = ""  # where no exact result exists: the lane or model whose value `exact` holds


@dataclass(frozen=True)
class Defect:
    """The entry of the catalogue that explains a finding."""

    name: str
    cause: str
    standing: str  # "defect", "documented limit", "documented setting" or "unusual model"
    affects: str  # the versions and processors on which it was seen
    workaround: str = ""  # a tested one
    source: str = ""  # the place in the runtime's source or documents
    is_certain: bool = True  # False: the finding fits the entry, but nothing has shown that this is its cause


@dataclass(frozen=True)
class Finding:
    kind: Kind
    lane: str  # the one at fault, or "" if lanes differ and nothing tells which is right
    operator: OperatorRef | None
    summary: str  # a sentence
    fingerprint: str
    repro: str = ""  # the reproducer's folder
    lanes: tuple[str, ...] = ()  # all that show it
    also_at: tuple[OperatorRef, ...] = ()  # other operators of the same kind that show it
    part: tuple[OperatorRef, ...] = ()  # the smallest failing part
    evidence: Evidence | None = None
    outputs: tuple[OutputDiff, ...] = ()  # of the reproducer
    signal: str | None = None
    log: str = ""
    known: str = ""  # why it is accepted, if the user has listed its fingerprint
    status: str = ""  # in a nightly run: "new" or "persisting"
    recorded_case: str = ""  # the user's own case that showed it, if the reproducer's inputs are simpler
    recorded_evidence: Evidence | None = None  # in that case
    inputs: tuple[str, ...] = ()  # the type and first values of each, in the reproducer's last case
    defect: Defect | None = None
    reason: Reason | None = None  # None in what earlier releases stored
    causes: tuple[Cause, ...] = ()
    overwritten_by: OperatorRef | None = None
    earlier_fingerprints: tuple[str, ...] = ()  # that earlier releases gave it, which users may have stored
    novelty: Novelty | None = None  # in a run with `--baseline`

    @property
    def is_in_baseline(self) -> bool:
        return self.novelty not in (None, Novelty.NEW)

    @property
    def fingerprints(self) -> tuple[str, ...]:
        return self.fingerprint, *self.earlier_fingerprints

    @property
    def listed_cause(self) -> str:
        """The name of its cause in the catalogue, or "" if that is new or only may be listed."""
        return self.defect.name if self.defect and self.defect.is_certain else ""

    def is_named_by(self, key: str) -> bool:
        """`key` is a fingerprint, or the name of an entry of the catalogue, in which * matches any text."""
        if key in self.fingerprints:
            return True
        return self.defect is not None and self.defect.is_certain and fnmatchcase(self.defect.name, key)

    def marked(self, known: Mapping[str, str]) -> Finding:
        """Returns it with the reason for accepting it: the user's in `known`, or that the baseline has it."""
        excuse = self.novelty.excuse if self.novelty else ""
        return replace(self, known=next((known[key] for key in known if self.is_named_by(key)), excuse))

    @property
    def first_lane(self) -> str:
        return self.lane or next(iter(self.lanes), "")


def by_likely_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Groups a backend's findings that may be one catalogue entry, or are of one kind at one operator.

    A kernel that reads stray memory shows as wrong or as unstable, so those count as one kind.
    """
    groups: dict[object, list[Finding]] = {}
    for item in findings:
        kind = Kind.WRONG_VALUE if item.kind is Kind.UNSTABLE else item.kind
        place = (item.operator.name, kind) if item.operator else item.fingerprint
        cause = item.defect.name if item.defect else place
        groups.setdefault((backend_of(item.first_lane), item.novelty, cause), []).append(item)
    return list(groups.values())


@dataclass(frozen=True)
class OperatorMargin:
    """The largest error that the judge saw at an operator, as a share of its bound."""

    operator: OperatorRef
    share: float | None  # None: it was not judged


@dataclass(frozen=True)
class SizeRange:
    name: str  # the dimension's own, or as in "tokens[1]"
    least: int
    most: int


@dataclass(frozen=True)
class BranchRef:
    operator: OperatorRef
    arm: str  # "then", "else", "body", or of a select or a jump "true" or "false"


class CheckStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not-run"


@dataclass(frozen=True)
class MethodCheck:
    name: str  # metadata, primitive, aliasing, move or isolation
    status: CheckStatus
    reason: str = ""  # unless it passed


@dataclass(frozen=True)
class LaneResult:
    name: str
    status: str  # "ran", "unsupported" or "crash"
    reason: str = ""
    version: str = ""
    precision: str = ""  # if the user has declared it, or the runtime reports a lower one
    load_seconds: float | None = None
    run_seconds: float | None = None  # mean of one inference
    memory_bytes: int | None = None  # the worker's largest resident size between batches
    notes: tuple[str, ...] = ()
    margins: tuple[OperatorMargin, ...] = ()
    method_checks: tuple[MethodCheck, ...] = ()  # of an ExecuTorch program
    reports_precision: bool = False
    processor: str = ""  # its platform and CPU features, and its GPU and driver
    threads: int | None = None  # of one inference, if the backend can set that
    concurrent_runs: int = 0  # how many inferences it ran at once, if several
    cases: int = 0  # that it ran
    sizes: tuple[SizeRange, ...] = ()  # of the dynamic dimensions, over those cases

    @property
    def declares_precision(self) -> bool:
        return bool(self.precision) and not self.reports_precision

    @property
    def backend(self) -> str:
        return backend_of(self.name)


def backend_of(lane: str) -> str:
    return lane.rpartition(":")[0] or lane


@dataclass(frozen=True)
class ModelResult:
    path: str
    verdict: Verdict
    reason: str = ""  # for any verdict that its findings do not explain
    format: str = ""
    sha256: str = ""
    values: str = ""
    comparisons: tuple[Comparison, ...] = ()
    findings: tuple[Finding, ...] = ()
    lanes: tuple[LaneResult, ...] = ()
    warnings: tuple[str, ...] = ()
    bounds: dict[str, float] = field(default_factory=dict)  # those that the user set, by operator
    seconds: float = 0.0
    judge_seconds: float = 0.0
    named_paths: dict[str, bool] = field(default_factory=dict)  # by `--paths`: whether each was compared
    operators: tuple[str, ...] = ()  # the kinds that it has
    gaps: tuple[str, ...] = ()  # a sentence on each thing that was asked for and not checked
    branches_not_taken: tuple[BranchRef, ...] = ()

    @property
    def demands(self) -> dict[str, bool]:
        """Whether it meets each demand on the whole run. The key is the problem if no model does."""
        found = {f"import path {name} was not compared": met for name, met in self.named_paths.items()}
        if exact := [item.ran for item in self.comparisons if item.is_exact]:
            found["--exact compared nothing"] = any(exact)
        return found

    def comparisons_of(self, backend: str) -> list[Comparison]:
        """Those that test this backend."""
        return [item for item in self.comparisons if backend_of(item.candidate) == backend]

    @property
    def failed(self) -> bool:
        """Known findings do not count."""
        excused = bool(self.findings) and all(finding.known for finding in self.findings)
        return self.verdict.failed and not excused


def unmet(demands: Iterable[dict[str, bool]]) -> list[str]:
    met: dict[str, bool] = {}
    for own in demands:
        met |= {problem: met.get(problem, False) or is_met for problem, is_met in own.items()}
    return [problem for problem, is_met in met.items() if not is_met]


class Status(StrEnum):
    NEW = "new"
    PERSISTING = "persisting"
    FIXED = "fixed"  # its saved case was rerun and passed
    UNCONFIRMED = "unconfirmed"  # not seen in this run, but its saved case could not be rerun


@dataclass(frozen=True)
class Change:
    """`before` or `after` is "" for something that came or went."""

    subject: str  # a package, a script backend, a model's path or an option's flag
    before: str
    after: str


@dataclass(frozen=True)
class OptionChange(Change):
    models: tuple[str, ...] = ()  # the paths of those that it applies to


@dataclass(frozen=True)
class Loss(Change):
    """Coverage that an earlier run had. The subject is a model, or "MODEL on BACKEND"."""

    backend: str = ""
    reason: str = ""

    @property
    def model(self) -> str:
        return self.subject.removesuffix(f" on {self.backend}")


@dataclass(frozen=True)
class TrackedFinding:
    model: str
    finding: Finding  # as last seen
    status: Status
    first_seen: str  # UTC, in ISO 8601
    last_seen: str
    last_good: str = ""  # the last run that checked the model without it, if there was one
    changes: tuple[Change, ...] = ()  # of options, versions and the model's hash, since that run
    note: str = ""  # why it is unconfirmed
    options_compared: bool = False  # False if the options of that run are not all on record


@dataclass(frozen=True)
class RunSummary:
    started: str
    seed: int
    verdicts: dict[str, int] = field(default_factory=dict)  # how many models had each
    statuses: dict[str, int] = field(default_factory=dict)  # and how many findings
    seconds: float = 0.0
    known: dict[str, int] = field(default_factory=dict)  # of `verdicts`: models with only known findings
    lost: dict[str, int] = field(default_factory=dict)  # by backend: how many models had lost coverage


@dataclass(frozen=True)
class Subject:
    """How a model was checked, as far as running its saved cases again needs."""

    label: str  # its name in the history, whatever the working folder
    file: str  # absolute
    backends: dict[str, str] = field(default_factory=dict)  # by name, as `--backend` takes them
    backend_options: dict[str, dict[str, str]] = field(default_factory=dict)
    known: dict[str, str] = field(default_factory=dict)
    atol: float | None = None
    rtol: float = 1e-4
    timeout: float = 60.0
    memory_limit: float | None = None
    options: dict[str, Any] = field(
        default_factory=dict
    )  # all the keywords of `check` for this model, but backends
    accepts_lost_coverage: bool = False  # later runs are held to what this one has checked
    publishes_data: bool = False  # `--public` may hold its samples and weights


@dataclass(frozen=True)
class Provenance:
    """What `difftest report` needs to merge a report with others."""

    run_ids: tuple[str, ...]  # several if it is a merge itself
    subjects: dict[str, Subject] = field(default_factory=dict)  # by path
    shard: str = ""  # I/N
    suite: str = ""  # a digest of the labels of all the shards' models


@dataclass(frozen=True)
class History:
    """What a nightly run knows of the runs before it."""

    runs: tuple[RunSummary, ...] = ()  # oldest first, ending with this one
    findings: tuple[TrackedFinding, ...] = ()
    # Since the run before this one:
    changed_verdicts: tuple[Change, ...] = ()
    changed_versions: tuple[Change, ...] = ()
    changed_models: tuple[Change, ...] = ()  # by hash
    provenance: Provenance | None = None
    lost_coverage: tuple[Loss, ...] = ()
    changed_standings: tuple[Change, ...] = ()  # the other changes of a model on a backend
    changed_options: tuple[OptionChange, ...] = ()


@dataclass(frozen=True)
class Coverage:
    """How many generated models had an operator with a dtype, on one backend."""

    backend: str
    format: str
    operator: str
    scheme: str  # a dtype, a quantised one such as qint8, or hybrid
    ran: int = 0
    refused: int = 0  # of those with no other operator
    findings: tuple[str, ...] = ()  # fingerprints


@dataclass(frozen=True)
class Hunt:
    """Over all the hunts into one folder."""

    seconds: float
    models: int
    invalid: int  # that the reference interpreter did not run
    verdicts: dict[str, dict[str, int]] = field(default_factory=dict)  # by backend: how many models had each
    coverage: tuple[Coverage, ...] = ()
    # By backend and format: the operators that it is to try, and how many more can be generated.
    operators: dict[str, dict[str, tuple[str, ...]]] = field(default_factory=dict)
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    seed: int
    models: tuple[ModelResult, ...]
    named_backends: tuple[str, ...] = ()  # those that the user asked for
    strict: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    history: History | None = None  # of a nightly run
    hunt: Hunt | None = None
    fail_on_lost_coverage: bool = False

    @property
    def fails_for_coverage(self) -> bool:
        return self.fail_on_lost_coverage and bool(self.history and self.history.lost_coverage)

    @property
    def exit_status(self) -> int:
        if any(model.failed for model in self.models) or self.strict_failures or self.fails_for_coverage:
            return 1
        return 2 if self.problems or any(model.verdict is Verdict.ERROR for model in self.models) else 0

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    @property
    def strict_failures(self) -> int:
        """How many comparisons `--strict` holds against the run."""
        if not self.strict:
            return 0
        return sum(
            sum(bool(item.shortfall) for item in model.comparisons)
            if model.comparisons
            else model.verdict in (Verdict.UNDECIDED, Verdict.UNSUPPORTED)
            for model in self.models
        )

    @property
    def problems(self) -> list[str]:
        """Why the run proves less than was asked, beyond unreadable files."""
        gaps = [f"{model.path}: {gap}" for model in self.models for gap in model.gaps]
        is_lost = self.history and self.history.lost_coverage and not self.fail_on_lost_coverage
        others = [problem for problem in self._uncompared() if not any(problem in gap for gap in gaps)]
        return [*gaps, *others, *([LOST_COVERAGE] if is_lost else [])]

    def _uncompared(self) -> list[str]:
        compared = {
            backend_of(lane)
            for model in self.models
            for comparison in model.comparisons
            if comparison.ran and model.verdict.compared
            for lane in (comparison.baseline, comparison.candidate)
            if any(ran.name == lane and ran.status != "unsupported" for ran in model.lanes)
        }
        conversions = (item for model in self.models for item in model.comparisons if item.baseline == SOURCE)
        if any(item.ran and item.operators_judged for item in conversions):
            compared.add("reference")  # it has run the model and its source
        if not compared:
            is_said = self.models and all(item.verdict is Verdict.ERROR or item.gaps for item in self.models)
            return [] if is_said else ["nothing was compared"]
        if any(item.operators_judged for model in self.models for item in model.comparisons):
            compared.add("reference")  # it has judged the operators that it knows, even if its lanes refused
        idle = [f"backend {name} compared nothing" for name in self.named_backends if name not in compared]
        return idle + unmet(model.demands for model in self.models)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **to_plain(self)}

    @classmethod
    def from_json(cls, data: Any) -> Result:
        """Raises ValueError if it is no report that this release can read."""
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ValueError(f"not a difftest report of format {FORMAT}")
        return from_plain(cls, data)
