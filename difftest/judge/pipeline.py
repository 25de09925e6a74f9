"""Drives the stages between observing and the verdict: judge, reduce and blame.

Each stage yields ever better values. This is where the deadline is caught, and the best so far is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..lanes.lane_id import LaneId
from ..lanes.pool import Pool
from ..results import Comparison
from . import causes
from .announcements import announcements
from .baseline import sorted_by_baseline
from .blame import blames
from .check import Fault, Record, Ruling
from .judgement import Judgement
from .lane_pairs import Pair
from .observations import Observations
from .reduce import RecipeShrinker, reductions

Detector = Callable[[Observations, Pool], Iterable[Record]]


@dataclass(frozen=True)
class Records:
    """All that the checks have established. What is missing here was not checked."""

    faults: Sequence[Fault] = ()
    judgements: Mapping[LaneId, Judgement] = field(default_factory=dict)
    rulings: Mapping[Pair | LaneId, str] = field(default_factory=dict)  # each subject's doubt, or ""
    by_layers: Sequence[Comparison] = ()  # of a conversion with its source


def examine(
    seen: Observations,
    detectors: Iterable[Detector],
    pool: Pool,
    by_recipe: RecipeShrinker,
    announce: Callable[[str], None] | None = None,
) -> Records:
    """Every detector runs even when time is up, since it may know of a fault without using a lane."""
    deadline = pool.deadline
    deadline.report("judging")
    records = [record for detect in detectors for record in deadline.collected(detect(seen, pool))]
    found = [item for item in records if isinstance(item, Fault)]
    found = deadline.best(found, sorted_by_baseline(found, seen))
    unreduced = deadline.best([], causes.alike(found, seen))
    if announce and deadline.remaining:
        for phrase in announcements([at for at in unreduced if not at.is_in_baseline], seen):
            announce(phrase)
    faults: list[Fault] = []
    for fault in unreduced:
        if not causes.is_explained(fault, faults):
            deadline.report(f"reducing a fault of {fault.lanes[0]}")
            reduced = deadline.best(fault, reductions(fault, seen, by_recipe))
            faults.append(deadline.best(reduced, blames(reduced, seen)))
    return Records(
        deadline.best(faults, causes.merged(faults)),
        dict(item for item in records if isinstance(item, tuple)),
        {item.subject: item.doubt for item in records if isinstance(item, Ruling)},
        [item for item in records if isinstance(item, Comparison)],
    )
