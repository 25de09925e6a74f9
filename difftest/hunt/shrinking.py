"""Makes the model of a finding smaller: its sizes, options and inputs together.

The judge has already cut it to the fewest operators. This module minimises the choices that generated them.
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

from ..cases import search
from ..cases.generation import CaseSource
from ..errors import DifftestError, InternalError
from ..formats.graph import Graph
from ..formats.model import Model
from ..judge.checks.bounds import Bounds
from ..judge.checks.failure import Failures
from ..judge.checks.paths import Paths
from ..judge.error_propagation import is_valid
from ..judge.reduce import shrink_calls
from ..lanes.discovery import BackendSpec
from ..lanes.pool import Pool
from ..ops.choices import replaying, steering
from ..ops.graph_builder import InvalidOperator
from ..reproducer.folder import load_manifest
from ..results import Finding
from .generation import Generated, Target, generate
from .steering import Attempt

_CASES = 12
_RETRIES = 6


def smaller_model(
    attempt: Attempt, finding: Finding, backend: BackendSpec, pool: Pool, seed: int, values: str, until: float
) -> Graph | None:
    """Returns a smaller model with the same fault, if one is found before `until` on the monotonic clock."""
    calls = shrink_calls(finding.kind) // 2  # halved, because each call also generates a model
    if attempt.is_emptied:  # its choices give the model with elements
        return None
    if not calls or time.monotonic() > until or not finding.repro or finding.operator is None:
        return None
    manifest = load_manifest(Path(finding.repro))
    if manifest.check not in (Bounds.name, Failures.name, Paths.name) or manifest.lane.name != backend.name:
        return None
    check = manifest.restored(lambda saved: pool.lane(backend, saved.path), Path(finding.repro))

    def shows(generated: Generated) -> bool:
        nonlocal calls
        if (calls := calls - 1) < 0 or time.monotonic() > until:
            raise search.Exhausted
        try:
            source = CaseSource(generated.graph, seed=seed, values=values)
            cases = [replace(case, extreme=values == "extreme") for case in islice(source, _CASES)]
            violation = check.violation(Model(generated.graph), cases)
            is_same = violation is not None and violation.kind is finding.kind
            return is_same and not (
                violation and violation.failure and not is_valid(generated.graph, violation.cases)
            )
        except InternalError:  # as when a runtime has damaged its worker's memory
            pool.retire()
        except DifftestError:
            pass
        return False

    def remade(targets: Sequence[Target], numbers: Sequence[int]) -> Generated | None:
        with contextlib.suppress(InvalidOperator):
            return generate(attempt.format, targets, replaying(numbers))
        return None

    with contextlib.suppress(search.Exhausted, InvalidOperator):
        targets, start = attempt.targets, attempt.generated
        names = {item.name for item in finding.part or [finding.operator]}
        culprits = tuple(dict.fromkeys(item for item in start.targets if names & set(item[0].split("+"))))
        if len(targets) > len(culprits) > 0:  # regenerate them: their sizes came from the other operators
            fresh = (
                generate(attempt.format, culprits, steering(Random(at), Counter())) for at in range(_RETRIES)
            )
            if not (found := next(filter(shows, fresh), None)):
                return None
            targets, start = culprits, found
        numbers = search.minimise(
            start.numbers, lambda numbers: bool((made := remade(targets, numbers)) and shows(made))
        )
        return (remade(targets, numbers) or start).graph
    return None
