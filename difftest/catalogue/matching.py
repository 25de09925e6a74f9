"""Finds the entry that explains a finding."""

from __future__ import annotations

import contextlib
import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..cases.generation import cases_of_small
from ..deadline import OutOfTime
from ..errors import InternalError, UndefinedError, UnsupportedError
from ..formats.graph import Graph
from ..judge.check import Fault
from ..judge.violation import Violation
from ..lanes.lane import Lane
from ..results import Defect, Kind, Reason
from .entry import RUNTIMES, Entry, Shows, Workaround
from .symptom import Symptom

_MODULES = (
    *(name.replace("-", "_") for name in RUNTIMES),
    "litert_quantized",
    "mnn_tflite",
    "openvino_onnx",
    "openvino_quantized",
)
_MOST_OPERATORS = 12  # of a part in which any operator may be the cause
OTHER_CASES = 6
# The operator may lack what an entry asks about, such as a second operand. And the reference's kernels are
# not written for the changed models on which an entry predicts.
_UNANSWERABLE = (LookupError, ValueError, TypeError, UndefinedError, UnsupportedError, InternalError)


class Match(NamedTuple):
    entry: Entry
    is_certain: bool

    def reported(self) -> Defect:
        return self.entry.reported(self.is_certain)


@cache
def entries() -> dict[str, Entry]:
    modules = (importlib.import_module(f".{name}", __package__) for name in _MODULES)
    return {entry.name: entry for module in modules for entry in module.ENTRIES}


# Matching on the symptoms alone, which needs no lane.


def matches(backend: str, symptoms: Sequence[Symptom], runtime: str = "") -> list[Match]:
    """Returns the entries that fit and are not contradicted, the certain ones first.

    A build of a runtime has its entries too: a GPU's, the browser's, or a script of that `runtime`.
    """
    name, found = runtime or backend.partition("@")[0], []
    for entry in entries().values():
        if entry.runtime in (name, name.partition("-")[0]):
            answers = {_ask(entry.signature, symptom) for symptom in symptoms if fits(entry, symptom)}
            if answers - {False}:
                found.append(Match(entry, True in answers))
    return sorted(found, key=lambda match: (not match.is_certain, match.entry.backend != name))


def fits(entry: Entry, symptom: Symptom) -> bool:
    """Whether the entry's cause can act on this operator, and show in this way."""
    shows = Shows.FAILURE if symptom.fails else Shows.SHAPE if symptom.is_misshapen else Shows.VALUES
    if symptom.violation.kind is Kind.CHANGED_OUTPUT:
        shows = Shows.LATER
    return shows in entry.shows and bool(
        re.fullmatch(entry.operators, symptom.name) and _ask(entry.when, symptom)
    )


def _ask(question: Callable[[Symptom], Any] | None, symptom: Symptom) -> bool | None:
    """Returns None if there is no answer. An array is true if all its elements are."""
    with np.errstate(all="ignore"), contextlib.suppress(*_UNANSWERABLE):
        if question is not None and (answer := question(symptom)) is not None:
            return bool(np.all(answer))
    return None


def best(found: Sequence[Match], mends: Callable[[Workaround], bool | None]) -> Match | None:
    """Returns a certain match if there is one, or if a workaround proves one, and else one that may be.

    `mends` tries a workaround on the finding, and returns None if it cannot.
    """
    unsettled = []
    for match in found:
        if match.is_certain:
            return match
        is_mended = mends(match.entry.workaround) if match.entry.workaround.is_proof else None
        if is_mended:
            return Match(match.entry, True)
        if is_mended is None:
            unsettled.append(match)
    return next(iter(unsettled), None)


# Matching a fault. Only these functions know the judge.


def explained(fault: Fault) -> tuple[Fault, Defect | None]:
    """Returns the fault with its entry. If its part also fails in a less explained way, returns that instead.

    Once time is up, the symptoms alone decide. It never raises OutOfTime.
    """
    blame = fault.blame
    if fault.lanes[0] != fault.check.lane.name or blame.reason is Reason.MEMORY_PLAN or blame.is_disputed:
        return fault, None
    match = _match(fault)
    if match and fault.violation.kind is Kind.WRONG_VALUE and not fault.baseline:
        with contextlib.suppress(OutOfTime):
            for violation in _other_violations(fault):
                other = replace(fault.showing(violation), unshrunk=None)
                if (own := _match(other)) is None:
                    return other, None
                if match.is_certain and not own.is_certain:
                    fault, match = other, own
    return fault, match.reported() if match else None


def symptoms_of(fault: Fault) -> list[Symptom]:
    lane, example, graph = fault.check.lane, fault.example, fault.example.model.graph
    sites = [site for site, _ in graph.operators()]
    if not _is_small(graph):
        sites = [site for site in sites if example.in_model(site) == fault.blame.site] or sites[:1]
    return [
        Symptom(graph, site, fault.violation, lane.layout, lane.processor, lane.threads) for site in sites
    ]


def _match(fault: Fault) -> Match | None:
    backend = fault.check.lane.backend
    return best(matches(backend.name, symptoms_of(fault), backend.runtime), partial(_mends, fault))


def _mends(fault: Fault, workaround: Workaround) -> bool | None:
    if not fault.reproduces:  # it would pass without the workaround too
        return None
    with contextlib.suppress(OutOfTime), _lane_with(workaround, fault.check.lane) as lane:
        if lane is not None:
            with replace(fault.check, lane=lane).on(fault.example.model) as test:
                is_mended = test(fault.violation.cases) is None
                return None if test.obstacle else is_mended
    return None


def _other_violations(fault: Fault) -> Iterator[Violation]:
    """A known fault must not hide another one in the same kernel, so the part runs on more cases."""
    if fault.unshrunk:
        yield fault.unshrunk
    with fault.check.on(fault.example.model) as test:
        for case in cases_of_small(fault.example.model.graph, OTHER_CASES):
            if (violation := test([case])) and violation.kind is Kind.WRONG_VALUE and not violation.tensor:
                yield violation


# Their parts that do not know the judge.


@contextlib.contextmanager
def _lane_with(workaround: Workaround, lane: Lane) -> Iterator[Lane | None]:
    """Gives the lane with the workaround's option or import path, or None if its backend lacks that."""
    name, _, value = workaround.option.partition("=")
    if name and lane.backend.takes_option(name):
        with lane.with_option(name, value):
            yield lane
    elif workaround.path in lane.backend.paths:
        with lane.variant(lane.backend, workaround.path) as other:
            yield other
    else:
        yield None


def _is_small(graph: Graph) -> bool:
    return sum(len(body.operators) for body in graph.subgraphs) <= _MOST_OPERATORS
