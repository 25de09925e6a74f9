"""Which lanes take part in a check, and which pairs of them are compared."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ..errors import UnsupportedError
from ..formats.model import Model
from ..lanes.discovery import EXPECTED, REFERENCE, BackendSpec, registered_backend
from ..lanes.lane import Lane
from ..lanes.lane_id import RECORDING, LaneId
from ..lanes.pool import Pool
from ..lanes.staging import format_for
from ..lanes.thread_paths import CONCURRENT, THREAD_PATHS, THREADS
from ..options import DEFAULT_PATHS, Options


class Relation(Enum):
    PATHS = auto()  # one backend: every byte must agree
    KERNELS = auto()  # one backend, with other kernels or several threads: judged if bytes differ
    BACKENDS = auto()
    RECORDED = auto()
    EXACT = auto()  # the baseline is what `--exact` names
    MODELS = auto()  # the baseline runs the other model of `--against`


@dataclass(frozen=True)
class Pair:
    baseline: LaneId
    candidate: LaneId
    relation: Relation
    is_implied: bool = False  # it is there only so that a backend that is alone has something to differ from

    @property
    def lanes(self) -> tuple[LaneId, LaneId]:
        return self.baseline, self.candidate


class LanePairs:
    """The lanes of one model's check."""

    def __init__(self, backends: Sequence[BackendSpec], options: Options, model: Model, pool: Pool) -> None:
        self.model, format = model, model.graph.format
        self.groups: dict[str, list[Lane]] = {}  # by backend
        self.absent: dict[LaneId, str] = {}  # lanes that were asked for and do not exist, with the reason
        self._asked_for_paths = options.paths is not None
        self._golden = next((item.name for item in backends if item.is_golden), options.exact and EXPECTED)
        self._judges = not options.no_judge
        self._are_named = options.names_runtimes
        for backend in sorted(backends, key=lambda backend: backend.name != REFERENCE):
            if backend.is_source or not (
                options.names_runtimes or backend.is_golden or takes(backend, format)
            ):
                continue
            paths, usable = _paths_of(backend, options, format)
            self.groups[backend.name] = [pool.lane(backend, path) for path in paths if path in usable]
            for path in paths:
                if path not in usable:
                    self.absent[LaneId(f"{backend.name}:{path}")] = _why_absent(backend, path, format)
        self.lanes = {lane.name: lane for group in self.groups.values() for lane in group}
        guides = _guides(format, backends, options, pool)
        self.lanes |= {lane.name: lane for lane in guides}
        self.guide = guides[0].name if guides else None
        self.other_lanes: dict[Lane, Model] = {}  # that run another model than the one under test

    def add_other(self, lane: Lane, model: Model) -> None:
        self.lanes[lane.name], self.other_lanes[lane] = lane, model

    def model_of(self, lane: Lane) -> Model:
        return self.other_lanes.get(lane, self.model)

    def withdraw(self, layout: str, reason: str) -> None:
        for name, lane in list(self.lanes.items()):
            if lane.layout == layout and lane not in self.other_lanes:
                self.groups[lane.backend.name].remove(self.lanes.pop(name))
                self.absent[name] = reason

    def leaders(self, refusing: Collection[str]) -> list[Lane]:
        """For each backend, the lane that stands for it: the first that accepts the model."""
        return [min(group, key=lambda lane: lane.name in refusing) for group in self.groups.values() if group]

    def pairs(self, refusing: Collection[str], has_recorded: bool) -> list[Pair]:
        leaders = self.leaders(refusing)
        pairs = [pair for leader in leaders for pair in self._path_pairs(leader, refusing)]
        if self._asked_for_paths:
            for name in self.absent:
                group = self.groups[name.backend]
                pairs.append(Pair(group[0].name if group else name, name, Relation.PATHS))
        accepting = [lane for lane in leaders if lane.name not in refusing]
        # The judge needs no reference lane, so the reference stays a baseline even when it refuses.
        first = leaders[:1] if not accepting or leaders[0].backend.name == REFERENCE else []
        baselines = dict.fromkeys(first + accepting[:1])
        for place, baseline in enumerate(baselines if self._judges else ()):
            others = [lane for lane in (accepting if place else leaders) if lane is not baseline]
            pairs += [Pair(baseline.name, lane.name, Relation.BACKENDS) for lane in others]
        if self.guide:
            pairs += [Pair(self.guide, lane.name, Relation.BACKENDS, is_implied=True) for lane in accepting]
        for leader in leaders if self.other_lanes else ():
            other = min(
                self.other_lanes, key=lambda lane: (lane.name in refusing, lane.backend != leader.backend)
            )
            pairs.append(Pair(other.name, leader.name, Relation.MODELS))
        if has_recorded:
            pairs += [Pair(RECORDING, lane.name, Relation.RECORDED) for lane in accepting]
        exact = list(self._exact_pairs(leaders, refusing)) if self._golden else []
        replaced = [{pair.baseline, pair.candidate} for pair in exact]
        return [pair for pair in pairs if {pair.baseline, pair.candidate} not in replaced] + exact

    def _exact_pairs(self, leaders: Sequence[Lane], refusing: Collection[str]) -> Iterator[Pair]:
        """A path with other kernels is held only against the golden backend's path with the same ones."""
        golden = next((lane for lane in leaders if lane.backend.name == self._golden), None)
        held = [lane for lane in leaders if lane is not golden]
        # The reference rounds as no runtime does, so it is held only if the user has named nothing else.
        if len(held) > 1 or not self._are_named:
            held = [lane for lane in held if lane.backend.name != REFERENCE]
        baseline = (
            golden.name if golden else RECORDING if self._golden == EXPECTED else LaneId(f"{self._golden}:")
        )
        if not held:
            yield Pair(baseline, baseline, Relation.EXACT)
        for leader in held:
            yield Pair(baseline, leader.name, Relation.EXACT)
            theirs, ours = (self._by_kernels(lane, refusing) if lane else {} for lane in (golden, leader))
            for kernels in (key for key in ours if key in theirs and key != leader.kernels):
                yield Pair(theirs[kernels], ours[kernels], Relation.EXACT)

    def _by_kernels(self, leader: Lane, refusing: Collection[str]) -> dict[str, LaneId]:
        lanes = reversed(self.groups[leader.backend.name])
        return {lane.kernels: lane.name for lane in lanes if lane.name not in refusing}

    def _path_pairs(self, leader: Lane, refusing: Collection[str]) -> Iterator[Pair]:
        """Each lane against the first with the same kernels, and those against the leader.

        A lane with several threads need not give another's bytes, so it is judged if it does not.
        """
        firsts, group = {leader.kernels: leader}, self.groups[leader.backend.name]
        accepting = {lane.path: lane for lane in group if lane.name not in refusing}
        for lane in group:
            if lane is leader:
                continue
            if lane.backend.name == REFERENCE:  # which has one kernel for each operator
                yield Pair(leader.name, lane.name, Relation.PATHS)
            elif lane.base:
                yield Pair(accepting.get(lane.base, leader).name, lane.name, Relation.KERNELS)
            elif first := firsts.get(lane.kernels):
                is_judged = first.may_reorder or lane.may_reorder
                yield Pair(first.name, lane.name, Relation.KERNELS if is_judged else Relation.PATHS)
            else:
                yield Pair(leader.name, lane.name, Relation.KERNELS)
                if lane.name not in refusing:
                    firsts[lane.kernels] = lane


