"""What every check provides, and what it returns. The checks are in checks/."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ..cases.case import Case
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph, Site
from ..formats.model import Model
from ..lanes.lane import Lane, Loaded
from ..lanes.lane_id import LaneId
from ..lanes.outcome import Failure, FailureKind, Outcome
from ..lanes.pool import Pool
from ..results import Cause, Comparison, Kind, Novelty, OperatorRef, Reason
from .bytediff import identical
from .judgement import Judgement, Wrong
from .lane_pairs import Pair, Relation
from .naming import may_be_one_failure
from .observations import LaneRecord, Observations, Trial
from .run_judge import RunJudge
from .saved import require_within_bounds
from .tolerance import Tolerance
from .violation import Counterexample, Violation

Script = tuple[Callable[..., None], dict[str, Any]]


@dataclass(frozen=True)
class Blame:
    """Where a fault is, in the user's model, and what experiments have shown about its cause."""

    reason: Reason = Reason.NOT_LOCATED
    site: Site | None = None
    last: Site | None = None  # of the smallest failing part. The fingerprint names it, whichever is blamed.
    also_at: tuple[Site, ...] = ()
    causes: tuple[Cause, ...] = ()
    overwriter: Site | None = None
    is_disputed: bool = False  # the lanes differ, and nothing tells which is right
    named_as: OperatorRef | None = None  # how to name the operator, if by another model's node
    remarks: tuple[str, ...] = ()  # that end the summary
    part: tuple[Site, ...] = ()  # the operators around it, if the model was not cut down to them
    needs_threads: bool | None = None  # whether it is right without its threads, if that was tested
    known_as: tuple[tuple[str, ...], ...] = ()  # what its fingerprint may have covered in earlier releases


@dataclass(frozen=True, eq=False)
class Fault:
    """A lane's failure of a check. Reduction and blame each give a better one, and it ends as a Finding."""

    check: Check
    example: Counterexample
    lanes: tuple[LaneId, ...]  # all that show it, the one at fault first
    trial: Trial  # in which the user's model showed it
    blame: Blame = Blame()
    reproduces: bool = True
    unshrunk: Violation | None = None  # if its inputs have been simplified since
    wrong: Wrong | None = None  # if the judge of values found it
    novelty: Novelty | None = None
    baseline: Check | None = None  # of a new fault: the baseline's check, which must not share it

    @property
    def violation(self) -> Violation:
        return self.example.violation

    @property
    def is_in_baseline(self) -> bool:
        return self.novelty not in (None, Novelty.NEW)

    def showing(self, violation: Violation) -> Fault:
        return replace(self, example=replace(self.example, violation=violation))

    def blaming(self, **changes: Any) -> Fault:
        return replace(self, blame=replace(self.blame, **changes))

    def remarking(self, remark: str) -> Fault:
        return self.blaming(remarks=(*self.blame.remarks, remark)) if remark else self


@dataclass(frozen=True)
class Ruling:
    """A check has looked at a pair or a lane and found no fault. With a `doubt`, it could not decide."""

    subject: Pair | LaneId
    doubt: str = ""


Record = Fault | Ruling | Comparison | tuple[LaneId, Judgement]


class Rank(IntEnum):
    """A fault may explain one of a later rank on the same lane."""

    FAILURE = 0
    SESSION = 1
    VALUES = 2
    PATHS = 3
    GOLDEN = 4
    OTHER_MODEL = 5
    RECORDING = 6


