"""The check of `--against`: the converted model must compute what its source does, as far as its types allow.

The reference runs both models, so no runtime is blamed.
"""

from __future__ import annotations

import contextlib
import importlib
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ..cases.case import Case
from ..cases.schedule import sequences
from ..conversion_results import Advice, LayerLoss
from ..formats.graph import Graph, Site
from ..formats.model import Model
from ..judge.check import Blame, Check, Fault, Rank, Script, Tester
from ..judge.lane_pairs import Relation
from ..judge.naming import operator_family, operator_ref
from ..judge.observations import Trial
from ..judge.saved import Saved
from ..judge.violation import Counterexample, Violation
from ..lanes.discovery import REFERENCE
from ..lanes.lane import Lane
from ..lanes.lane_id import LaneId
from ..results import CONVERTED, SOURCE, Comparison, Kind, OperatorRef, Reason, Verdict
from .advice import advice_for
from .alarms import limit_of
from .flow import Node
from .generation import Generated
from .losses import decibels
from .measurement import Measurement
from .pairing import Pairing
from .program import ProgramFlow
from .verdict import Flaw, beyond_limits, flaw_of, in_training, named, nans_apart

SAME, LOSS = "equivalence to the source", "conversion loss by layer"
_GENERATED_CASES, _CASES_IF_SMALL = 3, 8  # of each signature
_SMALL = 50_000  # elements in all of its tensors
_MOST_ADVICE_CASES = 4
_ON_REFERENCE = LaneId(f"{REFERENCE}:copy")


