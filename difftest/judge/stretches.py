"""Divides a run into stretches between known tensors, and holds each against the reference."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..cases.case import Case
from ..errors import UndefinedError
from ..formats.graph import Array, Graph, Operator, Site, Subgraph, Tensor
from ..formats.storage import holds_floats
from ..ops.cutting import Part, derived_constants, excerpt
from ..ops.interpreter import Interpreter
from ..ops.rounding import Expectation
from ..ops.step import Step
from ..ops.table import definition_of, traits_of
from ..ops.traits import Trait
from .blocks import BLOCK, Split, split_of
from .bytediff import equal_in_value, same_layouts
from .direction import looks_biased
from .error_propagation import OpenResult, Spread, Watch, open_elements, open_result
from .fusions import Neighbours, is_short, requantized, requantizing_sites
from .resolution import EXACT, FAR_TOO_COARSE, Resolution, finest, is_telling, resolution_of
from .screening import LEAST_SCREENED, Screen
from .taps import Outputs, Values
from .tolerance import Tolerance, follows_lane
from .violation import Violation, find_violation, has_bound, largest_share, pointwise_operands

_RESOLVINGS = 4  # after these, a resolution that is fine is not worth making finer
_LONG, _VERY_LONG = 5, 12  # operators
_RESOURCES = -1  # stands for every resource variable, since their handles do not say which they are


@dataclass
class Measurement:
    """How a stretch's results compare with the reference's."""

    violation: Violation | None = None
    share: float = 0.0  # the largest error, as a share of what is allowed
    open: OpenResult | None = None
    is_bounded: bool = False  # some element of its results had a bound
    rounded: list[tuple[Case, Expectation, Array]] = field(default_factory=list)  # to nearest, if right


@dataclass(eq=False)
class Stretch:
    """One operator whose results are known, and those before it back to tensors that are known."""

    part: Part
    end: Site  # of the operator whose results are known, in the model
    is_whole: bool = False  # the model itself, which takes its cases as they are
    resolution: Resolution | None = None  # the finest so far
    _is_exact: bool = True  # whether the lane has given the reference's own result so far
    _resolvings: int = 0  # how often its resolution has been worked out, on a case or on a block of one

    @property
    def main_operator(self) -> Site | None:
        """The operator that does its work, in the model. The whole model as a stretch has none."""
        return None if self.is_whole else self.origin(Site(0, Neighbours(self.graph, 0).main_operator()))

    @property
    def graph(self) -> Graph:
        return self.part.graph

    @cached_property
    def sites(self) -> list[Site]:
        """Where its operators stand in the model, those of its callees too."""
        return [self.origin(site) for site, _ in self.graph.operators()]

    @property
    def _is_resolved(self) -> bool:
        if self.resolution is None:
            return False
        return self.resolution.is_final or (self.resolution.is_fine and self._resolvings >= _RESOLVINGS)

    @property
    def is_far_too_coarse(self) -> bool:
        """Whether so many roundings add up in it that it cannot be judged.

        Two cases must show that, or one on which even a result of zeros would pass.
        """
        if self.resolution is None or len(self.working) < _LONG:
            return False
        return self.resolution.fraction > (FAR_TOO_COARSE if self._resolvings > 1 else 1)

    def _resolve(self, found: Resolution | None) -> None:
        self.resolution, self._resolvings = finest([self.resolution, found]), self._resolvings + 1

    def _may_resolve(self, case: Case) -> bool:
        return not self._is_resolved and is_telling(case, (self._traits[at] for at in self.working))

    def origin(self, site: Site) -> Site:
        return site if self.is_whole else self.part.origin(site)

    @cached_property
    def working(self) -> list[int]:
        """The positions of its operators, but for those that only hand weights, views or sizes over."""
        body = self.graph.subgraphs[0]
        derived = derived_constants(self.graph.format, body) - set(body.outputs)
        return [
            position
            for position, operator in enumerate(body.operators)
            if not derived.intersection(operator.outputs) and Trait.STRUCTURAL not in self._traits[position]
        ]

    @cached_property
    def needs_cutting(self) -> bool:
        """Whether only running its operators one by one on the lane can show that it is right."""
        is_plain = not self.is_whole and len(self.graph.subgraphs) == 1 and is_short(self.graph)
        return not is_plain or bool(Interpreter(self.graph).missing())

    @cached_property
    def _screen(self) -> Screen:
        return Screen(self.graph)

    @cached_property
    def _traits(self) -> list[Trait]:
        return [traits_of(self.graph.format, operator) for operator in self.graph.subgraphs[0].operators]

    @cached_property
    def _requantizing(self) -> set[Site]:
        return requantizing_sites(self.graph)

    @cached_property
    def _error_carriers(self) -> set[int] | None:
        """The operators whose results may be off, or None unless each passes errors on no larger."""
        operators, found = self.graph.subgraphs[0].operators, set()
        inexact: set[int] = set()
        for position in self.working:
            traits, reads_errors = self._traits[position], inexact.intersection(operators[position].operands)
            if reads_errors and not traits & (Trait.ADDS | Trait.CLAMPS):
                return None
            # A clamp of exact values is exact, as far as the operator after it can tell.
            is_exact = Trait.CLAMPS in traits and not reads_errors and position != self.working[-1]
            if Trait.MOVES not in traits and not (is_exact and self._is_in_floats):
                found.add(position)
                inexact.update(operators[position].outputs)
        return found

    @cached_property
    def _is_in_floats(self) -> bool:
        return not any(tensor.quantization for tensor in self.graph.tensors())

    @cached_property
    def _ends_in_products(self) -> bool:
        operators = self.graph.subgraphs[0].operators
        sums = definition_of(self.graph.format, operators[-1]).sums if operators else None
        return sums is not None and sums.has_products

    @cached_property
    def _last_quantizer(self) -> int | None:
        """The position of a requantiser whose levels show through the dequantiser that ends the stretch."""
        operators = self.graph.subgraphs[0].operators
        if not operators or Trait.DEQUANTIZES not in self._traits[-1] or len(self.graph.subgraphs) > 1:
            return None
        positions = (site.position for site in self._requantizing)
        return next((at for at in positions if operators[at].outputs == operators[-1].inputs[:1]), None)

    @cached_property
    def _shows_rounding(self) -> bool:
        """Whether its last rounding can be told from earlier ones, which a sum of products would magnify."""
        operators, rounds = self.graph.subgraphs[0].operators, False
        for position in self.working:
            if rounds and definition_of(self.graph.format, operators[position]).sums:
                return False
            rounds |= not self._traits[position] & (Trait.MOVES | Trait.DEQUANTIZES)
        return True

    def select(self, cases: Sequence[Case], values: Sequence[Values]) -> tuple[list[Case], Outputs]:
        """Returns its own cases and the lane's results for them."""
        own = [
            replace(case, inputs=tuple(known[at] for at in self.part.inputs), subgraph=0, expected=None)
            for case, known in zip(cases, values, strict=True)
        ]
        return own, [[known[at] for at in self.part.outputs] for known in values]

    def measure(
        self,
        tolerance: Tolerance,
        cases: Sequence[Case],
        actual: Outputs,
        watch: Watch = lambda *_: None,
        is_final: bool = True,
    ) -> Measurement:
        """Holds the lane's results to their bounds. Raises UndefinedError if they have no defined ones.

        Unless it `is_final`, a violation may come of a spread of few runs.
        """
        if unlimited := tolerance.without_overflow(cases):
            measured = self.measure(unlimited, cases, actual, watch, is_final=False)
            if not measured.violation:
                return measured
        if len(cases) == len(actual[0]) == 1:
            (case,), ((result,),) = cases, actual
            is_large = max([result.size, *(value.size for value in case.inputs)]) > 2 * BLOCK
            with contextlib.suppress(UndefinedError):
                if sampled := self._measure_screened(tolerance, case, result, watch):
                    return sampled
            with contextlib.suppress(UndefinedError):
                split = split_of(self.graph, case.inputs, result) if is_large else None
                if split and (total := self._measure_blocks(tolerance, case, split, watch)):
                    return total
        return self._measure(tolerance, cases, actual, watch, is_final)

    def _measure_screened(
        self, tolerance: Tolerance, case: Case, result: Array, watch: Watch
    ) -> Measurement | None:
        """Judges the slices that are furthest from the reference's. Returns None unless they are right."""
        is_plain = tolerance.precision in ("", "fp32") and not tolerance.bounds and not case.extreme
        if not is_plain or result.dtype != np.float32 or result.size < LEAST_SCREENED:
            return None
        if not self._screen.applies or not (sample := self._screen.sample(case.inputs, result, watch)):
            return None
        own = replace(self, part=replace(self.part, graph=sample.graph))
        measured = own._measure(tolerance, [replace(case, inputs=sample.inputs)], [[sample.result]], watch)
        if measured.violation or measured.open:
            return None
        self.resolution, self._resolvings = own.resolution, own._resolvings
        return measured

    def _measure_blocks(
        self, tolerance: Tolerance, case: Case, split: Split, watch: Watch
    ) -> Measurement | None:
        """Returns None if a block looks wrong, since the evidence must be about the whole tensor."""
        total = Measurement()
        for index in split.blocks():
            own = replace(case, inputs=split.inputs_of(index))
            measured = self._measure(tolerance, [own], [[split.result[index]]], watch)
            if measured.violation or any(looks_biased(*item) for item in measured.rounded):
                return None
            total.share = max(total.share, measured.share)
            total.open = total.open or measured.open
            total.is_bounded |= measured.is_bounded
        return total

    def _measure(
        self,
        tolerance: Tolerance,
        cases: Sequence[Case],
        actual: Outputs,
        watch: Watch,
        is_final: bool = True,
    ) -> Measurement:
        measured = Measurement()
        is_quantized = all(value.dtype.kind in "iu" for value in actual[-1])
        # A long sum's own bound mostly covers the errors before it, and then no spread need be sampled.
        may_suffice = self._is_resolved and self._ends_in_products
        if (
            self._error_carriers is not None
            or is_quantized
            or self._last_quantizer is not None
            or may_suffice
        ):
            measured = self.measure_directly(tolerance, cases, actual, watch)
            if len(self.graph.subgraphs[0].operators) < 2 or not measured.violation:
                return measured
        spread = Spread(self.graph, cases, tolerance, watch=watch)
        is_bounded = not spread.open or not all(mask.all() for masks in spread.undefined for mask in masks)
        if not (violation := spread.unexplained(actual, is_final=is_final)) and self._may_resolve(cases[-1]):
            self._resolve(spread.resolution(actual[-1]))
        return Measurement(violation, spread.share, spread.open, is_bounded, measured.rounded)

    def measure_directly(
        self, tolerance: Tolerance, cases: Sequence[Case], actual: Outputs, watch: Watch = lambda *_: None
    ) -> Measurement:
        """Holds the results against their own operator's bound, with the reference's results before it."""
        measured, interpreter = Measurement(), Interpreter(self.graph)
        outputs = self.graph.subgraphs[0].outputs
        for place, (case, results) in enumerate(zip(cases, actual, strict=True)):
            run = _DirectRun(self, tolerance, dict(zip(outputs, results, strict=False)), watch)
            (right,) = interpreter.run_each([case], run.execute)
            measured.open = measured.open or run.open
            measured.is_bounded |= not run.open or any(
                index not in run.expected or has_bound(run.expected[index]) for index in outputs
            )
            if not run.expected and equal_in_value(right, results):
                self.resolution = self.resolution or EXACT
                continue
            expectations = [
                run.expected.get(index) or _exactly(value)
                for index, value in zip(outputs, right, strict=True)
            ]
            share = largest_share(expectations, results)
            measured.share = max(measured.share, share)
            if share > 1 and not measured.violation:
                measured.violation = find_violation(expectations, results, cases[: place + 1], run.operands)
            if np.isfinite(share) and self._may_resolve(case):
                self._resolve(resolution_of(expectations, results))
            shows_direction = self._shows_rounding and not self.graph.is_stateful and np.isfinite(share)
            if shows_direction and len(results) == 1 and (expectations[0].unbiased or expectations[0].levels):
                measured.rounded.append((case, expectations[0], results[0]))
        return measured


