"""A model's own verdict, and its gaps: what was asked for and not checked. A gap makes a run incomplete."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ..lanes.discovery import REFERENCE, own_runtime
from ..results import SOURCE, Comparison, Verdict, backend_of, worst
from .lane_pairs import Relation
from .naming import name_unjudged
from .verdicts import Verdicts

_PATHS_OF_REFERENCE = ("planned",)  # that no runtime has


def conclusion(
    verdicts: Verdicts, comparisons: Sequence[Comparison], dropped: Sequence[str] = ()
) -> tuple[Verdict, str, tuple[str, ...]]:
    """Returns the model's verdict, the reason for that, and its gaps. `dropped` are those known before."""
    seen, verdict = verdicts.seen, worst(item.verdict for item in comparisons)
    own = [lane for lane in seen.lanes.values() if lane.name not in seen.added_lanes]
    deaths = [f"difftest's reference {at.death.message}" for at in own if at.name.is_reference and at.death]
    if deaths and not verdict.failed:
        return Verdict.ERROR, deaths[0], ()
    # A real runtime's reason says more than the reference's.
    ordered = sorted(
        comparisons, key=lambda at: (_is_reference(at.candidate), not _is_reference(at.baseline))
    )
    if not verdict.failed and not any(map(_tested(verdicts), comparisons)):
        reasons = [item.reason for item in ordered if item.verdict is Verdict.UNDECIDED]
        verdict = Verdict.UNDECIDED if reasons else Verdict.UNSUPPORTED
        reason = next(iter(reasons), "") or _why_untested(verdicts, ordered)
        return verdict, reason, (f"no runtime was tested on it: {reason}", *dropped)
    gaps = tuple(dict.fromkeys(filter(None, (*deaths, *dropped, *_gaps(verdicts, comparisons)))))
    if gaps and verdict in (Verdict.IDENTICAL, Verdict.ROUNDING):
        return Verdict.UNDECIDED, gaps[0], gaps
    reasons = [item.reason for item in ordered if item.verdict is verdict and item.reason]
    return verdict, next(iter(reasons), ""), gaps


def named_paths(verdicts: Verdicts, comparisons: Sequence[Comparison]) -> dict[str, bool]:
    """Returns whether each path of `--paths` was compared. The reference counts if no runtime is meant."""
    seen, options = verdicts.seen, verdicts.options
    ran = {name for item in comparisons if item.ran for name in item.lanes if name in seen.lanes}
    if any(item.ran and item.operators_judged and item.baseline == SOURCE for item in comparisons):
        ran.add(f"{REFERENCE}:copy")  # which has run the model beside its source
    runtimes = {name.backend: lane.lane.backend for name, lane in seen.lanes.items() if name.is_runtime}

    def is_compared(path: str) -> bool:
        is_for_all = options.names_runtimes and path not in _PATHS_OF_REFERENCE
        meant = [name for name, backend in runtimes.items() if is_for_all or path in backend.paths]
        return any(f"{name}:{path}" in ran for name in meant or [REFERENCE])

    return {path: is_compared(path) for path in options.paths or () if path != "all"}


def _is_reference(lane: str) -> bool:
    return backend_of(lane) == REFERENCE


def _tested(verdicts: Verdicts) -> Callable[[Comparison], bool]:
    """Returns whether a comparison has tested a runtime, or the reference if only that was asked for."""
    seen = verdicts.seen
    runtimes = [lane for lane in seen.lanes.values() if lane.name.is_runtime and lane.model is seen.model]
    if verdicts.options.names_runtimes and not runtimes and not any(name.is_runtime for name in seen.absent):
        return lambda item: item.ran
    return lambda item: item.ran and any(lane.runs and lane.name in item.lanes for lane in runtimes)


def _why_untested(verdicts: Verdicts, comparisons: Sequence[Comparison]) -> str:
    seen = verdicts.seen
    reasons = [item.reason for item in comparisons if item.verdict is Verdict.UNSUPPORTED]
    reasons += [f"{name}: {verdicts.refusal(name)}" for name in seen.lanes if verdicts.refusal(name)]
    runtime = own_runtime(seen.model.graph.format)
    if not verdicts.options.names_runtimes and runtime and runtime.version is None:
        return "; ".join([*reasons[:1], f"{runtime.name} is missing: {runtime.install_hint}"])
    if not any(lane.runs for lane in seen.lanes.values()):
        reasons.append("no case ran")
    return next(iter(reasons), "there is only one lane, and so nothing to compare it with")