@dataclass(frozen=True)
class Conversion(Check):
    """The source is `other_model`, or the `program` that `other` runs.

    `lane` is the reference, or the runtime on which the outputs are beyond the user's limits.
    """

    name = "conversion"
    rank = Rank.OTHER_MODEL
    relation = Relation.MODELS
    chooses_cases = True

    def pairing(self, graph: Graph) -> Pairing:
        if self.program and self.other:
            return Pairing(graph, ProgramFlow(self.program, self.other), self.lane.deadline)
        assert self.other_model is not None
        return Pairing(graph, self.other_model.graph, self.lane.deadline)

    @property
    def has_limits(self) -> bool:
        """Whether the user has said how much the outputs may lose."""
        tolerance = self.tolerance
        return any(limit is not None for limit in (tolerance.min_sqnr, tolerance.min_top1, tolerance.max_kl))

    def question(self, pairing: Pairing) -> str:
        return (
            LOSS if pairing.is_lossy or self.has_limits or self.tolerance.min_layer_sqnr is not None else SAME
        )

    def compare(
        self,
        model: Model,
        pairing: Pairing,
        samples: Sequence[Case],
        generated: Generated | Sequence[Case],
        runtimes: Sequence[Lane] = (),
        advises: bool = False,
    ) -> tuple[Comparison, Fault | None]:
        """The figures are of the samples, if there are any. The runtimes run only for the figures."""
        deadline, groups, is_finished = self.lane.deadline, list[Measurement](), False
        first = generated.first if isinstance(generated, Generated) else generated[:1]
        flaw, advice, notes = in_training(pairing, samples[:1] or first), None, []
        with deadline.keeping_results(), contextlib.ExitStack() as stack, np.errstate(all="ignore"):
            if not (flaw or pairing.source_opaque):
                loaded = {lane.name: stack.enter_context(lane.open(model)) for lane in runtimes}
                if samples:
                    groups.append(Measurement(pairing, True, _ON_REFERENCE, loaded))
                    for sequence in sequences(samples):
                        groups[-1].add(sequence)
                if not (samples and pairing.opaque):
                    groups.append(Measurement(pairing, False, _ON_REFERENCE, {} if samples else loaded))
                    _add_generated(groups[-1], generated)
                flaw = flaw_of(groups, self.tolerance)
                limited = beyond_limits(groups[0], self.tolerance, None)
                is_wrong, flaw, is_finished = flaw and flaw.is_structural, flaw or limited, True
                if advises and pairing.is_lossy and not is_wrong:
                    deadline.report("ranking the layers to keep in float")
                    notes = [f"{deadline.reason} before the layers to keep in float were ranked"]
                    advice, notes = _advice(groups[0]), []
                    flaw = beyond_limits(groups[0], self.tolerance, advice) if flaw is limited else flaw
        problem = "" if flaw else next(self._problems(pairing, groups, bool(samples), is_finished), "")
        fault = self._fault(model, flaw, runtimes) if flaw else None
        comparison = self._comparison(pairing, groups, flaw, problem, advice)
        return replace(comparison, notes=(*comparison.notes, *notes)), fault

    def _problems(
        self, pairing: Pairing, groups: Sequence[Measurement], has_samples: bool, is_finished: bool
    ) -> Iterator[str]:
        """Yields what keeps the conversion from passing, although nothing was found."""
        if pairing.source_opaque:
            yield f"in the source, {pairing.source_opaque}"
        if not is_finished:
            yield f"{self.lane.deadline.reason} before the layers were compared"
        if pairing.opaque and not (self.has_limits and groups[0].figures):
            yield f"{pairing.opaque}; so only --min-sqnr, --min-top1 or --max-kl can decide, on a runtime"
        yield from (item.problem for item in groups if item.problem)
        if has_samples and groups[0].refusal:
            yield groups[0].refusal
        for number, signature in pairing.signatures.items():
            if not any(case.subgraph == number for item in groups for case in item.cases):
                which = f' of signature "{signature.key}"' if signature.key else ""
                yield groups[-1].refusal or f"no case{which} could be generated; give one with --data"
        yield from (f'the source has no signature "{key}"' for key in pairing.unpaired)
        if has_samples and (name := nans_apart(groups[0])):
            yield f'only one of the models gives NaN in output "{name}"'
        figures = [item for own in groups[0].figures.values() for item in own.values()]
        if not any(at.elements for item in groups for own in item.figures.values() for at in own.values()):
            yield "no output has an element that the source defines; try --shape or --data"
        if self.tolerance.min_top1 is not None and not any(item.rows for item in figures):
            yield "--min-top1 was not checked, since no output holds logits or labels"
        if self.tolerance.max_kl is not None and all(item.kl is None for item in figures):
            yield "--max-kl was not checked, since no output holds logits"

    def _comparison(
        self,
        pairing: Pairing,
        groups: Sequence[Measurement],
        flaw: Flaw | None,
        problem: str,
        advice: Advice | None,
    ) -> Comparison:
        counts = {item.on_samples: len(item.cases) for item in groups}
        figures = [
            (lane, item)
            for own in groups[:1]
            for lane, items in own.figures.items()
            for item in items.values()
        ]
        differs = any(
            at.noise.noise for item in groups for own in item.figures.values() for at in own.values()
        )
        passed, total = (
            Verdict.ROUNDING if differs else Verdict.IDENTICAL,
            sum(1 for _ in pairing.graph.operators()),
        )
        # The layers are shown on the cases that have shown the fault.
        shown = [item for item in groups if flaw and flaw.layer in item.totals] or groups[:1]
        return Comparison(
            SOURCE,
            CONVERTED,
            Verdict.MISMATCH if flaw else Verdict.UNDECIDED if problem else passed,
            cases=counts.get(False, 0),
            recorded_cases=counts.get(True, 0),
            differing_cases=sum(counts.values()) if differs else 0,
            judged_cases=sum(counts.values()),
            reason="; ".join(filter(None, (_sentence(flaw.detail), flaw.remark))) if flaw else problem,
            operators_total=total,
            operators_judged=total if any(counts.values()) and not pairing.opaque else 0,
            question=self.question(pairing),
            notes=(*_notes(pairing, groups, advice), *(() if flaw else self._harmless(groups))),
            layers=tuple(layer for item in shown for layer in self._layers(item, flaw)),
            figures=tuple(
                sorted((item.reported(lane) for lane, item in figures), key=lambda at: at.is_cache)
            ),
            keep_in_float=tuple(item.node for item in advice.layers) if advice else (),
            advice=advice,
        )

    def _harmless(self, groups: Sequence[Measurement]) -> Iterator[str]:
        own = ((total, item) for item in groups for total in item.totals)
        alarms = (total for total, item in own if limit_of(total, item, self.tolerance).is_beyond_rounding)
        for total in islice(alarms, 1):
            yield f"{named(total.node)} differs by more than rounding, but that did not harm the outputs"

    def _layers(self, measured: Measurement, flaw: Flaw | None) -> Iterator[LayerLoss]:
        outputs = {
            (item.signature, item.port.key): item for item in measured.figures.get(_ON_REFERENCE, {}).values()
        }
        for total in measured.totals:
            loss, output = total.loss, outputs.get((total.signature, total.key))
            accumulated, elements = output.noise if output else total.accumulated, max(loss.elements, 1)
            limit = limit_of(total, measured, self.tolerance).noise
            is_blamed = flaw is not None and flaw.blames(total)
            node = flaw.node if flaw and flaw.node and is_blamed else total.node
            yield LayerLoss(
                node.label,
                round(accumulated.sqnr, 2),
                round(loss.local.sqnr, 2),
                round(accumulated.cosine, 6),
                round(loss.local.cosine, 6),
                loss.clipped / elements,
                loss.overflowed / elements,
                node.operator,
                total.signature.source.nodes[total.key].tensor,
                total.is_output,
                output.reported("").top1_agreement if output else None,
                round(decibels(loss.local.signal, limit), 2) if total.is_real and limit else None,
                is_blamed,
            )

    def _fault(self, model: Model, flaw: Flaw, runtimes: Sequence[Lane]) -> Fault:
        violation = Violation(Kind.CONVERSION, tuple(flaw.cases), flaw.detail)
        if flaw.values and flaw.layer:
            name = flaw.layer.signature.source.nodes[flaw.layer.key].tensor
            violation = replace(violation, expected=flaw.values[:1], actual=flaw.values[1:], tensor=name)
        lane = next((item for item in runtimes if item.name == flaw.lane), self.lane)
        check = replace(self, lane=lane, tolerance=replace(self.tolerance, on_samples=flaw.on_samples))
        blame = Blame(remarks=(flaw.remark,) if flaw.remark else ())
        if site := flaw.site:
            also_at = tuple(at for at in dict.fromkeys(flaw.also_at) if at != site)
            operator = _as_in_source(model.graph, site, flaw.node)
            blame = replace(
                blame,
                reason=Reason.FIRST_DIFFERENCE,
                site=site,
                last=site,
                also_at=also_at,
                named_as=operator,
                part=tuple(flaw.part),
            )
        if flaw.layer and (site := flaw.layer.site):  # earlier releases named the layer's main operator
            operator = _as_in_source(model.graph, site, flaw.layer.node)
            family = operator_family(model.graph, site)
            blame = replace(
                blame, known_as=((CONVERTED, Kind.CONVERSION, family, operator.node or str(operator.index)),)
            )
        example = Counterexample(model, replace(violation, expected_from=SOURCE))
        return Fault(check, example, (LaneId(CONVERTED),), Trial(violation.cases, {}), blame)

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        samples, generated = (cases, ()) if self.tolerance.on_samples else ((), cases)
        runtimes = [self.lane] if self.lane.name.is_runtime else []
        comparison, found = self.compare(
            on.loaded.model, self.pairing(on.graph), samples, generated, runtimes
        )
        is_idle = comparison.verdict is Verdict.UNDECIDED and not comparison.judged_cases
        on.obstacle = comparison.reason if is_idle else None
        return found.violation if found else None

    def summary(self, fault: Fault, at: str) -> str:
        return _sentence(fault.violation.detail)

    def script(self, graph: Graph, violation: Violation) -> Script:
        return require_small_loss, {}