def _exactly(value: Array) -> Expectation:
    exact = value.astype(np.float64) if holds_floats(value) else value
    return Expectation(value, exact, np.zeros(value.shape), np.zeros(value.shape, bool))


class _DirectRun:
    """Runs a stretch on one case, and keeps what each of its results may be."""

    def __init__(self, stretch: Stretch, tolerance: Tolerance, actual: Values, watch: Watch) -> None:
        self.expected: dict[int, Expectation] = {}  # by tensor
        self.operands: Sequence[Array | None] = ()  # of its only operator, if that is element-wise
        self.open: OpenResult | None = None
        self._stretch = stretch
        self._tolerance = tolerance
        self._actual = actual
        self._watch = watch

    def execute(self, step: Step, case: Case) -> list[Array]:
        outputs = self._execute(step, case)
        self._watch(step, outputs)
        return outputs

    def _execute(self, step: Step, case: Case) -> list[Array]:
        stretch, indices = self._stretch, step.operator.outputs
        observed = [self._actual[index] for index in indices if index in self._actual]
        if not observed and step.site.position not in (
            *(stretch._error_carriers or ()),
            stretch._last_quantizer,
        ):
            return step.compute()
        is_complete = len(observed) == len(indices)
        is_alone = is_complete and len(stretch.working) == 1
        if is_alone and stretch._is_exact and stretch._is_resolved and not step.definition.sums:
            stretch._is_exact = not follows_lane(step) and step.gives(observed)
            if stretch._is_exact:
                return observed
        expectations = self._tolerance.expect(step, case.extreme)
        right = [item.stored for item in expectations]
        if follows_lane(step) and is_complete and same_layouts(observed, right):
            expectations = self._tolerance.expect(step, case.extreme, observed)
        if step.site in stretch._requantizing:
            expectations = list(map(requantized, expectations))
        results = (open_result(step, item) for item in expectations if open_elements(step, item).any())
        self.open = self.open or next(results, None)
        self.expected |= {
            index: self._with_earlier_errors(step, item)
            for index, item in zip(indices, expectations, strict=True)
        }
        if len(stretch.working) == 1:
            self.operands = pointwise_operands(step)
        return right

    def _with_earlier_errors(self, step: Step, own: Expectation) -> Expectation:
        tensors = self._stretch.graph.subgraphs[0].tensors
        for index in step.operator.operands:
            if (earlier := self.expected.get(index)) is None:
                continue
            if holds_floats(own.stored) and holds_floats(earlier.stored):
                # The reference rounded the earlier result once, and the lane need not have.
                slack, noise = earlier.allowed + np.abs(earlier.exact - earlier.stored), earlier.noise
                if not np.isfinite(slack.max(initial=0.0)):
                    noise = None if noise is None else np.where(np.isfinite(slack), noise, 0.0)
                    slack = np.where(np.isfinite(slack), slack, 0.0)
                own = replace(own, allowed=own.allowed + slack)
                if noise is not None:
                    noise = noise if own.noise is None else noise + own.noise
                    own = replace(own, noise=np.broadcast_to(noise, own.allowed.shape))
            elif Trait.DEQUANTIZES in step.traits and earlier.unbiased:
                origin, first = (
                    step.expect(inputs=[np.full_like(earlier.stored, level), *step.inputs[1:]])[0].exact
                    for level in (0, 1)
                )
                size = first - origin
                exact, allowed = origin + earlier.exact * size, own.allowed + earlier.allowed * np.abs(size)
                undefined = own.undefined | earlier.undefined
                own = Expectation(own.stored, exact, allowed, undefined, levels=(earlier, origin, size))
            elif Trait.CLAMPS in step.traits and earlier.unbiased and _same_steps(step, tensors[index]):
                # A fused clamp leaves the rounding of the operator before it to be seen.
                kept = own.stored == earlier.stored
                own = replace(earlier, stored=own.stored, exact=np.where(kept, earlier.exact, own.exact))
        return own


