"""Judges one run with taps: measures each stretch, and tells a wrong result from a tap that misleads."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass

from ..cases.case import Case
from ..deadline import Deadline
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Graph
from ..formats.storage import holds_floats
from ..lanes.pool import Pool
from ..ops.rounding import is_quantized
from ..results import Kind
from .error_propagation import Spread, Watch
from .fusions import recast_sites
from .stretches import Measurement, Stretch, Stretches
from .taps import Outputs, Values
from .tolerance import Tolerance
from .violation import Violation

_THREADED_ELEMENTS = 20_000  # of the mean tap. NumPy lets other threads run only in calls on large arrays.
_RARE, _TIE_STEPS = 0.01, 4


@dataclass(frozen=True, eq=False)
class StretchResult:
    stretch: Stretch
    cases: Sequence[Case]  # its own
    actual: Outputs
    measured: Measurement | None  # None: it needs cutting
    # A violation stands however the lane may have fused the stretch. If not, only the kernel alone can tell.
    is_certain: bool = False
    undefined_because: str = ""  # if its operands have no defined result at all


class TappedRun:
    """Judges the runs of one entry."""

    def __init__(
        self,
        graph: Graph,
        entry: int,
        tolerance: Tolerance,
        deadline: Deadline,
        pool: Pool | None = None,
        watch: Callable[[Stretch], Watch] = lambda stretch: lambda *_: None,
    ) -> None:
        self.stretches = Stretches(graph, entry)
        self._tolerance = tolerance
        self._deadline = deadline
        self._pool = pool
        self._watch = watch
        body = graph.subgraphs[entry]
        self._ends = {*body.inputs, *body.outputs}
        self._recast = {
            graph.operator(site).outputs[0] for site in recast_sites(graph) if site.subgraph == entry
        }
        self._misleading: set[int] = set()  # taps that hold something else than their readers got

    def judge(
        self,
        cases: Sequence[Case],
        values: Sequence[Values],
        wanted: Callable[[Stretch], bool] = lambda _: True,
    ) -> Iterator[StretchResult]:
        """Yields the stretches in order."""
        done: set[Stretch] = set()
        while True:
            known = values[0].keys() - self._misleading
            pending = [item for item in self.stretches.between(known) if item not in done and wanted(item)]
            own = {stretch: stretch.select(cases, values) for stretch in pending}
            with contextlib.closing(self._measurements(own, values[0])) as measurements:
                for stretch, measured in zip(pending, measurements, strict=True):
                    done.add(stretch)
                    if isinstance(measured, str):
                        yield StretchResult(stretch, *own[stretch], None, undefined_because=measured)
                        continue
                    violation = measured.violation if measured else None
                    misleads = bool(violation) and self._misleads(stretch, measured, known, cases, values)
                    is_certain = (
                        bool(violation) and not misleads and self._is_certain(stretch, known, cases, values)
                    )
                    is_certain = is_certain and not self._may_come_of_ties(stretch, violation)
                    yield StretchResult(stretch, *own[stretch], measured, is_certain)
                    if misleads:
                        self._misleading.update(stretch.part.outputs)
                        break
                    if violation and violation.kind is not Kind.WRONG_VALUE:
                        return  # later operators got what they were not made for
                else:
                    return

    def _measurements(
        self, stretches: Mapping[Stretch, tuple[Sequence[Case], Outputs]], values: Values
    ) -> Generator[Measurement | str | None, None, None]:
        def measure(stretch: Stretch) -> Measurement | str | None:
            """Returns the reason if there is no defined result."""
            self._deadline.check()
            if stretch.needs_cutting:
                return None
            try:
                return stretch.measure(self._tolerance, *stretches[stretch], self._watch(stretch))
            except UndefinedError as error:
                return str(error)

        elements = sum(value.size for value in values.values())
        if self._pool is None or self._pool.jobs < 2 or elements < _THREADED_ELEMENTS * len(stretches):
            yield from map(measure, stretches)
            return
        futures = self._pool.start(measure, stretches)[::-1]
        try:
            while futures:
                yield futures.pop().result()
        finally:
            for future in futures:
                future.cancel()
            wait(futures)

    def _passes(self, stretch: Stretch, cases: Sequence[Case], values: Sequence[Values]) -> bool:
        try:
            return (
                not stretch.needs_cutting
                and not stretch.measure(self._tolerance, *stretch.select(cases, values)).violation
            )
        except (UndefinedError, UnsupportedError):
            return False

    def _misleads(
        self,
        stretch: Stretch,
        measured: Measurement | None,
        known: set[int],
        cases: Sequence[Case],
        values: Sequence[Values],
    ) -> bool:
        """Whether only the tap is wrong: its readers' results fit the right value, and not the tap."""
        taps = set(stretch.part.outputs)
        readers = [item for item in self.stretches.between(known) if taps & set(item.part.inputs)]
        if taps & self._ends or not readers or not measured or not measured.violation:
            return False
        if measured.violation.kind is Kind.WRONG_VALUE and all(
            self._passes(item, cases, values) for item in readers
        ):
            return False
        longer = (self.stretches.ending_at(item.end.position, known - taps) for item in readers)
        return all(self._passes(item, cases, values) for item in longer)

    def _may_come_of_ties(self, stretch: Stretch, violation: Violation | None) -> bool:
        """Whether a GPU may only have rounded a quantised tap otherwise than what it passes on."""
        inputs = zip(stretch.part.inputs, stretch.graph.subgraphs[0].input_tensors, strict=False)
        is_tapped = any(is_quantized(tensor) and index not in self._ends for index, tensor in inputs)
        if not (
            is_tapped and self._tolerance.precision.startswith("shader") and violation and violation.evidence
        ):
            return False
        worst = violation.evidence
        is_rare = worst.wrong_elements <= max(2, _RARE * worst.elements)
        return is_rare and abs(worst.actual - worst.exact) <= worst.allowed + _TIE_STEPS

    def _is_certain(
        self, stretch: Stretch, known: set[int], cases: Sequence[Case], values: Sequence[Values]
    ) -> bool:
        """Whether the stretch is wrong even without trusting the float taps that feed it.

        Such a tap may be a rounded copy of what a fused kernel passes on, or be computed apart.
        """
        own, actual = stretch.select(cases, values)
        floats = {index for index in stretch.part.inputs if holds_floats(values[0][index])}
        unsure = floats - self._ends - self._recast
        if not unsure and len(stretch.graph.subgraphs[0].operators) == 1:
            return True
        longer = self.stretches.ending_at(stretch.end.position, known - unsure)
        is_whole = longer is stretch or longer.needs_cutting
        own, actual = (own, actual) if is_whole else longer.select(cases, values)
        with contextlib.suppress(UndefinedError):
            graph = stretch.graph if is_whole else longer.graph
            spread = Spread(graph, own, self._tolerance, rounded_inputs=bool(unsure))
            return spread.unexplained(actual) is not None
        return True
