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
from ..ops.table import definition_of, traits_of
from ..ops.traits import Trait
from ..results import Kind
from .error_propagation import Spread, Watch
from .fusions import Neighbours, recast_sites
from .stretches import Measurement, Stretch, Stretches
from .taps import Outputs, Values
from .tolerance import Tolerance
from .violation import Violation

_THREADED_ELEMENTS = 20_000  # of the mean tap. NumPy lets other threads run only in calls on large arrays.
_LONGEST_FUSION = 8  # operators in a row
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
        self._graph, self._body, self._neighbours = graph, body, Neighbours(graph, entry)
        # Results that a runtime may give as taps, while it computes a formula such as GELU in one piece.
        self._within_formulas = {
            index
            for operator in body.operators
            if not ((sums := definition_of(graph.format, operator).sums) and sums.has_products)
            and (sums or Trait.POINTWISE in traits_of(graph.format, operator))
            for index in operator.outputs
        }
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
                    misleads = violation and (
                        self._quantized_early(stretch, known, cases, values)
                        or self._misleads(stretch, violation, known, cases, values)
                    )
                    is_certain = (
                        bool(violation) and not misleads and self._is_certain(stretch, known, cases, values)
                    )
                    is_certain = is_certain and not self._may_come_of_ties(stretch, violation)
                    yield StretchResult(stretch, *own[stretch], measured, is_certain)
                    if misleads:
                        self._misleading.update(misleads)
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
        violation: Violation,
        known: set[int],
        cases: Sequence[Case],
        values: Sequence[Values],
    ) -> set[int]:
        """Returns its taps if only they are wrong: their readers' results fit the right values instead."""
        taps = set(stretch.part.outputs)
        readers = [item for item in self.stretches.between(known) if taps & set(item.part.inputs)]
        if taps & self._ends or not readers:
            return set()
        if violation.kind is Kind.WRONG_VALUE and all(self._passes(item, cases, values) for item in readers):
            return set()
        longer = (self.stretches.ending_at(item.end.position, known - taps) for item in readers)
        return taps if all(self._passes(item, cases, values) for item in longer) else set()

    def _quantized_early(
        self, stretch: Stretch, known: set[int], cases: Sequence[Case], values: Sequence[Values]
    ) -> set[int]:
        """Returns the taps on its way to quantisers, if those give right results.

        An optimiser may move a quantiser up across operators that only move data, which then show its steps.
        """
        taps, ends = set(stretch.part.outputs), []
        if not self._neighbours.is_quantized_next(stretch.end.position):
            return set()
        for position, operator in enumerate(self._body.operators):
            traits = traits_of(self._graph.format, operator)
            if taps.intersection(operator.operands) and Trait.READS_SHAPE not in traits:
                if Trait.QUANTIZES in traits:
                    ends.append(position)
                else:
                    taps.update(operator.outputs)
        readers = [
            item for item in self.stretches.between(known - taps) if set(ends) & set(item.part.positions)
        ]
        is_right = readers and all(self._passes(item, cases, values) for item in readers)
        return taps if is_right and not taps & self._ends else set()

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
        if not self._unsure(stretch, values[0]) and len(stretch.graph.subgraphs[0].operators) == 1:
            return True
        is_rounded, longer = bool(self._unsure(stretch, values[0])), self._longer(stretch, known, values[0])
        with contextlib.suppress(UndefinedError):
            own, actual = longer.select(cases, values)
            return bool(
                Spread(longer.graph, own, self._tolerance, rounded_inputs=is_rounded).unexplained(actual)
            )
        return True

    def _unsure(self, stretch: Stretch, values: Values) -> set[int]:
        """Returns its float inputs that are taps, or half-precision outputs of the model."""
        return {
            index
            for index in set(stretch.part.inputs) - self._recast - set(self._body.inputs)
            if holds_floats(values[index]) and (index not in self._ends or values[index].itemsize == 2)
        }

    def _longer(self, stretch: Stretch, known: set[int], values: Values) -> Stretch:
        """Returns the stretch with the operators before it, back to where a fused kernel may have begun."""
        hidden = self._unsure(stretch, values)
        for _ in range(_LONGEST_FUSION):
            longer = self.stretches.ending_at(stretch.end.position, known - hidden)
            if longer is stretch or longer.needs_cutting:
                break
            stretch = longer
            hidden |= self._unsure(stretch, values) & self._within_formulas
        return stretch