def _same_steps(step: Step, operand: Tensor) -> bool:
    before, after = operand.quantization, step.output_tensors[0].quantization
    return bool(
        before
        and after
        and np.array_equal(before.scales, after.scales)
        and np.array_equal(before.zero_points, after.zero_points)
    )


def repeating(stretches: Iterable[Stretch], outputs: Collection[int]) -> set[Stretch]:
    """Returns the long stretches that mostly repeat earlier ones, and give none of the model's outputs.

    Where a network's residual path has no tap, every stretch reaches back to the input.
    """
    found, covered = set(), set[int]()
    for stretch in (item for item in stretches if len(item.working) > _VERY_LONG):
        positions = set(stretch.part.positions)
        if 2 * len(positions & covered) > len(positions) and not set(stretch.part.outputs) & set(outputs):
            found.add(stretch)
        else:
            covered |= positions
    return found


def whole_model(graph: Graph) -> Stretch:
    return Stretch(Part(graph, 0, (), (), (), ()), Site(0, 0), is_whole=True)


def can_be_divided(graph: Graph, entry: int) -> bool:
    """A jump runs operators many times, and state that several entries share outlives any stretch."""
    body = graph.subgraphs[entry]
    written = {index for operator in body.operators for index in operator.outputs}
    return (
        not any(operator.is_jump for operator in body.operators)
        and not (graph.is_stateful and len(graph.entries) > 1)
        and written.isdisjoint(body.inputs)
        and all(index in written or index in body.inputs for index in body.outputs)
    )


