"""The five checks of an ExecuTorch program's methods. method_calls.py has what runs in the worker."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from ...cases.case import Case
from ...formats.graph import Graph, Subgraph, Tensor
from ...lanes.outcome import Failure
from ...lanes.pool import Pool
from ...ops.sharing import shareable_ports
from ...results import CheckStatus, Kind, MethodCheck
from ..check import Check, Fault, Script, Tester
from ..observations import LaneRecord, Observations, Trial
from ..violation import Violation
from .method_calls import MethodFacts, check_in_worker, require_method_check

_ROUNDS = 4  # calls of each method, where one follows from another
_SAMPLES_FOR_SHAPES = 16
_SHARED_STATE_ARENA = 2  # where an export with `share_mutable_buffers` plans them

Plan = list[tuple[Case, ...]] | str  # sequences of calls, or why the check does not apply


class _MethodCheck(Check):
    chooses_cases = True

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Fault]:
        for record in seen.lanes.values():
            for result, cases in record.method_checks:
                if result.name == cls.name and cases:
                    violation = Violation(Kind.METHOD_CHECK, cases, result.reason)
                    yield cls.fault_of(record, violation, Trial(cases, {}))

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        status, reason = self._status(on, cases)
        on.obstacle = reason if status is CheckStatus.NOT_RUN else None
        return Violation(Kind.METHOD_CHECK, tuple(cases), reason) if status is CheckStatus.FAILED else None

    def _status(self, on: Tester, cases: Sequence[Case]) -> tuple[CheckStatus, str]:
        first = 0 if self.lane.backend.runs_signatures else cases[0].subgraph
        facts = {number - first: item for number, item in method_facts(on.graph).items()}
        answer = on.loaded.execute(check_in_worker, cases, self.name, facts)
        if isinstance(answer, Failure):
            plain = [answer] if answer.at_load else [outcome.failure for outcome in on.loaded.run(cases)]
            if failure := next(filter(None, plain), None):
                return CheckStatus.NOT_RUN, f"an ordinary call failed: {failure.message}"
            if self._is_refusal(answer):
                return CheckStatus.PASSED, ""
            return CheckStatus.FAILED, f"it {answer.message}"

        def named(found: re.Match[str]) -> str:
            bodies, number = on.graph.subgraphs, first + int(found[1])
            return f'method "{bodies[number].name}"' if number < len(bodies) else found[0]

        return CheckStatus(answer[0]), re.sub(r"\bmethod (\d+)", named, answer[1])

    def _is_refusal(self, death: Failure) -> bool:
        return False

    def describe(self, violation: Violation, at: str) -> str:
        return f"fails the {self.name} check: {violation.detail}"

    def identity(self, kind: Kind, operator: str) -> tuple[str, ...]:
        return kind.value, operator, self.name

    def script(self, graph: Graph, violation: Violation) -> Script:
        facts = {number: tuple(item) for number, item in method_facts(graph).items()}
        return require_method_check, {"name": self.name, "facts": facts}


class Metadata(_MethodCheck):
    name = "metadata"


class Primitive(_MethodCheck):
    name = "primitive"

    def _is_refusal(self, death: Failure) -> bool:
        """This check wants a bad call refused, and ExecuTorch's runner programs refuse by aborting."""
        return self.lane.backend.is_command and death.signal == "SIGABRT"


class Aliasing(_MethodCheck):
    name = "aliasing"


class Move(_MethodCheck):
    name = "move"


class Isolation(_MethodCheck):
    name = "isolation"

    def entry_for_script(self, cases: Sequence[Case]) -> int:
        return 0


METHOD_CHECKS = (Metadata, Primitive, Aliasing, Move, Isolation)


