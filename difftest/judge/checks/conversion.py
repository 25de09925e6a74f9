"""`--against`, layer by layer: a conversion may lose only so much.

No runtime takes part, so none is blamed.
"""

from __future__ import annotations

import contextlib
import importlib
import math
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...cases.case import Case
from ...conversion.analysis import Analysis, Layer
from ...conversion.converted import Converted, arithmetic_of
from ...conversion.source import GraphSource, ProgramSource, Source
from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Graph, Site
from ...formats.model import Model
from ...formats.storage import holds_floats
from ...lanes.lane_id import LaneId
from ...ops.interpreter import Interpreter
from ...results import CONVERTED, SOURCE, Comparison, Kind, Reason, Verdict
from ..check import Blame, Check, Fault, Rank, Script, Tester
from ..error_propagation import Spread
from ..lane_pairs import Relation
from ..naming import name_unjudged, operator_ref
from ..observations import Trial
from ..saved import Saved
from ..stretches import Stretches
from ..violation import Counterexample, Violation

SAME, LOSS = "do they compute the same?", "how much was lost, and where?"
_BEYOND_ROUNDING = 90.0  # dB. Two float32 layers that agree better are not worth bounding.


@dataclass(frozen=True)
class Conversion(Check):
    """`lane` is the reference. The source is `other_model`, or the `program` that `other` runs."""

    name = "conversion"
    rank = Rank.OTHER_MODEL
    relation = Relation.MODELS
    chooses_cases = True

    def source(self) -> Source:
        if self.program and self.other:
            return ProgramSource(self.program, self.other)
        assert self.other_model is not None
        return GraphSource(self.other_model.graph, self.lane.deadline)

    def question(self, graph: Graph) -> str:
        theirs = arithmetic_of(self.other_model.graph) if self.other_model else frozenset()
        is_asked = self.tolerance.min_sqnr is not None or self.tolerance.min_layer_sqnr is not None
        is_opaque = bool(Interpreter(graph).missing())  # as a compiled model is, whose arithmetic is hidden
        return LOSS if is_asked or (arithmetic_of(graph) != theirs and not is_opaque) else SAME

    def analysis(self, graph: Graph, source: Source) -> Analysis:
        by_name = self.other_model is not None and self.other_model.graph.format == graph.format != "pte"
        return Analysis(source, Converted(graph, self.lane.deadline), self.tolerance.on_samples, by_name)

    def compare(self, model: Model, source: Source, cases: Sequence[Case]) -> tuple[Comparison, Fault | None]:
        graph, analysis, problem = model.graph, self.analysis(model.graph, source), ""
        for own in (graph, *([self.other_model.graph] if self.other_model else [])):
            problem = problem or name_unjudged(own, Interpreter(own).missing())
        ran = []
        with self.lane.deadline.keeping_results():
            for case in () if problem else cases:
                try:
                    analysis.add(case)
                    ran.append(case)
                except (UndefinedError, UnsupportedError) as error:
                    problem = f"{case.label} could not be compared: {error}"
        if len(ran) < len(cases) and (self.tolerance.on_samples or not ran):
            problem = problem or f"{self.lane.deadline.reason} before the layers were compared"
        else:
            problem = ""
        for layer in analysis.layers:
            if layer.is_output and layer.loss.nans_apart and not problem:
                problem = f'only one of the models gives NaN in output "{layer.tensor}"'
        found = self._fault(model, analysis, ran) if ran else None
        return self._comparison(graph, analysis, found, problem), found

    def _comparison(self, graph: Graph, analysis: Analysis, found: Fault | None, problem: str) -> Comparison:
        layers, on_samples = analysis.layers, self.tolerance.on_samples
        differs = any(at.loss.accumulated.noise or at.loss.agreeing_rows < at.loss.rows for at in layers)
        passed = Verdict.ROUNDING if differs else Verdict.IDENTICAL
        notes = [
            port.describe(role)
            for role, ports in (("input", analysis.inputs), ("output", analysis.outputs))
            for place, port in enumerate(ports)
            if port.axes or port.is_retyped or port.position != place
        ]
        if not on_samples and self.question(graph) == LOSS:
            notes.append(
                "calibration was not tested: clipping, coarse ranges and overflow count only on"
                " samples, by --data"
            )
        total = sum(1 for _ in graph.operators())
        return Comparison(
            SOURCE,
            CONVERTED,
            Verdict.MISMATCH if found else Verdict.UNDECIDED if problem else passed,
            cases=0 if on_samples else analysis.cases,
            recorded_cases=analysis.cases if on_samples else 0,
            differing_cases=analysis.cases * differs,
            judged_cases=analysis.cases,
            reason="; ".join((self.summary(found, ""), *found.blame.remarks)) if found else problem,
            operators_total=total,
            operators_judged=total if analysis.cases else 0,
            question=self.question(graph),
            notes=tuple(notes),
            layers=tuple(layer.reported() for layer in layers),
        )

    def _fault(self, model: Model, analysis: Analysis, cases: Sequence[Case]) -> Fault | None:
        faults = list(self._faults(model.graph, analysis))
        if not faults and not analysis.misfit:
            return None
        misfit = None, f"differs from its source: {analysis.misfit}", ""
        layer, detail, remark = faults[0] if faults else misfit
        violation = Violation(Kind.CONVERSION, tuple(cases), detail)
        example, trial = Counterexample(model, violation), Trial(tuple(cases), {})
        found = Fault(self, example, (LaneId(CONVERTED),), trial).remarking(remark)
        if layer is None or layer.position is None:
            return found
        if seen := layer.worst:
            violation = replace(violation, expected=(seen.wanted,), expected_from=SOURCE)
            violation = replace(violation, actual=(seen.given,), tensor=layer.tensor)
        site, others = Site(0, layer.position), dict.fromkeys(item.position for item, *_ in faults[1:])
        also_at = tuple(Site(0, at) for at in others if at is not None and at != layer.position)
        operator = operator_ref(model.graph, site)
        operator = replace(operator, node=layer.node.name or operator.node, line=layer.node.line)
        blame = Blame(Reason.FIRST_DIFFERENCE, site, site, also_at, named_as=operator, remarks=(remark,))
        return replace(found.showing(violation), blame=blame)

    def _faults(self, graph: Graph, analysis: Analysis) -> Iterator[tuple[Layer, str, str]]:
        """Yields each layer at fault, with what is wrong and a remark on the cause."""
        least, layers = self.tolerance.least_layer_sqnr, analysis.layers
        is_bounded = self.question(graph) == SAME and not arithmetic_of(graph)
        for layer in layers:
            sqnr, cause = layer.loss.local.sqnr, f"likely cause: {layer.loss.cause(layer.node.has_weights)}"
            where = _named(layer)
            if is_bounded and sqnr < _BEYOND_ROUNDING and self._is_beyond_bounds(graph, layer):
                yield (
                    layer,
                    f"differs from its source by more than rounding at {where} ({sqnr:.1f} dB)",
                    cause,
                )
            elif not is_bounded and sqnr < least:
                yield (
                    layer,
                    f"loses too much at {where}: {_decibels(sqnr)} of its own, under {least:g}",
                    cause,
                )
        limit = self.tolerance.min_sqnr
        for output in layers:
            if limit is not None and output.is_output and (sqnr := output.loss.accumulated.sqnr) < limit:
                worst = min(layers, key=lambda item: item.loss.local.sqnr)
                detail = f'loses too much: output "{output.tensor}" has {_decibels(sqnr)}, under {limit:g}'
                own = _decibels(worst.loss.local.sqnr)
                yield worst, detail, f"{_named(worst)} loses the most, with {own} of its own"

    def _is_beyond_bounds(self, graph: Graph, layer: Layer) -> bool:
        """Whether the source's result lies outside all that the converted operators may round to."""
        seen, converted = layer.worst, Converted(graph, self.lane.deadline)
        if seen is None or seen.tensor not in converted.writers or not holds_floats(seen.given):
            return seen is not None
        known = dict(zip(graph.subgraphs[0].inputs, seen.case.inputs, strict=True)) | seen.operands
        stretch = Stretches(graph, 0).ending_at(converted.writers[seen.tensor], known)
        cases, (results,) = stretch.select([seen.case], [known])
        wanted = [
            np.asarray(seen.wanted, seen.given.dtype) if index == seen.tensor else value
            for index, value in zip(stretch.part.outputs, results, strict=True)
        ]
        with contextlib.suppress(UndefinedError):
            spread = Spread(stretch.graph, cases, self.tolerance)
            return spread.unexplained([wanted], self.tolerance.atol is not None) is not None
        return True

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        comparison, found = self.compare(on.loaded.model, self.source(), cases)
        on.obstacle = comparison.reason if comparison.verdict is Verdict.UNDECIDED else None
        return found.violation if found else None

    def summary(self, fault: Fault, at: str) -> str:
        return f"the converted model {fault.violation.detail}"

    def script(self, graph: Graph, violation: Violation) -> Script:
        return require_small_loss, {}


def _named(layer: Layer) -> str:
    node = layer.node
    if not node.operator:
        return f'its input "{node.tensor}"'
    place = f'"{node.name}"' if node.name else f"(operator {node.number})"
    return f"the source's {node.operator} {place}" + (f" ({node.line})" if node.line else "")


def _decibels(sqnr: float) -> str:
    return f"{sqnr:.1f} dB" if math.isfinite(sqnr) else "no signal"


def require_small_loss(saved: Saved) -> None:
    """No runtime shows this, so it takes difftest itself."""
    importlib.import_module("difftest")  # or Python's own failure would pass for the fault
    sys.exit(subprocess.call([sys.executable, "-m", "difftest", "replay", str(saved.model.parent)]))
