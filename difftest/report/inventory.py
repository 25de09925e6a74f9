"""Lists a model's contents as tables."""

from __future__ import annotations

from collections import Counter

from ..formats.graph import Constant, Graph, Tensor
from ..formats.onnx.terms import FROM_ORT
from ..ops.interpreter import Interpreter
from .terminal import table
from .text import count, printable, size_text

_LARGEST_SHOWN = 10
_MOST_ALIGNMENT = 64  # beyond this it makes no difference to a runtime


def inventory(path: str, size: int, graph: Graph, everything: bool) -> str:
    format = "ort" if graph.extras.get(FROM_ORT) else graph.format
    facts = [format, size_text(size), count(len(graph.subgraphs), "subgraph")]
    facts += ["keeps state between runs"] * graph.is_stateful
    facts += [f"metadata {name} ({size_text(len(value.raw))})" for name, value in graph.metadata]
    sections = [printable(f"{path}: {', '.join(facts)}"), _signatures(graph), _operators(graph, everything)]
    return "\n\n".join([*sections, _constants(graph, everything)])


def _quantization(tensor: Tensor) -> str:
    if tensor.quantization is None:
        return tensor.opaque
    scales, zero_points = tensor.quantization.scales, tensor.quantization.zero_points
    if len(scales) > 1:
        return f"{len(scales)} scales along axis {tensor.quantization.axis}"
    return f"scale {scales[0]!s}, zero point {zero_points[0]}"


def _signatures(graph: Graph) -> str:
    rows = []
    for subgraph, key in graph.entries:
        body = graph.subgraphs[subgraph]
        ports = (item.inputs + item.outputs for item in graph.signatures if item.key == key)
        aliases = {index: name for name, index in next(ports, ())}
        for role, indices in (("input", body.inputs), ("output", body.outputs)):
            for position, index in enumerate(indices):
                tensor = body.tensors[index]
                name = aliases.get(index, tensor.name)
                rows.append(
                    (key or "(none)", f"{role} {position}", name, tensor.describe(), _quantization(tensor))
                )
    return table(rows, ("signature", "", "name", "type", "quantisation"))


def _operators(graph: Graph, everything: bool) -> str:
    missing = Interpreter(graph).missing()
    if everything:
        rows = []
        for site, operator in graph.operators():
            tensors = graph.subgraphs[site.subgraph].tensors
            types = [
                " ".join(tensors[at].describe() for at in side)
                for side in (operator.operands, operator.outputs)
            ]
            place = site.subgraph, graph.number(site)
            rows.append((*place, operator.name, *types, operator.node, missing.get(site, "")))
        return table(rows, ("subgraph", "index", "operator", "inputs", "outputs", "node", "cannot be judged"))
    reasons = {graph.operator(site).name: reason for site, reason in missing.items()}
    counts = Counter(operator.name for _, operator in graph.operators())
    headers = ("operator", "count", "cannot be judged" if reasons else "")
    return table(((name, number, reasons.get(name, "")) for name, number in counts.most_common()), headers)


def _alignment(constant: Constant) -> int:
    offset = constant.offset or 0
    return min(offset & -offset or _MOST_ALIGNMENT, _MOST_ALIGNMENT)


def _constants(graph: Graph, everything: bool) -> str:
    users: dict[Constant, list[Tensor]] = {}
    for tensor in graph.tensors():
        if tensor.constant is not None:
            users.setdefault(tensor.constant, []).append(tensor)
    if not users:
        return "no constants"
    alignments = sorted(Counter(map(_alignment, users)).items())
    head = (
        f"{count(len(users), 'constant')}, {size_text(sum(len(item.raw) for item in users))}: "
        + ", ".join(f"{number} aligned to {alignment}" for alignment, number in alignments)
    )
    shown = list(users) if everything else sorted(users, key=lambda item: -len(item.raw))[:_LARGEST_SHOWN]
    rows = []
    for constant in shown:
        tensor, *sharing = users[constant]
        notes = ["after the flatbuffer"] * constant.trailing + ["sparse"] * (tensor.sparsity is not None)
        notes += ["in another file"] * constant.external
        notes += [f"shared by {len(sharing) + 1} tensors"] * bool(sharing)
        place = (len(constant.raw), constant.offset, _alignment(constant))
        rows.append((tensor.name[-60:], tensor.describe(), *place, ", ".join(notes)))
    listing = table(rows, ("constant", "type", "bytes", "offset", "alignment", ""))
    return f"{head}\n{listing}" + "\n(the largest; --all lists every one)" * (len(shown) < len(users))