def run_method_checks(
    record: LaneRecord, plans: Mapping[type[_MethodCheck], Plan]
) -> Iterator[tuple[MethodCheck, tuple[Case, ...]]]:
    """Yields the result of each check on one lane, with the calls that failed, if any did."""
    lane = record.lane
    with lane.open(record.model) as loaded:
        refusal = loaded.load() and "it did not load the program"
        for kind, plan in plans.items():
            if kind is Isolation and not lane.backend.runs_signatures and not isinstance(plan, str):
                plan = "it loads each method as a program of its own"
            plan, failing = refusal or plan, tuple[Case, ...]()
            result = (CheckStatus.NOT_RUN, plan) if isinstance(plan, str) else (CheckStatus.PASSED, "")
            test = Tester(kind(lane), loaded, loaded, contextlib.ExitStack())
            for cases in () if isinstance(plan, str) else plan:
                if violation := test(cases):
                    result, failing = (CheckStatus.FAILED, violation.detail), cases
                    break
                result = (CheckStatus.NOT_RUN, test.why_untested) if test.obstacle else result
            yield MethodCheck(kind.name, *result), failing


def method_facts(graph: Graph) -> dict[int, MethodFacts]:
    def roles(tensors: Sequence[Tensor]) -> tuple[str, ...]:
        return tuple(
            "primitive" if tensor.is_primitive else "dynamic" if tensor.dynamic_axes else "static"
            for tensor in tensors
        )

    return {
        number: MethodFacts(
            roles(body.input_tensors),
            roles(body.output_tensors),
            any(tensor.is_variable for tensor in body.tensors),
            shareable_ports(body),
        )
        for number, body in enumerate(graph.subgraphs)
    }


def method_plans(graph: Graph, samples: Callable[[int], list[Case]]) -> dict[type[_MethodCheck], Plan]:
    if graph.format != "pte":
        return {}
    facts = method_facts(graph)
    has_state = len(facts) > 1 and any(item.keeps_state for item in facts.values())
    may_share = any(item.shareable for item in facts.values())
    each = _SAMPLES_FOR_SHAPES if may_share else _ROUNDS if has_state else 2
    calls: dict[int, list[Case]] = {}
    for case in samples(each * len(facts)):
        calls.setdefault(case.subgraph, []).append(case)
    traced = [
        number
        for number in calls
        if any(tensor.is_primitive and tensor.size for tensor in graph.subgraphs[number].input_tensors)
    ]
    growing = [_growing(cases, facts[at].shareable[0]) for at, cases in calls.items() if facts[at].shareable]
    rounds = [case for turn in range(_ROUNDS) for cases in calls.values() for case in cases[turn : turn + 1]]
    isolation: Plan = [_sequence(rounds)]
    if len(calls) < 2 or not has_state:
        isolation = "the program has one method" if len(facts) < 2 else "no two methods have state to lose"
    elif shares_state(graph):
        isolation = "the program's methods share their state by design"
    return {
        Metadata: [_sequence(cases[:1]) for cases in calls.values()],
        Primitive: [_sequence(calls[at][:1]) for at in traced] or "no method has a primitive input",
        Aliasing: growing or "no method has an output that the caller may put in an input's buffer",
        Move: [_sequence(cases[: 1 + facts[at].keeps_state]) for at, cases in calls.items()],
        Isolation: isolation,
    }


def _sequence(cases: Sequence[Case]) -> tuple[Case, ...]:
    return tuple(replace(case, fresh=not place) for place, case in enumerate(cases))


def _growing(cases: Sequence[Case], position: int) -> tuple[Case, ...]:
    """Two calls for each size of this input, the smallest first."""
    by_size: dict[int, list[Case]] = {}
    for case in cases:
        by_size.setdefault(case.inputs[position].size, []).append(case)
    return _sequence([case for size in sorted(by_size) for case in by_size[size][:2]])


def shares_state(graph: Graph) -> bool:
    def shared(body: Subgraph) -> set[object]:
        places = (tensor.extras.get("placement") for tensor in body.tensors if tensor.is_variable)
        return {place for place in places if place and place.arena == _SHARED_STATE_ARENA}

    return any(one & other for one, other in combinations(map(shared, graph.subgraphs), 2))
