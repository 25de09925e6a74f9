"""Makes the model of a finding smaller: its sizes, options and inputs together.

The judge has already cut it to the fewest operators. This lowers the choices that made them.
"""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random

from ..errors import DifftestError
from ..formats.graph import Graph
from ..formats.model import Model
from ..inputs import engine
from ..inputs.generation import CaseSource
from ..judge.reproducer import load_manifest
from ..judge.spread import is_valid
from ..judge.symptoms import Symptom, Test
from ..lanes.discovery import BackendSpec
from ..lanes.pool import Pool
from ..lanes.process import Limits
from ..results import Finding, Kind
from .dice import replaying, steering
from .draft import Misfit
from .generation import Generated, Target, generate
from .steering import Attempt

_CALLS = {Kind.CRASH: 6, Kind.HANG: 0, Kind.MEMORY: 0}  # each death costs a new worker
_DEFAULT_CALLS = 50
_CASES = 12
_RETRIES = 6


def smaller_model(
    attempt: Attempt, finding: Finding, backend: BackendSpec, pool: Pool, seed: int, values: str, until: float
) -> Graph | None:
    """`until` is on the monotonic clock."""
    calls = _CALLS.get(finding.kind, _DEFAULT_CALLS)
    if not calls or time.monotonic() > until or not finding.repro or finding.operator is None:
        return None
    manifest = load_manifest(Path(finding.repro))
    if manifest.test not in (Test.BOUNDS, Test.FAILURE, Test.PATHS) or manifest.lane.name != backend.name:
        return None
    lanes = [pool.lane(backend, ref.path) for ref in (manifest.lane, manifest.other) if ref]
    for lane in lanes:
        lane.limits = Limits(manifest.timeout, manifest.memory_bytes)
    symptom = Symptom(manifest.test, lanes[0], manifest.standard, lanes[1] if manifest.other else None)

    def shows(generated: Generated) -> bool:
        nonlocal calls
        if (calls := calls - 1) < 0 or time.monotonic() > until:
            raise engine.Exhausted
        with contextlib.suppress(DifftestError):
            source = CaseSource(generated.graph, seed=seed, values=values)
            cases = [replace(case, extreme=values == "extreme") for case in islice(source, _CASES)]
            fault = symptom.fault(Model(generated.graph), cases)
            is_same = fault is not None and fault.kind is finding.kind
            return is_same and not (fault and fault.failure and not is_valid(generated.graph, fault.cases))
        return False

    def remade(targets: Sequence[Target], rolls: Sequence[int]) -> Generated | None:
        with contextlib.suppress(Misfit):
            return generate(attempt.format, targets, replaying(rolls))
        return None

    with contextlib.suppress(engine.Exhausted, Misfit):
        targets, start = attempt.targets, attempt.generated
        names = {item.name for item in finding.part or [finding.operator]}
        culprits = tuple(dict.fromkeys(item for item in start.targets if names & set(item[0].split("+"))))
        if len(targets) > len(culprits) > 0:  # made anew, since their sizes came from the other operators
            fresh = (
                generate(attempt.format, culprits, steering(Random(at), Counter())) for at in range(_RETRIES)
            )
            if not (found := next(filter(shows, fresh), None)):
                return None
            targets, start = culprits, found
        rolls = engine.minimise(
            start.rolls, lambda rolls: bool((made := remade(targets, rolls)) and shows(made))
        )
        return (remade(targets, rolls) or start).graph
    return None
