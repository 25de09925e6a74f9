"""Runs a Graph, operator by operator. It is also the judge's oracle."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import ABSENT, Array, Graph, Operator, Site, Subgraph, Tensor
from ..formats.storage import constant_value, numpy_dtype
from .exact import Exact
from .rounding import to_stored
from .step import State, Step
from .table import Definition, Objection, definition_of, table_of
from .traits import Trait

MAX_ITERATIONS = 10_000  # of all loops in one run

# Gives an operator's outputs in place of its kernel. Structural operators never reach it.
Executor = Callable[[Step], list[Array]]
Watcher = Callable[[Step, Sequence[Array]], None]  # is shown every operator's outputs


class Frame:
    def __init__(self, body: Subgraph, states: dict[int, State]) -> None:
        self.body = body
        self.states = states  # they outlive the run
        self._values: dict[int, Array] = {}

    def read(self, index: int) -> Array:
        if index in self.states:
            return self.states[index].value
        return self._values[index] if index in self._values else _unwritten(self.body.tensors[index])

    def write(self, index: int, value: Array) -> None:
        if self.body.tensors[index].is_bounded:
            check_bounds(self.body.tensors[index], value)
        self._values[index] = value
        if index in self.states:
            self.states[index] = State(value)

    def operands(self, operator: Operator) -> list[Array | None]:
        return [None if index == ABSENT else self.read(index) for index in operator.inputs]

    def store(self, operator: Operator, outputs: Sequence[Array]) -> None:
        for index, value in zip(operator.outputs, outputs, strict=True):
            self.write(index, value)

    def free(self, indices: Iterable[int]) -> None:
        for index in indices:
            self._values.pop(index, None)


def check_bounds(tensor: Tensor, value: Array) -> None:
    fits = value.ndim == len(tensor.shape) and value.size <= tensor.size
    if not (fits if tensor.shape_signature else value.shape == tensor.shape):
        most = "at most " * bool(tensor.shape_signature)
        raise UndefinedError(f'tensor "{tensor.name}" is {most}{list(tensor.shape)}, not {list(value.shape)}')


def _unwritten(tensor: Tensor) -> Array:
    if tensor.constant is not None or tensor.opaque:
        return constant_value(tensor)
    return np.zeros(tensor.shape, numpy_dtype(tensor.dtype))  # validation allows this only when empty


class Inputs(Protocol):
    """What the interpreter reads of a case."""

    @property
    def inputs(self) -> Sequence[Array]: ...
    @property
    def subgraph(self) -> int: ...
    @property
    def fresh(self) -> bool: ...


C = TypeVar("C", bound=Inputs)


@dataclass(frozen=True)
class _Instruction:
    site: Site
    operator: Operator
    definition: Definition
    objection: str | None  # why it cannot be run
    last_uses: tuple[int, ...]  # tensors to free afterwards


_PLANS: WeakKeyDictionary[Graph, list[list[_Instruction]]] = WeakKeyDictionary()


class Interpreter:
    """Holds no constants of its own: each run reads them from the graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        if graph not in _PLANS:
            _PLANS[graph] = [_plan(graph, number) for number in range(len(graph.subgraphs))]
        self._plans = _PLANS[graph]
        self._first_states: dict[int, dict[int, State]] = {}
        self._execute: Executor | None = None
        self._watch: Watcher | None = None
        self._iterations = 0
        # Of the last run: the subgraphs that it entered, and each jump with its condition.
        self.invoked: set[int] = set()
        self.jumps: set[tuple[Site, bool]] = set()
        self.reset()

    def reset(self) -> None:
        self.resources: dict[Any, Array] = {}
        self.initialised: set[int] = set()
        self._states: dict[int, dict[int, State]] = {}

    def fork(self) -> Interpreter:
        """Returns an interpreter with a copy of this one's state."""
        other = copy.copy(self)
        other.resources, other.initialised = dict(self.resources), set(self.initialised)
        other._states = {number: dict(states) for number, states in self._states.items()}
        return other

    def missing(self) -> dict[Site, str]:
        """Returns the operators that it cannot run, each with the reason."""
        return {item.site: item.objection for plan in self._plans for item in plan if item.objection}

    def run_each(
        self, cases: Iterable[C], execute: Callable[[Step, C], list[Array]] | None = None
    ) -> Iterator[list[Array]]:
        """Yields each case's outputs, and resets the state where a case starts a sequence."""
        for case in cases:
            if case.fresh:
                self.reset()
            yield self.run(case.inputs, case.subgraph, execute and partial(_with_case, execute, case))

    def run(
        self,
        inputs: Sequence[Array],
        subgraph: int = 0,
        execute: Executor | None = None,
        watch: Watcher | None = None,
        copies: bool = True,
    ) -> list[Array]:
        """Unless it `copies`, a result can be a view of an input, a constant or the state."""
        self._execute, self._watch, self._iterations = execute, watch, 0
        self.invoked, self.jumps = set(), set()
        with np.errstate(all="ignore"):
            results = self.invoke(subgraph, inputs)
            return [np.array(value, order="C") for value in results] if copies else results

    def evaluate(self, site: Site, operands: Mapping[int, Array], execute: Executor) -> list[Array]:
        """Runs one operator on these tensors and its own constants. The state stays as it is."""
        own = self.fork()
        own._execute, own._watch, own._iterations = execute, None, 0
        frame, instruction = own._frame(site.subgraph), self._plans[site.subgraph][site.position]
        for index, value in operands.items():
            frame.write(index, value)
        with np.errstate(all="ignore"):
            return own._perform(instruction, frame)

    def count_iteration(self) -> None:
        self._iterations += 1
        if self._iterations > MAX_ITERATIONS:
            raise UndefinedError(f"a loop has not ended after {MAX_ITERATIONS} iterations")

    def invoke(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]:
        body = self.graph.subgraphs[subgraph]
        if len(inputs) != len(body.inputs):
            raise UndefinedError(f"subgraph {subgraph} takes {len(body.inputs)} inputs, not {len(inputs)}")
        frame = self._frame(subgraph)
        self.invoked.add(subgraph)
        for index, value in zip(body.inputs, inputs, strict=True):
            _check_input(body.tensors[index], value)
            frame.write(index, value)
        plan, position = self._plans[subgraph], 0
        while position < len(plan):
            instruction = plan[position]
            if instruction.operator.is_jump:
                position += self._jump(instruction, frame)
            else:
                self._perform(instruction, frame)
                position += 1
        return list(map(frame.read, body.outputs))

    def _frame(self, subgraph: int) -> Frame:
        return Frame(self.graph.subgraphs[subgraph], self._states_of(subgraph))

    def _states_of(self, subgraph: int) -> dict[int, State]:
        if subgraph not in self._states:
            if subgraph not in self._first_states:
                self._first_states[subgraph] = _initial_states(
                    self.graph.subgraphs[subgraph], self.graph.format
                )
            self._states[subgraph] = dict(self._first_states[subgraph])
        return self._states[subgraph]

    def _jump(self, instruction: _Instruction, frame: Frame) -> int:
        condition = bool(frame.read(instruction.operator.inputs[0]).all())
        self.jumps.add((instruction.site, condition))
        skip: int = 1 if condition else instruction.operator.options["skip"]
        if skip < 1:
            self.count_iteration()
        return skip

    def _perform(self, instruction: _Instruction, frame: Frame) -> list[Array]:
        operator, definition = instruction.operator, instruction.definition
        step = Step(
            instruction.site,
            operator,
            frame.body,
            definition,
            instruction.objection,
            frame.operands(operator),
            self,
            frame.states,
        )
        structural = Trait.STRUCTURAL in definition.traits and not instruction.objection
        outputs = step.compute() if structural or self._execute is None else self._execute(step)
        frame.states.update(step.new_states)
        frame.store(operator, outputs)
        frame.free(instruction.last_uses)
        if self._watch:
            self._watch(step, outputs)
        return outputs


