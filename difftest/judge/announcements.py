"""Says what is already certain of the faults, before the long work of reducing them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..results import Kind, Reason
from .causes import is_explained
from .check import Fault
from .naming import name_operator, operator_ref
from .observations import Observations


def announcements(faults: Sequence[Fault], seen: Observations) -> Iterator[str]:
    """Yields a phrase for the first fault of each backend, since a later one may have the same cause.

    No phrase holds a tensor's value or a runtime's message, so a public log may show it.
    """
    backends = set()
    for place, fault in enumerate(faults):
        backend = fault.lanes[0].backend
        if backend in backends or fault.check.chooses_cases or is_explained(fault, faults[:place]):
            continue  # a fault whose check chooses the cases is not reduced, so its finding comes at once
        backends.add(backend)
        kinds = {item.violation.kind for item in faults if item.lanes[0].backend == backend}
        # Of unstable outputs and wrong values, only the one that reproduces better becomes a finding.
        is_open = Kind.UNSTABLE in kinds and len(kinds) > 1
        yield f"a fault on {backend}" if is_open else _phrase(fault, seen)


def _phrase(fault: Fault, seen: Observations) -> str:
    check, kind, site = fault.check, fault.violation.kind, fault.blame.site
    if check.other:  # which of the two is at fault may be known only later
        return f"a fault on {check.lane.name} or {check.other.name} ({kind})"
    phrase = f"a fault on {fault.lanes[0]} ({kind})"
    if site is None or fault.blame.reason is Reason.ANY_MODEL or check.lane.name not in seen.lanes:
        return phrase
    operator = replace(operator_ref(seen.lanes[check.lane.name].model.graph, site), node="")
    return f"{phrase}, first seen at {name_operator(operator)}"
