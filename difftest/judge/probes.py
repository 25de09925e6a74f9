"""Extra inputs for operators that sum many terms.

A worst-case bound grows with the number of terms, until it hides rounded weights or a dropped one.
With all but a few terms zero, it is tight again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..cases.case import Case
from ..formats.graph import Array, Graph, Site
from ..formats.model import Model
from ..formats.storage import holds_floats
from ..lanes.lane import Lane
from ..lanes.pool import Pool
from ..ops.cutting import Part, derived_constants, side_by_side
from ..ops.step import Step
from ..ops.traits import Trait
from .op_runner import cut_step
from .stretches import whole_model
from .tolerance import Tolerance
from .violation import Counterexample, Violation

_BATCH_BYTES = 2**27  # of the operands and results of the operators that share one model
_SHORT_SUM = 64  # up to here the worst case is tight enough
# Rough costs in seconds. Work is counted, not timed, so that a seed always gives the same verdict.
_STEP_COST, _ELEMENT_COST, _PRODUCT_COST = 3e-4, 2e-8, 1.2e-10
_RECURRENT_STEPS = 5  # what one time step costs, in plain operators


@dataclass(frozen=True, eq=False)
class Probe:
    """One operator cut out, with a sparse case for it."""

    site: Site  # in the user's model
    part: Part
    case: Case
    nbytes: int

    @property
    def kind(self) -> object:
        """Equal for probes that would test the same thing. One with weights of its own is like no other."""
        (operator,), tensors = self.part.graph.subgraphs[0].operators, self.part.graph.subgraphs[0].tensors
        if any(tensor.constant is not None and len(tensor.shape) > 1 for tensor in tensors):
            return self.site
        return operator.name, repr(operator.options), *(tensor.describe() for tensor in tensors)


def sparse_probe(graph: Graph, step: Step, outputs: Sequence[Array], site: Site) -> Probe | None:
    """Returns None unless the operator is a long sum of floats."""
    sums, indices = step.definition.sums, step.operator.inputs
    if sums is None or not outputs or not outputs[0].size:
        return None
    derived = derived_constants(graph.format, graph.subgraphs[step.site.subgraph])
    part = cut_step(graph, step, [value.shape for value in outputs], derived)
    values = dict(zip(indices, step.inputs, strict=True))
    index = next((indices[at] for at in sums.operands if indices[at] in part.inputs), None)
    if index is None or (value := values[index]) is None or not (holds_floats(value) and value.ndim):
        return None
    terms = products_per_element(step, outputs[0]) or value.size // outputs[0].size
    if terms <= _SHORT_SUM or not value.size:
        return None
    values[index] = _sparse_like(value, terms)
    inputs = tuple(np.array(values[at]) for at in part.inputs)
    nbytes = sum(item.nbytes for item in (*step.inputs, *outputs) if item is not None)
    return Probe(site, part, Case(inputs), nbytes)


def _sparse_like(value: Array, terms: int) -> Array:
    """About three terms of each sum are not zero."""
    random, row = np.random.default_rng(0), value.shape[-1]
    anywhere = random.integers(value.size, size=2 * value.size // terms + 1)
    # Tails are where vector loops go wrong.
    tails = np.flatnonzero(random.random(value.size // row) < row / terms) * row + row - 1
    chosen, probe = np.concatenate([anywhere, tails, [value.size - 1]]), np.zeros(value.shape, value.dtype)
    # Large enough to outweigh a bias, with every bit of the significand in use.
    probe.flat[chosen] = random.uniform(16, 32, len(chosen)) * random.choice((-1, 1), len(chosen))
    return probe


def run_probes(
    probes: Sequence[Probe], lane: Lane, tolerance: Tolerance, pool: Pool
) -> Iterator[Counterexample]:
    """Runs them side by side, so that a device compiles once. Yields those that also fail alone."""

    def violation(result: tuple[Probe, Sequence[Array] | None]) -> Violation | None:
        lane.deadline.check()
        probe, outputs = result
        stretch = whole_model(probe.part.graph)
        return stretch.measure_directly(tolerance, [probe.case], [outputs]).violation if outputs else None

    distinct = {probe.kind: probe for probe in reversed(probes)}
    for batch in _batches(sorted(distinct.values(), key=lambda probe: probe.site)):
        if len(batch) > 1 and (results := _run_together(batch, lane)):
            violations = pool.map(violation, zip(batch, results, strict=True))
            batch = [probe for probe, wrong in zip(batch, violations, strict=True) if wrong]
        for probe in batch:
            model = Model(probe.part.graph)
            with lane.open(model) as loaded:
                (outcome,) = loaded.run([probe.case])
            if alone := violation((probe, outcome.outputs)):
                yield Counterexample(model, alone, {Site(0, 0): probe.site}.__getitem__)


def _batches(probes: Sequence[Probe]) -> Iterator[list[Probe]]:
    batch: list[Probe] = []
    for probe in probes:
        if batch and sum(item.nbytes for item in (*batch, probe)) > _BATCH_BYTES:
            yield batch
            batch = []
        batch.append(probe)
    if batch:
        yield batch


def _run_together(batch: Sequence[Probe], lane: Lane) -> list[list[Array]]:
    """Returns each probe's outputs, or nothing if the lane does not run them as one model."""
    graph = side_by_side([probe.part.graph for probe in batch])
    with lane.open(Model(graph)) as loaded:
        (outcome,) = loaded.run([Case(tuple(value for probe in batch for value in probe.case.inputs))])
    if len(outcome.outputs) != len(graph.subgraphs[0].outputs):
        return []
    remaining = iter(outcome.outputs)
    return [[next(remaining) for _ in probe.part.outputs] for probe in batch]


def products_per_element(step: Step, output: Array) -> int:
    """About how many products make one element of the output; 0 if the operator is no sum of products."""
    sums = step.definition.sums
    return sums.products(step.operator, step.inputs, output) if sums else 0


def cost_of(step: Step, outputs: Sequence[Array]) -> float:
    """Returns roughly how many seconds the reference takes for an operator."""
    operands = [value for value in step.inputs if value is not None]
    elements = sum(value.size for value in (*operands, *outputs))
    products = sum(output.size * products_per_element(step, output) for output in outputs[:1])
    if Trait.RECURRENT in step.traits and len(operands) > 1 and outputs and outputs[0].size:
        products = operands[1].size * (outputs[0].size // outputs[0].shape[-1])
    times = max(operands[0].shape[:2]) if operands and operands[0].ndim == 3 else 1
    steps = 1 + _RECURRENT_STEPS * times * (Trait.RECURRENT in step.traits)
    return _STEP_COST * steps + _ELEMENT_COST * elements + _PRODUCT_COST * products
