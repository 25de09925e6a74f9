"""A loaded model as its caller holds it, with all that the method checks ask for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from difftest.errors import UndefinedError
from difftest.formats.graph import Array, Tensor
from difftest.formats.pte.memory import bytes_of
from difftest.lanes.backend import PortFacts
from difftest.ops.interpreter import Interpreter


class Owner:
    def __init__(self, interpreter: Interpreter) -> None:
        self._held: Interpreter | None = interpreter

    @property
    def _interpreter(self) -> Interpreter:
        if self._held is None:
            raise UndefinedError("the model has been handed to a new owner")
        return self._held

    def run(self, inputs: Sequence[Array], subgraph: int = 0) -> list[Array]:
        return self._interpreter.run(inputs, subgraph)

    def describe_method(self, subgraph: int = 0) -> tuple[list[PortFacts | None], list[PortFacts | None]]:
        def facts(tensor: Tensor) -> PortFacts | None:
            return None if tensor.is_primitive else (tensor.dtype, tensor.shape, bytes_of(tensor))

        body = self._interpreter.graph.subgraphs[subgraph]
        return list(map(facts, body.input_tensors)), list(map(facts, body.output_tensors))

    def run_into(
        self, inputs: Sequence[Array], buffers: Sequence[Array | None], subgraph: int = 0
    ) -> list[Array]:
        """Only the planned machine has places in memory, so it takes over from any other."""
        from difftest.ops.planned import PlannedInterpreter

        machine = self._interpreter
        if not isinstance(machine, PlannedInterpreter):
            machine = self._held = PlannedInterpreter(machine.graph)
        return machine.run_into(inputs, buffers, subgraph)

    def hand_over(self) -> Callable[..., list[Array]]:
        heir, self._held = Owner(self._interpreter), None
        return heir.run
