"""All that is known about the valid inputs of one entry."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from ..deadline import Deadline
from ..formats.graph import Array, Graph, Tensor
from ..ops.branches import branches_of
from ..ops.inputs.domain import Domain
from ..ops.inputs.use import Need, Shape
from . import overrides, sizing
from .calibration import PROBES, Calibration, Restraint, calibrate
from .dry_run import SHORT_LOOP, DryRun, Limits, Validity, affordable_dry_runs, attempt
from .edits import Edit, edited
from .expansion import Slot, expand
from .inference import Inference, infer, kept_small, stored_domain
from .language import as_padded, roles_of
from .recipes import Fill, Recipe, Sign

Recipes = tuple[Recipe, ...]  # one for each input

_MOST_TRIALS = 150


@dataclass(frozen=True)
class Draw:
    """All that makes one case's inputs."""

    shapes: sizing.Shapes
    recipes: Recipes
    variation: int = 0
    edits: tuple[Edit, ...] = ()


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
        self.graph, self._values = graph, values
        self.tensors = tensors = graph.subgraphs[subgraph].input_tensors
        for tensor in tensors:
            overrides.check_type(tensor)
        self._names = names = overrides.input_names(graph, subgraph)
        self._roles = roles_of(names)
        self.given = {
            at: overrides.given_range(tensors[at], *ends)
            for at, ends in overrides.matched(ranges, names).items()
        }
        self._fixed = fixed = {
            at: overrides.given_shape(tensors[at], shape)
            for at, shape in overrides.matched(shapes, names).items()
        }
        for at, tensor in enumerate(tensors):
            if at not in fixed and graph.format == "onnx":  # TFLite's scalars often lack a rank too
                overrides.check_rank(tensor)
        self._start = tuple(fixed.get(at, tensor.shape) for at, tensor in enumerate(tensors))
        self.branches = branches_of(graph, subgraph)
        self._inferences: dict[sizing.Shapes, Inference] = {}
        self._made: dict[tuple[sizing.Shapes, bool], list[Slot]] = {}
        inference = self._infer(sizing.Layout(self._start))
        self._iterations = SHORT_LOOP if inference.decides_loop and not self.given else math.inf
        self._restraints: Sequence[Restraint] = [Restraint()] * len(tensors)
        self._demanded: Validity | None = None  # the validity each case needs, if cases are screened
        self._witness: Recipes = ()

        self.sizing = sizing.sizing_for(graph, subgraph, self._start, fixed, self.try_shapes)
        self._layouts = {layout.shapes: layout for layout in self.sizing.layouts}
        self.layouts = list(self._layouts)  # the usual one first
        first = self.sizing.layouts[0]
        self._inferences[first.shapes] = self._infer(first) if first.trial else inference
        self._check_sizing(self.sizing.layouts, fixed)
        trials = affordable_dry_runs(graph, _MOST_TRIALS)
        if inference.is_unsure or (inference.is_risky and trials and values != "luci"):
            slots = self._slots(first, self._inferences[first.shapes], self._restraints)
            self._calibrate(slots, inference.is_unsure, trials)
        # If every case is screened anyway, each may first try unrestrained values. That is not done where
        # inputs control a loop, because an endless loop costs too much.
        is_restrained = any(restraint != Restraint() for restraint in self._restraints)
        self._may_venture = self._demanded is not None and is_restrained and not inference.decides_loop
        if self._demanded is not None:
            self._demanded = min(self._demanded, Validity.UNDEFINED) if values == "luci" else self._demanded
            self._keep_witnessed_layouts()

    def slots(self, shapes: sizing.Shapes, is_restrained: bool = True) -> list[Slot]:
        """The shapes are of `layouts`, or of a layout that has been given to `add`."""
        if (shapes, is_restrained) not in self._made:
            layout = self._layouts[shapes]
            if shapes not in self._inferences:
                self._inferences[shapes] = (
                    self._infer(layout) if layout.trial else self._inferences[self._start]
                )
            restraints = self._restraints if is_restrained else [Restraint()] * len(shapes)
            self._made[shapes, is_restrained] = self._slots(
                layout, self._inferences[shapes], restraints, self._values
            )
        return self._made[shapes, is_restrained]

    def add(self, layout: sizing.Layout) -> None:
        self._layouts.setdefault(layout.shapes, layout)

    def inputs(self, draw: Draw) -> tuple[Array, ...]:
        slots = self.slots(draw.shapes, all(recipe.restrained for recipe in draw.recipes))
        inputs = edited(expand(slots, draw.recipes, draw.variation), slots, draw.edits)
        return as_padded(inputs, self._roles, self.given) if self._roles else inputs

    def trial(self, draw: Draw) -> DryRun:
        return self._attempt(self.inputs(draw), is_guess=bool(draw.edits))

    def accepts(self, draw: Draw) -> bool:
        """Edited inputs are always screened, since inference has not seen the edits."""
        demanded = Validity.UNDEFINED if self._demanded is None and draw.edits else self._demanded
        if demanded is None:
            return True
        is_extreme = any(recipe.extreme for recipe in draw.recipes)
        return self.trial(draw).validity >= (min(demanded, Validity.UNDEFINED) if is_extreme else demanded)

    def settle(self, draw: Draw) -> Draw:
        """Returns the draw if it is valid, and otherwise the nearest valid one, perhaps of other sizes."""
        ventures = _ventures(draw.recipes) if self._may_venture else ()
        for recipes in chain(ventures, _retreats(draw.recipes)):
            if self.accepts(candidate := replace(draw, recipes=recipes)):
                return candidate
        return Draw(draw.shapes if draw.shapes in self.layouts else self.layouts[0], self._witness)

    def resized_for(self, edits: tuple[Edit, ...]) -> list[sizing.Shapes]:
        """Searches for sizes anew, for edits that lead into a branch which refuses the usual ones."""
        attempt = partial(self.try_shapes, edits=edits)
        found = sizing.sizing_for(self.graph, self.subgraph, self._start, self._fixed, attempt).layouts
        for layout in found:
            self.add(layout)
        return [layout.shapes for layout in found if sizing.works(layout)]

    def try_shapes(
        self, shapes: sizing.Shapes, work: float = math.inf, edits: tuple[Edit, ...] = ()
    ) -> DryRun:
        """Gives up once it has done more than `work`."""
        layout = sizing.Layout(shapes)
        inference = self._infer(layout)
        slots = self._slots(layout, inference, self._restraints)
        # Zeros give the first valid index, axis and size, but may not end a loop.
        recipe = PROBES[0] if inference.decides_loop else Recipe()
        return self._attempt(edited(expand(slots, [recipe] * len(slots)), slots, edits), True, work)

    def _attempt(self, inputs: Sequence[Array], is_guess: bool = False, work: float = math.inf) -> DryRun:
        limits = Limits(self._iterations, work)
        return attempt(self.graph, self.subgraph, inputs, limits, is_guess, self._deadline, self.branches)

    def _infer(self, layout: sizing.Layout) -> Inference:
        inputs = dict(zip(self.graph.subgraphs[self.subgraph].inputs, layout.shapes, strict=True))
        return infer(
            self.graph, self.subgraph, layout.trial.shapes if layout.trial else {self.subgraph: inputs}
        )

    def _slots(
        self,
        layout: sizing.Layout,
        inference: Inference,
        restraints: Sequence[Restraint],
        values: str = "ordinary",
    ) -> list[Slot]:
        tensors = [
            replace(tensor, shape=shape) for tensor, shape in zip(self.tensors, layout.shapes, strict=True)
        ]
        return [
            Slot(tensor, self._domain(at, tensor, inference.needs[at], restraints[at]), values)
            for at, tensor in enumerate(tensors)
        ]

    def _domain(self, position: int, tensor: Tensor, need: Need, restraint: Restraint) -> Domain:
        domain = stored_domain(tensor, kept_small(tensor, need))
        if {np.size(domain.low), np.size(domain.high)} - {1, tensor.size}:
            domain = domain.for_any_size()
        if given := self.given.get(position):
            if domain.structural:
                return given.meet(replace(domain, most=math.inf))
            return replace(given, least=domain.least)
        is_mask = any("mask" in name.lower() for name in self._names[position])
        if is_mask and not domain.structural and tensor.quantization is None and "int" in tensor.dtype:
            domain = domain.meet(Domain(0, 1, whole=True))
        return restraint.apply(tensor, domain)

    def _check_sizing(self, layouts: Sequence[sizing.Layout], fixed: Mapping[int, Shape]) -> None:
        trial = layouts[0].trial
        is_open = any(tensor.dynamic_axes for at, tensor in enumerate(self.tensors) if at not in fixed)
        if trial is not None and trial.validity is Validity.REFUSED:
            shapes = (
                "no valid sizes were found for the dynamic dimensions" if is_open else "the shapes do not fit"
            )
            self._warn(f"{shapes} ({trial.cause}); give --shape")
        elif is_open and trial is not None and trial.is_idle:
            self._warn("no sizes were found at which every layer and output has elements; give --shape")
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
            can_steer = found.best.validity is Validity.CLEAN and not self.given
            self._demanded = Validity.CLEAN if can_steer else min(found.best.validity, Validity.UNDEFINED)
        elif not found.is_clean and found.best.validity is Validity.CLEAN and trials == _MOST_TRIALS:
            self._demanded = None if self.given else Validity.CLEAN
        self._report(found, is_unsure)

    def _report(self, found: Calibration, is_unsure: bool) -> None:
        names = ", ".join(f'"{tensor.name}"' for tensor in self.tensors[:4]) + ", .." * (
            len(self.tensors) > 4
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
        first = self.layouts[0]
        witness = next((one for one in _retreats(self._witness) if self.accepts(Draw(first, one))), None)
        if witness is None:  # the witness used ordinary values, and another kind was asked for
            self.layouts, self._values, self._may_venture = [first], "ordinary", False
            self._made.clear()
            self._warn("values of the kind asked for are invalid for this model, so ordinary ones are used")
            return
        self._witness = witness
        self.layouts = [first, *(item for item in self.layouts[1:] if self.accepts(Draw(item, witness)))]

    def _warn(self, message: str) -> None:
        keys = {entry.subgraph: entry.key for entry in self.graph.entries}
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
