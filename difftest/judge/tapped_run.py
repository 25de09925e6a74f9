"""Judges one run with taps: measures each stretch, and tells a wrong result from a tap that misleads."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial

from ..cases.case import Case
from ..deadline import Deadline
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph
from ..formats.storage import holds_floats
from ..lanes.pool import Pool
from ..ops.interpreter import Interpreter
from ..ops.rounding import is_quantized
from ..ops.step import Step
from ..ops.table import traits_of
from ..ops.traits import Trait
from ..processes import spill
from ..results import Kind
from .error_propagation import Spread, Watch
from .fusions import Neighbours, recast_sites
from .measured import Measured
from .naming import operator_family
from .pushes import is_half, unrounded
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
        measured: Measured | None = None,
    ) -> None:
        self._measured = measured
        self.stretches = Stretches(graph, entry)
        self._tolerance = tolerance
        self._deadline = deadline
        self._pool = pool
        self._watch = watch
        body = graph.subgraphs[entry]
        self._ends = {*body.inputs, *body.outputs}
        self.graph, self._body, self._neighbours = graph, body, Neighbours(graph, entry)
        self._within_formulas = self._neighbours.within_formulas()
        self._recast = {
            graph.operator(site).outputs[0] for site in recast_sites(graph) if site.subgraph == entry
        }
        self._misleading: set[int] = set()  # taps that hold something else than their readers got
        self.misshapen: set[int] = set()  # taps that were dropped for their shape or type
        self._wrong_kinds: set[Hashable] = set()  # of stretches that no fusion has explained

    def judge(
        self,
        cases: Sequence[Case],
        values: Sequence[Values],
        wanted: Callable[[Stretch], bool] = lambda _: True,
    ) -> Iterator[StretchResult]:
        """Yields the stretches in order."""
        done: set[Stretch] = set()
        while True:
            known = values[0].keys() - self._misleading - self.misshapen
            pending = [item for item in self.stretches.between(known) if item not in done and wanted(item)]
            own = {stretch: stretch.select(cases, values) for stretch in pending}
            with contextlib.closing(self._measurements(own, values[0])) as measurements:
                for stretch, measured in zip(pending, measurements, strict=True):
                    done.add(stretch)
                    if isinstance(measured, str):
                        yield StretchResult(stretch, *own[stretch], None, undefined_because=measured)
                        continue
                    violation = measured.violation if measured else None
                    taps = set(stretch.part.outputs) - self._ends
                    if violation and violation.kind is not Kind.WRONG_VALUE and taps:
                        # A runtime may give an output another shape or type than it has within the model.
                        # If it is wrong there too, the longer stretch that takes this one's place shows it.
                        self.misshapen |= taps
                        break
                    misleads = violation and (
                        self._quantized_early(stretch, known, cases, values)
                        or self._misleads(stretch, known, cases, values)
                    )
                    is_certain = bool(violation) and not misleads
                    if is_certain and self._unsure(stretch, values[0]) and not self._is_like_wrong(stretch):
                        hidden = self._explaining(stretch, known, cases, values)
                        if is_certain := hidden is None:
                            self._wrong_kinds.add(self._kind_of(stretch))
                        # A single-precision tap is no rounded copy, so the runtime has computed it apart.
                        misleads = {at for at in hidden or () if values[0][at].itemsize > 2} - self._ends
                    is_certain = is_certain and not self._may_come_of_ties(stretch, violation)
                    yield StretchResult(stretch, *own[stretch], measured, is_certain)
                    if misleads:
                        self._misleading.update(misleads)
                        break
                    if violation and violation.kind is not Kind.WRONG_VALUE:
                        return  # later operators got what they were not made for
                else:
                    return

    def _kind_of(self, stretch: Stretch) -> Hashable:
        """Returns its operators' names and types, and the shapes of its constants."""
        names = (operator_family(self.graph, site) for site in stretch.sites)
        return *names, *(tensor.shape for tensor in stretch.graph.tensors() if tensor.constant is not None)

    def _is_like_wrong(self, stretch: Stretch) -> bool:
        """In a whole model, trying the fusions of each layer on each case would only repeat the answer."""
        return self._pool is not None and self._kind_of(stretch) in self._wrong_kinds

    def _measurements(
        self, stretches: Mapping[Stretch, tuple[Sequence[Case], Outputs]], values: Values
    ) -> Generator[Measurement | str | None, None, None]:
        def measure(stretch: Stretch) -> Measurement | str | None:
            """Returns the reason if there is no defined result."""
            self._deadline.check()
            if stretch.needs_cutting:
                return None
            try:
                is_final = not self._unsure(stretch, values)
                own = stretches[stretch]
                anew = partial(stretch.measure, self._tolerance, *own, self._watch(stretch), is_final)
                return self._measured.once(stretch, *own, anew) if self._measured else anew()
            except UndefinedError as error:
                return str(error)
            finally:
                spill.release()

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
        self, stretch: Stretch, known: set[int], cases: Sequence[Case], values: Sequence[Values]
    ) -> set[int]:
        """Returns its taps if only they are wrong: their readers' results fit the right values instead."""
        taps = set(stretch.part.outputs)
        readers = [item for item in self.stretches.between(known) if taps & set(item.part.inputs)]
        if taps & self._ends or all(self._passes(item, cases, values) for item in readers):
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
            traits = traits_of(self.graph.format, operator)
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

    def _unsure(self, stretch: Stretch, values: Values) -> set[int]:
        """Returns its float inputs that the lane has computed.

        Such a tensor may be a rounded copy of what a fused kernel passes on, or be computed apart.
        """
        computed = set(stretch.part.inputs) - self._recast - set(self._body.inputs)
        return {index for index in computed if holds_floats(values[index])}

    def _explaining(
        self, stretch: Stretch, known: set[int], cases: Sequence[Case], values: Sequence[Values]
    ) -> set[int] | None:
        """Returns taps without which the stretch is right, or None if it is wrong however it was fused."""
        choices = self._fusions(stretch, known, values[0])
        for longer, hidden in choices.items():
            if self._fits_spread(longer, cases, values, is_final=longer is next(reversed(choices))):
                return hidden
        halves = {index for index in self._unsure(stretch, values[0]) if is_half(values[0][index])}
        if halves and self._fits_unrounded(stretch, halves, cases, values):
            return set()
        # Within a longer stretch its operands move by whole steps, which a remainder may not notice.
        is_right = (
            halves and stretch not in choices and self._fits_spread(stretch, cases, values, is_final=True)
        )
        return set() if is_right else None

    def _fits_spread(
        self, stretch: Stretch, cases: Sequence[Case], values: Sequence[Values], is_final: bool
    ) -> bool:
        """Whether it is right for a lane that may have had its half-precision inputs with more digits."""
        own, actual = stretch.select(cases, values)
        try:
            spread = Spread(stretch.graph, own, self._tolerance, rounded_inputs=True)
            return not spread.unexplained(actual, is_final=is_final)
        except UndefinedError:
            return False

    def _fits_unrounded(
        self, stretch: Stretch, halves: set[int], cases: Sequence[Case], values: Sequence[Values]
    ) -> bool:
        """Whether it is right for a lane that has kept every half-precision result before it in float32.

        Sampled errors may miss those operands where the result jumps, as a remainder or a ranking does.
        """
        wide = {case: dict(known) for case, known in zip(cases, values, strict=True)}

        def execute(step: Step, case: Case) -> list[Array]:
            self._deadline.check()
            outputs = [unrounded(step, item) for item in self._tolerance.expect(step, case.extreme)]
            if step.site.subgraph == stretch.end.subgraph:
                results = zip(step.operator.outputs, outputs, strict=True)
                wide[case].update((index, value) for index, value in results if index in halves)
            return outputs

        try:
            list(Interpreter(self.graph).run_each(cases, execute))
        except (UndefinedError, UnsupportedError):
            return False
        return self._passes(stretch, cases, [wide[case] for case in cases])

    def _fusions(self, stretch: Stretch, known: set[int], values: Values) -> dict[Stretch, set[int]]:
        """Returns ever longer stretches that a runtime may run as one, with the taps that they pass over."""
        found, hidden, last = dict[Stretch, set[int]](), set[int](), stretch
        for _ in range(_LONGEST_FUSION):
            more = self._unsure(last, values) & self._within_formulas
            is_last = not more or len(found) == _LONGEST_FUSION - 1
            hidden = hidden | (self._unsure(stretch, values) if is_last else more)
            if (last := self.stretches.ending_at(stretch.end.position, known - hidden)).needs_cutting:
                break
            found.setdefault(last, hidden)
            if is_last:
                break
        return found or {stretch: set()}
