"""From a suspicion to the smallest proof of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from ..cases import Case, Origin
from ..formats.graph import Array, Site
from ..formats.model import Model
from ..formats.plain_models import copying_model, weighted_model
from ..results import Kind
from .assessment import Suspicion, explained_by_operators
from .bytediff import identical
from .fault import Fault, Specimen
from .oracle import first_overlap
from .reduction import smallest_part
from .shrinking import shrink
from .spread import is_valid
from .symptoms import Symptom, Test, is_one_operator
from .trial import Trial

# Shrinks a generated case by its recipe: the case's number, the test, and the most calls to make.
RecipeShrinker = Callable[[int, Callable[[Sequence[Case]], bool], int], Sequence[Case]]

# Each death costs a new worker, and each hang a timeout.
_SHRINK_CALLS = {Kind.CRASH: 8, Kind.HANG: 0, Kind.MEMORY: 0, Kind.BIASED_ROUNDING: 0, Kind.CHANGED_MODEL: 0}
_DEFAULT_SHRINK_CALLS = 80
_CLEARLY_WRONG = 4.0  # shrinking never brings an error nearer its bound than this
_LONGEST_HISTORY = 500
_LARGE_MODEL = 20  # operators; beyond this, shrinking waits until the graph is cut down


@dataclass(frozen=True, eq=False)
class Conviction:
    symptom: Symptom
    specimen: Specimen
    trial: Trial
    lanes: tuple[str, ...]  # the one at fault first
    site: Site | None  # in the user's model
    also_at: tuple[Site, ...] = ()
    on_any_model: bool = False
    reproduces: bool = True
    cause: str = ""  # if the model itself is at fault

    @property
    def part(self) -> list[Site]:
        if not self.specimen.is_cut:
            return []
        count = len(self.specimen.model.graph.subgraphs[0].operators)
        return [self.specimen.origin(Site(0, position)) for position in range(count)]


class _SameFault:
    """Keeps reduction from drifting to another fault."""

    def __init__(self, symptom: Symptom, specimen: Specimen) -> None:
        self._symptom = symptom
        self._fault = specimen.fault
        self._was_valid = self._fault.failure is not None and is_valid(
            specimen.model.graph, self._fault.cases
        )

    def __call__(self, model: Model, cases: Sequence[Case]) -> Fault | None:
        return self.kept(model, self._symptom.fault(model, cases))

    def kept(self, model: Model, fault: Fault | None) -> Fault | None:
        if fault is None or fault.kind is not self._fault.kind:
            return None
        old, new = self._fault.failure, fault.failure
        if old is not None and new is not None:
            if (old.sort, old.at_load) != (new.sort, new.at_load):
                return None
            if self._was_valid and is_valid(model.graph, fault.cases) is False:
                return None
        return fault


def convict(symptom: Symptom, suspicion: Suspicion, by_recipe: RecipeShrinker) -> Conviction:
    same = _SameFault(symptom, suspicion.specimen)
    specimen = _reproduced(symptom, suspicion, same)
    if specimen is None:
        return Conviction(
            symptom,
            suspicion.specimen,
            suspicion.trial,
            (symptom.lane.name,),
            suspicion.site,
            reproduces=False,
        )
    is_whole = suspicion.site is None and symptom.test in (Test.BOUNDS, Test.PATHS, Test.STABILITY)
    if is_whole and (overlap := first_overlap(specimen.model.graph, specimen.fault.cases)):
        # A part would get a new memory plan, so the whole program is the reproducer.
        return Conviction(
            symptom, specimen, suspicion.trial, (symptom.lane.name,), overlap[0], cause=overlap[1]
        )
    calls = _SHRINK_CALLS.get(specimen.fault.kind, _DEFAULT_SHRINK_CALLS)
    if suspicion.site is None and symptom.test not in (Test.MODEL, Test.RECORDED, Test.AGAINST):
        specimen = _shrunk_by_recipe(symptom, specimen, same, by_recipe, calls // 3)
        specimen = _cut_down(symptom, specimen, same)
    if symptom.test is not Test.RECORDED:
        specimen = _shrunk(symptom, specimen, same, calls)
    generic = symptom.test in (Test.FAILURE, Test.STABILITY, Test.INPUTS) and shows_on_any_model(
        symptom, specimen
    )
    site = None if generic or symptom.test is Test.MODEL else _last_operator(specimen)
    generic = generic or _layout_spoils_any_weights(symptom, specimen)
    return Conviction(symptom, specimen, suspicion.trial, (symptom.lane.name,), site, on_any_model=generic)


def _layout_spoils_any_weights(symptom: Symptom, specimen: Specimen) -> bool:
    """Then the operator only shows the fault, and another model's finding is the same one."""
    if symptom.test is not Test.PATHS or not symptom.lane.layout:
        return False
    weights = np.linspace(1, 2, 64, dtype=np.float32)
    return symptom.fault(Model(weighted_model(specimen.model.graph, weights)), [Case((weights,))]) is not None


