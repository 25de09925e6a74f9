"""Runs an ExecuTorch program with every tensor where its memory plan says, so that a bad plan shows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph, Operator, Site, Subgraph
from ..formats.pte.memory import bytes_of
from ..formats.pte.terms import Placement
from ..formats.storage import numpy_dtype
from .interpreter import Frame, Inputs, Interpreter, check_bounds
from .offline_plan import first_clash
from .sharing import is_alias, works_in_place
from .step import State

_LITTER = 0x7B  # large but finite in every float type


class Overlap(NamedTuple):
    site: Site  # of the operator that overwrote a tensor which was still needed
    description: str


class _Arenas:
    """One method's memory, and who has written where."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.memory = [np.zeros(size, np.uint8) for size in sizes]
        self.shapes: dict[int, tuple[int, ...]] = {}  # of the tensors that hold a value
        self.spoilers: dict[int, tuple[int, Operator | None]] = {}  # by tensor: what has overwritten it
        self.lent: dict[int, Placement] = {}  # tensors in the caller's buffers, which follow the arenas
        self._own = len(sizes)

    def borrow(self, loans: Sequence[tuple[Array, list[int]]]) -> None:
        """Each of the caller's buffers with the tensors in it, in place of the last call's."""
        self.memory[self._own :] = [buffer for buffer, _ in loans]
        self.lent = {
            index: Placement(arena, 0)
            for arena, (_, indices) in enumerate(loans, self._own)
            for index in indices
        }


class PlannedInterpreter(Interpreter):
    def __init__(self, graph: Graph, capacity: int | None = None) -> None:
        """`capacity` is the bytes at hand for any one method's arenas."""
        self.needed = max(sum(body.extras["arenas"][1:]) for body in graph.subgraphs)
        if capacity is not None and capacity < self.needed:
            raise UnsupportedError(f"an arena of {capacity} bytes is too small: the plan needs {self.needed}")
        self.overlaps: list[Overlap] = []
        self._loans: list[tuple[Array, list[int]]] = []
        super().__init__(graph)

    def reset(self) -> None:
        super().reset()
        self._arenas: dict[int, _Arenas] = {}

    def run_into(
        self, inputs: Sequence[Array], buffers: Sequence[Array | None], subgraph: int = 0
    ) -> list[Array]:
        """With a buffer for any output that is not planned. An input may start where one of them does."""
        body = self.graph.subgraphs[subgraph]
        for index, buffer in zip(body.outputs, buffers, strict=True):
            if buffer is None:
                continue
            tensor = body.tensors[index]
            if tensor.extras.get("placement") or buffer.nbytes < bytes_of(tensor):
                raise UndefinedError(f'output "{tensor.name}" is planned, or larger than its buffer')
            sharing = [
                at
                for at, value in zip(body.inputs, inputs, strict=True)
                if value.ctypes.data == buffer.ctypes.data and not body.tensors[at].extras.get("placement")
            ]
            self._loans.append((buffer, [index, *sharing]))
        try:
            return self.run(inputs, subgraph)
        finally:
            self._loans.clear()

    def _frame(self, subgraph: int) -> Frame:
        body = self.graph.subgraphs[subgraph]
        is_first = subgraph not in self._arenas
        if is_first:
            self._arenas[subgraph] = _Arenas(body.extras["arenas"])
        self._arenas[subgraph].borrow(self._loans)
        frame = _PlannedFrame(subgraph, body, self._arenas[subgraph], self.overlaps)
        for index, state in self._states_of(subgraph).items() if is_first else ():
            frame.write(index, state.value)
        return frame


def first_overlap(graph: Graph, cases: Sequence[Inputs]) -> Overlap | None:
    """Returns where the model's memory plan makes these cases overwrite a tensor that they still need."""
    for entry in dict.fromkeys(case.subgraph for case in cases):
        if clash := first_clash(graph, entry):
            tensors = f"tensor {clash.written} overlap {clash.needed}"
            return Overlap(clash.site, f"the offline memory plan lets {tensors} while that is still needed")
    if not all(body.extras.get("arenas") for body in graph.subgraphs):
        return None
    interpreter = PlannedInterpreter(graph)
    with contextlib.suppress(UndefinedError, UnsupportedError):
        list(interpreter.run_each(cases))
    return next(iter(interpreter.overlaps), None)


