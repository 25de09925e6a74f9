"""Sets `--against` up: the source, its lanes, and the cases on which the two models are compared."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..conversion.check import SAME, Conversion
from ..conversion.generation import Generated
from ..conversion.on_runtimes import OnRuntimes, earlier_identities, first_divergence, input_guide
from ..conversion.program import PROGRAM_SUFFIX
from ..errors import ModelError, UsageError
from ..formats.graph import Graph
from ..formats.model import Model, open_model
from ..judge.check import Fault, Record
from ..judge.lane_pairs import LanePairs, Relation, takes
from ..judge.observations import Observations
from ..judge.tolerance import Tolerance
from ..lanes.discovery import REFERENCE, registered_backend, resolve
from ..lanes.lane import Lane
from ..lanes.pool import Pool
from ..options import TORCH
from ..results import Verdict
from .job import Job, set_limits

_LABEL = "against"  # in a lane's name, in place of an import path
_AS_SHIPPED = "default"  # the import path with a runtime's own settings


def other_model_path(against: str, model: str) -> Path:
    """Returns the file that `--against` means: in a folder, the one with the model's name."""
    path = Path(against)
    return path / Path(model).name if path.is_dir() else path


class Against:
    """Raises UsageError if the two models cannot be compared."""

    def __init__(self, job: Job, lanes: LanePairs, pool: Pool) -> None:
        self._job, self._model, options = job, lanes.model, job.options
        self._path = path = other_model_path(str(options.against), job.path)
        reference = pool.lane(registered_backend(REFERENCE), "copy")
        self._check = Conversion(reference, Tolerance.of(options, REFERENCE))
        if path.suffix.lower() == PROGRAM_SUFFIX:
            if not path.is_file():
                raise UsageError(f"{path}, which it is to be compared with: no such file")
            named = [item for item in job.backends if item.is_source] or resolve([TORCH], pool.scratch)
            self._check = replace(self._check, other=pool.lane(named[0], _LABEL), program=path.absolute())
            set_limits(filter(None, [self._check.other]), options, path.stat().st_size)
        else:
            try:
                self._check = replace(
                    self._check, other_model=open_model(path, memory_limit=options.memory_limit)
                )
            except ModelError as error:
                raise UsageError(f"{path}, which it is to be compared with: {error}") from None
        try:
            self._pairing = self._check.pairing(self._model.graph)
        except UsageError as error:
            raise UsageError(f"{path}: {str(error).removeprefix(f'{path.absolute()}: ')}") from None
        self.named_graph = self._pairing.with_source_names(self._model.graph)
        self.input_guide: Graph | None = None  # tells more than the model does about which inputs are valid
        self._on_lanes: Model | None = None  # the source, if lanes run it too
        graph, source = self._pairing.source_as_converted(), self._check.other_model
        is_random = any(item.is_unseeded for _, item in self._model.graph.operators())
        if graph and source and self._check.question(self._pairing) == SAME and not is_random:
            self._add_lanes(lanes, source if graph is source.graph else Model(graph), pool)

    def _add_lanes(self, lanes: LanePairs, source: Model, pool: Pool) -> None:
        """Gives each backend that takes the source a lane for it."""
        taking = [backend for backend in self._job.backends if takes(backend, source.graph.format)]
        if not taking and (self._pairing.opaque or self._pairing.source_opaque):
            raise UsageError(f"none of these backends takes {source.graph.format} models, as --against needs")
        for backend in taking:
            lanes.add_other(pool.lane(backend, next(iter(backend.paths)), _LABEL), source)
        Lane.spawn_all(list(lanes.other_lanes))
        if taking:
            self._on_lanes, self.input_guide = source, input_guide(self._model.graph, source.graph)

    def detect(self, seen: Observations, pool: Pool) -> Iterator[Record]:
        """Yields the comparison of the two models, and at most one fault."""
        pairing, options = self._pairing, self._job.options
        if self._on_lanes and (pairing.opaque or pairing.source_opaque):
            yield from OnRuntimes.detect(seen, pool)
            return
        generated = Generated(pairing, options, self._job.seed)
        comparison, fault = self._check.compare(
            self._model, pairing, seen.samples, generated, self._runtimes(seen), not options.no_advice
        )
        records = pool.deadline.collected(OnRuntimes.detect(seen, pool)) if not fault else []
        for shown in [item for item in records if isinstance(item, Fault)][:1]:
            # The lanes have met a case on which the models differ, so the layers may explain it.
            again, fault = self._check.compare(self._model, pairing, (), shown.violation.cases)
            comparison = replace(again, figures=comparison.figures) if fault else comparison
        if fault:
            yield pool.deadline.best(fault, self._as_known(fault, seen))
        else:
            yield from records
        # If lanes have compared the whole models, nothing is left undecided.
        if not self._on_lanes or comparison.verdict is not Verdict.UNDECIDED:
            yield replace(comparison, source=str(self._path))

    def _runtimes(self, seen: Observations) -> Sequence[Lane]:
        """Returns a lane of each runtime that has run the model, if possible with its own settings."""
        ran = (
            item for item in seen.lanes.values() if item.runs and item.is_intact and item.model is self._model
        )
        lanes = sorted(
            (item.lane for item in ran if item.name.is_runtime), key=lambda at: at.path != _AS_SHIPPED
        )
        return list({lane.backend.name: lane for lane in lanes[::-1]}.values())[::-1]

    def _as_known(self, fault: Fault, seen: Observations) -> Iterator[Fault]:
        """Yields the fault with the fingerprints that it had when lanes showed it."""
        graph, pairs = self._model.graph, [item for item in seen.related(Relation.MODELS) if item.furthest]
        for record in sorted(pairs, key=lambda item: item.pair.candidate.is_reference)[:1]:
            assert self._on_lanes is not None
            site = first_divergence(graph, self._on_lanes.graph, record.furthest[0].cases)
            earlier = earlier_identities(
                record.pair.candidate, graph, dict.fromkeys([site, fault.blame.site])
            )
            yield fault.blaming(known_as=fault.blame.known_as + earlier)
