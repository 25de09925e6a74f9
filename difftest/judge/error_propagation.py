"""How far a whole model's outputs may move when every operator errs within its bound."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..cases.case import Case
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph, Site
from ..formats.storage import holds_floats
from ..ops.arithmetic import OF_DTYPE
from ..ops.interpreter import Interpreter
from ..ops.rounding import Expectation, is_quantized
from ..ops.step import Step
from .bytediff import equal_in_value
from .fusions import (
    foldable_sites,
    folded,
    is_linear,
    is_short,
    recast_sites,
    requantized,
    requantizing_sites,
)
from .pushes import Push, is_half, unrounded
from .resolution import COARSEST, FAR_TOO_COARSE, Resolution, resolution_of
from .tolerance import Tolerance, follows_lane
from .violation import Violation, find_violation, largest_share

# A few runs see only part of the range. Real errors are mostly far inside their bounds besides.
_MARGIN = 4.0
_MARGIN_IN_STEPS = 2.0  # for a few quantised operators, where each push is as large as a real error gets
_PAIRS = 8
_PAIRS_IF_COSTLY = 3
_COSTLY_ELEMENTS = 2_000_000
_LARGE_SUM = 2**12  # elements of the operands
# Two pushes cancel in half of the pairs, so among many elements some have not yet moved as far as they may.
_PAIRS_IN_DOUBT = 48
_HARDLY = 1000  # times less than its error: an element that has moved so little has yet to cross a step
# Taken in turn after the usual pairs. Through a cosine or a square, a smaller error may do more.
_STRENGTHS = (1, 1 / 4, 1, 1 / 16, 1, 1 / 64)

Choice = Callable[[Step, Expectation], Array]
# Gives a lane's result for an operator that the reference lacks.
StandIn = Callable[[Step, Case], list[Array]]
Watch = Callable[[Step, Sequence[Array]], None]  # sees each operator with its results, in every run


class OpenResult(NamedTuple):
    """An operator at which a correct kernel may give anything, in some elements or in all."""

    site: Site
    reason: str


class Spread:
    """Runs the reference several times, with errors of the allowed size, to bound a model's outputs.

    Raises UndefinedError if the cases have no defined result, and UnsupportedError without a stand-in.
    """

    def __init__(
        self,
        graph: Graph,
        cases: Sequence[Case],
        tolerance: Tolerance,
        stand_in: StandIn | None = None,
        watch: Watch = lambda step, outputs: None,
        rounded_inputs: bool = False,
    ):
        """With `rounded_inputs`, the lane may have had its half-precision inputs with more digits."""
        self._graph = graph
        self._cases = cases
        self._tolerance = tolerance
        self._stand_in = stand_in
        self._watch = watch
        self._rounded_inputs = rounded_inputs
        self._requantizing = requantizing_sites(graph)
        self._foldable = foldable_sites(graph)
        self._recast = recast_sites(graph)
        self._is_short = is_short(graph)
        # Their operands are the same in every run, and the first is mostly the costly one.
        self._steady = _steady_sites(graph) if self._is_short and not rounded_inputs else set()
        has_loops = len(graph.subgraphs) > 1 or any(item.is_jump for _, item in graph.operators())
        self._is_plain = self._is_short and not has_loops and not graph.is_stateful
        self._kept: dict[tuple[Site, Case], list[Expectation]] = {}
        self.runs = 0
        self.undefined_site: Site | None = None  # the first operator whose result the format leaves open
        self.unbounded_site: Site | None = None  # and the first at which a float may overflow on the way
        self.share = 0.0  # the largest error among the outputs that were explained, as a share of the spread
        self._elements = 0
        self.open: OpenResult | None = None  # the first of either kind
        self._rounds = self._is_noisy = self._needs_unrounded_run = False
        self.centre = self._run(self._plain)
        self._reach = [[np.zeros(value.shape) for value in outputs] for outputs in self.centre]
        # The part of the reach that all elements may have together.
        self._shared = [[np.zeros(value.shape) for value in outputs] for outputs in self.centre]
        self._pushes = 0
        self.undefined = [
            [
                ~np.isfinite(value)
                if holds_floats(value) and not case.extreme
                else np.zeros(value.shape, bool)
                for value in outputs
            ]
            for case, outputs in zip(cases, self.centre, strict=True)
        ]
        if self.open:
            self._trace_undefined()

    @property
    def undefined_elements(self) -> int:
        return sum(int(mask.sum()) for masks in self.undefined for mask in masks)

    def unexplained(
        self, outputs: Sequence[Sequence[Array]], tolerant: bool = False, is_final: bool = True
    ) -> Violation | None:
        """The first case whose outputs stay outside the spread. `tolerant` adds `--atol` and `--rtol`.

        It takes few runs unless it `is_final`, since a wider spread will then be asked too.
        """
        for place, actual in enumerate(outputs):
            if self._rounds and not self._pushes and not equal_in_value(self.centre[place], actual):
                self._widen()
            while (share := largest_share(expectations := self._expectations(place, tolerant), actual)) > 1:
                violation = find_violation(expectations, actual, self._cases[: place + 1])
                assert violation is not None
                if self._pushes < 2 * (self._pairs_for(violation, place) if is_final else _PAIRS_IF_COSTLY):
                    self._widen()
                elif self._needs_unrounded_run:
                    self._needs_unrounded_run = False
                    self._reach_for(unrounded)
                else:
                    return violation
            self.share = max(self.share, share)
        return None

    def resolution(self, actual: Sequence[Array]) -> Resolution | None:
        """Returns that of the last case, whose outputs these are. The spread of a wrong one would grow."""
        for pairs in (2, self._usual_pairs) if self._rounds else (0,):
            while self._pushes < 2 * pairs:
                self._widen()
            expectations = self._expectations(len(self.centre) - 1, False)
            found = resolution_of([_evened(item, 2 if pairs == 2 else 1) for item in expectations], actual)
            # More runs only widen the spread, so at best they take the factor of 2 away.
            if found is None or not COARSEST / 4 <= found.fraction <= FAR_TOO_COARSE:
                break
        return found

    @property
    def _usual_pairs(self) -> int:
        return _PAIRS_IF_COSTLY if self._elements >= _COSTLY_ELEMENTS else _PAIRS

    def _pairs_for(self, violation: Violation, place: int) -> int:
        worst, is_costly = violation.evidence, self._elements >= _COSTLY_ELEMENTS
        usual = self._usual_pairs
        if worst is None or not self._rounds:
            return usual
        reach = self._reach[place][worst.output]
        is_unmoved = not reach[worst.element] > abs(worst.actual - worst.exact) / _HARDLY
        # Other elements show how far this one might move.
        is_close = abs(worst.actual - worst.exact) <= _MARGIN * reach.max()
        if not is_close and is_linear(
            self._graph
        ):  # no rare push can take an element further than the others
            return _PAIRS_IF_COSTLY
        in_doubt = (is_unmoved and is_close) if is_costly else (is_unmoved or is_close)
        return _PAIRS_IN_DOUBT if in_doubt else usual

    def _expectations(self, place: int, tolerant: bool) -> list[Expectation]:
        tensors = self._graph.subgraphs[self._cases[place].subgraph].output_tensors
        found = []
        for value, reach, shared, undefined, tensor in zip(
            *(item[place] for item in (self.centre, self._reach, self._shared, self.undefined)),
            tensors,
            strict=True,
        ):
            in_steps = self._is_short and (is_quantized(tensor) or bool(self._requantizing))
            allowed = (_MARGIN_IN_STEPS if in_steps else _MARGIN) * reach
            if holds_floats(value):
                storage = OF_DTYPE[tensor.dtype]
                size = np.nan_to_num(np.abs(value.astype(np.float64)), posinf=0.0)
                allowed = allowed + np.where(size < storage.tiny, storage.tiny, 0.0)
            elif tensor.quantization is not None and reach.any():
                # The last operator may round an element the other way, though no sampled run has moved it.
                allowed = np.maximum(allowed, 1.0)
            exact = value.astype(np.float64) if value.dtype.kind not in "Sc" and allowed.any() else value
            if self._requantizing and holds_floats(value) and reach.any():
                # The last quantiser may round an element the other way, though no sampled run has moved it.
                allowed = np.maximum(allowed, np.median(allowed[reach > 0]))
            noise = None
            if holds_floats(value) and not in_steps and allowed.any():
                noise = np.where(np.isfinite(reach), _MARGIN * reach - shared, 0.0)
            expected = Expectation(value, exact, np.asarray(allowed), np.asarray(undefined), noise=noise)
            found.append(self._tolerance.tolerant(expected, tensor) if tolerant else expected)
        return found

    def _run(self, choose: Choice) -> list[list[Array]]:
        def execute(step: Step, case: Case) -> list[Array]:
            expectations = self._expect_again(step, case, isinstance(choose, Push))
            is_fixed = step.site in self._recast and not any(item.undefined.any() for item in expectations)
            outputs = [item.stored if is_fixed else choose(step, item) for item in expectations]
            self._watch(step, outputs)
            return outputs

        self.runs += 1
        cases = self._cases
        if self._rounded_inputs and isinstance(choose, Push):
            cases = [replace(case, inputs=tuple(map(choose.of_rounded, case.inputs))) for case in cases]
        return list(Interpreter(self._graph).run_each(cases, execute))

    def _expect_again(self, step: Step, case: Case, is_push: bool) -> list[Expectation]:
        """Returns `_expect`, with what the first run has worked out where that still holds."""
        kept = self._kept.get((step.site, case))
        if kept and step.site in self._steady:
            return kept
        if kept and is_push:
            # Errors of the allowed size in its operands move a long sum, and hardly its bound.
            (first,), (exact,) = kept, step.real_results()
            stored = exact.astype(first.stored.dtype)
            if exact.shape == first.exact.shape and np.isfinite(stored).all():
                return [replace(first, stored=stored, exact=exact)]
        found = self._expect(step, case)
        if self.runs == 1 and (step.site in self._steady or (self._is_plain and _is_large_sum(step, found))):
            self._kept[step.site, case] = found
        return found

    def _expect(self, step: Step, case: Case) -> list[Expectation]:
        try:
            found = self._tolerance.expect(step, case.extreme)
            if step.site in self._foldable:
                return [folded(expected, step.inputs) for expected in found]
            return list(map(requantized, found)) if step.site in self._requantizing else found
        except UnsupportedError:
            if self._stand_in is None:
                raise
        tensors = self._graph.subgraphs[step.site.subgraph].tensors
        return [
            self._tolerance.around(value, tensors[index], case.extreme)
            for value, index in zip(self._stand_in(step, case), step.operator.outputs, strict=True)
        ]

    def _plain(self, step: Step, expected: Expectation) -> Array:
        self._elements += expected.stored.size
        self._rounds = self._rounds or bool(expected.allowed.any())
        self._is_noisy |= expected.noise is not None
        self._needs_unrounded_run |= is_half(expected.stored)
        if (mask := open_elements(step, expected)).any():
            self.open = self.open or open_result(step, expected)
            if (mask & expected.undefined).any():
                self.undefined_site = self.undefined_site or step.site
            elif holds_floats(expected.stored):
                self.unbounded_site = self.unbounded_site or step.site
        return expected.stored

    def _trace_undefined(self) -> None:
        """An output is undefined if it changes with what undefined elements upstream are taken to be."""
        for filler in (np.nan, np.inf, -np.inf, 0.0, 1.0):

            def fill(step: Step, expected: Expectation, filler: float = filler) -> Array:
                return _filled(expected.stored, open_elements(step, expected), filler)

            try:
                moved = self._gaps(self._run(fill))
            except UndefinedError:
                moved = [[np.ones(value.shape) for value in outputs] for outputs in self.centre]
            for masks, gaps in zip(self.undefined, moved, strict=True):
                masks[:] = [mask | (gap > 0) for mask, gap in zip(masks, gaps, strict=True)]

    def _gaps(self, results: list[list[Array]]) -> list[list[Array]]:
        return [
            list(map(_gap, centre, outputs)) for centre, outputs in zip(self.centre, results, strict=True)
        ]

    def _widen(self) -> None:
        """One more run. They come in opposite pairs, so that one pushes an element over a step beside it."""
        pair, is_second = divmod(self._pushes, 2)
        if pair < 2:  # one of each kind first, since two pushes mostly suffice if one of them has noise
            pair, is_second = is_second, pair
        self._pushes += 1
        strength = 1.0 if pair < _PAIRS else _STRENGTHS[pair // 2 % len(_STRENGTHS)]
        push = Push(-1.0 if is_second else 1.0, pair, strength)
        self._reach_for(push, is_shared=not (self._is_noisy and push.has_noise))

    def _reach_for(self, choose: Choice, is_shared: bool = True) -> None:
        try:
            moved = self._gaps(self._run(choose))
        except UndefinedError:  # an allowed error has led out of the model's domain
            return
        for known in (self._reach, self._shared) if is_shared else (self._reach,):
            for reaches, gaps in zip(known, moved, strict=True):
                reaches[:] = map(np.maximum, reaches, gaps)


def _evened(expected: Expectation, factor: float) -> Expectation:
    """An element that the sampled runs have hardly moved must not make the resolution seem fine."""
    if not holds_floats(expected.stored) or not expected.allowed.any():
        return expected
    with np.errstate(all="ignore"):
        sizes = np.nan_to_num(np.abs(expected.exact), posinf=0.0) * ~expected.undefined
        is_large = (sizes >= sizes.mean()) & (sizes > 0)
        if not is_large.any():
            return expected

        def evened(limits: Array) -> Array:
            return np.asarray(
                factor * np.maximum(limits, np.median(limits[is_large] / sizes[is_large]) * sizes)
            )

        if expected.noise is None:
            return replace(expected, allowed=evened(expected.allowed))
        noise = evened(expected.noise)
        return replace(expected, allowed=evened(expected.allowed - expected.noise) + noise, noise=noise)


def _steady_sites(graph: Graph) -> set[Site]:
    """Returns the operators that read only inputs and constants."""
    body = graph.subgraphs[0]
    if len(graph.subgraphs) > 1 or graph.is_stateful or any(item.is_jump for item in body.operators):
        return set()
    written = {index for operator in body.operators for index in operator.outputs}
    return {site for site, operator in graph.operators() if written.isdisjoint(operator.operands)}


def _is_large_sum(step: Step, expectations: Sequence[Expectation]) -> bool:
    """Whether it is a float sum with a finite bound, which is costly to work out."""
    sums, operands = step.definition.sums, (value for value in step.inputs if value is not None)
    if not sums or len(expectations) != 1 or follows_lane(step):
        return False
    (expected,) = expectations
    if not holds_floats(expected.stored) or sum(value.size for value in operands) < _LARGE_SUM:
        return False
    return not expected.undefined.any() and bool(np.isfinite(expected.allowed).all())


def _arbitrary(step: Step, expected: Expectation) -> Array:
    """Where a correct kernel may give anything. A mask's infinity, which is only passed on, is not."""
    arbitrary: Array = expected.undefined | np.isinf(expected.allowed)
    if arbitrary.any() and holds_floats(expected.stored):
        passed_on = any(
            value is not None and holds_floats(value) and np.isinf(value).any() for value in step.inputs
        )
        passed_on |= any(item in (np.inf, -np.inf) for item in step.operator.options.get("args", ()))
        if passed_on:  # among extreme values it is judged, and free only where an overflow may cancel it
            arbitrary = arbitrary & ~(np.isinf(expected.stored) & expected.undefined)
    return arbitrary


