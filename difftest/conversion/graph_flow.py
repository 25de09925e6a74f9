"""A model file as a flow of nodes, run by the reference interpreter."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ..deadline import Deadline
from ..formats.graph import Array, Graph, Operator, Site, Subgraph
from ..formats.storage import constant_value, integer_range, is_float
from ..ops.exact import Exact
from ..ops.interpreter import Executor, Interpreter
from ..ops.kernels.tracking import Grid
from ..ops.rounding import is_quantized, scale_and_zero, to_real, to_stored
from ..ops.step import Step
from ..ops.table import definition_of, traits_of
from ..ops.traits import Trait
from .dither import NARROW_TYPES, RECODING, Dither
from .flow import WHOLE, Node, Values, ancestors, is_real

_SMALL = 4096  # elements. A larger result of constants alone is computed again when it is needed.


def depending_on_inputs(format: str, body: Subgraph) -> set[int]:
    found = set(body.inputs)
    for operator in body.operators:
        is_fed = found.intersection(operator.operands) or _reads_state(body, operator)
        if is_fed and Trait.READS_SHAPE not in traits_of(format, operator):
            found.update(operator.outputs)
    return found


def _reads_state(body: Subgraph, operator: Operator) -> bool:
    operands = (body.tensors[index] for index in operator.operands)
    return any(tensor.is_variable or tensor.dtype == "resource" for tensor in operands)


def _recodes(body: Subgraph, operator: Operator, traits: Trait) -> bool:
    ends = (body.tensors[index] for index in (*operator.operands[:1], *operator.outputs))
    return bool(traits & RECODING) or (Trait.CASTS in traits and all(is_float(item.dtype) for item in ends))


def _has_weights(format: str, body: Subgraph, operator: Operator, varying: set[int]) -> bool:
    definition = definition_of(format, operator)
    if definition.traits & (Trait.POINTWISE | Trait.MOVES):
        return False
    multiplies = definition.sums is not None and definition.sums.has_products
    return multiplies or any(
        at not in varying and len(body.tensors[at].shape) > 1 for at in operator.operands
    )


class GraphFlow:
    """A node's key is the index of its tensor."""

    def __init__(self, interpreter: Interpreter, subgraph: int, deadline: Deadline) -> None:
        self.interpreter, self.subgraph, self.deadline = interpreter, subgraph, deadline
        self.graph: Graph = interpreter.graph
        self.body = body = self.graph.subgraphs[subgraph]
        self.inputs = {index: body.tensors[index] for index in body.inputs}
        self.outputs = [(index, body.tensors[index]) for index in body.outputs]
        self.writers = {index: at for at, item in enumerate(body.operators) for index in item.outputs}
        written = Counter([*body.inputs, *(index for item in body.operators for index in item.outputs)])
        # Where a tensor is written twice, no operator can be run apart from the others.
        self.is_whole = max(written.values(), default=0) > 1 or any(item.is_jump for item in body.operators)
        self.nodes = {index: Node(tensor.name) for index, tensor in self.inputs.items()}
        if not self.is_whole:
            self._add_operators()
        for index, tensor in self.outputs:
            reads = body.inputs if self.is_whole else ()
            whole = Node(tensor.name, WHOLE, tensor.name, reads=reads, has_state=self.graph.is_stateful)
            self.nodes.setdefault(index, whole)

    def _add_operators(self) -> None:
        format, body = self.graph.format, self.body
        varying = depending_on_inputs(format, body)
        for position, operator in enumerate(body.operators):
            traits = traits_of(format, operator)
            node = Node(
                "",
                operator.name,
                operator.node,
                self.graph.number(Site(self.subgraph, position)),
                tuple(dict.fromkeys(at for at in operator.operands if at in self.nodes)),
                _has_weights(format, body, operator, varying),
                Trait.MOVES in traits,
                Trait.CLAMPS in traits,
                _recodes(body, operator, traits),
                "Scatter" in operator.name and operator.options.get("reduction", "none") != "none",
                _reads_state(body, operator),
            )
            for index in (at for at in operator.outputs if at in varying or at in body.outputs):
                self.nodes[index] = node._replace(tensor=body.tensors[index].name)

    def run(self, inputs: Sequence[Array], state: Interpreter | None = None) -> GraphRun:
        return GraphRun(self, inputs, state or self.interpreter)


