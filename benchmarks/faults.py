"""planted faults that are found and rightly blamed, and false alarms, beside two fixed tolerances"""

# DIFFTEST_FAULTS chooses faults and healthy models by name: a list of patterns, as in `fused-*,mlp.int8`.
# The basic set has TFLite kernels and small graphs. The advanced set has `graph-*`, which need a whole deep
# graph in TFLite, ONNX or ExecuTorch, and `kernel-*`, in hybrid and recurrent kernels.
# DIFFTEST_FAULTS_OUT names a new folder in which to keep their models, scripts and reproducers.

from __future__ import annotations

import multiprocessing
import os
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from difftest.formats.files import read_model
from difftest.options import DEFAULT_CASES, Options
from difftest.results import ModelResult, Verdict, worst

from . import NotRunError, Ratio
from .planted import direct
from .planted.catalogue import BASIC, FAULTS
from .planted.engines import BACKENDS, is_installed
from .planted.examination import (
    BASIC_MODELS,
    HEALTHY_MODELS,
    SEED,
    accused,
    examine,
    examine_healthy,
    format_of,
    reproducer_flaws,
    saved,
)


@dataclass(frozen=True)
class Mark:
    """For one fault, or one correct backend on one model."""

    name: str
    is_fault: bool
    alarm: bool = False
    blamed: bool = False
    findings: int = 0
    broken_reproducers: int = 0
    rules: tuple[str, ...] = ()  # the fixed rules that raise an alarm
    outcome: str = ""  # where a fault shows, or a correct backend's verdict
    is_valid: bool = False  # the fault shows somewhere, or the correct backend was compared
    remarks: list[str] = field(default_factory=list)


def measure() -> Iterator[Ratio]:
    names = _chosen([*FAULTS, *HEALTHY_MODELS], os.environ.get("DIFFTEST_FAULTS") or "*")
    formats = {name: format_of(FAULTS[name].model if name in FAULTS else name) for name in names}
    names = [name for name in names if is_installed(formats[name])]
    sets: dict[str, list[Mark]] = {"basic": [], "advanced": []}
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(Options().job_count, context) as pool:
        folder = Path(os.environ.get("DIFFTEST_FAULTS_OUT") or scratch).absolute()
        if taken := [name for name in names if (folder / name).exists()]:
            raise NotRunError(f"{folder / taken[0]} exists, and its remembered cases would help the judge")
        print(f"  {'':<52}{'alarm':<7}{'blamed':<8}{'findings':<10}{'fixed rules':<13}shows in, or verdict")
        for name, batch in zip(names, pool.map(partial(_marks, folder), names), strict=True):
            for mark in batch:
                print(_row(mark), flush=True)
            sets["basic" if name in BASIC or name in BASIC_MODELS else "advanced"] += batch
    for title, marks in sets.items():
        yield from (replace(ratio, name=f"{title}: {ratio.name}") for ratio in totals(marks))
    if missing := sorted({BACKENDS[format] for name, format in formats.items() if name not in names}):
        raise NotRunError(f"{len(formats) - len(names)} faults and models need {' and '.join(missing)}")


def _chosen(names: list[str], patterns: str) -> list[str]:
    for pattern in patterns.split(","):
        if not any(fnmatch(name, pattern) for name in names):
            raise NotRunError(f"no fault or healthy model is named {pattern}")
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns.split(","))]


def totals(marks: Sequence[Mark]) -> Iterator[Ratio]:
    if faults := [mark for mark in marks if mark.is_fault]:
        count, findings = len(faults), sum(mark.findings for mark in faults)
        found, blamed = sum(mark.alarm for mark in faults), sum(mark.blamed for mark in faults)
        yield Ratio("faults that change something", sum(m.is_valid for m in faults) / count, at_least=1)
        yield Ratio(f"found ({found} of {count})", found / count, at_least=0.95)
        yield Ratio(f"rightly blamed ({blamed} of {count})", blamed / count, at_least=0.9)
        if found:
            yield Ratio(
                "found as exactly one finding", sum(m.findings == 1 for m in faults) / found, at_least=1
            )
            working = findings - sum(mark.broken_reproducers for mark in faults)
            yield Ratio(f"working reproducers ({working} of {findings})", working / findings, at_least=1)
        yield from _rule_totals("found", faults)
    if controls := [mark for mark in marks if not mark.is_fault]:
        count, alarms = len(controls), sum(mark.alarm for mark in controls)
        yield Ratio("controls that were compared", sum(m.is_valid for m in controls) / count, at_least=1)
        yield Ratio(f"no false alarm ({count - alarms} of {count})", 1 - alarms / count, at_least=1)
        yield Ratio("controls undecided", sum(m.outcome == Verdict.UNDECIDED for m in controls) / count)
        yield from _rule_totals("false alarms", controls)


