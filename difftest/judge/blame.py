"""The fourth stage: names a reduced fault's operator, and adds the causes that experiments show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..cases.case import Case
from ..formats.graph import Site
from ..formats.model import Model
from ..formats.table import FORMATS
from ..lanes.outcome import FailureKind
from ..lanes.thread_paths import CONCURRENT
from ..results import Cause, Kind, Reason
from .bytediff import identical
from .check import Fault
from .fusions import Neighbours
from .naming import may_be_one_failure
from .observations import Observations
from .taps import tappable, tapped

_OF_VALUES = (Kind.WRONG_VALUE, Kind.BIASED_ROUNDING, Kind.PATH_MISMATCH, Kind.NOT_EXACT)
_MAY_HIDE = (Kind.WRONG_VALUE, Kind.BIASED_ROUNDING, Kind.PATH_MISMATCH, Kind.UNSTABLE)
_PLAIN_WEIGHTS = np.linspace(1, 2, 64, dtype=np.float32)


def blames(fault: Fault, seen: Observations) -> Iterator[Fault]:
    """Yields the fault with ever better blame. The first needs no run."""
    yield (fault := located(fault))
    if fault.check.lane.may_reorder:
        yield (fault := _with_threads_tested(fault))
    if _hides(fault):
        yield (fault := located(fault.blaming(causes=(Cause.HIDDEN_TENSOR,))))
    for fault in fault.check.blamed(fault, seen):  # noqa: B020
        yield fault
    if _breaks_any_weights(fault, seen):
        yield fault.blaming(causes=(*fault.blame.causes, Cause.LAYOUT))


def is_race(fault: Fault) -> bool:
    """Whether its wrong values may come and go with the timing of threads."""
    lane, kind = fault.check.lane, fault.violation.kind
    if not lane.may_reorder or fault.blame.needs_threads is False:
        return False
    return kind is Kind.UNSTABLE or (lane.path == CONCURRENT and kind is Kind.WRONG_VALUE)


def located(fault: Fault) -> Fault:
    """Names the operator that the counterexample points to. A model of several that was not cut has none."""
    example, blame = fault.example, fault.blame
    hides = Cause.HIDDEN_TENSOR in blame.causes
    if blame.reason is Reason.CONTEXT and fault.wrong and (stretch := fault.wrong.stretch):
        # If a hidden tensor waits while other operators run, it is first seen wrong by those after the wait.
        places, neighbours = stretch.part.positions, Neighbours(stretch.graph, 0)
        last_run = [at for at, place in enumerate(places) if places[-1] - place == len(places) - 1 - at]
        among = last_run if hides and any(map(neighbours.computes, last_run)) else ()
        return fault.blaming(site=stretch.origin(Site(0, neighbours.main_operator(hides, among))))
    if blame.reason in (Reason.CONTEXT, Reason.FIRST_DIFFERENCE, Reason.MEMORY_PLAN):
        return fault
    if not fault.reproduces or fault.check.chooses_cases:
        is_seen_there = blame.site and blame.reason is Reason.NOT_LOCATED
        return fault.blaming(reason=Reason.CONTEXT) if is_seen_there else fault
    subgraph = fault.violation.cases[-1].subgraph
    count = len(example.model.graph.subgraphs[subgraph].operators)
    if not (count == 1 or (count and example.origin)):
        return fault.blaming(site=None, last=None)
    neighbours = Neighbours(example.model.graph, subgraph)
    # A wrong value may have been made anywhere in the part, but a failure is where the run stops.
    stops = fault.violation.kind not in _OF_VALUES and not hides and not neighbours.ends_a_group(count - 1)
    reason = Reason.ALONE if count == 1 else Reason.STOPS if stops else Reason.GROUP
    return fault.blaming(
        reason=blame.reason if blame.reason is Reason.ANY_MODEL else reason,
        site=example.in_model(Site(subgraph, count - 1 if stops else neighbours.main_operator(hides))),
        last=example.in_model(Site(subgraph, count - 1)),
    )


def _with_threads_tested(fault: Fault) -> Fault:
    """Tests the counterexample without the lane's threads."""
    check, threads = fault.check, fault.check.lane.threads
    if not fault.reproduces or check.other or check.chooses_cases or fault.violation.tensor:
        return fault
    with check.lane.without_threads() as lane, replace(check, lane=lane).on(fault.example.model) as test:
        if test(fault.violation.cases):
            return fault.blaming(needs_threads=False)
    if test.obstacle:
        return fault
    remark = f"it has {threads} threads there, and is right with one"
    if check.lane.path == CONCURRENT:
        remark = "it is right when inferences run one at a time"
    return fault.blaming(needs_threads=True).remarking(remark)


