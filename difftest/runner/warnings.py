"""Warns of options that had no effect, and of agreement that proves little."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from ..cases.case import Case
from ..deadline import Deadline
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array
from ..formats.storage import holds_floats
from ..judge.lane_pairs import Relation
from ..judge.naming import name_operator, operator_ref
from ..judge.observations import Observations
from ..judge.pipeline import Records
from ..ops.arithmetic import FP16
from ..ops.interpreter import Interpreter
from ..ops.step import Step
from ..options import DEFAULT_RTOL, Options
from ..processes import spill
from .malformed import tolerated_objection


def warnings_for(seen: Observations, records: Records, options: Options, deadline: Deadline) -> Iterator[str]:
    graph = seen.model.graph
    if objection := tolerated_objection(graph):
        yield objection
    given = {"--atol": options.atol is not None, "--rtol": options.rtol != DEFAULT_RTOL}
    if any(given.values()) and not _used_tolerances(seen, records):
        yield (
            f"{' and '.join(filter(given.get, given))} had no effect: each operator has its own bound, and a"
            " tolerance is only for what has none; --exact BACKEND demands equal bytes, and --bound replaces"
            " a bound"
        )
    limits = [
        name
        for name in ("min_sqnr", "min_layer_sqnr", "min_top1", "max_kl")
        if getattr(options, name) is not None
    ]
    if limits and not options.against:
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in limits)
        yield f"{flags} had no effect without --against"
    keys = dict(graph.entries)
    for entry, runs in seen.unvaried:
        if runs > 1 and graph.subgraphs[entry].inputs:
            subject = f'the outputs of signature "{keys[entry]}"' if len(keys) > 1 else "the outputs"
            advice = "so agreement on them proves little; try --range or --data"
            yield f"{subject} never varied over {runs} cases, {advice}"
    with contextlib.suppress(UndefinedError, UnsupportedError):
        yield from _half_overflow(seen, options, deadline)


def _used_tolerances(seen: Observations, records: Records) -> bool:
    compared = (*seen.related(Relation.RECORDED), *seen.related(Relation.MODELS))
    return any(item.unjudged for item in records.judgements.values()) or any(
        item.differing for item in compared
    )


def _half_overflow(seen: Observations, options: Options, deadline: Deadline) -> Iterator[str]:
    """Warns of a sample that overflows float16. CPUs compute that type in float32, and so hide it."""
    graph, reported = seen.model.graph, (record.reported_precision for record in seen.lanes.values())
    is_declared = any(name.endswith("fp16") for name in (*options.precision.values(), *reported))
    if not is_declared and (options.against or all(item.dtype != "float16" for item in graph.tensors())):
        return
    found: list[str] = []

    def execute(step: Step, case: Case) -> list[Array]:
        deadline.check()
        outputs = step.compute()
        floats = [value for value in step.inputs if value is not None and holds_floats(value)]
        # An attention mask's value is meant to be as low as can be.
        if not found and all((np.abs(value) <= FP16.largest).all() for value in floats):
            halves = (
                value for value in outputs if holds_floats(value) and (is_declared or value.itemsize == 2)
            )
            if max((float(np.abs(value).max(initial=0)) for value in halves), default=0) > FP16.largest:
                found.append(
                    f"{name_operator(operator_ref(graph, step.site))}, overflows float16 on {case.label}"
                )
        return outputs

    for _ in Interpreter(graph).run_each(seen.samples, execute):
        spill.release()
        if found:
            yield f"{found[0]}; leave it in float32 on hardware that computes in float16"
            return
