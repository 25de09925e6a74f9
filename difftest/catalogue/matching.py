"""Finds the entry that explains a finding."""

from __future__ import annotations

import contextlib
import importlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np

from ..cases.case import Case
from ..cases.generation import case_source
from ..errors import UnsupportedError
from ..formats.graph import Graph
from ..judge.check import Counterexample
from ..judge.violation import Violation
from ..results import Kind
from .entry import RUNTIMES, Entry, Shows
from .symptom import Symptom

_MOST_OPERATORS = 12  # of a part in which any operator may be the cause
_OTHER_CASES = 6


@cache
def entries() -> dict[str, Entry]:
    modules = (importlib.import_module(f".{name.replace('-', '_')}", __package__) for name in RUNTIMES)
    return {entry.name: entry for module in modules for entry in module.ENTRIES}


def explained(found: Counterexample) -> Counterexample:
    """Returns it with its entry. If the same part fails in another way too, returns that fault instead."""
    lane = found.check.lane
    if not found.lanes or found.lanes[0] != lane.name or found.cause or found.is_disputed:
        return found
    entry = _entry_for(found, found.violation)
    if entry is None:
        return found
    if not found.violation.failure and found.violation.kind is Kind.WRONG_VALUE:
        for violation in _other_violations(found):
            if _entry_for(found, violation) is None:
                return replace(found, violation=violation, unshrunk=None)
    return replace(found, defect=entry.reported())


def _other_violations(found: Counterexample) -> Iterator[Violation]:
    """A known fault must not hide another one in the same kernel, so the part runs on more cases."""
    graph, cases = found.model.graph, list[Case]()
    if found.unshrunk:
        yield found.unshrunk
    with contextlib.suppress(UnsupportedError):
        if _is_small(graph) and not graph.is_stateful:
            cases = list(
                islice(case_source(graph, seed=0, values="ordinary", ranges={}, shapes={}), _OTHER_CASES)
            )
    with found.check.on(found.model) as test:
        for case in cases:
            if (violation := test([case])) and violation.kind is Kind.WRONG_VALUE:
                yield violation


def _is_small(graph: Graph) -> bool:
    return sum(len(body.operators) for body in graph.subgraphs) <= _MOST_OPERATORS


def _entry_for(found: Counterexample, violation: Violation) -> Entry | None:
    lane, graph = found.check.lane, found.model.graph
    sites = [site for site, _ in graph.operators()]
    if not _is_small(graph):
        sites = [site for site in sites if found.origin(site) == found.site] or sites[:1]
    symptoms = [Symptom(graph, site, violation, lane.layout, lane.processor) for site in sites]
    for entry in candidates(lane.backend.name, symptoms):
        if not entry.is_proven_by_workaround:
            return entry
        with lane.with_option(*entry.workaround.option.split("=")), found.check.on(found.model) as test:
            if test(violation.cases) is None and test.obstacle is None:
                return entry
    return None


def candidates(backend: str, symptoms: Sequence[Symptom]) -> Iterator[Entry]:
    """A GPU's backend leaves some operators to its runtime's CPU kernels, so their entries count too."""
    name = backend.partition("@")[0]
    own = (entry for entry in entries().values() if entry.runtime in (name, name.partition("-")[0]))
    for entry in sorted(own, key=lambda entry: entry.backend != name):
        if any(_fits(entry, symptom) for symptom in symptoms):
            yield entry


def _fits(entry: Entry, symptom: Symptom) -> bool:
    is_misshapen = symptom.violation.kind in (Kind.WRONG_SHAPE, Kind.WRONG_DTYPE)
    shows = Shows.FAILURE if symptom.fails else Shows.SHAPE if is_misshapen else Shows.VALUES
    if shows not in entry.shows or not re.fullmatch(
        entry.operators, re.sub(r".*(::|\.)", "", symptom.operator.name)
    ):
        return False
    # The operator may lack what the entry asks about, such as a second operand.
    with np.errstate(all="ignore"), contextlib.suppress(LookupError, ValueError, TypeError):
        return bool(np.all(entry.when(symptom)))
    return False
