"""What the judge has found so far in the values of one lane, and the judgement that follows from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from ..cases.case import Case
from ..formats.graph import Graph, Site
from ..lanes.lane_id import LaneId
from ..ops.table import traits_of
from ..ops.traits import Trait
from .direction import BiasTally
from .judgement import NOT_REACHED, Coverage, Judgement, Wrong
from .observations import Trial
from .per_operator import OperatorWalk
from .resolution import Resolution, finest
from .stretches import Stretch

_TOO_COARSE = "rounding may move its result so far that an error of 10% would not have been caught"
_MISSHAPEN_ALONE = "its result has another shape or type only when it is an output of the model"
NEAR = Resolution(3 / 256, 3)  # of a long stretch that gives its operators' own results to 2 steps


@dataclass
class Tally:
    """What one call of `RunJudge.judge` has found so far."""

    wanted: Callable[[Stretch], bool]
    demands_resolution: bool
    shares: dict[Site, float] = field(default_factory=dict)
    unjudged: dict[Site, str] = field(default_factory=dict)  # whatever other cases show
    open: dict[Site, str] = field(default_factory=dict)  # why some case gave it no bound
    trials: dict[Trial, Coverage] = field(default_factory=dict)
    open_differences: dict[LaneId, str] = field(default_factory=dict)
    # The first part of a rank says whether the stretch is wrong however the lane may have fused it.
    violations: dict[Stretch, tuple[tuple[bool, bool, tuple[bool, float]], Wrong]] = field(
        default_factory=dict
    )
    confirmed: list[Wrong] = field(default_factory=list)
    directions: dict[Stretch, BiasTally] = field(default_factory=dict)
    walks: dict[Stretch, OperatorWalk] = field(default_factory=dict)
    # Of a stretch whose walk has `doubtful` operators: whether its own results are wrong too.
    bears_out: dict[Stretch, bool] = field(default_factory=dict)
    first_seen: dict[Site, Trial] = field(default_factory=dict)
    resolutions: dict[Site, Resolution] = field(default_factory=dict)
    # By the operators to which some case gave no fine resolution: their model, its origin, and that case.
    unresolved: dict[tuple[Site, ...], tuple[Graph, Callable[[Site], Site], Case]] = field(
        default_factory=dict
    )
    nearly_chained: set[Site] = field(default_factory=set)  # see `NEAR`
    work: dict[Stretch, float] = field(default_factory=dict)  # each thread adds to its own stretch's
    # By a stretch's own case: the trial and the place of the model's case that it was taken from.
    in_model: WeakKeyDictionary[Case, tuple[Trial, int]] = field(default_factory=WeakKeyDictionary)

    def resolve(self, found: Mapping[Site, Resolution | None]) -> None:
        for site, resolution in found.items():
            if best := finest([self.resolutions.get(site), resolution]):
                self.resolutions[site] = best

    def judgement(self, graph: Graph, is_finished: bool) -> Judgement:
        wrong = []
        shares, unjudged, reasons = dict(self.shares), dict(self.unjudged), dict(self.open)
        for stretch, walk in self.walks.items():
            unjudged |= {stretch.origin(site): reason for site, reason in walk.unjudged.items()}
            reasons |= {stretch.origin(site): reason for site, reason in walk.open.items()}
            if walk.has_finished:
                # Control flow has no result of its own, and is judged with the subgraph that it stands in.
                # A call without operands has no condition, so its subgraph has run too.
                ran = {*(entry for entry, _ in stretch.graph.entries), *(at.subgraph for at in walk.shares)}
                calls = (item for at, item in stretch.graph.operators() if at.subgraph in ran)
                ran.update([callee for item in calls if not item.operands for callee in item.callees])
                shares |= {
                    stretch.origin(site): walk.shares.get(site, 0.0)
                    for site, operator in stretch.graph.operators()
                    if site in walk.shares
                    or (site.subgraph in ran and Trait.STRUCTURAL in traits_of(graph.format, operator))
                }
            excused = set() if self.bears_out.get(stretch, True) else walk.doubtful
            unjudged |= {
                stretch.origin(site): _MISSHAPEN_ALONE for site in excused if walk.shares.get(site, 0.0) > 1
            }
            for own, example in (walk.disputes | walk.biased() | walk.wrong).items():
                if own not in excused:
                    site = stretch.origin(own)
                    wrong.append(Wrong(example.within(stretch.origin), self.first_seen[site], site))
        wrong += [*self.confirmed, *(item for (rank, item) in self.violations.values() if rank[0])]
        blamed = {site for item in wrong for site in (item.stretch.sites if item.stretch else [item.site])}
        for site, resolution in self.resolutions.items() if self.demands_resolution else ():
            if not resolution.is_fine and site not in blamed:
                unjudged.setdefault(site, _TOO_COARSE)
        for site, _ in graph.operators():
            if site not in shares:
                unjudged.setdefault(site, reasons.get(site, NOT_REACHED))
        right = shares.keys() - unjudged.keys() - blamed
        return Judgement(
            {site: share for site, share in shares.items() if site not in unjudged},
            unjudged,
            sorted(wrong, key=lambda item: (item.site is None, item.site or ())),
            dict(self.trials),
            dict(self.open_differences),
            is_finished,
            {site: self.resolutions[site] for site in right if site in self.resolutions}
            | {site: max(self.resolutions.get(site, NEAR), NEAR) for site in right & self.nearly_chained},
        )