def _rule_totals(what: str, marks: Sequence[Mark]) -> Iterator[Ratio]:
    for rule, limits in direct.RULES.items():
        alarms = sum(rule in mark.rules for mark in marks)
        name = f"{what}, atol {limits['atol']:g} rtol {limits['rtol']:g} ({alarms})"
        yield Ratio(name, alarms / len(marks))


def _marks(folder: Path, name: str) -> list[Mark]:
    try:
        return [_fault_mark(name, folder / name)] if name in FAULTS else _control_marks(name, folder / name)
    except Exception:  # counts as a failure, and the others still run
        return [
            Mark(name, name in FAULTS, outcome="RAISED", remarks=traceback.format_exc().splitlines()[-8:])
        ]


def _fault_mark(name: str, folder: Path) -> Mark:
    fault = FAULTS[name]
    model = saved(fault.model, folder)
    answer = examine(fault, model, folder)
    result, effect = answer.result, direct.effect_of(fault, model, SEED, DEFAULT_CASES)
    if fault.is_fatal:  # no tolerance is needed to see that
        rules = tuple(direct.RULES) if effect else ()
    else:
        rules = direct.alarmed_rules(name, model, direct.cases_of(read_model(model), SEED, DEFAULT_CASES))
    flaws = [reproducer_flaws(finding) for finding in result.findings]
    remarks = [flaw for some in flaws for flaw in some]
    if not answer.is_blamed or len(result.findings) != 1:
        expected = sorted(map(tuple, answer.culprits)) or "no operator"
        remarks += [f"{result.verdict}; to blame: {expected} on {fault.path}", *_accusations(result)]
    return Mark(
        name,
        is_fault=True,
        alarm=answer.is_found,
        blamed=answer.is_blamed,
        findings=len(result.findings),
        broken_reproducers=sum(map(bool, flaws)),
        rules=rules,
        outcome=effect or "NOTHING",
        is_valid=bool(effect),
        remarks=remarks,
    )


def _control_marks(name: str, folder: Path) -> list[Mark]:
    model = saved(name, folder)
    backends, result = examine_healthy(model, folder)
    cases = direct.cases_of(read_model(model), SEED, DEFAULT_CASES)
    marks = []
    for backend in backends:
        against = [item for item in result.comparisons_of(backend) if item.baseline.startswith("reference")]
        verdict = worst(item.verdict for item in against)
        marks.append(
            Mark(
                f"{name} {backend}",
                is_fault=False,
                alarm=backend in accused(result) or verdict.failed,
                findings=sum(finding.lane.startswith(f"{backend}:") for finding in result.findings),
                rules=direct.alarmed_rules(backend, model, cases) if verdict.compared else (),
                outcome=verdict,
                is_valid=verdict.compared,
                remarks=[item.reason for item in against if item.reason and verdict != Verdict.ROUNDING],
            )
        )
    marks[-1].remarks.extend(_accusations(result))
    return marks


def _accusations(result: ModelResult) -> list[str]:
    return [f"{finding.kind}: {finding.summary}" for finding in result.findings]


def _row(mark: Mark) -> str:
    if mark.is_fault:
        alarm, blamed = ("yes", "yes" if mark.blamed else "WRONG") if mark.alarm else ("MISS", "-")
    else:
        alarm, blamed = "FALSE" if mark.alarm else "no", "-"
    row = f"  {mark.name:<52}{alarm:<7}{blamed:<8}{mark.findings:<10}{' '.join(mark.rules) or '-':<13}"
    return "\n      ".join([row + mark.outcome, *mark.remarks])