class Stretches:
    """The stretches of one entry, given the tensors whose values on the lane are known."""

    def __init__(self, graph: Graph, entry: int) -> None:
        self._graph = graph
        self._entry = entry
        self._body = body = graph.subgraphs[entry]
        self._uses_resources = any(tensor.dtype == "resource" for tensor in graph.tensors())
        self._writers: dict[int, list[int]] = {}
        for position, operator in enumerate(body.operators):
            for index in (*operator.outputs, *self._state_of(body, operator)):
                self._writers.setdefault(index, []).append(position)
        self._requantizing = {site.position for site in requantizing_sites(graph) if site.subgraph == entry}
        self._dequantized = {
            index
            for operator in body.operators
            if Trait.DEQUANTIZES in traits_of(graph.format, operator)
            for index in operator.outputs
        }
        self._made: dict[tuple[tuple[int, ...], ...], Stretch] = {}
        self._between: dict[frozenset[int], list[Stretch]] = {}

    def _state_of(self, body: Subgraph, operator: Operator) -> list[int]:
        tensors = [body.tensors[index] for index in operator.operands]
        if self._uses_resources and (operator.callees or any(item.dtype == "resource" for item in tensors)):
            return [_RESOURCES]
        is_recurrent = Trait.RECURRENT in traits_of(self._graph.format, operator)
        return [index for index in operator.operands if is_recurrent and body.tensors[index].is_variable]

    def between(self, known: Collection[int]) -> list[Stretch]:
        """Returns them in the order of the model."""
        key = frozenset(known)
        if key not in self._between:
            ends = sorted({self._writers[index][-1] for index in key if index in self._writers})
            self._between[key] = [self.ending_at(position, key) for position in ends]
        return self._between[key]

    def ending_at(self, end: int, known: Collection[int]) -> Stretch:
        body, positions = self._body, [end]
        inputs: dict[int, None] = {}
        if end in self._requantizing:  # an integer kernel reads what the dequantisers read
            known = set(known) - self._dequantized
        for position in positions:  # grows as writers are found
            operator = body.operators[position]
            for index in (*operator.operands, *self._state_of(body, operator)):
                # A tensor that is written more than once is known only as it was last.
                if index in known and len(self._writers.get(index, ())) < 2:
                    inputs[index] = None
                else:
                    positions += [at for at in self._writers.get(index, ()) if at not in positions]
        written = {index for position in positions for index in body.operators[position].outputs}
        outputs = tuple(index for index in body.operators[end].outputs if index in known)
        key = tuple(sorted(positions)), tuple(index for index in inputs if index not in written), outputs
        if key not in self._made:
            self._made[key] = Stretch(excerpt(self._graph, self._entry, *key), Site(self._entry, end))
        return self._made[key]
