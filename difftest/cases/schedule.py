"""The order of a model's cases, and their grouping into sequences."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, takewhile
from pathlib import Path

from ..deadline import Deadline
from ..formats.graph import Graph
from ..options import DEFAULT_CASES, Options
from .case import Case, Origin
from .generation import case_source
from .overrides import obeys
from .recorded_search import load_all
from .store import recall


class Schedule:
    """Remembered cases come first, then recorded ones, then generated ones."""

    def __init__(
        self,
        path: Path,
        graph: Graph,
        model_hash: str,
        options: Options,
        seed: int,
        guide: Graph | None = None,
        deadline: Deadline | None = None,
        run: Collection[str] | None = None,
    ) -> None:
        """Cases are generated for `guide`, if there is one: a graph with the same inputs.

        `run` has the paths of the run's models, whose files in `--data` are left to them.
        """
        self._extreme = options.values == "extreme"
        self._count = DEFAULT_CASES if options.cases is None else options.cases
        self._mixes_signatures = True
        recorded = load_all(path, graph, options, run, deadline)
        remembered, self.warnings = recall(Path(options.out), model_hash, graph)
        fitting = [
            case
            for sequence in sequences(remembered)
            if all(obeys(case, graph, options.ranges, options.shapes) for case in sequence)
            for case in sequence
        ]
        if left := len(remembered) - len(fitting):
            self.warnings.append(
                f"{left} of the remembered cases lie outside --shape or --range, and were not run"
            )
        self.stored = fitting + [
            replace(case, extreme=case.extreme or self._extreme) for case in recorded.cases
        ]
        self._source = case_source(
            guide or graph,
            seed=seed,
            values=options.values,
            ranges=options.ranges,
            shapes=options.shapes,
            deadline=deadline,
        )
        self.warnings += [*recorded.warnings, *self._source.warnings]
        self.unmatched = self._source.unmatched
        self.gaps = recorded.gaps  # a sentence on each of the user's samples that is not run or compared

    @property
    def mixes_signatures(self) -> bool:
        """Cleared for backends that load each signature as a model of its own, and so share no state."""
        return self._mixes_signatures

    @mixes_signatures.setter
    def mixes_signatures(self, mixes: bool) -> None:
        self._mixes_signatures = mixes
        if mixes:
            return
        kept = [case for sequence in sequences(self.stored) for case in _up_to_a_switch(sequence)]
        if dropped := len(self.stored) - len(kept):
            self.gaps.append(
                f"{dropped} recorded cases were not run: they need state from another signature, "
                "which one of these backends cannot share"
            )
        self.stored = kept

    def __iter__(self) -> Iterator[tuple[Case, ...]]:
        return sequences(chain(self.stored, self._generated(islice(self._source, self._count))))

    def keep_only_stored(self) -> None:
        self._count = 0

    def samples(self, count: int) -> list[Case]:
        """The first generated cases, however many the check runs."""
        return list(islice(self._source, count))

    def shrink(self, number: int, still_fails: Callable[[Sequence[Case]], bool], calls: int) -> list[Case]:
        simplest = self._source.shrink(number, lambda cases: still_fails(list(self._generated(cases))), calls)
        return list(self._generated(simplest))

    def _generated(self, cases: Iterable[Case]) -> Iterator[Case]:
        return as_run(cases, self.mixes_signatures, self._extreme)


def as_run(cases: Iterable[Case], mixes_signatures: bool, extreme: bool) -> Iterator[Case]:
    """Without `mixes_signatures`, each change of signature starts a sequence."""
    previous = None
    for case in cases:
        switches = not mixes_signatures and case.subgraph != previous
        previous = case.subgraph
        is_as_given = case.extreme == extreme and (case.fresh or not switches)
        yield case if is_as_given else replace(case, fresh=case.fresh or switches, extreme=extreme)


def sequences(cases: Iterable[Case]) -> Iterator[tuple[Case, ...]]:
    sequence: list[Case] = []
    for case in cases:
        if case.fresh and sequence:
            yield tuple(sequence)
            sequence = []
        sequence.append(case)
    if sequence:
        yield tuple(sequence)


def _up_to_a_switch(sequence: Sequence[Case]) -> Iterable[Case]:
    first = sequence[0]
    return takewhile(
        lambda case: case.origin is not Origin.RECORDED or case.subgraph == first.subgraph, sequence
    )