class _PlannedFrame(Frame):
    def __init__(self, number: int, body: Subgraph, arenas: _Arenas, overlaps: list[Overlap]) -> None:
        no_states: dict[int, State] = {}  # state is whatever stays in the arenas
        super().__init__(body, no_states)
        self._number = number
        self._arenas = arenas
        self._overlaps = overlaps
        self._aliases: dict[int, tuple[int, int, tuple[int, ...]]] = {}  # base, first element and shape
        self._running: Operator | None = None

    def _place(self, index: int) -> Placement | None:
        place: Placement | None = self.body.tensors[index].extras.get("placement")
        return place or self._arenas.lent.get(index)

    def _array(self, index: int, shape: tuple[int, ...]) -> Array:
        tensor, place = self.body.tensors[index], self._place(index)
        assert place is not None
        order = tensor.dim_order or tuple(range(len(shape)))
        dtype = numpy_dtype(tensor.dtype)
        stored: Array = np.ndarray(
            [shape[axis] for axis in order], dtype, self._arenas.memory[place.arena].data, place.offset
        )
        return stored.transpose(np.argsort(order))

    def read(self, index: int) -> Array:
        if index in self._aliases:
            base, start, shape = self._aliases[index]
            return self.read(base).reshape(-1)[start : start + int(np.prod(shape))].reshape(shape)
        if not self._place(index) or not bytes_of(self.body.tensors[index]):
            return super().read(index)
        if index in self._arenas.spoilers:
            self._note(index, *self._arenas.spoilers[index])
        return np.array(
            self._array(index, self._arenas.shapes.get(index, self.body.tensors[index].shape)), order="C"
        )

    def write(self, index: int, value: Array) -> None:
        self._aliases.pop(index, None)
        if not self._place(index) or not bytes_of(self.body.tensors[index]):
            super().write(index, value)
            return
        check_bounds(self.body.tensors[index], value)
        self._array(index, value.shape)[...] = value
        self._arenas.shapes[index] = value.shape
        self._claim(index)

    def operands(self, operator: Operator) -> list[Array | None]:
        """A kernel writes while it reads, so only one that goes element by element may work in place."""
        self._running = operator
        for output in () if is_alias(operator) else operator.outputs:
            for base in {self._base(index) for index in operator.inputs} - {output}:
                if self._overlap(base, output) and not self._is_in_place(operator, base, output):
                    span = self._span(output)
                    self._arenas.memory[span[0]][span[1] : span[2]] = _LITTER
                    self._claim(output)
        return super().operands(operator)

    def store(self, operator: Operator, outputs: Sequence[Array]) -> None:
        if not is_alias(operator) or self.body.tensors[operator.inputs[0]].is_primitive:
            super().store(operator, outputs)
            return
        base, start, _ = self._aliases.get(operator.inputs[0], (operator.inputs[0], 0, ()))
        if base != operator.outputs[0]:
            self._aliases[operator.outputs[0]] = (
                base,
                start + operator.options.get("start", 0),
                outputs[0].shape,
            )

    def free(self, indices: Iterable[int]) -> None:
        """An alias may still need them."""

    def _base(self, index: int) -> int:
        return self._aliases[index][0] if index in self._aliases else index

    def _span(self, index: int) -> tuple[int, int, int]:
        """Its arena, first byte and end. What is not planned has arena 0."""
        arena, offset = self._place(index) or (0, 0)
        return arena, offset, offset + bytes_of(self.body.tensors[index]) * bool(arena)

    def _overlap(self, first: int, second: int) -> bool:
        one, other = self._span(first), self._span(second)
        return one[0] == other[0] and max(one[1], other[1]) < min(one[2], other[2])

    def _is_in_place(self, operator: Operator, operand: int, output: int) -> bool:
        same_start = self._span(operand)[:2] == self._span(output)[:2]
        return same_start and works_in_place(self.body, operator, operand, output)

    def _claim(self, index: int) -> None:
        spoilers = self._arenas.spoilers
        spoilers.pop(index, None)
        for other in self._arenas.shapes:
            if other != index and other not in spoilers and self._overlap(other, index):
                spoilers[other] = (index, self._running)

    def _note(self, victim: int, writer: int, operator: Operator | None) -> None:
        if self._overlaps:
            return

        def named(index: int) -> str:
            _, start, end = self._span(index)
            return f'"{self.body.tensors[index].name}" (bytes {start} to {end})'

        position = self.body.operators.index(operator) if operator else 0
        description = (
            f"the memory plan lets tensor {named(writer)} overlap {named(victim)}"
            f" in arena {self._span(victim)[0]} while that is still needed"
        )
        self._overlaps.append(Overlap(Site(self._number, position), description))
