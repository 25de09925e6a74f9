"""Groups faults by cause. Nothing else does."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

from ..formats.graph import Graph, Site
from ..lanes.lane_id import LaneId
from ..lanes.thread_paths import CONCURRENT, THREADS
from ..results import Cause, Finding, Kind, Reason
from .blame import fails_on_a_copy, is_race
from .check import Fault, Rank
from .naming import error_pattern, operator_family
from .observations import Observations
from .precision import of_lower_precision


def alike(faults: Iterable[Fault], seen: Observations) -> Iterator[list[Fault]]:
    """Yields ever better groupings of unreduced faults, so that only one of each group is reduced."""
    groups: dict[Hashable, Fault] = {}
    for fault in sorted(faults, key=lambda item: (item.check.rank, item.check.name)):
        key = _key(fault, seen), fault.novelty
        groups[key] = _joined(groups[key], fault) if key in groups else fault
    yield (found := list(groups.values()))
    for lane in seen.lanes:
        for dtype in ("float64", "float32"):
            yield (found := _as_one(found, of_lower_precision(_of_values(found, lane), dtype)))
        # A lane that is wrong even on a model that only copies is wrong at every operator for one reason.
        if len(own := _of_values(found, lane)) > 1 and fails_on_a_copy(own[0], of_output=True):
            yield (found := _as_one(found, [item.blaming(reason=Reason.ANY_MODEL) for item in own]))


def _of_values(faults: Sequence[Fault], lane: LaneId) -> list[Fault]:
    own = [item for item in faults if item.check.name == "bounds" and item.lanes[0] == lane]
    own = [item for item in own if not item.is_in_baseline] or own  # a shared fault excuses no new one
    return [item for item in own if item.blame.reason is not Reason.ANY_MODEL]


def _as_one(faults: Sequence[Fault], same: Sequence[Fault]) -> list[Fault]:
    """Joins `same`, which are some of the faults with a new blame, in the place of the first."""
    places = {item.example: at for at, item in enumerate(same)}
    kept = (item for item in faults if not places.get(item.example))
    return [reduce(_joined, same) if item.example in places else item for item in kept]


def _key(fault: Fault, seen: Observations) -> Hashable:
    """Equal for one kind of operator on a lane, and for one kind of failure on a backend's import paths."""
    lane, site, failure = fault.check.lane, fault.blame.site, fault.violation.failure
    if fault.wrong:
        return lane.name, site and operator_family(seen.lanes[lane.name].model.graph, site)
    if fault.check.rank > Rank.SESSION:
        return fault
    pattern = failure and error_pattern(failure, fault.example.model.graph)
    return fault.check.name, lane.name.backend, fault.example.model, pattern


def _joined(first: Fault, other: Fault) -> Fault:
    sites = dict.fromkeys((*first.blame.also_at, other.blame.site, *other.blame.also_at))
    also_at = tuple(site for site in sites if site and site != first.blame.site)
    return replace(first, lanes=tuple(dict.fromkeys(first.lanes + other.lanes))).blaming(also_at=also_at)


def is_explained(fault: Fault, earlier: Iterable[Fault]) -> bool:
    """Whether an earlier fault leaves nothing to learn from this one, which is then not reduced."""
    check = fault.check
    earlier = [item for item in earlier if fault.is_in_baseline or not item.is_in_baseline]
    if check.rank >= Rank.OTHER_MODEL and (check.lane.name.is_runtime or not check.chooses_cases):
        # A lane that is wrong, or that differs from its source, says nothing of a source or a recording.
        sides = {lane.name for lane in (check.lane, check.other) if lane}
        before = (item for item in earlier if item.check.rank < check.rank and not item.check.chooses_cases)
        return any(sides.intersection(item.lanes) or item.check.rank is Rank.OTHER_MODEL for item in before)
    if fault.wrong and any(is_race(item) and check.lane.name in item.lanes for item in earlier):
        return True
    unstable = (item for item in earlier if _is_unstable(item) and _needs_history(item))
    return bool(fault.wrong) and any(set(fault.lanes) & set(item.lanes) for item in unstable)


def _is_unstable(fault: Fault) -> bool:
    return fault.violation.kind is Kind.UNSTABLE and fault.wrong is None


def _needs_history(fault: Fault) -> bool:
    return fault.reproduces and any(case.fresh for case in fault.violation.cases[1:])


def merged(faults: Sequence[Fault]) -> Iterator[list[Fault]]:
    """Yields ever shorter lists of reduced faults, with one for each cause. The first needs no run."""
    faults = sorted(_without_noise(faults), key=lambda item: bool(item.check.lane.base))
    for may_run in (False, True):
        kept: list[Fault] = []
        for fault in faults:
            place = next((at for at, item in enumerate(kept) if _has_cause_of(fault, item, may_run)), None)
            if place is None:
                kept.append(fault)
            else:
                kept[place] = _joined(kept[place], fault)
        yield (faults := kept)


def _without_noise(faults: Sequence[Fault]) -> list[Fault]:
    """Keeps either the instability or the wrong values of a lane whose outputs change on every load.

    Memory that was never written shows as both, and the one that reproduces better is kept.
    """
    kept = list(faults)
    for unstable in filter(_is_unstable, faults):
        values = [item for item in kept if item.wrong and set(item.lanes) & set(unstable.lanes)]
        values = [item for item in values if item.novelty is unstable.novelty]
        is_better = any(item.reproduces and (item.blame.site or not unstable.reproduces) for item in values)
        kept = [item for item in kept if item not in ([unstable] if is_better else values)]
    return kept


