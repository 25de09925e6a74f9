"""Makes a counterexample small: the least history, the fewest operators and the simplest inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from ..cases.case import Case, Origin
from ..cases.shrinking import simplest_cases
from ..formats.graph import Array, Site
from ..formats.layouts import without_memory_plan
from ..formats.model import Model
from ..formats.table import FORMATS
from ..ops.planned import Overlap, first_overlap
from ..results import Kind
from .check import Counterexample
from .error_propagation import is_valid
from .fusions import Neighbours
from .parts import smallest_part
from .taps import tappable, tapped
from .violation import Violation

# Shrinks a generated case by its recipe: the case's number, the test, and the most calls to make.
RecipeShrinker = Callable[[int, Callable[[Sequence[Case]], bool], int], Sequence[Case]]

LONGEST_HISTORY = 500  # runs before the failing one
# Each death costs a new worker, and each hang a timeout. A bias shows only over many cases.
_SHRINK_CALLS = {Kind.CRASH: 8, Kind.HANG: 0, Kind.MEMORY: 0, Kind.BIASED_ROUNDING: 0}
_DEFAULT_SHRINK_CALLS = 120
_CLEARLY_WRONG = 4.0  # shrinking never brings an error nearer its bound than this
_OF_VALUES = (Kind.WRONG_VALUE, Kind.BIASED_ROUNDING, Kind.PATH_MISMATCH, Kind.NOT_EXACT)
_LARGE_MODEL = 20  # operators; beyond this, shrinking waits until the graph is cut down


def shrink_calls(kind: Kind) -> int:
    """Returns how many tests shrinking may spend on a fault of this kind."""
    return _SHRINK_CALLS.get(kind, _DEFAULT_SHRINK_CALLS)


class _SameFault:
    """Tests as the counterexample's check does, but keeps reduction from drifting to another fault."""

    def __init__(self, found: Counterexample) -> None:
        self._check = found.check
        self._first = found.violation
        self._was_valid = self._first.failure is not None and is_valid(found.model.graph, self._first.cases)

    def __call__(self, model: Model, cases: Sequence[Case]) -> Violation | None:
        return self.kept(model, self._check.violation(model, cases))

    def kept(self, model: Model, violation: Violation | None) -> Violation | None:
        if violation is None or violation.kind is not self._first.kind:
            return None
        old, new = self._first.failure, violation.failure
        if old is not None and new is not None:
            if (old.cause_key, old.at_load) != (new.cause_key, new.at_load):
                return None
            if self._was_valid and is_valid(model.graph, violation.cases) is False:
                return None
        return violation


def reduce(found: Counterexample, by_recipe: RecipeShrinker) -> Counterexample:
    """If time runs out, the counterexample is as small as it had got."""
    found, deadline = replace(found, lanes=(found.check.lane.name,)), found.check.lane.deadline
    deadline.report(f"reducing a fault of {found.check.lane.name}")
    with deadline.keeping_results():
        deadline.check()
        for smaller in _reductions(found, by_recipe):
            found = smaller
    return found


