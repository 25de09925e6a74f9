"""The two models of `--against`, signature by signature."""

from __future__ import annotations

from dataclasses import replace

from ..cases import language, overrides
from ..deadline import Deadline
from ..errors import UsageError
from ..formats import graph as graphs
from ..formats.graph import Graph
from ..judge.naming import name_unjudged
from ..ops.interpreter import Interpreter
from .converted import Converted, arithmetic_of
from .flow import Flow
from .graph_flow import GraphFlow
from .ports import CHANNELS_LAST, Signature, paired_ports
from .program import ProgramFlow


class Pairing:
    """Raises UsageError if the models' inputs or outputs cannot be paired."""

    def __init__(self, graph: Graph, source: Graph | ProgramFlow, deadline: Deadline) -> None:
        self.graph, self.deadline, interpreter = graph, deadline, Interpreter(graph)
        self.source_graph = source if isinstance(source, Graph) else None
        # Why the reference cannot run each, or "".
        self.opaque = name_unjudged(graph, interpreter.missing())
        self.source_opaque = ""
        flows: dict[str, Flow]
        if isinstance(source, Graph):
            theirs, format = Interpreter(source), source.format
            self.source_opaque = name_unjudged(source, theirs.missing())
            flows = {key: GraphFlow(theirs, number, deadline) for number, key in source.entries}
            arithmetic = arithmetic_of(source)
        else:
            flows, format = {"forward": source}, "pt2"
            arithmetic = frozenset({"float16"} if source.roundoffs else ())
        own = arithmetic_of(graph)
        self.is_lossy = own != arithmetic and not self.opaque  # which hides its arithmetic
        self.signatures: dict[int, Signature] = {}  # by the converted model's subgraph
        self.unpaired: list[str] = []  # its signatures that have no counterpart
        counterparts = _counterparts([key for _, key in graph.entries], list(flows))
        for (number, key), other in zip(graph.entries, counterparts, strict=True):
            if other is None:
                self.unpaired.append(key)
                continue
            inputs, outputs = paired_ports(graph, number, flows[other], format)
            names = overrides.input_names(graph, number)
            for port in inputs:
                names[port.position].append(port.source.name)
            self.signatures[number] = Signature(
                key if len(graph.entries) > 1 else "",
                Converted(GraphFlow(interpreter, number, deadline), own),
                flows[other],
                *(inputs, outputs, self.is_lossy, bool(arithmetic), format in CHANNELS_LAST),
                language.roles_in(names),
            )
        if missing := [key for key in flows if key not in counterparts]:
            raise UsageError(f'its signature "{missing[0]}" is missing from this model')

    def source_as_converted(self) -> Graph | None:
        """Returns the source with its ports in the converted model's order, if a lane can run it so."""
        if self.source_graph is None or self.unpaired:
            return None
        subgraphs = list(self.source_graph.subgraphs)
        for number, own in self.signatures.items():
            if own.is_adapted or not isinstance(own.source, GraphFlow) or own.source.subgraph != number:
                return None
            if any(set(port.converted.dynamic_axes) - set(port.source.dynamic_axes) for port in own.inputs):
                return None
            inputs, outputs = (
                tuple(port.key for port in sorted(ports, key=lambda port: port.position))
                for ports in (own.inputs, own.outputs)
            )
            if (inputs, outputs) != (subgraphs[number].inputs, subgraphs[number].outputs):
                subgraphs[number] = replace(subgraphs[number], inputs=inputs, outputs=outputs)
        is_same = subgraphs == list(self.source_graph.subgraphs)
        return self.source_graph if is_same else replace(self.source_graph, subgraphs=tuple(subgraphs))

    def with_source_names(self, graph: Graph) -> Graph:
        """Returns the graph with the source's names as further names of its inputs."""
        added = []
        for number, signature in self.signatures.items():
            body, taken = graph.subgraphs[number], overrides.input_names(graph, number)
            own = {name for names in taken for name in names} | {item.name for item in body.output_tensors}
            inputs = ((port.source.name, body.inputs[port.position]) for port in signature.inputs)
            key = dict(graph.entries)[number]
            added.append(
                graphs.Signature(key, number, tuple(item for item in inputs if item[0] not in own), ())
            )
        return replace(graph, signatures=(*graph.signatures, *added))


def _counterparts(ours: list[str], theirs: list[str]) -> list[str | None]:
    """Returns the source's signature for each of the model's: that of its name, or else the only one."""
    if set(theirs) & set(ours):
        return [key if key in theirs else None for key in ours]
    main = next((key for key in ours if key in ("forward", "serving_default")), ours[0])
    if len(theirs) == 1:
        return [theirs[0] if key == main else None for key in ours]
    return [*theirs, *[None] * len(ours)][: len(ours)]
