"""How far a whole model's outputs may move when every operator errs within its bound."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..cases.case import Case
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph, Operator, Site, Subgraph
from ..formats.storage import holds_floats, is_float
from ..ops.arithmetic import OF_DTYPE
from ..ops.interpreter import Interpreter
from ..ops.rounding import Expectation
from ..ops.step import Step
from ..ops.table import traits_of
from ..ops.traits import Trait
from .tolerance import Tolerance
from .violation import Violation, find_violation

# A few runs see only part of the range. Real errors are mostly far inside their bounds besides.
_MARGIN = 4.0
_PAIRS = 8
_PAIRS_IF_COSTLY = 3
_COSTLY_ELEMENTS = 2_000_000
# Two pushes cancel in half of the pairs, so among many elements some have not yet moved as far as they may.
_PAIRS_IN_DOUBT = 48
# Taken in turn after the usual pairs. Through a cosine or a square, a smaller error may do more.
_STRENGTHS = (1, 1 / 4, 1, 1 / 16, 1, 1 / 64)

Choice = Callable[[Step, Expectation], Array]
# Gives a lane's result for an operator that the reference lacks.
StandIn = Callable[[Step, Case], list[Array]]


class Spread:
    """Raises UndefinedError if the cases have no defined result, and UnsupportedError without a stand-in."""

    def __init__(
        self, graph: Graph, cases: Sequence[Case], tolerance: Tolerance, stand_in: StandIn | None = None
    ):
        self._graph = graph
        self._cases = cases
        self._tolerance = tolerance
        self._stand_in = stand_in
        self._requantizing = requantizing_sites(graph)
        self._foldable = foldable_sites(graph)
        self.runs = 0
        self._elements = 0
        self._meets_undefined = self._rounds = self._needs_unrounded_run = False
        self._centre = self._run(self._plain)
        self._reach = [[np.zeros(value.shape) for value in outputs] for outputs in self._centre]
        self._pushes = 0
        self._undefined = [
            [
                ~np.isfinite(value)
                if holds_floats(value) and not case.extreme
                else np.zeros(value.shape, bool)
                for value in outputs
            ]
            for case, outputs in zip(cases, self._centre, strict=True)
        ]
        if self._meets_undefined:
            self._trace_undefined()

    @property
    def undefined_elements(self) -> int:
        return sum(int(mask.sum()) for masks in self._undefined for mask in masks)

    def unexplained(self, outputs: Sequence[Sequence[Array]], tolerant: bool = False) -> Violation | None:
        """The first case whose outputs stay outside the spread. `tolerant` adds `--atol` and `--rtol`."""
        for place, actual in enumerate(outputs):
            while violation := find_violation(
                self._expectations(place, tolerant), actual, self._cases[: place + 1]
            ):
                if self._pushes < 2 * self._pairs_for(violation, place):
                    self._widen()
                elif self._needs_unrounded_run:
                    self._needs_unrounded_run = False
                    self._reach_for(_unrounded)
                else:
                    return violation
        return None

    def _pairs_for(self, violation: Violation, place: int) -> int:
        worst, is_costly = violation.evidence, self._elements >= _COSTLY_ELEMENTS
        usual = _PAIRS_IF_COSTLY if is_costly else _PAIRS
        if worst is None or not self._rounds:
            return usual
        reach = self._reach[place][worst.output]
        is_unmoved = not reach[worst.element]
        # Other elements show how far this one might move.
        is_close = abs(worst.actual - worst.exact) <= _MARGIN * reach.max()
        in_doubt = (is_unmoved and is_close) if is_costly else (is_unmoved or is_close)
        return _PAIRS_IN_DOUBT if in_doubt else usual

    def _expectations(self, place: int, tolerant: bool) -> list[Expectation]:
        tensors = self._graph.subgraphs[self._cases[place].subgraph].output_tensors
        found = []
        for value, reach, undefined, tensor in zip(
            self._centre[place], self._reach[place], self._undefined[place], tensors, strict=True
        ):
            allowed = _MARGIN * reach
            if holds_floats(value):
                storage = OF_DTYPE[tensor.dtype]
                size = np.nan_to_num(np.abs(value.astype(np.float64)), posinf=0.0)
                allowed = allowed + np.where(size < storage.tiny, storage.tiny, 0.0)
            elif tensor.quantization is not None and reach.any():
                # The last operator may round an element the other way, though no sampled run has moved it.
                allowed = np.maximum(allowed, 1.0)
            exact = value.astype(np.float64) if value.dtype.kind not in "Sc" and allowed.any() else value
            expected = Expectation(value, exact, np.asarray(allowed), np.asarray(undefined))
            found.append(self._tolerance.tolerant(expected, tensor) if tolerant else expected)
        return found

    def _run(self, choose: Choice) -> list[list[Array]]:
        def execute(step: Step, case: Case) -> list[Array]:
            return [choose(step, expected) for expected in self._expect(step, case)]

        self.runs += 1
        return list(Interpreter(self._graph).run_each(self._cases, execute))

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
        self._needs_unrounded_run |= _is_half(expected.stored)
        self._meets_undefined |= bool(_open(step, expected).any())
        return expected.stored

    def _trace_undefined(self) -> None:
        """An output is undefined if it changes with what undefined elements upstream are taken to be."""
        for filler in (np.nan, np.inf, -np.inf, 0.0, 1.0):

            def fill(step: Step, expected: Expectation, filler: float = filler) -> Array:
                return _filled(expected.stored, _open(step, expected), filler)

            try:
                moved = self._gaps(self._run(fill))
            except UndefinedError:
                moved = [[np.ones(value.shape) for value in outputs] for outputs in self._centre]
            for masks, gaps in zip(self._undefined, moved, strict=True):
                masks[:] = [mask | (gap > 0) for mask, gap in zip(masks, gaps, strict=True)]

    def _gaps(self, results: list[list[Array]]) -> list[list[Array]]:
        return [
            list(map(_gap, centre, outputs)) for centre, outputs in zip(self._centre, results, strict=True)
        ]

    def _widen(self) -> None:
        """One more run. They come in opposite pairs, so that one pushes an element over a step beside it."""
        pair, is_second = divmod(self._pushes, 2)
        self._pushes += 1
        # The second pair moves all elements one way, as a biased kernel does.
        random = None if pair == 1 else np.random.default_rng(pair)
        strength = 1.0 if pair < _PAIRS else _STRENGTHS[pair % len(_STRENGTHS)]
        self._reach_for(_Push(-1.0 if is_second else 1.0, random, strength))

    def _reach_for(self, choose: Choice) -> None:
        try:
            moved = self._gaps(self._run(choose))
        except UndefinedError:  # an allowed error has led out of the model's domain
            return
        for reaches, gaps in zip(self._reach, moved, strict=True):
            reaches[:] = map(np.maximum, reaches, gaps)


class _Push:
    def __init__(self, sign: float, random: np.random.Generator | None, strength: float) -> None:
        self._strength = strength
        self._sign = sign
        self._random = random

    def __call__(self, step: Step, expected: Expectation) -> Array:
        stored, exact = expected.stored, expected.exact
        if exact.dtype.kind != "f":
            return stored
        allowed = np.where(np.isfinite(expected.allowed), expected.allowed, 0.0)
        signs = self._sign * (1.0 if self._random is None else self._random.choice((-1.0, 1.0), exact.shape))
        if holds_floats(stored):
            storage = OF_DTYPE[stored.dtype.name]
            # A result that needs no rounding gets none from a kernel that only rounds.
            settled = (stored == exact) & (allowed <= np.abs(exact) * storage.unit + storage.tiny)
            # Twice the bound, so that rounding to the stored type cannot undo the push.
            pushed = np.where(settled, exact, exact + 2 * self._strength * signs * allowed)
        else:
            pushed = np.where(signs > 0, np.floor(exact + allowed), np.ceil(exact - allowed))
            limits = (
                (0, 1) if stored.dtype == bool else (np.iinfo(stored.dtype).min, np.iinfo(stored.dtype).max)
            )
            pushed = pushed.clip(*limits)
        return np.where(expected.undefined, stored, pushed.astype(stored.dtype))


def _is_half(value: Array) -> bool:
    return holds_floats(value) and value.itemsize == 2


def _unrounded(step: Step, expected: Expectation) -> Array:
    """Runtimes chain half-precision operators in float32, whose results lie between those of any push."""
    return expected.exact.astype(np.float32) if _is_half(expected.stored) else expected.stored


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


def _open(step: Step, expected: Expectation) -> Array:
    """Also where a result overflows its type, since a fused kernel may pass it on in a wider one."""
    arbitrary = _arbitrary(step, expected)
    if not holds_floats(expected.stored) or not (infinite := np.isinf(expected.stored)).any():
        return arbitrary
    return np.asarray(arbitrary | (infinite & np.isfinite(expected.exact)))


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


def requantizing_sites(graph: Graph) -> set[Site]:
    """ONNX writes an integer kernel as DequantizeLinear, a float operator, and these QuantizeLinear."""
    sites = set()
    for number, body in enumerate(graph.subgraphs):
        dequantized: set[int] = set()
        results: set[int] = set()
        for position, operator in enumerate(body.operators):
            source = operator.inputs[0] if operator.inputs else None
            traits = traits_of(graph.format, operator)
            if Trait.DEQUANTIZES in traits:
                dequantized.update(operator.outputs)
            elif Trait.QUANTIZES in traits:
                if source in results or source in dequantized:
                    sites.add(Site(number, position))
            elif source in dequantized or (source in results and Trait.CLAMPS in traits):
                results.update(operator.outputs)
    return sites


def requantized(expected: Expectation) -> Expectation:
    """An integer kernel may be a step off anywhere, not just at a tie."""
    return replace(
        expected, exact=expected.exact.astype(np.float64), allowed=np.maximum(expected.allowed, 1.0)
    )


def foldable_sites(graph: Graph) -> set[Site]:
    """Float sums with a constant that an optimiser may fold into the constant of their reader."""
    sites = set()
    for number, body in enumerate(graph.subgraphs):
        weighted = [operator for operator in body.operators if _has_float_constant(body, operator)]
        read = {index for operator in weighted for index in operator.operands}
        for position, operator in enumerate(body.operators):
            if (
                Trait.ADDS in traits_of(graph.format, operator)
                and _has_float_constant(body, operator)
                and operator.outputs[0] in read
            ):
                sites.add(Site(number, position))
    return sites


def _has_float_constant(body: Subgraph, operator: Operator) -> bool:
    tensors = (body.tensors[index] for index in operator.operands)
    return any(tensor.constant is not None and is_float(tensor.dtype) for tensor in tensors)


def folded(expected: Expectation, operands: Sequence[Array | None]) -> Expectation:
    """(x + c) * d may become x * d + c * d, which rounds each term, unless it is 0 or a power of two."""
    if (storage := OF_DTYPE.get(expected.stored.dtype.name)) is None:
        return expected
    allowed = expected.allowed
    for term in (np.abs(value.astype(np.float64)) for value in operands if value is not None):
        is_rounded = np.isfinite(term) & (np.frexp(term)[0] > 0.5)
        allowed = allowed + np.where(is_rounded, term * storage.unit, 0.0)
    return replace(expected, allowed=np.asarray(allowed))