def _reproduced(symptom: Symptom, suspicion: Suspicion, same: _SameFault) -> Specimen | None:
    """On a fresh load, with as little of what ran before it as it takes."""
    specimen, trial = suspicion.specimen, suspicion.trial
    cases = specimen.fault.cases
    attempts = [cases, cases * 2]
    if not specimen.is_cut and trial.before:
        attempts += [trial.before + cases, trial.before * min(trial.earlier, _LONGEST_HISTORY) + cases]
    drifts = _drifts(symptom, specimen.model, trial, cases) if symptom.test is Test.STABILITY else iter(())
    faults = (same(specimen.model, attempt) for attempt in chain(dict.fromkeys(attempts), drifts))
    fault = next(filter(None, faults), None)
    return replace(specimen, fault=fault) if fault else None


def _drifts(
    symptom: Symptom, model: Model, trial: Trial, cases: tuple[Case, ...]
) -> Iterator[tuple[Case, ...]]:
    """A fault that comes only now and then: repeats the cases, and yields the runs up to each change."""
    pattern = trial.before + cases
    history = pattern * (min(2 * trial.earlier, _LONGEST_HISTORY) // len(pattern) + 2)
    with symptom.lane.open(model) as loaded:
        outputs = [outcome.outputs for outcome in loaded.run(history)]
    changes = (
        place
        for place in range(len(pattern), len(history))
        if not identical(outputs[place], outputs[place % len(pattern)])
    )
    for place in islice(changes, 3):
        yield history[: place + 1]


def _shrunk_by_recipe(
    symptom: Symptom, specimen: Specimen, same: _SameFault, by_recipe: RecipeShrinker, calls: int
) -> Specimen:
    cases = specimen.fault.cases
    if (
        specimen.is_cut
        or not calls
        or cases[-1].origin is not Origin.GENERATED
        or any(case.fresh for case in cases[1:])
        or sum(1 for _ in specimen.model.graph.operators()) > _LARGE_MODEL
    ):
        return specimen
    with symptom.on(specimen.model) as examination:

        def shows(simpler: Sequence[Case]) -> Fault | None:
            return _as_severe(specimen.fault, same.kept(specimen.model, examination.fault(simpler)))

        fault = shows(by_recipe(cases[-1].number, lambda simpler: shows(simpler) is not None, calls))
    return replace(specimen, fault=fault) if fault and same(specimen.model, fault.cases) else specimen


def _cut_down(symptom: Symptom, specimen: Specimen, same: _SameFault) -> Specimen:
    part = smallest_part(specimen, same)
    # The spread is an estimate, and among many parts one may fall outside it by chance.
    estimated = symptom.test is Test.BOUNDS and not is_one_operator(part.model.graph)
    return specimen if estimated and explained_by_operators(part, symptom.lane, symptom.standard) else part


def _shrunk(symptom: Symptom, specimen: Specimen, same: _SameFault, calls: int) -> Specimen:
    if sum(1 for _ in specimen.model.graph.operators()) > _LARGE_MODEL:
        calls //= 10
    original = specimen.fault
    with symptom.on(specimen.model) as examination:

        def shows(cases: Sequence[Case]) -> Fault | None:
            return _as_severe(original, same.kept(specimen.model, examination.fault(cases)))

        smaller = shrink(specimen.model.graph, original, shows, calls)
    # The model stayed loaded meanwhile, and a reproducer starts from nothing.
    confirmed = smaller is not original and same(specimen.model, smaller.cases)
    return replace(specimen, fault=confirmed) if confirmed else specimen


def _as_severe(original: Fault, fault: Fault | None) -> Fault | None:
    if fault is None or fault.severity < min(original.severity, _CLEARLY_WRONG):
        return None
    if fault.is_mended_by_zeros and not original.is_mended_by_zeros:
        return None
    # Other output shapes would no longer be those that the cut model declares.
    resized = [value.shape for value in fault.expected] != [value.shape for value in original.expected]
    same_inputs = [v.shape for v in fault.cases[-1].inputs] == [v.shape for v in original.cases[-1].inputs]
    return None if resized and same_inputs else fault


def _last_operator(specimen: Specimen) -> Site | None:
    """Of a model that could not be cut down, only if it has just one."""
    subgraph = specimen.fault.cases[-1].subgraph
    count = len(specimen.model.graph.subgraphs[subgraph].operators)
    return specimen.origin(Site(subgraph, count - 1)) if count == 1 or (count and specimen.is_cut) else None


def shows_on_any_model(symptom: Symptom, specimen: Specimen) -> bool:
    """Whether a model that only copies a tensor shows the same, so that no operator is to blame."""
    graph, fault = specimen.model.graph, specimen.fault
    body = graph.subgraphs[fault.cases[-1].subgraph]
    if symptom.test is Test.BOUNDS and fault.expected:
        tensor, values = body.output_tensors[0], [fault.expected[0]]
    elif body.inputs:
        tensor = body.input_tensors[0]
        values = [case.inputs[0] for case in fault.cases if case.subgraph == fault.cases[-1].subgraph]
    else:
        return False
    value: Array = values[-1]
    copying = Model(copying_model(graph, value, tensor.quantization))
    cases = [Case((item,)) for item in values if item.shape == value.shape]

    def shows(order: Sequence[Case]) -> bool:
        copied = symptom.fault(copying, order)
        return copied is not None and copied.kind is fault.kind

    if fault.kind is Kind.CRASH:
        # The first death may come of memory that the operator spoiled earlier. The second is in a new worker.
        return shows(cases) and shows(cases)
    # The last case may have been shrunk to zeros, on which a copy shows less than a layer with a bias.
    return shows(cases) or (symptom.test is Test.STABILITY and shows(cases[::-1]))
