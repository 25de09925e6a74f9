"""`--exact`: a lane must give every byte that the golden lane gives, inside the model too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...cases.case import Case
from ...formats.graph import Graph, Site
from ...formats.model import Model
from ...lanes.discovery import EXPECTED
from ...lanes.pool import Pool
from ...ops.unwritten import blanked
from ...results import Kind, Reason
from ..check import Blame, Check, Fault, Rank, Record, Ruling, Script, Tester
from ..divergence import differing_stretches
from ..lane_pairs import Relation
from ..observations import Observations, Trial
from ..saved import Saved, require_same_bytes
from ..stretches import Stretch
from ..taps import Values, tapped
from ..violation import Counterexample, Violation
from .paths import first_difference

_TRIALS, _TRIALS_IF_SLOW = 100, 4  # whose inner tensors are compared
_ONLY_WITHIN = "it differs only within the larger model"


class Exact(Check):
    """`other` is the golden lane, or None for recorded outputs."""

    name = "exact"
    rank = Rank.GOLDEN
    relation = Relation.EXACT

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Record]:
        compared = (item for item in seen.related(Relation.EXACT) if any(item.compared))
        for record in sorted(compared, key=lambda item: not item.shown):
            pair, golden = record.pair, seen.lanes.get(record.pair.baseline)
            own, other = seen.lanes[pair.candidate], golden.lane if golden else None
            if not all(lane.is_repeatable for lane in seen.records(pair)):
                yield Ruling(pair, "a lane's outputs do not repeat")
            elif record.shown:
                trial = record.shown[1]
                theirs, ours = map(trial.outputs, pair.lanes)
                violation = first_difference(trial.cases, ours, theirs, pair.baseline, Kind.NOT_EXACT)
                assert violation is not None
                fault = (cls if other else _ExactRecording).fault_of(own, violation, trial, other=other)
                yield replace(fault, lanes=seen.identical_paths(own.name))
            else:
                yield cls(own.lane, own.tolerance, other)._first_inside(seen) or Ruling(pair)

    def narrowed(self, fault: Fault, seen: Observations) -> Fault:
        return (not fault.blame.site and self._first_inside(seen)) or fault

    def _first_inside(self, seen: Observations) -> Fault | None:
        """Finds the first stretch that gives other bytes for equal operands, which the outputs may hide."""
        if self.other is None:
            return None
        lanes, graph = (self.lane, self.other), seen.model.graph
        record = next(item for item in seen.related(Relation.EXACT) if item.pair.candidate == self.lane.name)
        is_slow = seen.is_costly or any(lane.backend.is_command for lane in lanes)
        trials = dict.fromkeys((*seen.stored, *record.furthest[:2], *seen.first, *record.furthest))
        found: dict[Site, tuple[Stretch, Trial, list[Values]]] = {}
        for entry, _ in graph.entries:
            own = [trial for trial in trials if all(case.subgraph == entry for case in trial.cases)]
            for item in differing_stretches(
                graph, entry, lanes, own[: _TRIALS_IF_SLOW if is_slow else _TRIALS]
            ):
                found.setdefault(item[0].end, item)
        if not found:
            return None
        (stretch, trial, values), *others = (found[site] for site in sorted(found))
        also_at = tuple(filter(None, (item[0].main_operator for item in others)))
        blame = Blame(Reason.NOT_LOCATED, stretch.main_operator, stretch.end, also_at)
        larger = replace(blame, reason=Reason.FIRST_DIFFERENCE, remarks=(_ONLY_WITHIN,))
        entry, names = stretch.part.subgraph, seen.identical_paths(self.lane.name)
        taps = [index for index in stretch.part.outputs if index not in graph.subgraphs[entry].outputs]
        for model, cases, origin in (
            (Model(stretch.graph), stretch.select(trial.cases, values)[0], stretch.origin),
            (
                Model(tapped(graph, entry, taps)),
                [replace(at, subgraph=0, expected=None) for at in trial.cases],
                None,
            ),
            (seen.model, list(trial.cases), None),
        ):
            if violation := self.violation(model, cases):
                example = Counterexample(model, violation, origin)
                return Fault(self, example, names, trial, blame if origin else larger)
        return None

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        ours = on.outputs(cases)
        if self.other is not None:
            return first_difference(cases, ours, on.outputs(cases, on.other), self.other.name, Kind.NOT_EXACT)
        recorded = [
            blanked(on.loaded.model.graph, case.subgraph, case.expected or given)
            for case, given in zip(cases, ours, strict=True)
        ]
        return first_difference(cases, ours, recorded, EXPECTED, Kind.NOT_EXACT)

    def describe(self, violation: Violation, at: str) -> str:
        golden = "the recorded outputs" if self.other is None else violation.expected_from
        return f"is not bit-exact with {golden}{at}"

    def script(self, graph: Graph, violation: Violation) -> Script:
        return require_golden_bytes, {}


class _ExactRecording(Exact):
    """A recording has no inner tensors, and fits no part of the model and no other inputs."""

    cuts = shrinks = False


def require_golden_bytes(saved: Saved) -> None:
    stored, outputs = np.load(saved.model.parent / "expected.npz"), saved.last_outputs()
    golden = [stored[f"output_{at}"] for at in range(sum(key.startswith("output_") for key in stored))]
    # .npy has no name for bfloat16.
    widened = [item.astype(np.float32) if item.dtype.kind == "V" else item for item in outputs]
    require_same_bytes(widened, golden)
