"""Operator replay: runs a model on a lane one operator at a time, holding each result against its bound.

Each operator gets the lane's own earlier results. So an allowed error upstream is never held against
it, even if it is a step function, and the last results are what the whole model should give.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..cases import Case
from ..errors import UndefinedError, UnsupportedError
from ..formats.cutting import keeps_state
from ..formats.graph import Array, Graph, Site
from ..lanes.lane import Lane
from ..lanes.outcome import Outcome, Trouble
from .bench import Bench, Mounted
from .bias import BiasTally
from .bytediff import same_layouts
from .fault import Specimen, find_fault
from .oracle import Expectation, Step, oracle_for
from .probes import products_per_element, sparse_probes
from .standard import Standard

_VISITS_A_CASE = 200  # of one operator in a loop; later ones are left to the reference
# Where several results are right, the lane's own is checked for being one of them.
_CHOOSING = frozenset(
    {"aten::topk", "aten::scatter", "aten::index_put", "aten::index_put_"}
    | {"TopK", "ScatterElements", "ScatterND", "DynamicQuantizeLinear"}
)

# Rough costs in seconds. Work is counted, not timed, so that a seed always gives the same verdict.
_STEP_COST, _ELEMENT_COST, _PRODUCT_COST = 4e-4, 2.5e-8, 1.5e-10
_RECURRENT_STEPS = 5  # what one time step costs, in plain operators


@dataclass
class Chain:
    """The replay of one trial."""

    outputs: list[list[Array]]  # of each case, up to one that has no defined result
    meets_undefined: bool = False
    undefined_because: str = ""
    work: float = 0.0


class Replay:
    def __init__(self, graph: Graph, lane: Lane, standard: Standard, peer: Lane | None = None) -> None:
        """An operator that the reference lacks is compared with `peer`."""
        self.specimens: dict[Site, Specimen] = {}  # of operators outside their bounds
        self.disputes: dict[Site, Specimen] = {}  # of operators that differ from the peer's
        self.unjudged: dict[Site, str] = {}
        self.margins: dict[Site, float] = {}
        self._graph = graph
        self._standard = standard
        self._oracle = oracle_for(graph)
        self._bench = Bench(graph, lane)
        self._peer = Bench(graph, peer) if peer else None
        self._tallies: dict[Mounted, BiasTally] = {}
        self._weights: dict[Site, list[Array]] = {}
        self._given_up: set[Site] = set()
        self._visits: Counter[Site] = Counter()
        self._chain = Chain([])

    def run(self, cases: Sequence[Case]) -> Chain:
        """Raises UnsupportedError if neither the reference nor the lane can run some operator alone."""
        self._chain = chain = Chain([])
        for case in cases:
            if case.fresh:
                self._oracle.reset()
                for bench in filter(None, (self._bench, self._peer)):
                    bench.reset()
            self._visits.clear()

            def execute(step: Step, case: Case = case) -> list[Array]:
                return self._execute(step, case)

            try:
                chain.outputs.append(self._oracle.run(case.inputs, case.subgraph, execute))
            except UndefinedError as error:
                chain.undefined_because = str(error)
                break
        return chain

    def biased(self) -> dict[Site, Specimen]:
        return {
            mounted.part.origin(Site(0, 0)): mounted.specimen(fault)
            for mounted, tally in self._tallies.items()
            if (fault := tally.fault())
        }

    def stand_in(self, step: Step, case: Case) -> list[Array]:
        """The lane's result for an operator that the reference lacks."""
        if case.fresh:
            self._bench.reset()
        return self._unbounded(step, case)[1]

    def close(self) -> None:
        for bench in filter(None, (self._bench, self._peer)):
            bench.close()

    def _execute(self, step: Step, case: Case) -> list[Array]:
        if step.site in self._weights:
            return self._weights[step.site]
        try:
            outputs = self._judge(step, case)
        except UnsupportedError as error:
            self.unjudged.setdefault(step.site, str(error))
            outputs = self._compare_with_peer(step, case)
        if self._bench.is_weights(step):
            self._weights[step.site] = outputs
        self._chain.work += _cost(step, outputs)
        return outputs

    def _judge(self, step: Step, case: Case) -> list[Array]:
        # A recurrent operator's bound depends on the lane's result, and so has to wait for it.
        waits = keeps_state(step.operator) or step.operator.name in _CHOOSING
        expectations = None if waits else self._expect(step, case)
        right = step.compute() if expectations is None else [item.stored for item in expectations]
        self._visits[step.site] += 1
        if step.site in self._given_up or self._visits[step.site] > _VISITS_A_CASE:
            return right
        mounted, outcome = self._bench.run(step, [value.shape for value in right], case.extreme)
        actual = list(outcome.outputs)
        fits = not outcome.failure and same_layouts(actual, right)
        if expectations is None:
            expectations = self._expect(step, case, actual if fits else None)
        if outcome.failure and self._bench.is_weights(step):
            # XNNPACK unpacks weights only for a reader. The whole model must then fit the exact ones.
            return right
        if outcome.failure:
            # The whole model ran, so this says nothing about the user's model.
            if outcome.failure.trouble is not Trouble.ERROR or not _has_undefined(expectations):
                self._given_up.add(step.site)
                self.unjudged.setdefault(step.site, f"on its own, {_why_not(self._bench.lane, outcome)}")
            return right
        first_time = step.site not in self.margins
        self._hold(step, step.inputs, mounted, expectations, actual, fits)
        if first_time and right and step.site not in self.specimens:
            self._probe(step, mounted.part.inputs, right)
        return actual if fits else right

    def _expect(self, step: Step, case: Case, observed: list[Array] | None = None) -> list[Expectation]:
        expectations = self._standard.expect(step, case.extreme, observed)
        self._chain.meets_undefined |= _has_undefined(expectations)
        return expectations

    def _hold(
        self,
        step: Step,
        operands: Sequence[Array | None],
        mounted: Mounted,
        expectations: list[Expectation],
        actual: list[Array],
        fits: bool,
    ) -> None:
        margin = max(map(_margin, expectations, actual), default=0.0) if fits else np.inf
        self.margins[step.site] = max(margin, self.margins.get(step.site, 0.0))
        if margin > 1:
            fault = find_fault(expectations, actual, mounted.history, operands)
            known = self.specimens.get(step.site)
            if fault and (known is None or fault.clarity > known.fault.clarity):
                self.specimens[step.site] = mounted.specimen(fault)
        elif expectations and expectations[0].unbiased and not mounted.is_stateful:
            if mounted not in self._tallies:
                self._tallies[mounted] = BiasTally(zero_point_of(mounted.part.graph))
            self._tallies[mounted].add(mounted.history[-1], expectations, actual)

    def _probe(self, step: Step, fed: Sequence[int], right: list[Array]) -> None:
        for operands in sparse_probes(step, fed, right[0]):
            mounted, outcome = self._bench.run(step, [value.shape for value in right], False, operands)
            actual = list(outcome.outputs)
            if not outcome.failure and same_layouts(actual, right):
                expectations = self._standard.expect(step, False, inputs=operands)
                self._hold(step, operands, mounted, expectations, actual, fits=True)

    def _unbounded(self, step: Step, case: Case) -> tuple[Mounted, list[Array]]:
        mounted, outcome = self._bench.run(step, None, case.extreme)
        if outcome.failure or len(outcome.outputs) != len(step.operator.outputs):
            where = f"operator {step.site.position}, {step.operator.name}"
            raise UnsupportedError(f"{where}: on its own, {_why_not(self._bench.lane, outcome)}")
        return mounted, list(outcome.outputs)

    def _compare_with_peer(self, step: Step, case: Case) -> list[Array]:
        mounted, actual = self._unbounded(step, case)
        if self._peer is None or step.operator.is_random:
            return actual
        _, theirs = self._peer.run(step, None, case.extreme)
        tensors = mounted.part.graph.subgraphs[0].output_tensors
        if not theirs.failure and len(theirs.outputs) == len(tensors) and step.site not in self.disputes:
            expectations = [
                self._standard.around(value, tensor, case.extreme)
                for value, tensor in zip(theirs.outputs, tensors, strict=True)
            ]
            if fault := find_fault(expectations, actual, mounted.history, step.inputs, self._peer.lane.name):
                self.disputes[step.site] = mounted.specimen(fault)
        return actual


