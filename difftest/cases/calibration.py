"""Narrows input domains until the reference gives defined, finite results on a few harsh probes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..formats.graph import Array, Tensor
from ..ops.inputs.domain import Domain
from .dry_run import DryRun, Validity
from .expansion import Slot, expand, fingerprint
from .recipes import Echo, Fill, Recipe, Sign

PROBES = (
    Recipe(1, Fill.UNIFORM),
    Recipe(2, Fill.UNIFORM, 10),
    Recipe(3, Fill.ZEROS),
    Recipe(4, Fill.UNIFORM, 10, Sign.POSITIVE, Echo.ALL),
    Recipe(5, Fill.UNIFORM, 10, Sign.NEGATIVE),
    Recipe(6, Fill.UNIFORM, -20),
    Recipe(7, Fill.SPECIALS),
    Recipe(8, Fill.HALVES, 2),
    Recipe(9, Fill.PAIRS),  # starts with the ends of the domain, which a few random elements may miss
)
_RUNAWAY_COST = 6  # how many dry runs of the budget a runaway one uses up


@dataclass(frozen=True)
class Restraint:
    most: float = math.inf
    sign: Sign = Sign.ANY
    least: float = 0.0

    def apply(self, tensor: Tensor, domain: Domain) -> Domain:
        if domain.given or domain.options or tensor.dtype in ("string", "bool"):
            return domain
        zero = 0 if tensor.quantization is None else int(tensor.quantization.zero_points[0])
        low = zero + self.least if self.sign is Sign.POSITIVE else -math.inf
        high = zero - self.least if self.sign is Sign.NEGATIVE else math.inf
        most = self.most if tensor.quantization is None else math.inf
        return domain.meet(Domain(low, high, self.least, most))


# The restraints to try, mildest first.
_LADDER = tuple(
    Restraint(most, sign, least)
    for sign in Sign
    for least in (0, 0.125)
    for most in (math.inf, 128, 32, 8, 3, 0.875)
)
Restraints = tuple[Restraint, ...]  # one for each input


@dataclass(frozen=True)
class Calibration:
    restraints: Restraints
    is_clean: bool  # every probe gave a clean dry run
    best: DryRun
    witness: Recipe  # the probe that gave the best dry run under the restraints


def calibrate(
    slots: Sequence[Slot], attempt: Callable[[Sequence[Array]], DryRun], budget: int
) -> Calibration:
    search = _Search(slots, attempt, budget)
    free = (Restraint(),) * len(slots)
    chosen = next(filter(search.passes, _candidates(len(slots))), None)
    if chosen is None:
        return search.best(max(search.trials, key=search.merit))
    for position in range(len(slots) if len(slots) > 1 else 0):  # try relaxing each input on its own
        old = chosen[position]
        milder = dict.fromkeys([Restraint(), Restraint(most=old.most), replace(old, most=math.inf)])
        options = [(*chosen[:position], one, *chosen[position + 1 :]) for one in milder]
        chosen = next(filter(search.passes, options), chosen) if chosen != free else chosen
    return search.best(chosen)


def _candidates(count: int) -> Iterator[Restraints]:
    for restraint in _LADDER:
        yield (restraint,) * count
    for most in (math.inf, 8):
        yield (Restraint(most, Sign.POSITIVE, 2),) * count
    for position in range(min(count, 4) if count > 1 else 0):  # keeps a difference of two inputs positive
        above, below = Restraint(8, Sign.POSITIVE, 0.125), Restraint(8, Sign.NEGATIVE)
        yield tuple(above if at == position else below for at in range(count))


class _Search:
    def __init__(
        self, slots: Sequence[Slot], attempt: Callable[[Sequence[Array]], DryRun], budget: int
    ) -> None:
        self._slots, self._attempt, self._budget = slots, attempt, budget
        self._probes = list(PROBES[: max(budget, 1)])
        self._seen: dict[bytes, DryRun] = {}
        self.trials: dict[Restraints, dict[Recipe, DryRun]] = {}

    def passes(self, restraints: Restraints) -> bool:
        slots = [
            Slot(slot.tensor, restraint.apply(slot.tensor, slot.domain))
            for slot, restraint in zip(self._slots, restraints, strict=True)
        ]
        is_first = not self.trials  # the first candidate is the fallback, so it gets every probe
        passed = True
        for probe in list(self._probes):
            inputs = expand(slots, [probe] * len(slots))
            key = fingerprint(inputs)
            if key not in self._seen:
                if self._budget <= 0 and self._seen:
                    return False
                self._seen[key] = self._attempt(inputs)
                self._budget -= _RUNAWAY_COST if self._seen[key].validity is Validity.RUNAWAY else 1
            trial = self.trials.setdefault(restraints, {})[probe] = self._seen[key]
            if trial.validity is not Validity.CLEAN:
                self._probes.sort(key=lambda other: other is not probe)  # move it first: likely to fail again
                passed = False
                if not is_first:
                    break
        return passed

    def merit(self, restraints: Restraints) -> tuple[Validity, int]:
        outcomes = [trial.validity for trial in self.trials[restraints].values()]
        return max(outcomes), outcomes.count(max(outcomes))

    def best(self, restraints: Restraints) -> Calibration:
        trials = self.trials[restraints]
        witness = max(trials, key=lambda probe: (trials[probe].validity, -probe.seed))
        is_clean = all(trial.validity is Validity.CLEAN for trial in trials.values())
        return Calibration(restraints, is_clean, trials[witness], witness)
