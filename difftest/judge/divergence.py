"""Finds the stretches at which two lanes give other bytes for equal operands."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ..formats.graph import Graph
from ..lanes.lane import Lane
from .bytediff import identical
from .observations import Trial
from .stretches import Stretch, Stretches, can_be_divided
from .taps import Tapper, Values


def differing_stretches(
    graph: Graph, entry: int, lanes: Sequence[Lane], trials: Sequence[Trial]
) -> Iterator[tuple[Stretch, Trial, list[Values]]]:
    """Yields each with a trial that shows it, and its operands and results on the second lane."""
    stretches, count = Stretches(graph, entry), len(graph.subgraphs[entry].outputs)
    with contextlib.ExitStack() as stack:
        tappers = [stack.enter_context(contextlib.closing(Tapper(graph, entry, lane))) for lane in lanes]
        for trial in trials if can_be_divided(graph, entry) else ():
            outputs = [trial.outputs(lane.name) for lane in lanes]
            if any(len(side) < len(trial.cases) or len(side[-1]) != count for side in outputs):
                continue
            ours, theirs = (tappers[side].values(trial.cases, outputs[side]) for side in (0, 1))
            known, pairs = ours[0].keys() & theirs[0].keys(), list(zip(ours, theirs, strict=True))
            differing = {at for one, other in pairs for at in known if not identical([one[at]], [other[at]])}
            for stretch in stretches.between(known) if differing else ():
                if differing.isdisjoint(stretch.part.inputs) and differing & set(stretch.part.outputs):
                    ends = (*stretch.part.inputs, *stretch.part.outputs)
                    yield stretch, trial, [{index: case[index] for index in ends} for case in theirs]