def _hides(fault: Fault) -> bool:
    """Whether the failing part passes once its inner tensors are outputs too."""
    graph = fault.example.model.graph
    if not fault.reproduces or fault.violation.kind not in _MAY_HIDE or len(fault.example.part) < 2:
        return False
    if is_race(fault):  # it may pass by chance
        return False
    taps = [index for tensors in tappable(graph, 0).values() for index in tensors]
    return bool(taps) and fault.check.passes(Model(tapped(graph, 0, taps)), fault.violation.cases)


def _breaks_any_weights(fault: Fault, seen: Observations) -> bool:
    """Whether the lane's layout also breaks a plain model with weights, which its other paths run."""
    lane, graph = fault.check.lane, fault.example.model.graph
    others = (item.lane for item in seen.lanes.values() if item.runs and item.lane.backend == lane.backend)
    other = next((item for item in (*others, fault.check.other) if item and not item.layout), None)
    is_own = fault.lanes[0] == lane.name and fault.blame.reason is not Reason.MEMORY_PLAN
    if not (lane.layout and other and is_own and fault.reproduces):
        return False
    used = {operator.name for _, operator in graph.operators()}
    plain = Model(FORMATS[graph.format].module("builder").weighted_model(graph.format, used, _PLAIN_WEIGHTS))
    with lane.open(plain, fault.check.timeout) as ours, other.open(plain) as theirs:
        (given,), (right,) = (loaded.run([Case((_PLAIN_WEIGHTS,))]) for loaded in (ours, theirs))
    is_declined = given.failure and given.failure.kind is FailureKind.REFUSED and given.failure.is_deliberate
    return not right.failure and not is_declined and not identical(given.outputs, right.outputs)


def fails_on_a_copy(fault: Fault, of_output: bool = False, backwards: bool = False) -> bool:
    """Whether a model that only copies a tensor fails alike, so that no operator is to blame.

    The tensor is the first input, or the right value of the first output.
    """
    graph, violation = fault.example.model.graph, fault.violation
    last = violation.cases[-1]
    body = graph.subgraphs[last.subgraph]
    if of_output and violation.expected:
        tensor, values = body.output_tensors[0], [violation.expected[0]]
    elif body.inputs and fault.reproduces:
        tensor = body.input_tensors[0]
        values = [case.inputs[0] for case in violation.cases if case.subgraph == last.subgraph]
    else:
        return False
    used = {operator.name for _, operator in graph.operators()}
    copying = FORMATS[graph.format].module("builder").copying_model
    cases = [Case((value,)) for value in values if value.shape == values[-1].shape]
    model = Model(copying(graph.format, used, values[-1], tensor.quantization))
    copied = fault.check.violation(model, cases[::-1] if backwards else cases)
    if copied and copied.failure and violation.failure:
        return may_be_one_failure(copied.failure, violation.failure, graph)
    return copied is not None and copied.kind is violation.kind


def on_any_model(fault: Fault) -> Fault:
    return fault.blaming(reason=Reason.ANY_MODEL, site=None)


def remedies(fault: Fault) -> Iterator[Fault]:
    """Yields the fault with a remark, if the lane passes with one of its backend's settings."""
    check, lane, blame = fault.check, fault.check.lane, fault.blame
    is_own = fault.lanes[0] == lane.name and blame.reason is not Reason.MEMORY_PLAN and not check.other
    # Any setting may make a lane agree with another by chance, or move a fault that comes and goes.
    if not (is_own and fault.reproduces and fault.violation.kind in (Kind.WRONG_VALUE, Kind.BIASED_ROUNDING)):
        return
    if is_race(fault):
        return
    histories = [item.cases for item in (fault.violation, fault.unshrunk) if item]
    for setting, advice in lane.backend.remedies.items():
        with lane.with_option(*setting.split("=", 1)):
            is_mended = check.passes(fault.example.model, *histories)
        if is_mended:
            remark = f"it is right with --backend-option {lane.name.plain_backend}.{setting}"
            yield fault.remarking(f"{remark} ({advice})" if advice else remark)
            return
