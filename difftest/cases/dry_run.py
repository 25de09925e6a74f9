"""Runs inputs on the reference interpreter, to find problems that static inference misses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ..deadline import Deadline
from ..errors import InternalError, UndefinedError, UnsupportedError
from ..formats.graph import ABSENT, Array, Graph, Site
from ..ops.inputs.use import MALFORMED, Shape
from ..ops.inputs.values import is_plain_integer
from ..ops.interpreter import Interpreter
from ..ops.step import Step
from ..ops.table import definition_of
from ..ops.traits import Trait
from .inference import risky_sites

SHORT_LOOP = 300  # iterations
_LARGE_TENSOR = 2**22  # elements
_WORK = 3 * 10**7  # elements that one search may compute
_OVERHEAD = 2000  # the fixed cost of one operator, counted in elements
_PRODUCTS = 40  # in a matrix product, that cost as much as one element
_COSTLY = 15 * 10**6  # elements; 100 runs on two lanes then take the whole of a default check


class Validity(IntEnum):
    RUNAWAY = 0  # a loop does not end, or a tensor is absurdly large
    REFUSED = 1  # an index, shape or size is invalid
    UNDEFINED = 2  # some elements are undefined or not finite
    CLEAN = 3


@dataclass(frozen=True)
class DryRun:
    validity: Validity
    cause: str
    steps: int  # operators that ran
    is_complete: bool  # False if the reference lacks an operator; only the earlier ones then ran
    shapes: dict[int, dict[int, Shape]]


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
    iterations: float,
    is_guess: bool,
    deadline: Deadline,
) -> DryRun:
    """Does a dry run of `inputs` from the model's initial state.

    If the input shapes are a guess, any kernel error counts as refusing them. A real bug in the kernel still
    shows on the real cases.
    """
    run = _Run(graph, iterations, max((array.size for array in inputs), default=0), deadline)
    run.shapes[subgraph].update(zip(graph.subgraphs[subgraph].inputs, (x.shape for x in inputs), strict=True))
    is_complete = True
    try:
        Interpreter(graph).run(inputs, subgraph, run.execute)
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
    return DryRun(run.validity, run.cause, run.visits.total(), is_complete, dict(run.shapes))


class _Run:
    def __init__(self, graph: Graph, iterations: float, largest_input: int, deadline: Deadline) -> None:
        self._graph, self._iterations, self._deadline = graph, iterations, deadline
        self._largest = max(_LARGE_TENSOR, 256 * largest_input)
        self._risky = risky_sites(graph)
        self.validity, self.cause = Validity.CLEAN, ""
        self.visits: Counter[Site] = Counter()
        self.shapes: dict[int, dict[int, Shape]] = defaultdict(dict)

    def note(self, outcome: Validity, cause: str) -> None:
        if outcome < self.validity:
            self.validity, self.cause = outcome, cause

    def execute(self, step: Step) -> list[Array]:
        self._deadline.check()
        site, operator = step.site, step.operator
        where = f"operator {site.position}, {operator.name}"
        if self.visits[site] > self._iterations:
            raise _Runaway(f"a loop has not ended after {self._iterations} iterations")
        tensors = self._graph.subgraphs[site.subgraph].tensors
        outputs = step.compute()
        self.visits[site] += 1
        for index, value in zip(operator.inputs + operator.outputs, [*step.inputs, *outputs], strict=True):
            if value is not None:
                self.shapes[site.subgraph][index] = value.shape
                if value.size > max(self._largest, 16 * tensors[index].size):
                    raise _Runaway(f"{where}: a tensor has {value.size} elements")
        if Trait.INDEXES in step.traits and any(np.any(expected.undefined) for expected in step.expect()):
            self.note(Validity.REFUSED, f"{where}: an index is out of range")
        if self.validity is Validity.CLEAN and not _is_clean(step, outputs, site in self._risky):
            self.note(Validity.UNDEFINED, f"{where}: a result is undefined or not finite")
        return outputs


def _is_clean(step: Step, outputs: Sequence[Array], is_risky: bool) -> bool:
    if not all(map(_is_finite, outputs)):
        # This is fine if an operand is not finite either, such as a -inf mask in a constant or a scalar
        # argument.
        scalars = [
            np.array(item) for item in step.operator.options.get("args", ()) if isinstance(item, float)
        ]
        return not all(map(_is_finite, [*step.inputs, *scalars]))
    if is_risky and (
        is_plain_integer(step.output_tensors[0]) or step.output_tensors[0].quantization is not None
    ):
        return all(
            _is_finite(expected.exact) and not np.any(expected.undefined) for expected in step.expect()
        )
    return True


def _is_finite(values: Array | None) -> bool:
    return values is None or values.dtype.kind in "iubSU" or bool(np.isfinite(values).all())
