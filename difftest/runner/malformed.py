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
from ..judge.observations import Observations
from ..lanes.discovery import BackendSpec, own_runtime
from ..lanes.outcome import Failure
from ..lanes.pool import Pool
from ..ops.interpreter import Interpreter
from ..ops.rounding import is_quantized
from ..ops.step import Step


def tolerated_objection(graph: Graph) -> str:
    habit = graph.extras.get(OBJECTIONS, Objections()).habit
    return habit and f"ONNX's checker calls the model malformed, in a way that runtimes often accept: {habit}"


def malformation(seen: Observations, pool: Pool) -> str:
    """Returns what is wrong with the model, or "".

    The format's checker and its runtime's verifier are believed. Strict inference and the reference may be
    too strict, so they are believed only if the format's own runtime fails too.
    """
    graph = seen.model.graph
    objections: Objections = graph.extras.get(OBJECTIONS, Objections())
    if objections.error:
        return objections.error
    ran = [name for name, record in seen.lanes.items() if record.runs]
    cases = next(iter(seen.first), seen.first_trial).cases
    suspicion = objections.types or ("" if any(name.is_reference for name in ran) else _misfit(graph, cases))
    runtime = own_runtime(graph.format)
    if runtime is None or runtime.version is None:
        return "" if ran else suspicion
    if not (suspicion or runtime.verifier) or (failure := _failure_on(runtime, seen, pool)) is None:
        return ""
    if runtime.verifier and re.search(runtime.verifier, failure.explanation):
        return f"the verifier of {runtime.name} says: {failure.explanation}"
    return "" if failure.names_a_missing_feature else suspicion


def _failure_on(runtime: BackendSpec, seen: Observations, pool: Pool) -> Failure | None:
    """Returns how the runtime fails to load the file as it is. The run may have no lane of it."""
    path = next(iter(runtime.paths))
    for record in seen.lanes.values():
        is_same = (record.lane.backend.distribution, record.lane.path) == (runtime.distribution, path)
        if is_same and record.model is seen.model:
            return None if record.runs else record.refusal or record.death
    lane, limits = pool.lane(runtime, path, "verifier"), [item.lane.limits for item in seen.lanes.values()]
    lane.limits = max(limits, key=lambda item: item.seconds, default=lane.limits)
    with lane.open(seen.model) as loaded:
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