def _has_cause_of(fault: Fault, earlier: Fault, may_run: bool) -> bool:
    ours, theirs, lane = fault.blame, earlier.blame, fault.check.lane
    if fault.novelty is not earlier.novelty:
        return False
    if lane.may_reorder and bool(ours.needs_threads) != bool(theirs.needs_threads) and fault.reproduces:
        return False
    is_on_base = lane.base and not ours.needs_threads and f"{lane.backend.name}:{lane.base}" in earlier.lanes
    if is_on_base and (_is_unstable(earlier) or not earlier.reproduces or earlier.check.rank is Rank.PATHS):
        # What comes and goes without threads shows in another way with them.
        return fault.violation.kind.verdict is earlier.violation.kind.verdict
    if ours.reason is theirs.reason is Reason.MEMORY_PLAN:
        return ours.remarks[0] == theirs.remarks[0]
    writers = {_names(item)[item.blame.overwriter] for item in (fault, earlier) if item.blame.overwriter}
    if writers and ours.causes and theirs.causes and fault.lanes[0] in earlier.lanes:
        # A kind of operator that has been shown to overwrite explains each memory fault that needs one.
        return all(writers.issubset(_names(item).values()) for item in (fault, earlier))
    if Rank.PATHS <= fault.check.rank <= Rank.GOLDEN and earlier.check.rank < fault.check.rank:
        # A lane that is wrong at an operator is bound to differ there from other lanes.
        is_there = ours.site is not None and ours.site in (theirs.site, *theirs.also_at)
        is_everywhere = earlier.wrong and (theirs.site is None or theirs.reason is Reason.ANY_MODEL)
        is_in_paths = fault.check.rank is Rank.PATHS and is_everywhere
        return fault.lanes[0] in earlier.lanes and bool(is_there or is_in_paths)
    is_alike = (fault.check.name, fault.violation.kind) == (earlier.check.name, earlier.violation.kind)
    is_alike = is_alike and (ours.site, ours.is_disputed) == (theirs.site, theirs.is_disputed)
    is_other_lane = fault.lanes[0] not in earlier.lanes
    return may_run and is_alike and is_other_lane and fault.check.repeats(earlier)


def _names(fault: Fault) -> dict[Site, str]:
    operators = fault.example.model.graph.subgraphs[0].operators
    return {site: operator.name for site, operator in zip(fault.example.part, operators, strict=False)}


def fingerprints(fault: Fault, graph: Graph, first_paths: Collection[LaneId]) -> tuple[str, ...]:
    """Returns the fault's fingerprint, and then any others that earlier releases gave it.

    Nothing in them depends on the seed, the model's name, an operator's place or a runtime's version.
    """
    lane, blame, violation = _named_lane(fault), fault.blame, fault.violation
    names_path = lane not in first_paths or violation.kind is Kind.PATH_MISMATCH
    subject = f"{lane.plain_backend}:{lane.rpartition(':')[2]}" if names_path else lane.plain_backend
    family = operator_family(graph, blame.last) if blame.last and blame.reason is not Reason.ANY_MODEL else ""
    own = earlier = present = (subject, *fault.check.identity(violation.kind, family))
    if violation.kind is Kind.CONVERSION and blame.named_as:  # or one broken layer would hide every other
        own = earlier = present = (*earlier, blame.named_as.node or str(blame.named_as.index))
    elif is_race(fault):  # where and how it shows is chance
        present = (subject, Kind.UNSTABLE.value, "")
    elif Cause.LAYOUT in blame.causes:  # however it shows, and at whichever operator
        present = (f"{lane.plain_backend}:{lane.path}", Kind.PATH_MISMATCH.value, "")
    elif Cause.PRECISION in blame.causes:  # it was found at its operator, or on any model
        present = (subject, Cause.PRECISION.value, blame.remarks[0].partition(",")[0])
        family = operator_family(graph, blame.last) if blame.last else ""
        own = (subject, *fault.check.identity(violation.kind, family))
    elif violation.failure and not family:  # only the error tells such failures apart
        present = (*earlier, error_pattern(violation.failure, fault.example.model.graph))
    identities = dict.fromkeys((present, earlier, own, *blame.known_as))
    texts = ("\n".join(parts).encode(errors="replace") for parts in identities)
    return tuple(hashlib.sha256(text).hexdigest()[:12] for text in texts)


def _named_lane(fault: Fault) -> LaneId:
    """All counts of threads have one name. A fault that does not need them is named as it is without."""
    name, lane = fault.lanes[0], fault.check.lane
    if name != lane.name or not (lane.base or (lane.tries_threads and fault.blame.needs_threads)):
        return name
    if fault.blame.needs_threads is False:
        return LaneId(f"{name.backend}:{lane.base}")
    return name if lane.path == CONCURRENT else LaneId(f"{name.backend}:{THREADS}")


def by_fingerprint(findings: Iterable[tuple[Finding, Fault]]) -> list[tuple[Finding, Fault]]:
    """Keeps one finding of each fingerprint, and prefers one that the catalogue does not explain."""
    kept: dict[Hashable, tuple[Finding, Fault]] = {}
    for finding, fault in findings:
        key = finding.fingerprint, finding.novelty
        other = kept.get(key, (finding, fault))
        if _is_listed(finding) or not _is_listed(other[0]):
            (finding, fault), other = other, (finding, fault)
        places = dict.fromkeys([*finding.also_at, other[0].operator, *other[0].also_at])
        earlier = dict.fromkeys(finding.earlier_fingerprints + other[0].earlier_fingerprints)
        also_at = tuple(item for item in places if item and item != finding.operator)
        lanes = tuple(dict.fromkeys(finding.lanes + other[0].lanes))
        joined = replace(finding, lanes=lanes, also_at=also_at, earlier_fingerprints=tuple(earlier))
        kept[key] = joined, fault
    return list(kept.values())


def _is_listed(finding: Finding) -> bool:
    return finding.defect is not None and finding.defect.is_certain
