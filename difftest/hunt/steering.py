"""Chooses what to generate next for one backend, and learns from each result."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from ..ops.choices import steering
from ..ops.graph_builder import InvalidOperator
from ..results import Finding, Novelty, Verdict
from .emptying import with_empty_axis
from .generation import Generated, Target, can_follow, generate
from .state import BackendState, Record

_GRAPH_SIZES = (2, 2, 3, 3, 4, 4, 6, 6, 10, 16, 30)
_GRAPH_SHARE = 0.5
_EMPTY_SHARE = 0.15  # of the models of one generator
_FORMAT_TRIALS = 20  # a format is dropped after this many refusals, if the backend accepts another
_GENERATOR_TRIALS = 8
_SIBLINGS = ("tflite", "circle")


@dataclass(frozen=True)
class Attempt:
    format: str
    targets: tuple[Target, ...]  # as requested, including any that came out invalid
    generated: Generated
    is_emptied: bool = False  # an axis of the generated model has been set to 0


def family_of(format: str) -> str:
    """Circle shares TFLite's records, as it has the same operators."""
    return "tflite" if format == "circle" else format


def key_of(format: str, target: Target) -> str:
    return f"{family_of(format)} {target[0]} {target[1]}"


class Steering:
    def __init__(
        self,
        state: BackendState,
        targets: Mapping[str, list[Target]],
        admits: Callable[[Sequence[Target]], bool] = lambda made: True,
    ) -> None:
        """`targets` are by format. A model is tried only if `admits` accepts its operators."""
        self.state = state
        self.targets, self._admits = targets, admits
        self._options = Counter(state.options)
        state.options = self._options
        self._breadth = Counter(" ".join(name.split(" ")[:2]) for name in self._options)

    def next_attempt(self, random: Random) -> Attempt | None:
        """Returns the next model to try, or None once the backend has refused all that can be generated."""
        while choices := self._choices():
            format, first = max(choices, key=lambda choice: self._priority(*choice) * (1 + random.random()))
            if siblings := [other for other, target in choices if target == first and other != format]:
                format = random.choice([format, *siblings]) if format in _SIBLINGS else format
            targets = self._with_followers(format, first, random)
            for target in targets:
                self._record(format, target).uses += 1
            known = len(self._options)
            with contextlib.suppress(InvalidOperator):
                generated = generate(format, targets, steering(random, self._options))
                if not self._admits(generated.made):
                    raise InvalidOperator("it has an operator that is left out")
                self._breadth.update(" ".join(name.split(" ")[:2]) for name in list(self._options)[known:])
                is_sound = len(targets) == 1 and self._is_sound(format, first)
                if (
                    is_sound
                    and random.random() < _EMPTY_SHARE
                    and (graph := with_empty_axis(generated.graph, random))
                ):
                    return Attempt(format, targets, replace(generated, graph=graph), is_emptied=True)
                return Attempt(format, targets, generated)
            self._record(format, first).refused += 1
        return None

    def has_taken(self, format: str) -> bool:
        return bool(self.state.formats.get(format, Record()).ran)

    def _record(self, format: str, target: Target) -> Record:
        return self.state.generators.setdefault(key_of(format, target), Record())

    def _choices(self) -> list[tuple[str, Target]]:
        takes_some = any(map(self.has_taken, self.targets))
        return [
            (format, target)
            for format, targets in self.targets.items()
            if not (takes_some and _is_given_up(self.state.formats.get(format, Record()), _FORMAT_TRIALS))
            for target in targets
            if not _is_given_up(self._record(format, target), _GENERATOR_TRIALS)
        ]

    def _priority(self, format: str, target: Target) -> float:
        """Ranks a target: untried ones come first, then each gets turns by how many options it has."""
        record = self._record(format, target)
        if not record.uses:
            return 1e6 if target[1] == "float32" else 1e5
        # Targets with a finding get fewer turns: hitting the same cause again only costs time.
        dullness = 50 if record.is_fatal else 8 if record.findings else 1 if record.ran else 4
        return (4 + self._breadth[" ".join(target)]) / (record.uses * dullness)

    def _is_sound(self, format: str, target: Target) -> bool:
        record = self._record(format, target)
        return record.ran > 4 * record.refused and not record.findings

    def _with_followers(self, format: str, first: Target, random: Random) -> tuple[Target, ...]:
        if not self._is_sound(format, first) or random.random() > _GRAPH_SHARE:
            return (first,)
        usable = [
            item
            for item in self.targets[format]
            if can_follow(first[1], item[1]) and self._is_sound(format, item)
        ]
        weights = [self._priority(format, target) for target in usable]
        return (first, *random.choices(usable, weights, k=random.choice(_GRAPH_SIZES) - 1))

    def learn(self, attempt: Attempt, verdict: Verdict, findings: Sequence[Finding]) -> None:
        format, generated = attempt.format, attempt.generated
        self.state.verdicts[verdict] += 1
        # What a backend does with an empty tensor must not cost the operator its turns with others.
        targets = () if attempt.is_emptied else generated.targets
        generators = {target: self._record(format, target) for target in targets}
        operators = {
            made: self.state.operators.setdefault(key_of(format, made), Record()) for made in generated.made
        }
        whole = self.state.formats.setdefault(format, Record())
        if (
            not (verdict.compared or whole.ran)
            and format in _SIBLINGS
            and any(map(self.has_taken, _SIBLINGS))
        ):
            # The backend may be refusing the format, so the operator keeps its turn for the sibling format.
            whole.refused += 1
            for record in generators.values():
                record.uses -= 1
            return
        for records in ([whole], generators.values(), operators.values()):
            for record in records:
                record.ran += verdict.compared
                record.refused += not (verdict.compared or attempt.is_emptied) and len(records) == 1
        for finding in (item for item in findings if item.novelty in (None, Novelty.NEW, Novelty.SHARED)):
            blamed = finding.operator.name if finding.operator else ""
            for (name, _), record in (*generators.items(), *operators.items()):
                if blamed in name.split("+") or (not blamed and len(generators) == 1):
                    record.findings = tuple(dict.fromkeys((*record.findings, finding.fingerprint)))
                    record.is_fatal |= finding.kind.verdict is Verdict.CRASH


def _is_given_up(record: Record, trials: int) -> bool:
    return not record.ran and record.refused >= trials
