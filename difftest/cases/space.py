"""All that is known about the valid inputs of one entry."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from ..deadline import Deadline
from ..formats.graph import Array, Graph, Tensor
from ..ops.inputs.domain import Domain
from ..ops.inputs.use import Need, Shape
from . import overrides, sizing
from .calibration import PROBES, Calibration, Restraint, calibrate
from .dry_run import SHORT_LOOP, DryRun, Validity, affordable_dry_runs, attempt
from .expansion import Slot, expand
from .inference import Inference, infer, kept_small, stored_domain
from .language import as_padded, roles_of
from .recipes import Fill, Recipe, Sign

Recipes = tuple[Recipe, ...]  # one for each input

_MOST_TRIALS = 150


class InputSpace:
    """The valid inputs of one entry.

    Creating it raises UsageError for a range or shape that does not fit, and UnsupportedError for an input of
    an unsupported type.
    """

    def __init__(
        self,
        graph: Graph,
        subgraph: int,
        values: str,
        ranges: Mapping[str, tuple[float, float]],
        shapes: Mapping[str, Shape],
        deadline: Deadline | None = None,
    ) -> None:
        self._deadline = deadline or Deadline()
        self.subgraph = subgraph
        self.warnings: list[str] = []
        self.is_usable = True
        self._graph = graph
        self._tensors = tensors = graph.subgraphs[subgraph].input_tensors
        for tensor in tensors:
            overrides.check_type(tensor)
        self._names = names = overrides.input_names(graph, subgraph)
        self._roles = roles_of(names)
        self._given = {
            at: overrides.given_range(tensors[at], *ends)
            for at, ends in overrides.matched(ranges, names).items()
        }
        fixed = {
            at: overrides.given_shape(tensors[at], shape)
            for at, shape in overrides.matched(shapes, names).items()
        }
        for at, tensor in enumerate(tensors):
            if at not in fixed and graph.format == "onnx":  # TFLite's scalars often lack a rank too
                overrides.check_rank(tensor)
        start = sizing.Layout(tuple(fixed.get(at, tensor.shape) for at, tensor in enumerate(tensors)))
        inference = self._infer(start)
        self._iterations = SHORT_LOOP if inference.decides_loop and not self._given else math.inf
        self._restraints: Sequence[Restraint] = [Restraint()] * len(tensors)
        self._demanded: Validity | None = None  # the validity each case needs, if cases are screened
        self._witness: Recipes = ()

        layouts = sizing.layouts(graph, subgraph, start.shapes, fixed, self._try_shapes)
        inferences = [self._infer(layout) if layout.trial else inference for layout in layouts]
        self._check_sizing(layouts, fixed)
        trials = affordable_dry_runs(graph, _MOST_TRIALS)
        if inference.is_unsure or (inference.is_risky and trials and values != "luci"):
            self._calibrate(self._slots(layouts[0], inferences[0]), inference.is_unsure, trials)
        self.layouts = [self._slots(*pair, values) for pair in zip(layouts, inferences, strict=True)]
        # If every case is screened anyway, each may first try unrestrained values. That is not done where
        # inputs control a loop, because an endless loop costs too much.
        is_restrained = any(restraint != Restraint() for restraint in self._restraints)
        self._may_venture = self._demanded is not None and is_restrained and not inference.decides_loop
        self._restraints = [Restraint()] * len(tensors)
        pairs = zip(layouts, inferences, strict=True) if self._may_venture else ()
        self._unrestrained = [self._slots(*pair, values) for pair in pairs]
        if self._demanded is not None:
            self._demanded = min(self._demanded, Validity.UNDEFINED) if values == "luci" else self._demanded
            self._keep_witnessed_layouts()

    def inputs(self, layout: int, recipes: Recipes, variation: int = 0) -> tuple[Array, ...]:
        is_restrained = all(recipe.restrained for recipe in recipes)
        inputs = expand((self.layouts if is_restrained else self._unrestrained)[layout], recipes, variation)
        return as_padded(inputs, self._roles, self._given) if self._roles else inputs

    def accepts(self, layout: int, recipes: Recipes, variation: int = 0) -> bool:
        if self._demanded is None:
            return True
        is_extreme = any(recipe.extreme for recipe in recipes)
        demanded = min(self._demanded, Validity.UNDEFINED) if is_extreme else self._demanded
        return self._attempt(self.inputs(layout, recipes, variation)).validity >= demanded

    def settle(self, layout: int, recipes: Recipes, variation: int = 0) -> tuple[Recipes, int]:
        """Returns `recipes` and `variation` if they are valid, and otherwise the nearest valid ones."""
        ventures = _ventures(recipes) if self._may_venture else ()
        for candidate in chain(ventures, _retreats(recipes)):
            if self.accepts(layout, candidate, variation):
                return candidate, variation
        return self._witness, 0

    def _attempt(self, inputs: Sequence[Array], is_guess: bool = False) -> DryRun:
        return attempt(self._graph, self.subgraph, inputs, self._iterations, is_guess, self._deadline)

    def _try_shapes(self, shapes: sizing.Shapes) -> DryRun:
        layout = sizing.Layout(shapes)
        inference = self._infer(layout)
        slots = self._slots(layout, inference)
        # Zeros give the first valid index, axis and size, but may not end a loop.
        recipe = PROBES[0] if inference.decides_loop else Recipe()
        return self._attempt(expand(slots, [recipe] * len(slots)), is_guess=True)

    def _infer(self, layout: sizing.Layout) -> Inference:
        inputs = dict(zip(self._graph.subgraphs[self.subgraph].inputs, layout.shapes, strict=True))
        return infer(
            self._graph, self.subgraph, layout.trial.shapes if layout.trial else {self.subgraph: inputs}
        )

    def _slots(self, layout: sizing.Layout, inference: Inference, values: str = "ordinary") -> list[Slot]:
        tensors = [
            replace(tensor, shape=shape) for tensor, shape in zip(self._tensors, layout.shapes, strict=True)
        ]
        return [
            Slot(tensor, self._domain(at, tensor, inference.needs[at]), values)
            for at, tensor in enumerate(tensors)
        ]

    def _domain(self, position: int, tensor: Tensor, need: Need) -> Domain:
        domain = stored_domain(tensor, kept_small(tensor, need))
        if {np.size(domain.low), np.size(domain.high)} - {1, tensor.size}:
            domain = domain.for_any_size()
        if given := self._given.get(position):
            if domain.structural:
                return given.meet(replace(domain, most=math.inf))
            return replace(given, least=domain.least)
        is_mask = any("mask" in name.lower() for name in self._names[position])
        if is_mask and not domain.structural and tensor.quantization is None and "int" in tensor.dtype:
            domain = domain.meet(Domain(0, 1, whole=True))
        return self._restraints[position].apply(tensor, domain)

    def _check_sizing(self, layouts: Sequence[sizing.Layout], fixed: Mapping[int, Shape]) -> None:
        trial = layouts[0].trial
        is_open = any(tensor.dynamic_axes for at, tensor in enumerate(self._tensors) if at not in fixed)
        if trial is not None and trial.validity is Validity.REFUSED:
            shapes = (
                "no valid sizes were found for the dynamic dimensions" if is_open else "the shapes do not fit"
            )
            self._warn(f"{shapes} ({trial.cause}); give --shape")
        elif is_open and len(layouts) == 1 and trial is not None and not trial.is_complete:
            self._warn(
                "dynamic dimensions keep one size each, since the reference interpreter cannot"
                " run the model to check others; give --shape"
            )

    def _calibrate(self, slots: Sequence[Slot], is_unsure: bool, trials: int) -> None:
        found = calibrate(slots, self._attempt, max(trials, len(PROBES)) if is_unsure else trials)
        if found.best.validity is Validity.RUNAWAY and self._iterations < math.inf:
            self._iterations = math.inf  # the loop may be long whatever the input
            found = calibrate(slots, self._attempt, 1)
        self._restraints, self._witness = found.restraints, (found.witness,) * len(slots)
        if is_unsure:
            can_steer = found.best.validity is Validity.CLEAN and not self._given
            self._demanded = Validity.CLEAN if can_steer else min(found.best.validity, Validity.UNDEFINED)
        elif not found.is_clean and found.best.validity is Validity.CLEAN and trials == _MOST_TRIALS:
            self._demanded = None if self._given else Validity.CLEAN
        self._report(found, is_unsure)

    def _report(self, found: Calibration, is_unsure: bool) -> None:
        names = ", ".join(f'"{tensor.name}"' for tensor in self._tensors[:4]) + ", .." * (
            len(self._tensors) > 4
        )
        if found.best.validity is not Validity.CLEAN:
            self.is_usable = found.best.validity is not Validity.RUNAWAY
            advice = f" for {names} ({found.best.cause}); give --range" if names else f" ({found.best.cause})"
            self._warn(f"no valid inputs were found{advice}")
        elif is_unsure and not found.best.is_complete:
            self._warn(
                f"loops, sizes or indices depend on {names}, and the reference interpreter cannot run the"
                " model to check them; give --range if cases fail"
            )

    def _keep_witnessed_layouts(self) -> None:
        """Keeps only the layouts that have a known valid case, which screening needs as a fallback."""
        if not self.is_usable:
            return
        witness = next((one for one in _retreats(self._witness) if self.accepts(0, one)), None)
        if witness is None:  # the witness used ordinary values, and another kind was asked for
            self.layouts = [[Slot(slot.tensor, slot.inferred) for slot in self.layouts[0]]]
            self._may_venture = False
            self._warn("values of the kind asked for are invalid for this model, so ordinary ones are used")
            return
        self._witness = witness
        kept = [at for at in range(len(self.layouts)) if at == 0 or self.accepts(at, witness)]
        self.layouts = [self.layouts[at] for at in kept]
        self._unrestrained = [slots for at, slots in enumerate(self._unrestrained) if at in kept]

    def _warn(self, message: str) -> None:
        keys = {entry.subgraph: entry.key for entry in self._graph.entries}
        self.warnings.append(f'signature "{keys[self.subgraph]}": {message}' if len(keys) > 1 else message)


def _ventures(recipes: Recipes) -> Iterator[Recipes]:
    yield tuple(replace(recipe, restrained=False) for recipe in recipes)
    for exponent in (0, -1, -2):
        yield tuple(
            Recipe(recipe.seed, Fill.UNIFORM, exponent, Sign.POSITIVE, restrained=False) for recipe in recipes
        )


def _retreats(recipes: Recipes) -> Iterator[Recipes]:
    yield recipes
    for retry in (1, 2):
        yield tuple(replace(recipe, seed=recipe.seed + retry, turn=recipe.turn + retry) for recipe in recipes)
    for retry, exponent in enumerate((0, 2, 0, -2, 0, -4)):
        yield tuple(Recipe(recipe.seed + retry, Fill.UNIFORM, exponent) for recipe in recipes)
