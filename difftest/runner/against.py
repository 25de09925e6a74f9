"""Sets `--against` up: the other model's lanes, the comparison by layers, and the cases for that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from ..cases import overrides
from ..cases.case import Case
from ..cases.generation import case_source
from ..conversion.other_model import in_order, input_guide
from ..conversion.ports import Port
from ..conversion.source import PROGRAM_SUFFIX
from ..errors import ModelError, UnsupportedError, UsageError
from ..formats.graph import Array, Graph, Tensor
from ..formats.model import Model, open_model
from ..formats.storage import holds_floats, integer_range
from ..judge.check import Record
from ..judge.checks.conversion import SAME, Conversion
from ..judge.lane_pairs import LanePairs, takes
from ..judge.observations import Observations
from ..judge.tolerance import Tolerance
from ..lanes.discovery import REFERENCE, TORCH, registered_backend, resolve
from ..lanes.lane import Lane
from ..lanes.pool import Pool
from ..ops.interpreter import Interpreter
from ..ops.rounding import is_quantized
from ..results import Verdict
from .job import Job, set_limits

_GENERATED_CASES = 3
_LABEL = "against"  # in a lane's name, in place of an import path


def other_model_path(against: str, model: str) -> Path:
    """Returns the file that `--against` means: in a folder, the one with the model's name."""
    path = Path(against)
    return path / Path(model).name if path.is_dir() else path


class Against:
    """Raises UsageError if the two models cannot be compared."""

    def __init__(self, job: Job, lanes: LanePairs, pool: Pool) -> None:
        self._job, self._model, options = job, lanes.model, job.options
        path = other_model_path(str(options.against), job.path)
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
                self._check = replace(self._check, other_model=open_model(path))
            except ModelError as error:
                raise UsageError(f"{path}, which it is to be compared with: {error}") from None
        self._source, graph, other = self._check.source(), self._model.graph, self._check.other_model
        try:
            analysis = self._check.analysis(graph, self._source)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
        self._inputs = analysis.inputs
        is_adapted = any(port.axes or port.is_retyped for port in (*analysis.inputs, *analysis.outputs))
        self._has_lanes = other is not None and self._check.question(graph) == SAME and not is_adapted
        self.input_guide: Graph | None = None  # tells more than the model does about which inputs are valid
        if other and self._has_lanes:
            self._add_lanes(lanes, in_order(other, path, graph), pool)

    def _add_lanes(self, lanes: LanePairs, other: Model, pool: Pool) -> None:
        """Gives each backend that takes the other model a lane for it."""
        graphs = other.graph, self._model.graph
        taking = [backend for backend in self._job.backends if takes(backend, other.graph.format)]
        if not taking and any(Interpreter(graph).missing() for graph in graphs):
            raise UsageError(f"none of these backends takes {other.graph.format} models, as --against needs")
        for backend in taking:
            lanes.add_other(pool.lane(backend, next(iter(backend.paths)), _LABEL), other)
        Lane.spawn_all(list(lanes.other_lanes))
        self._has_lanes = bool(taking)
        self.input_guide = input_guide(self._model.graph, other.graph) if taking else None

    def detect(self, seen: Observations, pool: Pool) -> Iterator[Record]:
        """Compares the two models layer by layer."""
        graph, other = self._model.graph, self._check.other_model
        if self._has_lanes and other and any(Interpreter(item).missing() for item in (graph, other.graph)):
            return
        samples = [case for case in seen.samples if not case.subgraph]
        check = replace(self._check, tolerance=replace(self._check.tolerance, on_samples=bool(samples)))
        comparison, fault = check.compare(self._model, self._source, samples or self._generated())
        if fault:
            yield fault
        # If lanes have compared the whole models, nothing is left undecided.
        if not self._has_lanes or comparison.verdict is not Verdict.UNDECIDED:
            yield comparison

    def _generated(self) -> list[Case]:
        """Returns cases with the shapes that both models take.

        Their real inputs are noise of a usual size.
        """
        options, graph = self._job.options, self._model.graph
        names = overrides.input_names(graph, 0)
        shapes = {names[port.position][-2]: shape for port in self._inputs if (shape := _fixed_shape(port))}
        ranged = overrides.matched(options.ranges, names)
        try:
            source = case_source(
                graph,
                seed=self._job.seed,
                values="ordinary",
                ranges=options.ranges,
                shapes=shapes | dict(options.shapes),
            )
        except UnsupportedError:
            return []
        own = (case for case in source if not case.subgraph)
        cases = [replace(case, fresh=True) for case in islice(own, _GENERATED_CASES)]
        random, tensors = np.random.default_rng(self._job.seed), graph.subgraphs[0].input_tensors
        is_free = [at not in ranged and not item.name.startswith("past") for at, item in enumerate(tensors)]

        def with_noise(case: Case) -> Case:
            inputs = zip(is_free, case.inputs, tensors, strict=True)
            return replace(
                case,
                inputs=tuple(
                    _noise(random, value, tensor) if free else value for free, value, tensor in inputs
                ),
            )

        return list(map(with_noise, cases))


def _fixed_shape(port: Port) -> tuple[int, ...]:
    """Returns the source's shape in the converted model's order, if only the source insists on one."""
    if not port.converted.dynamic_axes or port.source.dynamic_axes or not port.source.is_ranked:
        return ()
    return tuple(port.source.shape[axis] for axis in np.argsort(port.axes or range(len(port.source.shape))))


def _noise(random: np.random.Generator, value: Array, tensor: Tensor) -> Array:
    if is_quantized(tensor):
        return random.integers(*integer_range(tensor.dtype), value.shape, endpoint=True).astype(value.dtype)
    is_mask = "mask" in tensor.name.lower()
    return (
        np.asarray(random.standard_normal(value.shape), value.dtype)
        if holds_floats(value) and not is_mask
        else value
    )
