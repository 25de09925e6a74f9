"""A model's verdict, and what its comparisons leave unproven."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from ..cases.case import Case, Origin
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array
from ..formats.storage import holds_floats
from ..lanes.discovery import EXPECTED, REFERENCE
from ..ops.arithmetic import FP16
from ..ops.interpreter import Interpreter
from ..ops.step import Step
from ..options import DEFAULT_RTOL, Options
from ..results import Comparison, Verdict, backend_of, worst
from .compare import Comparer
from .findings import name_operator, operator_ref
from .lane_pairs import Relation
from .malformed import own_runtime, tolerated_objection

_PATHS_OF_REFERENCE = ("planned",)  # that no runtime has


class Conclusion:
    def __init__(
        self, comparer: Comparer, comparisons: Sequence[Comparison], options: Options, malformation: str
    ) -> None:
        self._comparer = comparer
        self._comparisons = comparisons
        self._options = options
        self._malformation = malformation
        self._graph = comparer.model.graph
        lanes = comparer.lanes.lanes.values()
        self._runtimes = {lane.backend.name: lane.backend for lane in lanes if lane.backend.name != REFERENCE}
        own = {
            lane.name
            for lane in lanes
            if lane.backend.name == REFERENCE and lane not in comparer.lanes.other_lanes
        }
        # The others only show that the reference agrees with itself.
        self._telling = [
            item for item in comparisons if not own >= {item.baseline, item.candidate} or item.verdict.failed
        ]

    @property
    def _lacks_its_runtime(self) -> bool:
        """Whether the default backends include none that takes the model without repacking it."""
        has_own = any(self._graph.format in backend.formats for backend in self._runtimes.values())
        return not has_own and not self._options.backends

    def verdict(self) -> tuple[Verdict, str]:
        verdict = worst(item.verdict for item in self._comparisons)
        if self._malformation and not verdict.failed:
            return Verdict.ERROR, f"the model is malformed: {self._malformation}"
        is_hollow = not any(item.verdict.compared for item in self._telling)
        if is_hollow and self._runtimes and not self._lacks_its_runtime:
            verdict = Verdict.UNSUPPORTED
        return verdict, self._reason(verdict)

    def _reason(self, verdict: Verdict) -> str:
        # A real runtime's reason says more than the reference's.
        ordered = sorted(
            self._comparisons,
            key=lambda item: (
                backend_of(item.candidate) == REFERENCE,
                backend_of(item.baseline) != REFERENCE,
            ),
        )
        reasons = [item.reason for item in ordered if item.verdict is verdict and item.reason]
        tallies = self._comparer.tallies.items()
        reasons += [f"{name}: {tally.refusal.message}" for name, tally in tallies if tally.refusal]
        if verdict is Verdict.UNSUPPORTED:
            return next(iter(reasons), "there is only one lane, and so nothing to compare it with")
        return reasons[0] if reasons and verdict not in (Verdict.IDENTICAL, Verdict.ROUNDING) else ""

    def named_paths(self) -> dict[str, bool]:
        """Returns whether each was compared. The reference counts only where no runtime was meant."""
        ran = {name for item in self._comparisons if item.ran for name in (item.baseline, item.candidate)}
        ran &= self._comparer.tallies.keys()

        def is_compared(path: str) -> bool:
            meant = [
                name
                for name, backend in self._runtimes.items()
                if path in backend.paths or (self._options.backends and path not in _PATHS_OF_REFERENCE)
            ]
            return any(f"{name}:{path}" in ran for name in meant or [REFERENCE])

        return {path: is_compared(path) for path in self._options.paths or () if path != "all"}

    def warnings(self) -> Iterator[str]:
        runtime = own_runtime(self._graph.format)
        is_alone = not any(item.verdict.compared and item.baseline != EXPECTED for item in self._telling)
        if self._lacks_its_runtime and is_alone and runtime and runtime.version is None:
            yield f"no runtime ran this model, since {runtime.name} is missing: {runtime.install_hint}"
        if objection := tolerated_objection(self._graph):
            yield objection
        if (flags := self._given_tolerances()) and not self._used_tolerances():
            yield (
                f"{flags} had no effect: each operator has its own bound, and a tolerance is only for what"
                " has none; --exact BACKEND demands equal bytes, and --bound replaces a bound"
            )
        if not self._options.against and (self._options.min_sqnr, self._options.min_layer_sqnr) != (
            None,
            None,
        ):
            yield "--min-sqnr and --min-layer-sqnr had no effect without --against"
        yield from self._unvaried()
        with self._comparer.deadline.keeping_results(), contextlib.suppress(UndefinedError, UnsupportedError):
            yield from self._half_overflow()

    def _half_overflow(self) -> Iterator[str]:
        """CPUs compute float16 in float32, and so hide an overflow that other hardware has."""
        reported = (tally.loaded.precision for tally in self._comparer.tallies.values())
        is_declared = any(name.endswith("fp16") for name in (*self._options.precision.values(), *reported))
        if not is_declared and (
            self._options.against or all(item.dtype != "float16" for item in self._graph.tensors())
        ):
            return
        found: list[str] = []

        def execute(step: Step, case: Case) -> list[Array]:
            self._comparer.deadline.check()
            outputs = step.compute()
            floats = [value for value in step.inputs if value is not None and holds_floats(value)]
            # An attention mask's value is meant to be as low as can be.
            if not found and all((np.abs(value) <= FP16.largest).all() for value in floats):
                halves = (
                    value for value in outputs if holds_floats(value) and (is_declared or value.itemsize == 2)
                )
                if max((float(np.abs(value).max(initial=0)) for value in halves), default=0) > FP16.largest:
                    found.append(
                        f"{name_operator(operator_ref(self._graph, step.site))}, overflows float16 on"
                        f" {case.label}"
                    )
            return outputs

        samples = (case for case in self._comparer.schedule.stored if case.origin is Origin.RECORDED)
        for _ in Interpreter(self._graph).run_each(samples, execute):
            if found:
                yield f"{found[0]}; leave it in float32 on hardware that computes in float16"
                return

    def _given_tolerances(self) -> str:
        given = {"--atol": self._options.atol is not None, "--rtol": self._options.rtol != DEFAULT_RTOL}
        return " and ".join(flag for flag, is_given in given.items() if is_given)

    def _used_tolerances(self) -> bool:
        margins = (
            item for tally in self._comparer.tallies.values() for item in tally.reported.get("margins", ())
        )
        return any(item.share is None for item in margins) or any(
            tally.differing and tally.pair.relation in (Relation.RECORDED, Relation.MODELS)
            for tally in self._comparer.pairs
        )

    def _unvaried(self) -> Iterator[str]:
        keys = dict(self._graph.entries)
        for subgraph, (runs, only) in self._comparer.unvaried.items():
            if runs > 1 and only is not None and self._graph.subgraphs[subgraph].inputs:
                subject = f'the outputs of signature "{keys[subgraph]}"' if len(keys) > 1 else "the outputs"
                yield (
                    f"{subject} never varied over {runs} cases, so agreement on them proves little;"
                    " try --range or --data"
                )