def _with_case(execute: Callable[[Step, C], list[Array]], case: C, step: Step) -> list[Array]:
    return execute(step, case)


def _check_input(tensor: Tensor, value: Array) -> None:
    if tensor.is_primitive and not np.array_equal(value, traced := constant_value(tensor)):
        raise UndefinedError(f'input "{tensor.name}" is {value}, but the program was traced with {traced}')


def _plan(graph: Graph, number: int) -> list[_Instruction]:
    subgraph = graph.subgraphs[number]
    needed = set(subgraph.outputs)
    if any(operator.is_jump for operator in subgraph.operators):  # a later use may stand earlier
        needed.update(range(len(subgraph.tensors)))
    plan = []
    for position, operator in reversed(list(enumerate(subgraph.operators))):
        last_uses = tuple({*operator.operands, *operator.outputs} - needed)
        needed.update(operator.operands)
        definition = definition_of(graph.format, operator)
        objection = _objection(graph, subgraph, operator, definition)
        plan.append(_Instruction(Site(number, position), operator, definition, objection, last_uses))
    return plan[::-1]


def _objection(graph: Graph, subgraph: Subgraph, operator: Operator, definition: Definition) -> str | None:
    if operator.is_custom and definition.kernel is None:
        return "it is a custom operator"
    if delegate := operator.options.get("delegate"):
        return (
            f"the delegate {delegate.name} is opaque; compare the program with its portable form by --against"
        )
    if definition.kernel is None:
        return "the reference interpreter lacks it"
    for index in (*operator.operands, *operator.outputs):
        tensor = subgraph.tensors[index]
        if tensor.opaque:
            return f'tensor "{tensor.name}" uses {tensor.opaque}'
        if tensor.dtype != "resource":
            try:
                numpy_dtype(tensor.dtype)
            except UnsupportedError as error:
                return str(error)
    objections: list[Objection] = [
        partial(table_of(graph.format).objection, definition),
        *definition.objections,
    ]
    return next(filter(None, (objection(subgraph, operator) for objection in objections)), None)


def _initial_states(subgraph: Subgraph, format: str) -> dict[int, State]:
    """They start at real zero, as in LiteRT and TFLite Micro. Only ExecuTorch gives them a first value."""
    return {
        index: State(
            constant_value(tensor)
            if tensor.constant is not None and format == "pte"
            else to_stored(Exact(np.zeros(tensor.shape)), tensor)
        )
        for index, tensor in enumerate(subgraph.tensors)
        if tensor.is_variable
    }
