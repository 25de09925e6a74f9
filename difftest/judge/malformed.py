"""Tells whether a model is malformed, since no runtime can then be right or wrong about it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..cases.case import Case
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph
from ..formats.onnx.checker import Objections
from ..formats.onnx.terms import OBJECTIONS
from ..formats.storage import is_float
from ..formats.table import FORMATS
from ..lanes.discovery import BackendSpec, registered_backends
from ..lanes.outcome import Failure
from ..ops.interpreter import Interpreter
from ..ops.rounding import is_quantized
from ..ops.step import Step
from .compare import Comparer


def own_runtime(format: str) -> BackendSpec | None:
    """Returns the backend whose own format this is, whether or not it is installed."""
    return next((item for item in registered_backends() if item.name == FORMATS[format].runtime), None)


def tolerated_objection(graph: Graph) -> str:
    habit = graph.extras.get(OBJECTIONS, Objections()).habit
    return habit and f"ONNX's checker calls the model malformed, in a way that runtimes often accept: {habit}"


def malformation(comparer: Comparer) -> str:
    """Returns what is wrong with the model, or "".

    The format's checker and its runtime's verifier are believed. Strict inference and the reference may be
    too strict, so they are believed only if the format's own runtime fails too.
    """
    graph = comparer.model.graph
    objections: Objections = graph.extras.get(OBJECTIONS, Objections())
    if objections.error:
        return f"ONNX's checker says: {objections.error}"
    references = [tally for tally in comparer.tallies.values() if tally.is_reference]
    cases = [case for trial in comparer.first[:1] for case in trial.cases] or comparer.schedule.samples(1)
    suspicion = objections.types or ("" if any(tally.runs for tally in references) else _misfit(graph, cases))
    runtime = own_runtime(graph.format)
    if runtime is None or runtime.version is None:
        return "" if any(tally.runs for tally in comparer.tallies.values()) else suspicion
    if not (suspicion or runtime.verifier) or (failure := _failure_on(runtime, comparer)) is None:
        return ""
    if runtime.verifier and re.search(runtime.verifier, failure.explanation):
        return f"the verifier of {runtime.name} says: {failure.explanation}"
    return "" if failure.names_a_missing_feature else suspicion


def _failure_on(runtime: BackendSpec, comparer: Comparer) -> Failure | None:
    """Returns how the runtime fails to load the file as it is. The run may have no lane of it."""
    path = next(iter(runtime.paths))
    for tally in comparer.tallies.values():
        lane = tally.loaded.lane
        if (lane.backend.distribution, lane.path) == (
            runtime.distribution,
            path,
        ) and tally.loaded.model is comparer.model:
            return None if tally.runs else tally.refusal or tally.death
    lane = comparer.pool.lane(runtime, path, "verifier")
    lane.limits = max(
        (item.limits for item in comparer.lanes.lanes.values()),
        key=lambda item: item.seconds,
        default=lane.limits,
    )
    with lane.open(comparer.model) as loaded:
        return loaded.load()


def _misfit(graph: Graph, cases: Sequence[Case]) -> str:
    """Returns why an operator has no result whatever the inputs, or ""."""
    misfits = []

    def execute(step: Step, case: Case) -> list[Array]:
        try:
            return step.compute()
        except UndefinedError as error:
            tensors = graph.subgraphs[step.site.subgraph].tensors
            pairs = zip(step.operator.inputs, step.inputs, strict=True)
            if all(
                tensor.constant is not None
                or ((is_float(tensor.dtype) or is_quantized(tensor)) and value.shape == tensor.shape)
                for tensor, value in ((tensors[index], value) for index, value in pairs if value is not None)
            ):
                misfits.append(str(error))
            raise

    try:
        list(Interpreter(graph).run_each(cases[:1], execute))
    except (UndefinedError, UnsupportedError):
        return "".join(misfits[:1])
    return ""
