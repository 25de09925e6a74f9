"""the judge benchmark's kernel faults that a hunt finds, given only the faulty backend"""

# Faults in different kernels share a backend, and so a hunt. Each hunt has one core, and ends when it has
# found them all or after DIFFTEST_HUNT_SECONDS (default 300). DIFFTEST_FAULTS chooses faults by pattern.
# A hunt generates only the format that its faults are in. The backend takes the others too, but hands them
# unchanged to other runtimes.

from __future__ import annotations

import contextlib
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

from difftest.formats.files import read_model
from difftest.hunt.run import TIMEOUT, HuntConfig, run_hunt
from difftest.options import Options
from difftest.results import Kind, ModelResult, Verdict
from difftest.runner.job import Observer

from . import NotRunError, Ratio
from .planted.catalogue import BASIC, write_script
from .planted.fault import Fault
from .planted.node import nodes
from .planted.runtime import Several
from .planted.subjects import build

MOST_OPERATORS = 3
_MOST_FAULTS = 20  # in one backend; with more, the time goes into reducing them


def measure() -> Iterator[Ratio]:
    patterns = (os.environ.get("DIFFTEST_FAULTS") or "*").split(",")
    faults = [
        fault
        for name, fault in BASIC.items()
        if fault.is_kernel and fault.path == "copy" and any(fnmatch(name, pattern) for pattern in patterns)
    ]
    if not faults:
        raise NotRunError(f"no kernel fault is named {patterns[0]}")
    found: dict[str, float] = {}
    groups = [[fault.name for fault in group] for group in _groups(faults)]
    with ProcessPoolExecutor(Options().job_count, multiprocessing.get_context("spawn")) as pool:
        for group, seconds in zip(groups, pool.map(_hunt, groups), strict=True):
            missed = ", ".join(name for name in group if name not in seconds) or "none"
            slowest = max(seconds.values(), default=0)
            print(
                f"  {len(seconds)} of {len(group)}, the last after {slowest:.0f} s; missed: {missed}",
                flush=True,
            )
            found |= seconds
    name = f"found and reduced ({len(found)} of {len(faults)})"
    yield Ratio(name, len(found) / len(faults), at_least=0.8)


def _groups(faults: Sequence[Fault]) -> list[list[Fault]]:
    """No two of a group can stand in one operator with one dtype."""
    struck = {fault.name: list(filter(fault.when, nodes(build(fault.model).graph()))) for fault in faults}

    def clash(first: Fault, second: Fault) -> bool:
        kernels = {(node.name, node.scheme) for node in struck[first.name]}
        return any((node.name, node.scheme) in kernels or first.when(node) for node in struck[second.name])

    groups: list[list[Fault]] = []
    for fault in faults:
        free = (
            group
            for group in groups
            if len(group) < _MOST_FAULTS
            and not any(clash(fault, other) or clash(other, fault) for other in group)
        )
        if group := next(free, None):
            group.append(fault)
        else:
            groups.append([fault])
    return groups


class _AllFound(Exception):
    pass


class _Scorer(Observer):
    def __init__(self, names: Sequence[str]) -> None:
        self.seconds: dict[str, float] = {}
        self._names = names
        self._backend = Several.of([BASIC[name] for name in names])
        self._began = time.monotonic()

    def finished(self, result: ModelResult) -> None:
        for finding in (item for item in result.findings if item.repro and item.operator):
            part = list(nodes(read_model(next(Path(finding.repro).glob("model.*")))))
            fault = self._backend.twist_at(part[-1])
            if not isinstance(fault, Fault) or len(part) > MOST_OPERATORS:
                continue
            # A fault's own code may trip over a model that it was not written for, which counts for nothing.
            is_fatal = finding.kind.verdict is Verdict.CRASH
            if is_fatal == fault.is_fatal and (finding.kind is not Kind.ERROR or fault.name == "error"):
                self.seconds.setdefault(fault.name, time.monotonic() - self._began)
        if len(self.seconds) == len(self._names):
            raise _AllFound


def _hunt(names: Sequence[str]) -> dict[str, float]:
    scorer, seconds = _Scorer(names), float(os.environ.get("DIFFTEST_HUNT_SECONDS") or 300)
    formats = sorted({build(BASIC[name].model).graph().format for name in names})
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(_AllFound):
        script = write_script("faulty", Path(folder), together=names)
        options = Options(backends=[str(script)], seed=1, jobs=1, timeout=TIMEOUT, out=Path(folder, "out"))
        # A finding that is probably the same as an earlier one is not announced, but it is in the result.
        for model in run_hunt(HuntConfig(seconds, formats=formats), options, scorer).models:
            scorer.finished(model)
    return scorer.seconds