def _add_generated(measured: Measurement, generated: Generated | Sequence[Case]) -> None:
    if not isinstance(generated, Generated):
        for sequence in sequences(generated):
            measured.add(sequence)
        return
    for number, own in generated.main.items():
        count, body = 0, measured.pairing.graph.subgraphs[number]
        wanted = _CASES_IF_SMALL if sum(tensor.size for tensor in body.tensors) < _SMALL else _GENERATED_CASES
        for sequence in own:
            if count < wanted and measured.add(sequence):
                count += len(sequence)
    for case in generated.extra:
        measured.add([case])


def _advice(measured: Measurement) -> Advice | None:
    """Takes few enough cases that the advice costs no more than a few times the comparison."""
    count = min(_MOST_ADVICE_CASES, 1 + len(measured.visits) // 3)
    visits = sorted(measured.visits, key=lambda visit: -sum(value.size for value in visit.case.inputs))
    return advice_for([measured.again(visit) for visit in visits[:count]]) if visits else None


def _notes(pairing: Pairing, groups: Sequence[Measurement], advice: Advice | None) -> Iterator[str]:
    yield from (note for signature in pairing.signatures.values() for note in signature.notes())
    for measured in groups[:1]:
        yield from (f"{lane} gave no result for a case: {text}" for lane, text in measured.silent.items())
        if pairing.is_lossy and not measured.on_samples:
            ranked = ", and the advice is for random inputs" if advice else ""
            yield f"calibration was not tested{ranked}; give samples with --data"


def _as_in_source(graph: Graph, site: Site, node: Node | None) -> OperatorRef:
    operator = operator_ref(graph, site)
    return replace(operator, node=node.name or operator.node, line=node.line) if node else operator


def _sentence(detail: str) -> str:
    return f"the converted model {detail}"


def require_small_loss(saved: Saved) -> None:
    """No runtime shows this, so it takes difftest itself."""
    importlib.import_module("difftest")  # or Python's own failure would pass for the fault
    sys.exit(subprocess.call([sys.executable, "-m", "difftest", "replay", str(saved.model.parent)]))