@dataclass(frozen=True)
class Check:
    """One property that a lane must have. The class detects faults, and an instance tests one lane."""

    name: ClassVar[str]  # stored in reproducers, so it never changes
    rank: ClassVar[Rank] = Rank.SESSION
    relation: ClassVar[Relation | None] = None  # if its faults fail only pairs of this kind
    cuts: ClassVar[bool] = True  # whether a counterexample's model may be cut down
    shrinks: ClassVar[bool] = True  # and its inputs simplified
    chooses_cases: ClassVar[bool] = False  # so its counterexample is neither reduced nor remembered
    sees_memory_plan: ClassVar[bool] = False  # a model whose tensors overlap fails it on any lane

    lane: Lane
    tolerance: Tolerance = field(default_factory=Tolerance)
    other: Lane | None = None  # that `lane` is compared with
    timeout: float | None = None  # in place of the lane's own
    other_model: Model | None = None  # what `other` runs, if not the same model
    program: Path | None = None  # or the PyTorch program that it runs

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterable[Record]:
        """Yields its faults and rulings, first those that need no more runs. It changes nothing."""
        return ()

    @classmethod
    def fault_of(cls, record: LaneRecord, violation: Violation, trial: Trial, **settings: Any) -> Fault:
        """Returns the fault of a lane on its whole model."""
        check = cls(record.lane, record.tolerance, **settings)
        return Fault(check, Counterexample(record.model, violation), (record.name,), trial)

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        raise NotImplementedError

    @contextlib.contextmanager
    def on(self, model: Model) -> Iterator[Tester]:
        with (
            self.lane.open(model, self.timeout) as loaded,
            (self.other or self.lane).open(self.other_model or model) as other,
            contextlib.ExitStack() as resources,
        ):
            yield Tester(self, loaded, other, resources)

    def violation(self, model: Model, cases: Sequence[Case]) -> Violation | None:
        """Tests on a fresh load."""
        with self.on(model) as test:
            return test(cases)

    def passes(self, model: Model, *histories: Sequence[Case]) -> bool:
        """Whether each test could be made, and found nothing."""
        with self.on(model) as test:
            return all(test(cases) is None and test.obstacle is None for cases in histories)

    def narrowed(self, fault: Fault, seen: Observations) -> Fault:
        """Returns a better start for reduction, if the check knows of one."""
        return fault

    def longer_histories(self, fault: Fault) -> Iterable[tuple[Case, ...]]:
        """Yields more sequences to try when the usual ones do not reproduce the fault."""
        return ()

    def blamed(self, fault: Fault, seen: Observations) -> Iterable[Fault]:
        """Yields the reduced fault with ever better blame, first that which needs no more runs."""
        return ()

    def repeats(self, earlier: Fault) -> bool:
        """Whether this lane fails another lane's counterexample of this check in the very same way."""
        runtimes = {at.lane.backend.distribution or at.lane.backend.name for at in (self, earlier.check)}
        if len(runtimes) > 1 or not earlier.reproduces:
            return False
        first, again = earlier.violation, self.violation(earlier.example.model, earlier.violation.cases)
        if again is None or again.kind is not first.kind:
            return False
        if first.failure and again.failure:
            return may_be_one_failure(first.failure, again.failure, earlier.example.model.graph)
        if first.kind is Kind.UNSTABLE or identical(first.actual, again.actual):
            return True
        if not self.lane.may_reorder:
            return False
        with self.lane.without_threads() as lane:  # they may have moved the last bits
            return replace(self, lane=lane).repeats(earlier)

    def summary(self, fault: Fault, at: str) -> str:
        """Returns a sentence on the fault. `at` is empty, or as in " at operator 2, COS"."""
        return f"{fault.lanes[0]} {self.describe(fault.violation, at)}"

    def describe(self, violation: Violation, at: str) -> str:
        return {
            Kind.WRONG_SHAPE: f"gives the wrong shape{at}: {violation.detail}",
            Kind.WRONG_DTYPE: f"gives the wrong type{at}: {violation.detail}",
            Kind.BIASED_ROUNDING: f"does not round to nearest{at}: {violation.detail}",
        }.get(violation.kind, f"is wrong{at}: {violation.detail}".removesuffix(": "))

    def identity(self, kind: Kind, operator: str) -> tuple[str, ...]:
        """Returns what the fingerprint covers besides the backend. Users store those, so it never changes."""
        return kind.value, operator

    def stored(self, graph: Graph, violation: Violation) -> Violation:
        """Returns the violation as the finding shows it, with expected values that hold on any runtime."""
        return violation

    def script(self, graph: Graph, violation: Violation) -> Script:
        """Returns a function of a `Saved` that exits while the fault is there, and its other arguments.

        The function's source is copied into `repro.py` with all that it uses, so it may need only NumPy.
        """
        return require_within_bounds, {}

    @property
    def script_lanes(self) -> list[Lane]:
        """The lanes that the script loads."""
        return [self.lane]

    def entry_for_script(self, cases: Sequence[Case]) -> int:
        """Returns the subgraph that stands first in the script's model."""
        return cases[-1].subgraph


class _DidNotRun(Exception):
    pass


class Tester:
    """A check on one model, which stays loaded from one call to the next."""

    def __init__(self, check: Check, loaded: Loaded, other: Loaded, resources: contextlib.ExitStack) -> None:
        self.obstacle: Failure | str | None = None  # why the last test could not be made
        self.caveat = ""  # why a test that passed proves less than usual
        self.graph = loaded.model.graph
        self.loaded = loaded
        self.other = other
        self._check = check
        self._resources = resources

    def __call__(self, cases: Sequence[Case]) -> Violation | None:
        self.obstacle = None
        try:
            return self._check.test(self, cases)
        except _DidNotRun:
            return None
        except (UndefinedError, UnsupportedError) as error:
            self.obstacle = str(error)
            return None

    @property
    def why_untested(self) -> str:
        return self.obstacle.message if isinstance(self.obstacle, Failure) else self.obstacle or ""

    @cached_property
    def judge(self) -> RunJudge:
        judge = RunJudge(self.loaded.model, self._check.lane, self._check.tolerance)
        return self._resources.enter_context(contextlib.closing(judge))

    def outcomes(self, cases: Sequence[Case], loaded: Loaded | None = None) -> list[Outcome]:
        """Runs the cases, and ends the test if the lane fails on one."""
        outcomes = (loaded or self.loaded).run(cases)
        for outcome in outcomes:
            if outcome.failure and outcome.failure.kind is not FailureKind.NOT_RUN:
                self.obstacle = outcome.failure
                raise _DidNotRun
        return outcomes

    def outputs(self, cases: Sequence[Case], loaded: Loaded | None = None) -> list[tuple[Array, ...]]:
        return [outcome.outputs for outcome in self.outcomes(cases, loaded)]
