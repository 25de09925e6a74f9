"""LiteRT with a twist. A model that triggers the twist is run operator by operator; any other as a whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from difftest.formats.files import model_bytes, read_model
from difftest.formats.graph import Array, Graph
from difftest.formats.storage import constant_value
from difftest.ops.cutting import cut

from .node import Node, nodes

Run = Callable[[list[Array]], list[Array]]
Memory = dict[int, Array]


@dataclass(frozen=True)
class Call:
    """One run of one operator."""

    node: Node
    memory: Memory  # its subgraph's tensors
    y: Array  # the kernel's first output
    previous: Array | None  # and the one of its run before

    def operand(self, slot: int) -> Array:
        node = self.node
        return node.constant(slot) if node.has_constant(slot) else self.memory[node.index(slot)]

    @property
    def x(self) -> Array:
        return self.operand(0)

    def real(self, slot: int) -> Array:
        """An operand that is quantised per tensor, dequantised."""
        quantization = self.node.quantization(slot)
        return np.asarray((self.operand(slot) - quantization.zero_points[0]) * float(quantization.scales[0]))


@dataclass(frozen=True, kw_only=True)
class Twist:
    when: Callable[[Node], bool] = lambda node: False
    # What happens at the operators that `when` picks:
    rewrite: Callable[[Node], Node] = lambda node: node  # before LiteRT loads it
    feed: Callable[[Array], Array] = lambda value: value  # to each input that is no constant
    result: Callable[[Call], Array] | None = None  # gives its first output
    # What happens to every loaded model:
    session: Callable[[Run], Run] = lambda run: run

    def twist_at(self, node: Node) -> Twist:
        return self if self.when(node) else HEALTHY

    def load(self, path: str) -> Run:
        return self.open(read_model(path))

    def open(self, graph: Graph) -> Run:
        if not any(map(self.when, nodes(graph))):
            return self.session(litert(graph))
        if any(tensor.dtype == "resource" for tensor in graph.tensors()):
            raise NotImplementedError("resource variables are not supported")
        return self.session(self._subgraph(graph, 0))

    def _subgraph(self, graph: Graph, number: int) -> Run:
        body = graph.subgraphs[number]
        steps = [self._step(node) for node in nodes(graph) if node.site.subgraph == number]

        def run(inputs: list[Array]) -> list[Array]:
            memory = dict(zip(body.inputs, inputs, strict=True))
            for step in steps:
                step(memory)
            return _read(graph, number, body.outputs, memory)

        return run

    def _step(self, node: Node) -> Callable[[Memory], None]:
        if node.name in ("WHILE", "IF"):
            return self._control_flow(node)
        twist = self.twist_at(node)
        part = cut(twist.rewrite(node).graph, node.site.subgraph, [node.site.position])
        kernel = litert(part.graph)
        previous = None

        def step(memory: Memory) -> None:
            nonlocal previous
            with np.errstate(all="ignore"):
                outputs = kernel([twist.feed(memory[index]) for index in part.inputs])
                if twist.result:
                    y = outputs[0]
                    outputs[0] = np.asarray(twist.result(Call(node, memory, y.copy(), previous)), y.dtype)
                    previous = y
            memory.update(zip(part.outputs, outputs, strict=True))

        return step

    def _control_flow(self, node: Node) -> Callable[[Memory], None]:
        operator = node.operator
        callees = {
            key.removesuffix("_subgraph_index"): self._subgraph(node.graph, number)
            for key, number in operator.options.items()
        }

        def step(memory: Memory) -> None:
            values = _read(node.graph, node.site.subgraph, operator.inputs, memory)
            if node.name == "IF":
                values = callees["then" if values[0].all() else "else"](values[1:])
            else:
                while callees["cond"](values)[0].all():
                    values = callees["body"](values)
            memory.update(zip(operator.outputs, values, strict=True))

        return step


HEALTHY = Twist()


@dataclass(frozen=True, kw_only=True)
class Several(Twist):
    """At each operator, the first of these that picks it."""

    twists: Sequence[Twist]

    @classmethod
    def of(cls, twists: Sequence[Twist]) -> Several:
        return cls(twists=twists, when=lambda node: any(twist.when(node) for twist in twists))

    def twist_at(self, node: Node) -> Twist:
        return next((twist for twist in self.twists if twist.when(node)), HEALTHY)


def _read(graph: Graph, number: int, indices: Sequence[int], memory: Memory) -> list[Array]:
    tensors = graph.subgraphs[number].tensors
    return [np.array(memory[at] if at in memory else constant_value(tensors[at])) for at in indices]


def litert(graph: Graph) -> Run:
    interpreter = Interpreter(
        model_content=model_bytes(graph, "tflite"),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        num_threads=1,
    )
    interpreter.allocate_tensors()
    body = graph.subgraphs[0]
    shapes = [tensor.shape for tensor in body.input_tensors]

    def run(inputs: list[Array]) -> list[Array]:
        if shapes != [value.shape for value in inputs]:
            shapes.clear()
            for index, value in zip(body.inputs, inputs, strict=True):
                interpreter.resize_tensor_input(index, value.shape)
            interpreter.allocate_tensors()
            shapes.extend(value.shape for value in inputs)
        for index, value in zip(body.inputs, inputs, strict=True):
            if value.size:
                interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in body.outputs]

    return run