def _gaps(verdicts: Verdicts, comparisons: Sequence[Comparison]) -> Iterator[str]:
    seen, options = verdicts.seen, verdicts.options
    for record in seen.pairs:
        if record.differing or not any(record.compared):
            yield verdicts.unfinished(record)
    for name, lane in seen.lanes.items():
        has_error = (lane.failed and not lane.death) or (lane.failed_to_load and lane.model is seen.model)
        if has_error and name not in verdicts.records.rulings:
            yield verdicts.unjudged_error(name)
    if options.exact and not any(item.ran for item in comparisons if item.is_exact):
        reasons = (item.reason for item in comparisons if item.is_exact)
        yield f"--exact compared nothing: {next(reasons, 'the golden backend does not take this model')}"
    if options.against:
        yield _source_gap(verdicts, comparisons)
    if not verdicts.findings:
        unjudged = "" if options.exact else next(_unjudged_outputs(verdicts), "")
        yield from [unjudged] if unjudged else _dropped_samples(verdicts)


def _source_gap(verdicts: Verdicts, comparisons: Sequence[Comparison]) -> str:
    lanes = {item.pair.baseline for item in verdicts.seen.related(Relation.MODELS)}
    own = [item for item in comparisons if item.baseline in (SOURCE, *lanes)]
    is_whole = (item.ran and (item.baseline, item.verdict) != (SOURCE, Verdict.UNDECIDED) for item in own)
    reason = next((item.reason for item in own[::-1] if item.reason), f"{verdicts.out_of_time} first")
    return "" if any(is_whole) else f"it was not compared with its source: {reason}"


def _unjudged_outputs(verdicts: Verdicts) -> Iterator[str]:
    """Yields a sentence for each lane on which no element of the outputs was held to anything."""
    seen = verdicts.seen
    has_truth = {item.pair.candidate for item in seen.related(Relation.RECORDED) if any(item.compared)}
    for name, judgement in verdicts.records.judgements.items():
        if not judgement.is_finished or seen.lanes[name].model is not seen.model:
            continue
        if judgement.undefined_because:
            yield f"every output is undefined: {judgement.undefined_because}"
        elif judgement.unjudged and not verdicts.judged(name) and name not in has_truth:
            reason = name_unjudged(seen.model.graph, judgement.unjudged)
            yield f"no operator was judged on {name}: {reason}; --no-judge compares only the import paths"


def _dropped_samples(verdicts: Verdicts) -> Iterator[str]:
    seen, judgements = verdicts.seen, verdicts.records.judgements
    lanes = [name for name, lane in seen.lanes.items() if lane.runs and lane.model is seen.model]
    lanes = [name for name in lanes if name.is_runtime] or lanes
    places = {case: (trial, place) for trial in seen.stored for place, case in enumerate(trial.cases)}
    dropped = []
    for case in seen.samples:
        if case not in places:
            dropped.append(f"{case.label} was not run: {verdicts.out_of_time} first")
            continue
        trial, place = places[case]
        coverages = [item.trials[trial] for item in judgements.values() if trial in item.trials]
        if not any(len(trial.outputs(name)) > place for name in lanes):
            failures = ((name, item.failure) for name in lanes for item in trial.outcomes.get(name, ()))
            reasons = (f"{name}: {item.message}" for name, item in failures if item and item.message)
            dropped.append(f"{case.label} was not run: {next(reasons, f'{verdicts.out_of_time} first')}")
        elif case.expected is None and not verdicts.options.exact:
            reasons = (item.reason for item in coverages if item.cases <= place or not item.judged_elements)
            if len(found := list(filter(None, reasons))) == len(coverages) > 0:
                dropped.append(f"{case.label} has no defined result: {found[0]}")
    if dropped:
        yield f"{dropped[0]} (and {len(dropped) - 1} more samples)" if dropped[1:] else dropped[0]
