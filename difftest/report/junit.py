"""The JUnit report. It has a failure when the exit status is 1, and else an error when it is 2."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from ..results import ModelResult, Result, Verdict
from .answer import model_lines
from .conversion import conversion_lines
from .overview import Cell, Standing, row_of
from .text import (
    finding_lines,
    judged_cell,
    precision_remark,
    printable,
    resolution_cell,
    unjudged_lines,
)
from .wording import line, transition

_INCONCLUSIVE = (Verdict.UNDECIDED, Verdict.UNSUPPORTED)
_WHOLE_MODEL = "model"  # the name of a case that belongs to no backend


@dataclass(frozen=True)
class _Case:
    name: str
    element: str  # "failure", "error", "skipped", or "" for a pass
    kind: str
    message: str
    details: Sequence[str] = ()


def render(result: Result) -> str:
    root = ElementTree.Element("testsuites", name="difftest")
    suite = ElementTree.SubElement(root, "testsuite", name="difftest")
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in (("seed", str(result.seed)), *result.versions.items()):
        ElementTree.SubElement(properties, "property", name=line(name), value=line(value))
    for model in result.models:
        cases = _cases(model, result.strict)
        for case in cases:
            _add(suite, model.path, case, model.seconds / len(cases))
    for problem in result.problems:
        _add(suite, "difftest", _Case(problem, "error", "incomplete", problem), 0)
    for change in result.history.lost_coverage if result.history and result.fails_for_coverage else ():
        _add(suite, "difftest", _Case(change.subject, "failure", "lost coverage", transition(change)), 0)
    for totals in (root, suite):
        for name, path in (("tests", ""), ("failures", "/failure"), ("errors", "/error")):
            totals.set(name, str(len(suite.findall(f"testcase{path}"))))
        totals.set("time", f"{sum(model.seconds for model in result.models):.3f}")
    suite.set("skipped", str(len(suite.findall("testcase/skipped"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _add(suite: ElementTree.Element, path: str, case: _Case, seconds: float) -> None:
    # `printable` also escapes every character that XML 1.0 forbids.
    names = {"classname": printable(path), "name": printable(case.name), "time": f"{seconds:.3f}"}
    parent = ElementTree.SubElement(suite, "testcase", names)
    if case.element:
        message = line(f"{case.kind}: {case.message}" if case.message else case.kind)
        child = ElementTree.SubElement(parent, case.element, type=case.kind, message=message)
        child.text = "\n".join(map(line, case.details)) or message
    else:
        ElementTree.SubElement(parent, "system-out").text = "\n".join(map(line, (case.kind, *case.details)))


def _cases(model: ModelResult, strict: bool) -> list[_Case]:
    row = row_of(model)
    cases = [_backend_case(model, backend, cell, strict) for backend, cell in row.cells.items()]
    refused = strict and not model.comparisons and model.verdict in _INCONCLUSIVE
    element = "failure" if refused else _element(row.standing)
    if not cases or (element in ("failure", "error") and all(case.element != element for case in cases)):
        cases.append(_Case(_WHOLE_MODEL, element, row.standing.value, row.reason, model_lines(model)))
    return cases


def _element(standing: Standing) -> str:
    if standing.failed:
        return "failure"
    return "error" if standing is Standing.ERROR else "" if standing.passed else "skipped"


def _backend_case(model: ModelResult, backend: str, cell: Cell, strict: bool) -> _Case:
    details = list(_details(model, backend, cell))
    doubts = [item for item in model.comparisons_of(backend) if item.shortfall]
    if strict and doubts and not cell.standing.failed:
        return _Case(
            backend,
            "failure",
            doubts[0].verdict.value,
            f"{doubts[0].shortfall.removeprefix(f'{doubts[0].verdict}: ')} (--strict)",
            details,
        )
    excuse = f" ({cell.findings[0].known})" if cell.standing is Standing.KNOWN and cell.findings else ""
    return _Case(backend, _element(cell.standing), cell.standing.value, cell.reason + excuse, details)


def _details(model: ModelResult, backend: str, cell: Cell) -> Iterator[str]:
    if cell.is_partial:
        yield f"in part: {cell.reason}"
    if cell.standing.failed and not cell.findings:
        yield from model_lines(model)
        return
    for finding in cell.findings:
        yield from finding_lines(finding)
    for item in model.comparisons_of(backend):
        reason = f": {item.reason}" if item.reason and not cell.findings else ""
        judged = f", {judged_cell(item)} operators judged" if judged_cell(item) else ""
        judged += f", resolution {resolution_cell(item)}" if resolution_cell(item) else ""
        yield f"{item.candidate} against {item.baseline}: {item.verdict}{judged}{reason}"
    yield from (text for item in model.comparisons_of(backend) for text in conversion_lines(item))
    yield from unjudged_lines(model.comparisons_of(backend))
    for lane in model.lanes:
        if lane.backend == backend and lane.precision:
            yield f"{lane.name} {precision_remark(lane)}"
    yield from (f"{name} is held to the user's bound of {bound:g}" for name, bound in model.bounds.items())
    yield from (f"warning: {warning}" for warning in model.warnings)
