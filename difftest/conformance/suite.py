"""Runs the samples on a backend, in workers, as a check of a model would."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from ..cases.case import Case
from ..formats.files import write_model
from ..formats.model import Model
from ..judge.bytediff import identical
from ..lanes.discovery import BackendSpec, resolve, with_options
from ..lanes.lane import Lane, Loaded
from ..lanes.outcome import FailureKind, Outcome
from ..lanes.pool import Pool, scratch_folder
from ..options import Options
from ..reproducer.bundling import bundled
from ..reproducer.script import port_names, port_types
from .sample import Sample
from .samples import SAMPLES

# A script backend that runs a reproducer's source. The model's file stem is the index of that source.
_REPRODUCING = """\
from pathlib import Path

import numpy as np


def load(path):
    names = dict(np=np, Path=Path, HERE=Path(path).parent, OPTIONS={options!r}, DIM_ORDERS={{}})
    names.update({ports!r}, IS_STATEFUL=False)
    exec({sources!r}[int(Path(path).stem)], names)
    return names["load"](path)
"""


class Status(StrEnum):
    PASSED = "passed"
    UNSUPPORTED = "unsupported"  # refused cleanly, which is allowed but does not count as a pass
    FAILED = "failed"


@dataclass(frozen=True)
class Check:
    lane: str
    format: str
    name: str
    status: Status
    reason: str = ""

    def __str__(self) -> str:
        line = f"{self.status}: {self.lane}, {self.format}, {self.name}: {self.reason}".rstrip(": ")
        return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)


def conforms(checks: Sequence[Check]) -> bool:
    """Returns whether no check failed and at least one passed."""
    statuses = {check.status for check in checks}
    return Status.PASSED in statuses and Status.FAILED not in statuses


def check_backend(
    spec: str,
    *,
    backend_options: Mapping[str, Any] | None = None,
    timeout: float = 60.0,
    reduced_precision: bool = False,
) -> list[Check]:
    """Runs every sample on a backend, in each format that it takes.

    It covers each import path that loads the file unchanged.
    """
    options = Options(backends=spec, backend_options=backend_options or {}, timeout=timeout)
    checks: list[Check] = []
    with scratch_folder() as scratch, Pool(scratch, 1) as pool:
        [backend] = with_options(resolve(options.backends, scratch), options.backend_options)
        for format in backend.formats:
            if format not in SAMPLES:
                checks.append(Check(backend.name, format, "all", Status.UNSUPPORTED, "no samples exist"))
                continue
            samples = [item for item in SAMPLES[format]() if not (item.needs_float32 and reduced_precision)]
            checks += _check_format(backend, samples, pool, timeout)
    return checks


def _check_format(backend: BackendSpec, samples: list[Sample], pool: Pool, timeout: float) -> list[Check]:
    format = samples[0].graph.format
    # Skip paths that change the model's layout: a failure there is a finding in the runtime, not a fault of
    # the backend's code.
    paths = [
        name
        for name, path in backend.paths.items()
        if not path.layout and format in (path.formats or [format])
    ]
    checks: list[Check] = []
    for path in paths:
        first, *others = _check_lane(pool.lane(backend, path), samples, timeout)
        if first.status is not Status.UNSUPPORTED:
            checks += [first, *others]
        elif backend.is_script and not checks:  # a script is offered every format, and declares none
            return [first]
        else:
            checks.append(replace(first, status=Status.FAILED, reason=f"it is refused: {first.reason}"))
    if not backend.is_script:  # difftest itself writes the reproducer source for a script
        checks += _check_sources(backend, paths, samples[0], pool, timeout)
    return checks


def _check_lane(lane: Lane, samples: list[Sample], timeout: float) -> Iterator[Check]:
    """Checks the samples on one lane.

    All are loaded before any runs, since the judge keeps many models in one worker.
    """
    models = [lane.open(Model(sample.graph), timeout) for sample in samples]
    for model in models:
        model.load()
    for sample, model in zip(samples, models, strict=True):
        yield Check(lane.name, sample.graph.format, sample.name, *_examine(model, sample))


def _check_sources(
    backend: BackendSpec, paths: list[str], sample: Sample, pool: Pool, timeout: float
) -> Iterator[Check]:
    format, script = sample.graph.format, pool.scratch / "reproducing.py"
    sources = ["from __future__ import annotations\n" + bundled(backend.paths[path].script) for path in paths]
    ports = {**port_names(sample.graph), **port_types(sample.graph)}
    text = _REPRODUCING.format(options=dict(backend.options), ports=ports, sources=sources)
    script.write_text(text, encoding="utf-8")
    [runner] = resolve([str(script)], pool.scratch)
    lane = pool.lane(replace(runner, formats=(format,), python=backend.python), "copy")
    for number, path in enumerate(paths):
        file = Path(pool.scratch, f"{number}.{format}")
        write_model(sample.graph, file)
        status, reason = _examine(lane.open(Model(sample.graph, file), timeout), sample)
        status = status if status is Status.PASSED else Status.FAILED
        yield Check(f"{backend.name}:{path}", format, "reproducer-script", status, reason)


def _examine(model: Loaded, sample: Sample) -> tuple[Status, str]:
    if sample.needs_float32 and model.precision not in ("", "shader-fp32", "winograd-fp32"):
        model.close()
        return Status.UNSUPPORTED, f"the runtime reports that it computes in {model.precision}"
    cases = [case for case in sample.cases if case.fresh or model.lane.backend.keeps_state]
    outcomes = [model.run([case])[0] for case in cases]
    changed, closing = model.changed_model(), model.close()
    if closing is not None:
        return Status.FAILED, closing.explanation
    if changed:
        return Status.FAILED, "it changed the model's bytes"
    for number, (case, outcome) in enumerate(zip(cases, outcomes, strict=True), 1):
        if outcome.failure is not None and outcome.failure.kind is FailureKind.REFUSED:
            status = Status.PASSED if case.expected is None else Status.UNSUPPORTED
            return status, outcome.failure.explanation
        if problem := _problem(case, outcome):
            return Status.FAILED, f"run {number}: {problem}"
    return Status.PASSED, ""


def _problem(case: Case, outcome: Outcome) -> str:
    if outcome.failure is not None:
        return f"{outcome.failure.kind}: {outcome.failure.explanation}"
    if case.expected is None:
        return "it ran a model with an unknown operator"
    if outcome.changed_inputs:
        return f"it changed input {outcome.changed_inputs[0]}"
    if len(outcome.outputs) != len(case.expected):
        return f"{len(outcome.outputs)} outputs, not {len(case.expected)}"
    for at, (actual, right) in enumerate(zip(outcome.outputs, case.expected, strict=True)):
        if (actual.dtype, actual.shape) != (right.dtype, right.shape):
            return f"output {at} is {actual.dtype}{list(actual.shape)}, not {right.dtype}{list(right.shape)}"
        if not identical([actual], [right]):
            element = int((actual != right).argmax())
            return f"element {element} of output {at} is {actual.flat[element]}, not {right.flat[element]}"
    return ""
