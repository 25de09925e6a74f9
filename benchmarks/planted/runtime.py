"""A real runtime with a twist. Operators that trigger it run alone, and those between them together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from difftest.formats.files import read_model
from difftest.formats.graph import Array, Graph
from difftest.formats.storage import constant_value
from difftest.ops.cutting import cut

from .engines import Run, real_runtime
from .node import Node, nodes

Memory = dict[int, Array]
_CONTROL_FLOW = ("WHILE", "IF")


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
    imports: Callable[[Node], Node] | None = None  # to the model, which then runs as a whole; or else:
    rewrite: Callable[[Node], Node] = lambda node: node  # before it is loaded
    runtime: Callable[[Graph], Run] = real_runtime  # loads it
    feed: Callable[[Array], Array] = lambda value: value  # to each input that is no constant
    result: Callable[[Call], Array] | None = None  # gives its first output
    # What happens to every loaded model:
    session: Callable[[Run], Run] = lambda run: run

    def twist_at(self, node: Node) -> Twist:
        return self if self.when(node) else HEALTHY

    def load(self, path: str) -> Run:
        return self.open(read_model(path))

    def open(self, graph: Graph) -> Run:
        picked = [node.site for node in nodes(graph) if self.when(node)]
        if self.imports:
            for site in picked:
                graph = self.imports(Node(graph, site)).graph
        if self.imports or not picked:
            return self.session(real_runtime(graph))
        if any(tensor.dtype == "resource" for tensor in graph.tensors()):
            raise NotImplementedError("resource variables are not supported")
        return self.session(self._subgraph(graph, 0))

    def _subgraph(self, graph: Graph, number: int) -> Run:
        body = graph.subgraphs[number]
        own = (node for node in nodes(graph) if node.site.subgraph == number)
        steps: list[Callable[[Memory], None]] = []
        for is_apart, group in groupby(own, lambda node: node.name in _CONTROL_FLOW or self.when(node)):
            members = list(group)
            steps += map(self._step, members) if is_apart else [_together(members)]

        def run(inputs: list[Array]) -> list[Array]:
            memory = dict(zip(body.inputs, inputs, strict=True))
            for step in steps:
                step(memory)
            return _read(graph, number, body.outputs, memory)

        return run

    def _step(self, node: Node) -> Callable[[Memory], None]:
        if node.name in _CONTROL_FLOW:
            return self._control_flow(node)
        twist = self.twist_at(node)
        part = cut(twist.rewrite(node).graph, node.site.subgraph, [node.site.position])
        kernel = twist.runtime(part.graph)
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


def _together(group: list[Node]) -> Callable[[Memory], None]:
    """Runs consecutive operators as one model, within which the runtime fuses as it likes."""
    last = group[-1]
    later = last.body.operators[last.site.position + 1 :]
    needed = {*last.body.outputs, *(index for operator in later for index in operator.operands)}
    outputs = [index for node in group for index in node.operator.outputs if index in needed]
    part = cut(
        last.graph, last.site.subgraph, [node.site.position for node in group], outputs=outputs or None
    )
    run = real_runtime(part.graph)
    return lambda memory: memory.update(
        zip(part.outputs, run([memory[at] for at in part.inputs]), strict=True)
    )


def _read(graph: Graph, number: int, indices: Sequence[int], memory: Memory) -> list[Array]:
    tensors = graph.subgraphs[number].tensors
    return [np.array(memory[at] if at in memory else constant_value(tensors[at])) for at in indices]
