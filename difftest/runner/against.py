"""Sets `--against` up: the other model's lanes, the comparison by layers, and the cases for that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from ..cases import overrides
from ..cases.case import Case, Origin
from ..cases.generation import case_source
from ..conversion.ports import Port
from ..conversion.source import PROGRAM_SUFFIX
from ..errors import ModelError, UnsupportedError, UsageError
from ..formats.graph import Array, Tensor
from ..formats.model import open_model
from ..formats.storage import holds_floats, integer_range
from ..judge.check import Counterexample
from ..judge.checks.conversion import SAME, Conversion
from ..judge.checks.other_model import OtherModel, add_other_model
from ..judge.lane_pairs import LanePairs
from ..judge.tolerance import Tolerance
from ..lanes.discovery import REFERENCE, TORCH, registered_backend, resolve
from ..lanes.lane import Lane
from ..lanes.pool import Pool
from ..ops.interpreter import Interpreter
from ..ops.rounding import is_quantized
from ..results import Comparison, Verdict
from .job import Job, set_limits

_GENERATED_CASES = 3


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
            self._check = replace(self._check, other=pool.lane(named[0], "against"), program=path.absolute())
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
        if other and self._has_lanes:
            self._has_lanes = add_other_model(lanes, other, path, job.backends, pool)
            Lane.spawn_all(list(lanes.other_lanes))

    def conclude(self, stored: Sequence[Case], found: list[Counterexample]) -> list[Comparison]:
        """Compares the layers, and adds to `found`. A difference that lanes have shown gets its layer."""
        graph, other = self._model.graph, self._check.other_model
        if self._has_lanes and other and any(Interpreter(item).missing() for item in (graph, other.graph)):
            return []
        samples = [case for case in stored if case.origin is Origin.RECORDED and not case.subgraph]
        check = replace(self._check, tolerance=replace(self._check.tolerance, on_samples=bool(samples)))
        comparison, own = check.compare(self._model, self._source, samples or self._generated())
        shown = [at for at, item in enumerate(found) if isinstance(item.check, OtherModel)]
        if own and shown and own.site:
            found[shown[0]] = replace(
                found[shown[0]],
                site=own.site,
                last=found[shown[0]].last or found[shown[0]].site,  # which its fingerprint is made of
                operator=own.operator,
                remark=own.violation.detail.partition("; ")[2],
            )
        elif own:
            found.append(own)
        # The lanes have compared the whole models, so nothing is left undecided.
        return [] if self._has_lanes and comparison.verdict is Verdict.UNDECIDED else [comparison]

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