def _paths_of(backend: BackendSpec, options: Options, format: str) -> tuple[Sequence[str], list[str]]:
    """Returns the import paths that are asked for, and those that it has for this format."""
    usable = [name for name, path in backend.paths.items() if format in (path.formats or [format])]
    if options.paths is None:
        defaults = [name for name in usable if backend.paths[name].is_default]
        # Other threads alone tell nothing if the user has chosen the count, or if nothing is judged.
        if options.no_judge or "threads" in backend.options:
            defaults = [name for name in defaults if not backend.paths[name].base]
        return [*DEFAULT_PATHS, *defaults], usable
    if "all" in options.paths:
        return usable, usable
    plain = [name for name in options.paths if name not in (*THREAD_PATHS, CONCURRENT)]
    threaded = [name for name in options.paths if name not in plain]
    if THREADS in threaded and THREADS in usable:
        threaded += [name for name in THREAD_PATHS if name in usable]
    # These need a path without threads to differ from.
    return list(dict.fromkeys([*(plain or usable[:1]), *threaded])), usable


def _why_absent(backend: BackendSpec, path: str, format: str) -> str:
    reason = f"it has no import path {path}"
    if path in backend.paths:
        return f"{reason} for {format} models"
    if path == CONCURRENT:
        return f"{reason}: {backend.serial_because}"
    if path == THREADS and backend.is_script:
        return f"{reason}: its load() has no parameter threads"
    return reason


def lanes_reading(format: str, backends: Sequence[BackendSpec], options: Options, pool: Pool) -> list[Lane]:
    """Returns the lanes that will load a model of this format."""
    choices = ((item, *_paths_of(item, options, format)) for item in backends if takes(item, format))
    return [
        pool.lane(item, path)
        for item, paths, usable in choices
        for path in dict.fromkeys(paths)
        if path in usable
    ] + _guides(format, backends, options, pool)


def _guides(format: str, backends: Sequence[BackendSpec], options: Options, pool: Pool) -> list[Lane]:
    """Returns a lane of the reference if one backend is alone, to show which cases are worth judging."""
    names = [item.name for item in backends if not item.is_source and takes(item, format)]
    is_alone = len(names) == 1 and REFERENCE not in names and not options.no_judge
    return [pool.lane(registered_backend(REFERENCE), "copy")] if is_alone else []


def takes(backend: BackendSpec, format: str) -> bool:
    try:
        format_for(backend, format)
    except UnsupportedError:
        return False
    return True