def _reductions(found: Counterexample, by_recipe: RecipeShrinker) -> Iterator[Counterexample]:
    check, same = found.check, _SameFault(found)
    if (again := _reproduced(found, same)) is None:
        yield replace(found, reproduces=False)
        return
    yield (found := replace(found, violation=again))
    if found.site is None and check.sees_memory_plan and (overlap := _overlap_at_fault(found)):
        # A part would get a new memory plan, so the whole program is the reproducer.
        yield replace(found, site=overlap.site, cause=overlap.description)
        return
    calls = shrink_calls(again.kind) if check.shrinks else 0
    if check.cuts and (found.site is None or len(found.part) > 1):
        found = _shrunk_by_recipe(found, same, by_recipe, calls // 4)
        part = smallest_part(found, same)
        found = part if check.trusts(part) else found
        if found.violation.kind in (Kind.UNSTABLE, Kind.PATH_MISMATCH) and len(found.part) > 1:
            found = replace(found, hides=_hides(found))
    yield (found := _blamed(found) if check.cuts or found.site is None else found)
    yield (found := _shrunk(found, same, calls // 10 if _is_large(found) else calls))
    yield check.concluded(found)


def _hides(found: Counterexample) -> bool:
    """Whether the part passes once its inner tensors are outputs too."""
    graph = found.model.graph
    taps = [index for tensors in tappable(graph, 0).values() for index in tensors]
    with found.check.on(Model(tapped(graph, 0, taps))) as test:
        return bool(taps) and test(found.violation.cases) is None and test.obstacle is None


def _overlap_at_fault(found: Counterexample) -> Overlap | None:
    """Returns the overlap in the model's memory plan, if the lane passes once that plan is gone."""
    graph, cases = found.model.graph, found.violation.cases
    if (overlap := first_overlap(graph, cases)) is None:
        return None
    with found.check.on(Model(without_memory_plan(graph))) as test:
        return overlap if test(cases) is None and test.obstacle is None else None


def _is_large(found: Counterexample) -> bool:
    return sum(1 for _ in found.model.graph.operators()) > _LARGE_MODEL


def _reproduced(found: Counterexample, same: _SameFault) -> Violation | None:
    """Tests on a fresh load, with as little of what ran before as it takes."""
    cases, before = found.violation.cases, found.trial.before
    attempts = [cases, cases * 2]
    if not found.is_cut and before:
        attempts += [before + cases, before * min(found.trial.earlier, LONGEST_HISTORY) + cases]
    histories = chain(dict.fromkeys(attempts), found.check.longer_histories(found))
    return next(filter(None, (same(found.model, history) for history in histories)), None)


def _shrunk_by_recipe(
    found: Counterexample, same: _SameFault, by_recipe: RecipeShrinker, calls: int
) -> Counterexample:
    cases = found.violation.cases
    is_generated = cases[-1].origin is Origin.GENERATED and not any(case.fresh for case in cases[1:])
    if found.is_cut or not calls or not is_generated or _is_large(found):
        return found
    return _simplified(found, same, lambda fails: by_recipe(cases[-1].number, fails, calls))


def _shrunk(found: Counterexample, same: _SameFault, calls: int) -> Counterexample:
    graph, cases = found.model.graph, found.violation.cases
    return (
        _simplified(found, same, lambda fails: simplest_cases(graph, cases, fails, calls)) if calls else found
    )


def _simplified(
    found: Counterexample,
    same: _SameFault,
    search: Callable[[Callable[[Sequence[Case]], bool]], Sequence[Case]],
) -> Counterexample:
    with found.check.on(found.model) as test:
        cases = search(lambda simpler: _is_as_clear(found.violation, same.kept(found.model, test(simpler))))
    # The model stayed loaded meanwhile, and a reproducer starts from nothing.
    violation = None if tuple(cases) == found.violation.cases else same(found.model, cases)
    return (
        replace(found, violation=violation, unshrunk=found.unshrunk or found.violation)
        if violation and _is_as_clear(found.violation, violation)
        else found
    )


def _is_as_clear(original: Violation, simpler: Violation | None) -> bool:
    if simpler is None or simpler.severity < min(original.severity, _CLEARLY_WRONG):
        return False
    if simpler.is_mended_by_zeros and not original.is_mended_by_zeros:
        return False

    def shapes(values: Sequence[Array]) -> list[tuple[int, ...]]:
        return [value.shape for value in values]

    # Other output shapes would no longer be those that the cut model declares.
    same_inputs = shapes(simpler.cases[-1].inputs) == shapes(original.cases[-1].inputs)
    return not same_inputs or shapes(simpler.expected) == shapes(original.expected)


def _blamed(found: Counterexample) -> Counterexample:
    """Blames no operator in a model of several that could not be cut down."""
    graph, subgraph = found.model.graph, found.violation.cases[-1].subgraph
    count = len(graph.subgraphs[subgraph].operators)
    if not (count == 1 or (count and found.is_cut)):
        return replace(found, site=None)
    neighbours = Neighbours(graph, subgraph)
    # A wrong value may have been made anywhere in the part, but a failure is where the run stops.
    is_last = (
        found.violation.kind not in _OF_VALUES and not found.hides and not neighbours.ends_a_group(count - 1)
    )
    site, last = (
        found.origin(Site(subgraph, at))
        for at in (count - 1 if is_last else neighbours.worker(found.hides), count - 1)
    )
    return replace(found, site=site, last=last, hides=found.hides and count > 1)


def copying_test(
    found: Counterexample, of_output: bool = False
) -> tuple[Callable[[Sequence[Case]], bool], list[Case]]:
    """Returns a test of whether a model that only copies a tensor fails alike, and cases for it, if any.

    If it does, no operator is to blame. The tensor is the first input, or the right value of the first
    output.
    """
    graph, violation = found.model.graph, found.violation
    last = violation.cases[-1]
    body = graph.subgraphs[last.subgraph]
    if of_output and violation.expected:
        tensor, values = body.output_tensors[0], [violation.expected[0]]
    elif body.inputs:
        tensor, values = (
            body.input_tensors[0],
            [case.inputs[0] for case in violation.cases if case.subgraph == last.subgraph],
        )
    else:
        return lambda cases: False, []
    used = {operator.name for _, operator in graph.operators()}
    model = Model(
        FORMATS[graph.format]
        .module("builder")
        .copying_model(graph.format, used, values[-1], tensor.quantization)
    )

    def fails(cases: Sequence[Case]) -> bool:
        copied = found.check.violation(model, cases)
        return copied is not None and copied.kind is violation.kind

    return fails, [Case((value,)) for value in values if value.shape == values[-1].shape]


def blaming_no_operator(found: Counterexample) -> Counterexample:
    return replace(found, site=None, on_any_model=True)