def open_elements(step: Step, expected: Expectation) -> Array:
    """Returns where a correct kernel may give anything, or where a result overflows its type.

    A fused kernel may pass such a result on in a wider type.
    """
    arbitrary = _arbitrary(step, expected)
    if not holds_floats(expected.stored) or not (infinite := np.isinf(expected.stored)).any():
        return arbitrary
    return np.asarray(arbitrary | (infinite & np.isfinite(expected.exact)))


def open_result(step: Step, expected: Expectation) -> OpenResult:
    """Says why an operator has `open_elements`."""
    operands = (value for value in step.inputs if value is not None and holds_floats(value))
    if any(np.isnan(value).any() for value in operands):
        reason = "an operand holds NaN"
    elif holds_floats(expected.stored) and not np.isfinite(expected.stored).all():
        reason = "its exact result is not finite"
    elif expected.undefined.any():
        reason = "the format defines no result for its operands"
    else:
        reason = "a correct kernel may overflow on the way, or round to either side of a step"
    return OpenResult(step.site, expected.open_because or reason)


def _filled(stored: Array, mask: Array, filler: float) -> Array:
    if not mask.any() or stored.dtype.kind in "Sc":
        return stored
    value: float = filler
    if stored.dtype.kind in "iu":
        limits = np.iinfo(stored.dtype)
        value = 2 if np.isnan(filler) else int(max(limits.min, min(limits.max, filler)))
    return np.where(mask, np.array(value).astype(stored.dtype), stored)


def _gap(centre: Array, other: Array) -> Array:
    if centre.shape != other.shape:
        return np.full(centre.shape, np.inf)
    same = (centre == other) | ((centre != centre) & (other != other))
    if centre.dtype.kind in "Sc":
        return np.where(same, 0.0, np.inf)
    with np.errstate(all="ignore"):
        gap = np.abs(centre.astype(np.float64) - other.astype(np.float64))
    return np.where(same, 0.0, np.where(gap > 0, gap, np.inf))


def is_valid(graph: Graph, cases: Sequence[Case]) -> bool | None:
    """Whether every operator has a defined result on these cases; None if the reference cannot tell."""

    def execute(step: Step, case: Case) -> list[Array]:
        expectations = Tolerance().expect(step, case.extreme)
        if any(_arbitrary(step, replace(item, allowed=np.zeros(()))).any() for item in expectations):
            raise UndefinedError
        return [item.stored for item in expectations]

    try:
        list(Interpreter(graph).run_each(dict.fromkeys(cases), execute))
    except UndefinedError:
        return False
    except UnsupportedError:
        return None
    return True