class GraphRun:
    def __init__(self, flow: GraphFlow, inputs: Sequence[Array], start: Interpreter) -> None:
        self._flow, self._start, self._body = flow, start, flow.body
        self.stored = dict(zip(flow.inputs, inputs, strict=True))  # each node, and the other small results
        self._scales: dict[int, tuple[float, float]] = {}  # of plain integers, with the zero point
        self._last: tuple[int, list[Array], list[Array]] = -1, [], []  # an operator, its operands and results
        self.state, self.is_open = start.fork(), False
        outputs = self.state.run(inputs, flow.subgraph, self._plain, self._keep)
        self.stored |= zip(flow.body.outputs, outputs, strict=True)
        self.values = {key: self._as_real(key, self.stored[key]) for key in flow.nodes}

    def _plain(self, step: Step) -> list[Array]:
        self._flow.deadline.check()
        return step.compute()

    def _keep(self, step: Step, outputs: Sequence[Array]) -> None:
        operator, nodes = step.operator, self._flow.nodes
        self.is_open = self.is_open or step.is_open
        if step.site.subgraph != self._flow.subgraph or self._flow.is_whole or not outputs:
            return
        is_constant = not any(index in nodes for index in (*operator.operands, *operator.outputs))
        if not is_constant or outputs[0].size <= _SMALL:
            self.stored.update(zip(operator.outputs, outputs, strict=True))
        if not is_constant and outputs[0].dtype.name in NARROW_TYPES:
            keeps = Trait.MOVES in step.traits or operator.options.get("kernel_shape")
            inherited = self._scales.get(operator.inputs[0]) if keeps else None
            if own := step.definition.result_scale(operator, step.inputs) or inherited:
                self._scales[operator.outputs[0]] = own

    def _as_real(self, index: int, value: Array) -> Array:
        tensor = self._body.tensors[index]
        return to_real(value, tensor).astype(np.float32) if is_quantized(tensor) else value

    def _as_stored(self, index: int, value: Array) -> Array:
        tensor = self._body.tensors[index]
        return to_stored(Exact(value), tensor) if is_float(tensor.dtype) or is_quantized(tensor) else value

    def real(self, index: int, stored: Array) -> Array:
        """Dequantises plain integers too, if an operator has given them a scale."""
        if index not in self._scales:
            return self._as_real(index, stored)
        scale, zero = self._scales[index]
        return np.asarray((stored - np.float64(zero)) * scale, np.float32)

    def grid(self, index: int) -> Grid | None:
        tensor = self._body.tensors[index]
        if not is_quantized(tensor) and index not in self._scales:
            return None
        scale, zero = map(np.asarray, self._scales.get(index) or scale_and_zero(tensor, 1))
        low, high = ((end - zero) * scale for end in integer_range(tensor.dtype))
        return Grid(float(scale.max()), float(low.min()), float(high.max()))

    def compute(self, key: int, operands: Values, constants: Mapping[int, Array] = {}) -> Array:
        node = self._flow.nodes[key]
        if node.operator == WHOLE or not node.reads:
            return self.values[key]
        position, given = self._flow.writers[key], [operands[read] for read in node.reads]
        operator = self._body.operators[position]
        last, before, outputs = self._last
        if constants or position != last or any(a is not b for a, b in zip(given, before, strict=True)):
            stored = dict(zip(node.reads, map(self._as_stored, node.reads, given), strict=True))
            for slot, value in constants.items():
                stored[operator.inputs[slot]] = self._as_stored(operator.inputs[slot], value)
            outputs = self.evaluate(position, stored)
            self._last = -1 if constants else position, given, outputs
        return self._as_real(key, outputs[operator.outputs.index(key)])

    def evaluate(
        self, position: int, stored: Mapping[int, Array], execute: Executor | None = None
    ) -> list[Array]:
        """Runs one operator. An operand that is not given has the value that it had in the run."""
        operands = {}
        for index in self._body.operators[position].operands:
            if (value := stored.get(index)) is not None:
                operands[index] = value
            elif self._flow.writers.get(index, position) < position or index in self._flow.inputs:
                operands[index] = self._made(index, execute)
        return self._start.evaluate(Site(self._flow.subgraph, position), operands, execute or self._plain)

    def _made(self, index: int, execute: Executor | None = None) -> Array:
        """Weights that an operator unpacks are made again with `execute`, which may dither them."""
        if index not in self._flow.nodes:
            operator = self._body.operators[self._flow.writers[index]]
            dtype = self._body.tensors[index].dtype
            is_weight = execute is not None and (is_float(dtype) or dtype in NARROW_TYPES)
            if index not in self.stored or (is_weight and not self._flow.nodes.keys() & operator.operands):
                return self.evaluate(self._flow.writers[index], {}, execute)[operator.outputs.index(index)]
        return self.stored[index]

    def constants(self, key: int) -> dict[int, Array]:
        if self._flow.nodes[key].operator in ("", WHOLE):
            return {}
        found = {}
        for slot, index in enumerate(self._body.operators[self._flow.writers[key]].inputs):
            if index < 0 or index in self._flow.nodes:
                continue
            tensor = self._body.tensors[index]
            if index in self._flow.writers or tensor.constant is not None:
                value = self._made(index) if index in self._flow.writers else constant_value(tensor)
                found[slot] = self._as_real(index, value)
        return {slot: value for slot, value in found.items() if is_real(value)}

    def rounding(self, keys: Collection[int], operands: Values) -> Values:
        known = {key: self._as_stored(key, value) for key, value in operands.items()}
        plain, moved = (self.rerun(keys, known, execute) for execute in (None, Dither(self._flow.graph)))
        real = (key for key in keys if is_real(self.values[key]) and plain[key].shape == moved[key].shape)
        return {key: np.float64(1) * self.real(key, moved[key]) - self.real(key, plain[key]) for key in real}

    def unrounded(
        self, key: int, known: Values, execute: Executor | None, chained: Collection[int]
    ) -> Array | None:
        """Computes a quantised node again, and returns its real values before they are rounded."""
        site, found = Site(self._flow.subgraph, self._flow.writers[key]), []

        def keep(step: Step) -> list[Array]:
            outputs = (execute or self._plain)(step)
            if step.site == site:
                found.append(step.unclipped(step.operator.outputs.index(key)))
            return outputs

        self.rerun([key], known, keep, chained)
        return next((value for value in found if value is not None and is_real(value)), None)

    def rerun(
        self, keys: Collection[int], known: Values, execute: Executor | None, chained: Collection[int] = ()
    ) -> Values:
        """Computes nodes again from the known ones, all as they are stored.

        The `chained` ones are computed too, and passed on only to each other and to the keys.
        """
        flow, found = self._flow, {key: self.stored[key] for key in keys}
        if flow.is_whole:
            outputs = self._start.fork().run([self.stored[at] for at in flow.inputs], flow.subgraph, execute)
            return found | dict(zip(flow.body.outputs, outputs, strict=True))
        wanted = ancestors(flow.nodes, [*keys, *chained], known.__contains__)
        stored, made = dict(known), Values()
        for position in sorted({flow.writers[key] for key in wanted if flow.nodes[key].reads}):
            flow.deadline.check()
            operator = flow.body.operators[position]
            own = {at: made[at] for at in operator.operands[:1] if at in chained and at in made}
            is_in_chain = own and all(at in known for at in operator.outputs[:1])
            outputs = self.evaluate(position, ChainMap(own, stored) if is_in_chain else stored, execute)
            made.update(zip(operator.outputs, outputs, strict=True))
            stored |= {at: made[at] for at in operator.outputs if at not in known}
        return {key: made.get(key, value) for key, value in found.items()}