def zero_point_of(graph: Graph) -> float:
    quantization = graph.subgraphs[0].output_tensors[0].quantization
    return float(quantization.zero_points[0]) if quantization else 0.0


def _has_undefined(expectations: Sequence[Expectation]) -> bool:
    return any(item.undefined.any() or np.isinf(item.allowed).any() for item in expectations)


def _margin(expected: Expectation, actual: Array) -> float:
    return float(np.max(expected.excess(actual), where=~expected.undefined, initial=0.0))


def _why_not(lane: Lane, outcome: Outcome) -> str:
    if outcome.failure is None:
        return f"{lane.name} gave {len(outcome.outputs)} outputs for it"
    if outcome.failure.is_death:
        return f"{lane.name} {outcome.failure.message}"
    return f"{lane.name} did not run it: {outcome.failure.message}"


def _cost(step: Step, outputs: Sequence[Array]) -> float:
    operands = [value for value in step.inputs if value is not None]
    elements = sum(value.size for value in (*operands, *outputs))
    products = sum(output.size * products_per_element(step, output) for output in outputs[:1])
    if step.operator.name.endswith("LSTM") and len(operands) > 1 and outputs and outputs[0].size:
        products = operands[1].size * (outputs[0].size // outputs[0].shape[-1])
    times = max(operands[0].shape[:2]) if operands and operands[0].ndim == 3 else 1
    steps = 1 + _RECURRENT_STEPS * times * keeps_state(step.operator)
    return _STEP_COST * steps + _ELEMENT_COST * elements + _PRODUCT_COST * products
