"""What every check provides, and the record of a lane that has failed one. The checks are in checks/."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ..cases.case import Case
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph, Site
from ..formats.model import Model
from ..lanes.lane import Lane, Loaded
from ..lanes.outcome import Failure, FailureKind, Outcome
from ..results import Defect, Kind, OperatorRef, Verdict
from .bytediff import identical
from .lane_pairs import Relation
from .saved import require_within_bounds
from .tolerance import Tolerance
from .trial import Trial
from .violation import Violation

if TYPE_CHECKING:
    from .compare import Comparer
    from .tallies import LaneTally, PairTally
    from .triage import Triage


@dataclass(frozen=True)
class Check:
    """One property that a lane must have. The class detects failures, and an instance tests one lane."""

    name: ClassVar[str]  # stored in reproducers, so it never changes
    cuts: ClassVar[bool] = True  # whether a counterexample's model may be cut down
    shrinks: ClassVar[bool] = True  # and its inputs simplified
    remembers: ClassVar[bool] = True  # whether its cases run first from then on
    blames_path: ClassVar[bool] = False  # the import path is at fault, even if it is the backend's first
    sees_memory_plan: ClassVar[bool] = False  # a model whose tensors overlap fails it on any lane

    lane: Lane
    tolerance: Tolerance = field(default_factory=Tolerance)
    other: Lane | None = None  # that `lane` is compared with
    timeout: float | None = None  # in place of the lane's own
    other_model: Model | None = None  # what `other` runs, if not the same model
    program: Path | None = None  # or the PyTorch program that it runs

    # Detecting, in the order of these methods.

    @classmethod
    def before_cases(cls, comparer: Comparer) -> None:
        """May use the lanes before any case has run."""

    @classmethod
    def watch(cls, trial: Trial, lane: str) -> Violation | None:
        """Sees each trial as it passes. The first violation is kept in the lane's tally."""
        return None

    @classmethod
    def probe(cls, comparer: Comparer, tally: LaneTally) -> tuple[Violation, Trial] | None:
        """May use a lane after its last case, in the lane's own thread. The result is kept in its tally."""
        return None

    @classmethod
    def detect(cls, triage: Triage) -> None:
        """Adds its counterexamples to `triage.found`, and notes on a pair what it could not decide."""

    @classmethod
    def settle(cls, triage: Triage) -> None:
        """May withdraw counterexamples once every check has added its own."""

    # Confirming.

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        raise NotImplementedError

    @contextlib.contextmanager
    def on(self, model: Model) -> Iterator[Tester]:
        with (
            self.lane.open(model, self.timeout) as loaded,
            (self.other or self.lane).open(self.other_model or model) as other,
        ):
            yield Tester(self, loaded, other)

    def violation(self, model: Model, cases: Sequence[Case]) -> Violation | None:
        """Tests on a fresh load."""
        with self.on(model) as test:
            return test(cases)

    def longer_histories(self, found: Counterexample) -> Iterable[tuple[Case, ...]]:
        """Gives more sequences to try when the usual ones do not reproduce it."""
        return ()

    def trusts(self, part: Counterexample) -> bool:
        """Whether a part that fails is evidence of the same fault as the whole model's."""
        return True

    def concluded(self, found: Counterexample) -> Counterexample:
        """May move the blame, once the counterexample is as small as it gets."""
        return found

    # Describing.

    def describe(self, violation: Violation, at: str) -> str:
        """Completes "The lane ...". `at` names the operator, as in " at operator 2, COS", or is empty."""
        return {
            Kind.WRONG_SHAPE: f"gives the wrong shape{at}: {violation.detail}",
            Kind.WRONG_DTYPE: f"gives the wrong type{at}: {violation.detail}",
        }.get(violation.kind, f"is wrong{at}")

    def summary(self, found: Counterexample, at: str) -> str:
        return f"{found.lanes[0]} {self.describe(found.violation, at)}"

    def identity(self, kind: Kind, operator: str) -> tuple[str, ...]:
        """Returns what the fingerprint covers besides the backend. Users store those, so it never changes."""
        return kind.value, operator

    def concerns(self, tally: PairTally, kind: Kind) -> bool:
        """Whether a finding on one of the pair's lanes decides the pair's verdict."""
        return (
            tally.pair.relation is Relation.BACKENDS or bool(tally.differing) or kind.verdict is Verdict.CRASH
        )

    def shares_cause(self, own: Counterexample, earlier: Counterexample) -> bool:
        """Whether this lane fails the earlier counterexample in the very same way, in the same runtime."""
        seen = earlier.violation
        runtimes = {
            check.lane.backend.distribution or check.lane.backend.name for check in (self, earlier.check)
        }
        is_alike = (earlier.check.name, earlier.site, seen.kind) == (self.name, own.site, own.violation.kind)
        if not is_alike or len(runtimes) > 1 or not earlier.reproduces:
            return False
        again = self.violation(earlier.model, seen.cases)
        return again is not None and again.kind is seen.kind and self.is_same(seen, again)

    def is_same(self, first: Violation, second: Violation) -> bool:
        return identical(first.actual, second.actual)

    # Its part of repro.py.

    def script(self, graph: Graph) -> tuple[Callable[..., None], dict[str, Any]]:
        """Returns a function of a `Saved` that exits while the fault is there, and its other arguments.

        The function's source is copied into the script with all that it uses, so it may need only NumPy.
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

    def __init__(self, check: Check, loaded: Loaded, other: Loaded) -> None:
        self.obstacle: Failure | str | None = None  # why the last test could not be made
        self.caveat = ""  # why a test that passed proves less than usual
        self.graph = loaded.model.graph
        self.loaded = loaded
        self.other = other
        self._check = check

    def __call__(self, cases: Sequence[Case]) -> Violation | None:
        self.obstacle = None
        try:
            return self._check.test(self, cases)
        except _DidNotRun:
            return None
        except (UndefinedError, UnsupportedError) as error:
            self.obstacle = str(error)
            return None

    def outcomes(self, cases: Sequence[Case], loaded: Loaded | None = None) -> list[Outcome]:
        """Ends the test if the lane fails to run a case."""
        outcomes = (loaded or self.loaded).run(cases)
        for outcome in outcomes:
            if outcome.failure and outcome.failure.kind is not FailureKind.NOT_RUN:
                self.obstacle = outcome.failure
                raise _DidNotRun
        return outcomes

    def outputs(self, cases: Sequence[Case], loaded: Loaded | None = None) -> list[tuple[Array, ...]]:
        return [outcome.outputs for outcome in self.outcomes(cases, loaded)]


def _unmoved(site: Site) -> Site:
    return site


@dataclass(frozen=True, eq=False)
class Counterexample:
    """A model and cases on which a lane fails a check.

    Reduction makes it smaller, and it ends as a Finding.
    """

    check: Check
    model: Model  # the user's, or a part of it
    violation: Violation
    trial: Trial = field(default_factory=lambda: Trial((), {}))  # in which the user's model showed it
    site: Site | None = None  # of the operator to blame, in the user's model
    origin: Callable[[Site], Site] = _unmoved  # where the operators of `model` stand in the user's
    is_cut: bool = False
    lanes: tuple[str, ...] = ()  # all that show it, the one at fault first
    also_at: tuple[Site, ...] = ()
    on_any_model: bool = False
    reproduces: bool = True
    cause: str = ""  # if the model itself is at fault
    last: Site | None = None  # of the smallest failing part. The fingerprint names it, whichever is blamed.
    hides: bool = False  # the fault goes when a tensor inside the part is made an output
    overwrites: bool = False  # the operator at `site` spoils a tensor of others
    is_disputed: bool = False  # the lanes differ, and nothing tells which is right
    operator: OperatorRef | None = None  # how to name the one at `site`, if by another model's node
    defect: Defect | None = None
    remark: str = ""  # ends the summary
    unshrunk: Violation | None = None  # if its inputs have been simplified since

    @property
    def part(self) -> list[Site]:
        count = len(self.model.graph.subgraphs[0].operators) if self.is_cut else 0
        return [self.origin(Site(0, position)) for position in range(count)]
