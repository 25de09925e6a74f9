"""Runs inputs on the reference interpreter, to find problems that static inference misses."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from types import UnionType

import numpy as np

from ..deadline import Deadline
from ..errors import InternalError, UndefinedError, UnsupportedError
from ..formats.graph import ABSENT, Array, Graph, Site
from ..ops.branches import Branch, selected, taken
from ..ops.cost import cost_of, work_of
from ..ops.inputs.use import MALFORMED, Shape
from ..ops.inputs.values import is_plain_integer
from ..ops.interpreter import Interpreter
from ..ops.rounding import to_real
from ..ops.step import Step
from ..ops.table import definition_of
from ..ops.traits import Trait
from .inference import risky_sites

SHORT_LOOP = 300  # iterations
# What a large case may cost beyond one of the usual size, and what any further one may, in rough seconds.
LARGE_WORK, SMALL_WORK = 3.0, 0.15
_LARGE_TENSOR = 2**22  # elements
_WORK = 3 * 10**7  # elements that one search may compute
_OVERHEAD = 2000  # the fixed cost of one operator, counted in elements
_PRODUCTS = 40  # in a matrix product, that cost as much as one element
_COSTLY = 15 * 10**6  # elements; 100 runs on two lanes then take the whole of a default check
_SET_UP_COST = 5e-5  # rough seconds that each operator adds to a dry run, even if it is not reached
_COMPARED = 64  # elements of a comparison that are kept


class Validity(IntEnum):
    RUNAWAY = 0  # a loop does not end, or a tensor is absurdly large
    REFUSED = 1  # an index, shape or size is invalid
    UNDEFINED = 2  # some elements are undefined or not finite
    CLEAN = 3


@dataclass(frozen=True)
class DryRun:
    validity: Validity
    cause: str
    steps: int  # operators that ran, up to the first that made it idle
    is_complete: bool  # False if the reference lacks an operator; only the earlier ones then ran
    shapes: dict[int, dict[int, Shape]]
    is_idle: bool  # the sizes leave an output or a layer's result empty
    work: float  # in rough seconds, but counted
    taken: frozenset[Branch]
    compared: Mapping[Site, tuple[Array, Array]]  # the first real values of each comparison's sides

    @property
    def is_valid(self) -> bool:
        return self.is_complete and self.validity > Validity.REFUSED


@dataclass(frozen=True)
class Limits:
    iterations: float = math.inf
    work: float = math.inf


class _Runaway(Exception):
    pass


def affordable_dry_runs(graph: Graph, most: int) -> int:
    """Returns how many dry runs of `graph` fit the budget, up to `most`.

    The budget counts work, not time, so that a slow machine gets the same cases.
    """
    return min(_WORK // max(_elements(graph), 1), most)


def is_costly(graph: Graph) -> bool:
    """Whether the reference is too slow on this model to run every case. This too counts work."""
    return _elements(graph) + _products(graph) // _PRODUCTS > _COSTLY


def declared_work(graph: Graph) -> float:
    """Returns the rough seconds of a run at the declared sizes, less the part that is the same at any."""
    results = sum(tensor.size for tensor in graph.tensors() if tensor.constant is None)
    return work_of(2 * results, _products(graph))  # each is written, and then read


def _elements(graph: Graph) -> int:
    return sum(tensor.size for tensor in graph.tensors()) + _OVERHEAD * sum(1 for _ in graph.operators())


def _products(graph: Graph) -> int:
    total = 0
    for site, operator in graph.operators():
        if sums := definition_of(graph.format, operator).sums:
            tensors = graph.subgraphs[site.subgraph].tensors
            with suppress(*MALFORMED):  # declared shapes may be incomplete
                operands = [
                    None if at == ABSENT else np.broadcast_to(0, tensors[at].shape) for at in operator.inputs
                ]
                result = np.broadcast_to(0, tensors[operator.outputs[0]].shape)
                total += result.size * sums.products(operator, operands, result)
    return total


def attempt(
    graph: Graph,
    subgraph: int,
    inputs: Sequence[Array],
    limits: Limits,
    is_guess: bool,
    deadline: Deadline,
    branches: Collection[Branch] = (),
) -> DryRun:
    """Does a dry run of `inputs` from the model's initial state, and notes which of `branches` it takes.

    If the input shapes are a guess, any kernel error counts as refusing them. A real bug in the kernel still
    shows on the real cases.
    """
    run = _Run(graph, limits, max((array.size for array in inputs), default=0), deadline)
    run.shapes[subgraph].update(zip(graph.subgraphs[subgraph].inputs, (x.shape for x in inputs), strict=True))
    interpreter, is_complete = Interpreter(graph), True
    try:
        outputs = interpreter.run(inputs, subgraph, run.execute, run.watch if branches else None)
        if not all(value.size for value in outputs):
            run.note_idle()
    except UnsupportedError:
        is_complete = False
    except InternalError as error:
        if not is_guess:
            raise
        run.note(Validity.REFUSED, str(error.__cause__))
    except _Runaway as error:
        run.note(Validity.RUNAWAY, str(error))
    except UndefinedError as error:
        is_runaway = "has not ended" in str(error) or "limit" in str(error)
        run.note(Validity.RUNAWAY if is_runaway else Validity.REFUSED, str(error))
    return DryRun(
        run.validity,
        run.cause,
        run.visits.total() if run.emptied_at is None else run.emptied_at,
        is_complete,
        dict(run.shapes),
        run.emptied_at is not None,
        run.work,
        frozenset(run.selected | taken(interpreter, branches)).intersection(branches),
        run.compared,
    )


class _Run:
    def __init__(self, graph: Graph, limits: Limits, largest_input: int, deadline: Deadline) -> None:
        self._graph, self._limits, self._deadline = graph, limits, deadline
        self._largest = max(_LARGE_TENSOR, 256 * largest_input)
        self._risky = risky_sites(graph)
        self._has_filtered = False  # so that values, and not sizes, may have left a tensor empty
        self.validity, self.cause = Validity.CLEAN, ""
        self.visits: Counter[Site] = Counter()
        self.shapes: dict[int, dict[int, Shape]] = defaultdict(dict)
        self.emptied_at: int | None = None  # how many operators had run when it became idle
        self.work = _SET_UP_COST * sum(len(body.operators) for body in graph.subgraphs)
        self.selected: set[Branch] = set()
        self.compared: dict[Site, tuple[Array, Array]] = {}

    def note(self, outcome: Validity, cause: str) -> None:
        if outcome < self.validity:
            self.validity, self.cause = outcome, cause

    def note_idle(self) -> None:
        if self.emptied_at is None and not self._has_filtered:
            self.emptied_at = self.visits.total()

    def execute(self, step: Step) -> list[Array]:
        self._deadline.check()
        site, operator = step.site, step.operator
        where = f"operator {site.position}, {operator.name}"
        if self.visits[site] > self._limits.iterations:
            raise _Runaway(f"a loop has not ended after {self._limits.iterations} iterations")
        if self.work > self._limits.work:
            raise _Runaway("it takes too much work")
        tensors = self._graph.subgraphs[site.subgraph].tensors
        outputs = step.compute()
        self.work += cost_of(step, outputs)
        self._has_filtered |= Trait.FILTERS in step.traits
        if step.definition.sums and outputs and not outputs[0].size:
            self.note_idle()
        self.visits[site] += 1
        for index, value in zip(operator.inputs + operator.outputs, [*step.inputs, *outputs], strict=True):
            if value is not None:
                self.shapes[site.subgraph][index] = value.shape
                if value.size > max(self._largest, 16 * tensors[index].size):
                    raise _Runaway(f"{where}: a tensor has {value.size} elements")
        if Trait.INDEXES in step.traits and any(np.any(expected.undefined) for expected in step.expect()):
            self.note(Validity.REFUSED, f"{where}: an index is out of range")
        if any(value is not None and not value.size for value in step.inputs) and step.is_open:
            self.note(Validity.UNDEFINED, f"{where}: it has no defined result for an empty operand")
        if self.validity is Validity.CLEAN and not _is_clean(step, outputs, site in self._risky):
            self.note(Validity.UNDEFINED, f"{where}: a result is undefined or not finite")
        return outputs

    def watch(self, step: Step, outputs: Sequence[Array]) -> None:
        self.selected.update(selected(step))
        if Trait.COMPARES in step.traits and step.site not in self.compared:
            tensors = self._graph.subgraphs[step.site.subgraph].tensors
            pairs = zip(step.inputs, step.operator.inputs, strict=True)
            sides = [to_real(value, tensors[index]) for value, index in pairs if value is not None]
            sides += _scalar_arguments(step, int | float)
            if len(sides) == 2 and all(side.dtype.kind in "biuf" for side in sides):
                first, second = (
                    side.flat[:_COMPARED].astype(np.float64) for side in np.broadcast_arrays(*sides)
                )
                self.compared[step.site] = first, second


def _scalar_arguments(step: Step, kind: type | UnionType) -> list[Array]:
    return [np.array(item) for item in step.operator.options.get("args", ()) if isinstance(item, kind)]


def _is_clean(step: Step, outputs: Sequence[Array], is_risky: bool) -> bool:
    if not all(map(_is_finite, outputs)):
        # This is fine if an operand is not finite either, such as a -inf mask in a constant or a scalar
        # argument.
        return not all(map(_is_finite, [*step.inputs, *_scalar_arguments(step, float)]))
    if is_risky and (
        is_plain_integer(step.output_tensors[0]) or step.output_tensors[0].quantization is not None
    ):
        return all(
            _is_finite(expected.exact) and not np.any(expected.undefined) for expected in step.expect()
        )
    return True


def _is_finite(values: Array | None) -> bool:
    return values is None or values.dtype.kind in "iubSU" or bool(np.isfinite(values).all())
